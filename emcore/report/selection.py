"""Choosing the number of components, the covariance structure and the family."""

import warnings
from dataclasses import dataclass, field, replace
from html import escape
from math import inf, isnan, log, nan
from numbers import Integral
from typing import Any

import numpy as np

from emcore.checks import as_weights, check_setting
from emcore.estimators import inputs
from emcore.estimators.base import BaseMixture
from emcore.estimators.blas import one_blas_thread
from emcore.estimators.diagnostics import FitWarning
from emcore.estimators.hmm import HMM
from emcore.execute.rows import weight_of_one
from emcore.report.candidates import Candidate, list_candidates
from emcore.report.contest import Contest
from emcore.report.folds import folds

CRITERIA = ("bic", "icl", "aic", "held_out")
SHOWN_ROWS = 10


@dataclass
class Selection:
    """What `select` found."""

    #: The fitted estimator that won.
    best_: Any
    #: One dict for each candidate, in the order given. `pandas.DataFrame` takes the list.
    table_: list[dict[str, Any]] = field(repr=False)
    #: The winner's place in `table_`.
    best_index_: int
    criterion: str

    def _cells(self) -> list[list[str]]:
        ranked = sorted(self.table_, key=lambda row: _badness(row, self.criterion))[:SHOWN_ROWS]
        cells = [["family", "covariance", "K", "log-likelihood", "parameters", self.criterion, ""]]
        for row in ranked:
            note = "failed" if row["error"] else "degenerate" if row["degenerate"] else ""
            own = row["family"], row["covariance_type"] or "", row["n_components"]
            numbers = (
                f"{row['log_likelihood']:.2f}",
                row["n_parameters"],
                f"{row[self.criterion]:.2f}",
            )
            cells.append([*map(str, own + numbers), note])
        return cells

    def _title(self) -> str:
        n, frail = len(self.table_), sum(row["degenerate"] for row in self.table_)
        shown = f"The best {SHOWN_ROWS} of {n}" if n > SHOWN_ROWS else f"All {n}"
        return f"{shown} candidates ({frail} degenerate), the winner first"

    def __str__(self) -> str:
        cells = self._cells()
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        lines = ["  ".join(map(str.rjust, row, widths)).rstrip() for row in cells]
        return "\n".join([self._title(), *lines])

    __repr__ = __str__

    def _repr_html_(self) -> str:
        rows = [
            "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in row)
            for tag, row in zip(["th"] + ["td"] * SHOWN_ROWS, self._cells(), strict=False)
        ]
        body = "".join(f"<tr>{row}</tr>" for row in rows)
        return f"<table><caption>{self._title()}</caption>{body}</table>"


@one_blas_thread()
def select(
    estimator: Any,
    X: Any,
    n_components: Any = range(1, 10),
    *,
    covariance_type: Any = None,
    family: Any = None,
    criterion: str = "bic",
    cv: int = 5,
    **keywords: Any,
) -> Selection:
    """Fit every candidate, and choose the best that is not degenerate.

    Parameters
    ----------
    estimator : GaussianMixture, Mixture, HMM or a class of `emcore.hmm`
        It gives the candidates their other settings, and is left as it is.
    X : as for its `fit`
    n_components : int or list of int, default=range(1, 10)
        Components, or states.
    covariance_type : str, list of str or "all", optional
        "all" is mclust's 14 structures. By default, the estimator's own.
    family : Family or list of Family, optional
        For `Mixture` and `HMM`. By default, the estimator's own.
    criterion : {"bic", "icl", "aic", "held_out"}, default="bic"
    cv : int, default=5
        The folds of "held_out".
    **keywords
        For `fit`, such as `sample_weight`, `lengths` and `y`.

    Examples
    --------
    >>> import numpy as np, emcore
    >>> X = np.random.default_rng(0).normal(size=(300, 2)) + np.repeat([[0], [5], [10]], 100, 0)
    >>> found = emcore.select(emcore.GaussianMixture(random_state=0), X, covariance_type="all")
    >>> found.best_.n_components, found.best_.covariance_type
    (3, 'EII')
    """
    check_setting("criterion", criterion, also=CRITERIA)
    check_setting("cv", cv, Integral, 2)
    _check_estimator(estimator, criterion, keywords)
    candidates = list_candidates(estimator, n_components, covariance_type, family)
    if keywords.get("sample_weight") is not None:
        keywords["sample_weight"] = _as_rows(keywords["sample_weight"])
    if criterion == "held_out":
        _cross_validate(estimator, candidates, X, keywords, cv)
    contest = Contest(estimator, candidates, X, keywords)
    contest.run(criterion)
    contest.finish(lambda one: _badness(_row(one, criterion), criterion))

    table = [_row(one, criterion) for one in candidates]
    index = int(np.argmin([_badness(row, criterion) for row in table]))
    if _badness(table[index], criterion) == inf:
        raise _why_none(candidates)
    best, sizes = candidates[index], {one.n_components for one in candidates}
    for caught in best.caught:
        warnings.warn(caught.message, stacklevel=3)
    if best.n_components == max(sizes) and len(sizes) > 2:
        message = f"The best candidate has the most components tried ({max(sizes)}). Try more."
        warnings.warn(message, FitWarning, stacklevel=3)
    return Selection(best.model, table, index, criterion)


