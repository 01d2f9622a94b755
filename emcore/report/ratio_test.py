"""The parametric bootstrap test of K components against K + 1."""

import warnings
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from emcore.checks import check_setting
from emcore.estimators.diagnostics import FitWarning
from emcore.report.posed import check_kind, pose
from emcore.report.simulation import Design, own_stream

#: Statistics that differ by less than this are ties, since each fit stops a little short.
TIE = 1e-3
STARTS = ("init", "weights_init", "means_init", "precisions_init")


@dataclass(frozen=True, eq=False, repr=False)
class RatioTest:
    """What `likelihood_ratio_test` returns."""

    #: K, under the null.
    n_components: int
    #: Twice the gain in log-likelihood from K to K + 1; 0 if the larger fit is not sound.
    statistic: float
    p_value: float
    #: The statistics of data drawn from `null`.
    replicates: np.ndarray
    #: The fits with K and K + 1 components. The second is None if every start collapsed.
    null: Any
    alternative: Any
    #: Whether the larger fit to the data was degenerate, and to how many replicates it was.
    degenerate: bool
    n_degenerate: int
    #: Replicates that had no sound fit with K, and are left out.
    n_failed: int

    def __str__(self) -> str:
        K = self.n_components
        lines = [
            f"Likelihood-ratio test of {K} against {K + 1} components: statistic "
            f"{self.statistic:.4g}, p = {self.p_value:.3g} from {len(self.replicates)} replicates"
        ]
        if self.degenerate:
            lines.append(f"The fit with {K + 1} is degenerate, and counts as no evidence.")
        if self.n_degenerate:
            lines.append(f"In {self.n_degenerate} replicates the fit with {K + 1} was degenerate.")
        if self.n_failed:
            lines.append(f"{self.n_failed} more replicates had no sound fit with {K}.")
        return "\n".join(lines)

    __repr__ = __str__


def likelihood_ratio_test(
    estimator: Any,
    X: Any,
    n_components: int | None = None,
    n_resamples: int = 99,
    random_state: Any = None,
    **data: Any,
) -> RatioTest:
    """Test K components, or states, against K + 1. A small p-value speaks for K + 1.

    The ratio has no chi-squared law here, so its law is simulated from the fit with K. The data
    and every replicate are fitted afresh, with the same settings.

    Parameters
    ----------
    estimator : GaussianMixture, Mixture, HMM or a class of emcore.hmm
        Only its settings are used, and it is not changed.
    X : array or data frame
    n_components : int, optional
        K. By default, the estimator's.
    n_resamples : int, default=99
        The least possible p-value is 1 / (n_resamples + 1).
    random_state : int, RandomState or Generator, optional
        For the replicates and all fits. By default, the estimator's.
    **data
        `sample_weight` (counts), `lengths`, `y` and `trials`, as in `fit`.
    """
    check_kind(estimator)
    settings = estimator.get_params(deep=False)
    size = "n_states" if "n_states" in settings else "n_components"
    K = settings[size] if n_components is None else n_components
    check_setting("n_components", K, Integral, 1)
    check_setting("n_resamples", n_resamples, Integral, 1)
    data = {name: value for name, value in data.items() if value is not None}
    for name in STARTS:
        if settings.get(name) is not None:
            raise ValueError(f"{name} cannot start both {K} and {K + 1} components. Leave it out.")
    if "labels" in data:
        raise ValueError("Known labels settle which components exist. Test without labels=.")
    rng = own_stream(estimator, random_state)

    def fit(K: int, X: Any, data: dict[str, Any]) -> Any:
        seed = int(rng.integers(2**31))
        return clone(estimator).set_params(**{size: K}, random_state=seed).fit(X, **data)

    def smaller(X: Any, data: dict[str, Any]) -> Any:
        model = fit(K, X, data)
        if model.degenerate_.any():
            raise ValueError(
                f"The fit with {K} components is degenerate, so it cannot serve as the null. Test "
                "fewer components."
            )
        return model

    def larger(X: Any, data: dict[str, Any]) -> Any:
        try:
            return fit(K + 1, X, data)
        except ValueError as error:
            if not str(error).startswith("Every start collapsed"):
                raise
            return None

    null = smaller(X, data)
    posed = pose(null, X, data)
    if posed.survey.row_weight != 1:
        raise ValueError("The test needs sample_weight to be counts: whole numbers.")
    design, statistics, failures = Design(posed, X), [], []
    with warnings.catch_warnings():
        # The result tells of degenerate fits, and the null's fit has told of the data.
        warnings.simplefilter("ignore", FitWarning)
        alternative = larger(X, data)
        warnings.simplefilter("ignore", ConvergenceWarning)
        for _ in range(n_resamples):
            drawn = design.draw(posed.start, rng)
            try:
                statistics.append(_statistic(smaller(*drawn), larger(*drawn)))
            except ValueError as error:
                failures.append(error)
    if len(failures) > n_resamples / 2:
        raise ValueError(
            f"{len(failures)} of {n_resamples} replicates could not be fitted. One of them: "
            f"{failures[0]}"
        )
    observed = _statistic(null, alternative)
    statistic, replicates = observed or 0.0, np.array([value or 0.0 for value in statistics])
    p_value = float(1 + (replicates >= statistic - TIE).sum()) / (1 + len(replicates))
    flaws = observed is None, statistics.count(None), len(failures)
    return RatioTest(int(K), statistic, p_value, replicates, null, alternative, *flaws)


def _statistic(null: Any, alternative: Any) -> float | None:
    """None if the larger fit is not sound: a spike's likelihood is no evidence."""
    if alternative is None or alternative.degenerate_.any():
        return None
    return max(2 * float(alternative.log_likelihood_ - null.log_likelihood_), 0.0)
