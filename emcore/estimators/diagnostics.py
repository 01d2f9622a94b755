"""What a user should be told about a finished fit."""

import re
from collections.abc import Iterator

import numpy as np

from emcore.em.stopping import INTERRUPTED
from emcore.execute.rows import CHUNK_ROWS, Rows
from emcore.families.spurious import ample_rows, redundancy_notes
from emcore.models.fitting import Fit
from emcore.models.mixture import MixtureParams
from emcore.models.parts import Parts
from emcore.models.soundness import TWIN_DISTANCE, Soundness, twins

#: A row is a stray beyond this squared distance, for each column and ten more, in a component's
#: own standard deviations.
STRAY_DISTANCE = 10
#: So many strays spoil a component if they make this share of its spread in some direction.
MAX_STRAYS, STRAY_SHARE = 5, 0.95
STOUT = "emcore.HMM with families.StudentT()"


class FitWarning(UserWarning):
    """The fit is usable, but something in the data or the result needs attention."""


def chain_concerns(fit: Fit, look_for_strays: bool) -> Iterator[str]:
    """`fit` is that of a chain's rows in any order. What holds for components holds for states."""
    weights = fit.params.weights
    unvisited = weights < 1e-10
    if unvisited.any():
        yield (
            f"No row visits states {np.flatnonzero(unvisited).tolist()}, so the data tells nothing "
            "of their parameters; see degenerate_. Try fewer states, or other starting values."
        )
    for text in concerns(fit._replace(degenerate=fit.degenerate & ~unvisited), look_for_strays):
        text = text.replace("a noise component or Student-t components: see emcore.Mixture", STOUT)
        yield re.sub(r"(?<= )component|^Component", _as_state, text)


def _as_state(match: re.Match[str]) -> str:
    return "State" if match[0][0] == "C" else "state"


def concerns(fit: Fit, look_for_strays: bool) -> Iterator[str]:
    """Looking for stray rows takes one more pass over the data."""
    if isinstance(fit.judge, Soundness):
        look_for_strays &= fit.climb.stop_reason not in INTERRUPTED
        yield from _gaussian_concerns(fit, fit.judge, look_for_strays)
    else:
        yield from fit.judge.model.family.notes
        yield from _faulty_components(fit)


def _gaussian_concerns(fit: Fit, soundness: Soundness, look_for_strays: bool) -> Iterator[str]:
    weights, components = fit.params
    survey, structure = soundness.survey, components.structure
    floored = soundness.floored(components)
    scarce = floored is not None and survey.is_scarce(structure, len(weights))
    if scarce and survey.n_distinct > len(weights):
        remedy = "regularised" if soundness.family.floor is not None else "left to reg_covar"
        yield (
            f"{survey.n_observations:g} rows are too few for {len(weights)} {structure.name!r} "
            f"components in {survey.data.n_columns} columns, so the covariances were {remedy}. "
            "Consider covariance_type='diag' or fewer components."
        )
        return
    if soundness.ties_abound and fit.degenerate.any():
        yield (
            "X has so many tied values that components are constant in some columns. Their "
            "variances there are held at that of rounding, and they are marked in degenerate_. "
            "The labels are usable, but the likelihood depends on that choice."
        )
        return
    flat = floored is not None and bool(floored.all())
    if flat or soundness.family.floor is not None:
        yield from _flat_columns(soundness, dependent=flat and survey.n_distinct > len(weights))
    strays = _stray_rows(fit) if look_for_strays or fit.degenerate.any() else []
    if strays:
        yield (
            f"{f'Row {strays[0]} lies' if len(strays) == 1 else f'Rows {strays} lie'} far from "
            "all the others, at the cost of a whole component. Drop any that is an error. Data "
            "with outliers needs a noise component or Student-t components: see emcore.Mixture."
        )
    for earlier, later in twins(fit.params, TWIN_DISTANCE)[:1]:
        yield f"Components {earlier} and {later} coincide, so fewer would fit as well."
    yield from _faulty_components(fit)


def _faulty_components(fit: Fit) -> Iterator[str]:
    empty = (fit.params.weights == 0) & fit.degenerate
    for marked, fault in [
        (empty, "empty (weight 0)"),
        (fit.degenerate & ~empty, "degenerate, with too few rows or no variance in some direction"),
    ]:
        if marked.any():
            yield (
                f"Components {np.flatnonzero(marked).tolist()} are {fault}; see degenerate_. Do "
                "not compare this fit's likelihood or BIC with others. Try fewer components."
            )


def _flat_columns(soundness: Soundness, dependent: bool) -> list[str]:
    survey = soundness.survey
    dependent &= soundness.family.structure.matrices
    return redundancy_notes(
        survey, dependent and soundness.flat_directions > (survey.variances == 0).sum()
    )


def _stray_rows(fit: Fit) -> list[int]:
    """A few rows that are far from every other component, and make their own what it is."""
    survey, (weights, components) = fit.judge.survey, fit.params
    data, structure = survey.data, components.structure
    held = weights * survey.n_observations
    ample = held >= ample_rows(data.n_columns)
    if not ample.any():
        return []
    # Under the ample components alone, rows with a component to themselves stand out too.
    judges = Parts.of(fit.params).take(np.flatnonzero(ample)).params(fit.judge.model)
    rows = _least_likely(data, judges)
    values, labels = data.take(rows), data.subset(rows, None).evaluate(*fit.params, "labels")
    k = labels[0]
    values = np.where(np.isnan(values), components.means[labels], values)
    distances = np.array([components.distances(row) for row in values])
    others = ample & (np.arange(len(held)) != k)
    far = (labels == k) & (distances[:, others] > STRAY_DISTANCE * (data.n_columns + 10)).all(1)
    far &= distances[:, k] > 0.05 * distances[0, k] if ample[k] else True
    if not far[0]:
        return []
    if ample[k]:
        scatter = structure.outer(values[far] - components.means[k]).sum(axis=0)
        factor = components.factors[None] if structure.shared else components.factors[[k]]
        rows_behind = held.sum() if structure.shared else held[k]
        spoilt = structure.stretch(scatter / rows_behind, factor)[0] > STRAY_SHARE
    else:
        # A small cluster of ordinary shape is no fault.
        spoilt = fit.degenerate[k] or (
            not structure.shared
            and structure.stretch(components.covariances[k], components.factors[ample]).min() > 100
        )
    return sorted(rows[far].tolist()) if spoilt else []


def _least_likely(data: Rows, params: MixtureParams) -> np.ndarray:
    """Up to MAX_STRAYS rows, the least likely first."""
    lowest: list[tuple[float, int]] = []
    for start in range(0, data.n_rows, CHUNK_ROWS):
        rows = slice(start, start + CHUNK_ROWS)
        scores = data.subset(rows, None).evaluate(*params, "scores")
        if data.weights is not None:
            scores[data.weights[rows] == 0] = np.inf
        for _ in range(MAX_STRAYS):
            at = int(scores.argmin())
            lowest.append((scores[at], start + at))
            scores[at] = np.inf
    return np.array([row for score, row in sorted(lowest)[:MAX_STRAYS] if score < np.inf])
