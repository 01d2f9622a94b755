"""What a user should be told about a finished fit."""

from collections.abc import Iterator

import numpy as np

from emcore.execute.rows import CHUNK_ROWS, Rows, name_column
from emcore.models.fitting import Fit
from emcore.models.mixture import MixtureParams
from emcore.models.parts import Parts
from emcore.models.soundness import TWIN_DISTANCE, twins

#: A row is a stray beyond this squared distance, for each column and ten more, in a component's
#: own standard deviations.
STRAY_DISTANCE = 10


class FitWarning(UserWarning):
    """The fit is usable, but something in the data or the result needs attention."""


def concerns(fit: Fit, look_for_strays: bool) -> Iterator[str]:
    """Looking for stray rows takes one more pass over the data."""
    soundness, (weights, components) = fit.soundness, fit.params
    survey, structure = soundness.survey, components.structure
    floored = soundness.floored(components)
    scarce = floored is not None and survey.is_scarce(structure, len(weights))
    if scarce and survey.n_distinct > len(weights):
        remedy = "regularised" if soundness.model.family.floor is not None else "left to reg_covar"
        yield (
            f"{survey.n_observations:g} rows are too few for {len(weights)} {structure.name!r} "
            f"components in {survey.data.n_columns} columns, so the covariances were {remedy}. "
            "Consider covariance_type='diag' or fewer components."
        )
        return
    flat = floored is not None and bool(floored.all())
    if flat or soundness.model.family.floor is not None:
        yield from _flat_columns(fit, dependent=flat and survey.n_distinct > len(weights))
    stray = _stray_row(fit) if look_for_strays or fit.degenerate.any() else None
    if stray is not None:
        yield (
            f"Row {stray} lies far from all the others, and takes or distorts a whole component. "
            "If it is an error, drop it. Data with outliers needs a model with a noise component "
            "or Student-t components."
        )
    for earlier, later in twins(fit.params, TWIN_DISTANCE)[:1]:
        yield f"Components {earlier} and {later} coincide, so fewer would fit as well."
    empty = weights == 0
    for marked, fault in [
        (empty, "empty (weight 0)"),
        (fit.degenerate & ~empty, "degenerate, with too few rows or no variance in some direction"),
    ]:
        if marked.any():
            yield (
                f"Components {np.flatnonzero(marked).tolist()} are {fault}; see degenerate_. Do "
                "not compare this fit's likelihood or BIC with others. Try fewer components."
            )


def _flat_columns(fit: Fit, dependent: bool) -> Iterator[str]:
    survey = fit.soundness.survey
    names = survey.data.names
    constant = np.flatnonzero(survey.variances == 0)
    if len(constant):
        listed = ", ".join(name_column(names, j) for j in constant[:10])
        more = f" and {len(constant) - 10} more" if len(constant) > 10 else ""
        yield f"X is constant in {listed}{more}, which tells nothing about the components."
    matrices = fit.params.components.structure.matrices
    if dependent and matrices and fit.soundness.flat_directions > len(constant):
        columns = survey.dependent_columns()
        if len(columns) > 1:
            *others, last = columns
            yield (
                f"In X, {name_column(names, last)} is a linear combination of "
                f"{', '.join(name_column(names, j) for j in others)}. The labels are as without "
                "it, but the likelihood is inflated. Drop one of these columns."
            )


def _stray_row(fit: Fit) -> int | None:
    """A row that alone makes most of its component's spread, and is far from every other one."""
    data, params = fit.soundness.survey.data, fit.params
    held = params.weights * fit.soundness.survey.n_observations
    far = STRAY_DISTANCE * (data.n_columns + 10)
    lonely = np.flatnonzero((held > 0.5) & (held < 1.5))
    ample = held >= 5 * (data.n_columns + 1)
    if not ample.any():
        return None
    # Under the ample components alone, a row with a component to itself stands out too.
    judges = Parts.of(params).take(np.flatnonzero(ample))
    row = _least_likely(data, judges.params(fit.soundness.model))
    values = data.subset(np.array([row]), None)
    k = int(values.evaluate(*params, "labels")[0])
    distances = params.components.distances(values.take(np.array([0]))[0])
    others = ample & (np.arange(len(held)) != k)
    dominant = k in lonely or distances[k] > 0.5 * (held[k] - 1)
    return row if dominant and (distances[others] > far).all() else None


def _least_likely(data: Rows, params: MixtureParams) -> int:
    lowest = []
    for start in range(0, data.n_rows, CHUNK_ROWS):
        rows = slice(start, start + CHUNK_ROWS)
        scores = data.subset(rows, None).evaluate(*params, "scores")
        if data.weights is not None:
            scores[data.weights[rows] == 0] = np.inf
        lowest.append((scores.min(), start + int(scores.argmin())))
    return min(lowest)[1]
