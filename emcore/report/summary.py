"""What `summary()` shows of a model."""

from collections.abc import Iterator
from itertools import islice
from numbers import Integral
from typing import Any

import numpy as np

from emcore.checks import check_setting
from emcore.models import trees
from emcore.report.summary_layout import Section, Summary, counted, label
from emcore.report.summary_overlap import MOST_DRAWS, overlap
from emcore.report.summary_parameters import Limits, number, parameter_sections, probability
from emcore.report.summary_record import fit_section
from emcore.report.view import View, view_of

#: What `history_` holds under each algorithm. A stochastic one ends wherever chance left it.
OBJECTIVES = {"hard": "classification objective", "stochastic": None}


def read_limits(max_components: Any, max_rows: Any) -> Limits:
    check_setting("max_components", max_components, Integral, 1, also=[None])
    check_setting("max_rows", max_rows, Integral, 1, also=[None])
    return Limits(max_components, max_rows)


def of_model(model: Any, limits: Limits) -> Summary:
    view = view_of(model)
    family, noun = view.family, "component" if view.moves is None else "state"
    K = len(view.weights) - family.n_noise
    kept = model._in_use()
    used = np.arange(K) if kept is None else kept
    shown = np.sort(used[np.argsort(-view.weights[used], kind="stable")[: limits.components]])

    title = f"{type(model).__name__}: {counted(K, noun)}" + " and noise" * family.n_noise
    title += "" if kept is None else f" ({len(used)} in use)"
    title += f", {counted(family.d, 'column')}" if family.d else ""
    if hasattr(model, "family_"):
        title += f"\n{label(repr(family), 96)}"
    elif kind := getattr(getattr(family, "family", family), "covariance_type", None):
        title += f", {kind} covariances"

    objective = OBJECTIVES.get(str(getattr(model, "algorithm", "")), "with log prior")
    objective = objective if kept is None else "evidence lower bound"
    names = model._attribute_names()
    sections = [
        fit_section(model, model._count_parameters(), objective),
        _components(model, view, shown, used, noun),
    ]
    if view.moves is not None:
        rows = [[f"from {i}", *map(probability, view.moves[1 + i, shown])] for i in shown]
        heads = [f"to {k}" for k in shown]
        sections.append(Section(names.get("transitions", "transitions_"), rows, heads))
    sections += parameter_sections(family, view.values, shown, limits, names)
    return Summary.of(title, sections)


def _components(model: Any, view: View, shown: np.ndarray, used: np.ndarray, noun: str) -> Section:
    weights, current = view.weights, model._is_as_fitted()
    listed = [*shown, *range(len(weights) - view.family.n_noise, len(weights))]
    columns: dict[str, list[str]] = {}
    notes = []
    if view.moves is None:
        columns["weight"] = [probability(weights[k]) for k in listed]
        if current:
            columns["rows"] = [number(weights[k] * model.n_observations_, 3) for k in listed]
    else:
        columns["start"] = [probability(p) for p in view.moves[0, shown]]
        columns["long-run share"] = [probability(p) for p in weights[shown]]
        columns["mean duration"] = [_duration(view.moves[1 + k], k) for k in shown]
    if left := len(used) - len(shown):
        rest = weights[used].sum() - weights[shown].sum()
        notes.append(f"Not shown: {counted(left, f'smaller {noun}')}, with {rest:.1%} in all.")
    if len(used) > 1:
        layout = getattr(model, "_layout", None)
        found = overlap(view, shown, used, layout.labels if layout else view.family.columns or [])
        if found is None:
            notes.append(
                "Separation is not shown, since rows cannot be drawn from the model alone."
            )
        else:
            blank = [""] * view.family.n_noise
            columns["nearest"] = [*map(str, found.nearest), *blank]
            columns["confused"] = [*(_percent(p, found.n_draws) for p in found.confusion), *blank]
            notes.append(
                f"Confused: how often one row from the {noun} or its nearest would be given to "
                f"the wrong one (50% if they are alike), from {found.n_draws:,} draws of each."
            )
    marks = getattr(model, "degenerate_", None) if current else None
    if marks is not None and marks.any():
        columns["degenerate"] = ["YES" if marks[k] else "" for k in listed]
        notes.append(
            f"Degenerate: {counted(int(marks.sum()), noun)}, with too few rows or no variance in "
            "some direction. Do not compare this fit's likelihood or BIC with others."
        )
    names = [*map(str, shown), *["noise"] * view.family.n_noise]
    rows = list(zip(names, *columns.values(), strict=True))
    return Section(f"{noun.title()}s", rows, list(columns), " ".join(notes))


def _duration(row: np.ndarray, k: int) -> str:
    # 1 - row[k] would lose a small chance to rounding.
    leaving = np.delete(row, k).sum()
    return number(1 / leaving) if leaving > 1e-15 else "endless"


def _percent(p: float, n_draws: int) -> str:
    """No finer than the draws can tell."""
    places = int(n_draws >= MOST_DRAWS / 2)
    least = max(0.001 if places else 0.01, 1 / n_draws)
    return f"{p:.{places}%}" if p >= least else f"<{least:.{places}%}"


def of_result(result: Any, limits: Limits) -> Summary:
    """Of `run_em`, which knows nothing of rows or components."""
    leaves = list(trees.leaves(result.params_))
    with np.printoptions(precision=6, threshold=50):
        rows = list(islice(_leaf_rows(leaves), limits.rows))
    note = f"... and {len(leaves) - len(rows):,} more." if len(rows) < len(leaves) else ""
    fit = fit_section(result, None, "with log prior")
    return Summary.of("EMResult", [fit, Section("Parameters", rows, note=note)])


def _leaf_rows(leaves: list[tuple[str, Any]]) -> Iterator[tuple[str, str]]:
    for path, leaf in leaves:
        lines = (f"{leaf:.7g}" if isinstance(leaf, float) else str(leaf)).split("\n")
        yield label(path), "\n".join(label(line, 200) for line in lines if line)