def _check_estimator(estimator: Any, criterion: str, keywords: dict[str, Any]) -> None:
    general = isinstance(estimator, BaseMixture | HMM)
    if isinstance(estimator, type) or not (general or hasattr(estimator, "_predictor")):
        raise TypeError(
            "select needs an instance of GaussianMixture, Mixture, HMM or a class of emcore.hmm, "
            f"not {estimator!r}."
        )
    if criterion == "held_out" and not general:
        raise ValueError("criterion='held_out' needs the weights of emcore.HMM.")
    for name in keywords.keys() - {"sample_weight", "labels", "lengths", "y", "trials", "censored"}:
        hint = " Set it in the estimator." if name in estimator.get_params() else ""
        raise TypeError(f"select takes no {name}=.{hint}")


def _as_rows(sample_weight: Any) -> Any:
    """The penalty needs a number of rows. Weights that are no counts tell only proportions."""
    if not np.ndim(sample_weight):
        return sample_weight if isinstance(sample_weight, Integral) else None
    weights = as_weights(sample_weight, len(sample_weight))
    return None if weights is None else weights / weight_of_one(weights)


def _cross_validate(
    estimator: Any, candidates: list[Candidate], X: Any, keywords: dict[str, Any], cv: int
) -> None:
    total = np.zeros(len(candidates))
    for rows, own, held in folds(
        estimator, X, keywords, cv, inputs.as_generator(estimator.random_state)
    ):
        contest = Contest(estimator, [replace(one) for one in candidates], rows, own)
        contest.run("held_out")
        total += contest.held_out(held)
    for one, score in zip(candidates, total.tolist(), strict=True):
        one.held_out = score


def _row(one: Candidate, criterion: str) -> dict[str, Any]:
    failed = one.error is not None
    fit, size = nan if failed else one.log_likelihood, one.n_parameters
    penalty = nan if failed else size * log(one.n_observations)
    return {
        "family": one.family,
        "covariance_type": one.covariance_type,
        "n_components": one.n_components,
        "log_likelihood": fit,
        "n_parameters": nan if failed else size,
        "bic": penalty - 2 * fit,
        "aic": 2 * size - 2 * fit,
        "icl": penalty - 2 * one.classified,
        **({"held_out": one.held_out} if criterion == "held_out" else {}),
        "degenerate": one.degenerate and not failed,
        "converged": one.converged and not failed,
        "error": str(one.error) if failed else None,
    }


def _badness(row: dict[str, Any], criterion: str) -> float:
    if row["degenerate"] or row["error"] or isnan(row[criterion]):
        return inf
    value = -row[criterion] if criterion == "held_out" else row[criterion]
    # Of models that are the same, as all full ones are with one component, the first wins.
    return float(f"{value:.10g}")


def _why_none(candidates: list[Candidate]) -> Exception:
    errors = [one.error for one in candidates if one.error is not None]
    if len(errors) == len(candidates):
        return errors[0]
    return ValueError(
        "Every candidate is degenerate or failed. Allow fewer components, a simpler "
        "covariance_type, or a family that suits tied values."
    )
