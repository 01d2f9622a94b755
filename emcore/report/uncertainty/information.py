"""What the observed information tells: which entries the data determines, and how well."""

from typing import NamedTuple

import numpy as np

from emcore.report.uncertainty.chart import Chart
from emcore.report.uncertainty.curvature import measure

OK, FIXED, BOUNDARY, UNIDENTIFIED = "ok", "fixed", "boundary", "unidentified"
#: With less information than this, a direction's standard error is over 30 times its length.
LEAST_INFORMATION = 1e-3
#: Only an entry this near a bound can be taken to lie on it.
NEAR_BOUND = 1e-3
#: If the objective falls more slowly than this away from a bound, nothing holds an entry there.
LEAST_PRESSURE = 0.01


class Information(NamedTuple):
    status: np.ndarray
    #: Its product with its transpose is the covariance of the entries that are OK.
    root: np.ndarray
    #: What Newton's step would gain.
    shortfall: float
    is_saddle: bool
    twins: np.ndarray


def analyse(chart: Chart) -> Information:
    survey, entries = chart.posed.survey, chart.entries
    gradient, information, error = measure(chart)
    gradient, information = gradient / survey.row_weight, information / survey.row_weight
    diagonal = np.abs(information.diagonal())
    # Along a ridge that curves, what is left of the gradient shows as curvature.
    slack = np.minimum(10 * np.abs(gradient), 1e-3 * diagonal + 0.1)
    noise = LEAST_INFORMATION + error * (diagonal + survey.n_observations / 10) + slack

    # An edge direction is as long as the way to the bound, so its information is the square of
    # that distance in standard errors.
    distances = np.abs(chart.basis[np.arange(len(diagonal)), chart.edges])
    kept = ~((chart.edges >= 0) & (distances < NEAR_BOUND) & (diagonal < noise))
    basis, units = chart.basis[kept], 1 / np.sqrt(noise[kept])
    values, vectors = np.linalg.eigh(information[np.ix_(kept, kept)] * np.outer(units, units))
    vectors *= units[:, None]
    firm = values > 1
    spread = vectors[:, firm] / np.sqrt(values[firm])
    root = basis.T @ spread
    # The least variance that the flat directions add. Rounding alone leaves far less than this.
    unseen = np.square(basis.T @ vectors[:, ~firm]).sum(axis=1)

    status = np.full(len(chart.theta), OK, "U12")
    status[unseen > 0.1 * np.square(root).sum(axis=1)] = UNIDENTIFIED
    loose = ~kept & (np.abs(gradient) < LEAST_PRESSURE * distances)
    if loose.any():
        # A ridge may end on a bound, and holding that entry pins others that the data does not.
        each = (_entries_of(chart, own) for own in np.eye(len(chart.witnesses.weights), dtype=bool))
        vague = [marks for marks in each if (status[marks] == UNIDENTIFIED).any()]
        if any(marks[chart.edges[loose]].any() for marks in vague):
            status[np.any(vague, axis=0)] = UNIDENTIFIED
    # Where components coincide the information may look regular, yet any one could vanish.
    twins = chart.witnesses.twins() & (chart.posed.rows.labels is None)
    status[_entries_of(chart, twins)] = UNIDENTIFIED
    status[entries.boundary | ~basis.any(axis=0)] = BOUNDARY
    status[entries.fixed] = FIXED
    shortfall = 0.5 * float(np.square(gradient[kept] @ spread).sum())
    return Information(status, root, shortfall, bool((values < -10).any()), twins)


def _entries_of(chart: Chart, components: np.ndarray) -> np.ndarray:
    """Those that belong to the marked components, with their weights and moves."""
    family, marks = chart.posed.family, np.zeros(len(chart.theta), bool)
    for name, at in chart.entries.index.items():
        if not (name in family.shapes(1) and family.is_shared(name)):
            marks[at[components[: len(at)]]] = True
    if (transitions := chart.entries.index.get("transitions")) is not None:
        marks[transitions[:, components]] = True
    return marks
