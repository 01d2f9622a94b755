"""The gradient and Hessian of the objective in a chart, by central differences."""

from collections.abc import Callable
from itertools import combinations
from typing import NamedTuple

import numpy as np

from emcore.em.point import Point
from emcore.report.uncertainty.chart import PROBE, Chart

#: Steps in the chart, which balance truncation against rounding for one difference and for two.
GRADIENT_STEP, OBJECTIVE_STEP, LONGEST_STEP = 2e-5, 3e-4, 3e-2


class Curvature(NamedTuple):
    gradient: np.ndarray
    #: Minus the Hessian.
    information: np.ndarray
    #: A bound on its error, relative to the total weight or to its diagonal.
    error: float


def measure(chart: Chart) -> Curvature:
    return (_from_gradient if chart.free.model.has_gradient else _from_objective)(chart)


def _step(chart: Chart, usual: float) -> float:
    return float(np.clip(1e4 * chart.rounding(), usual, LONGEST_STEP))


def _gradient(point: Point) -> np.ndarray:
    """A model blanks its gradient where EM stands still, which it takes for a held value. But a
    gamma's shape, for one, also stands still when only its rate is off."""
    em_step = np.where(point.em_step == 0, 1e-150, point.em_step)
    return point.model.gradient(point.stats, point.params, em_step)


def _from_gradient(chart: Chart) -> Curvature:
    """Two passes for each direction. The model's gradient is by its own flat vector."""
    free, step = chart.free, _step(chart, GRADIENT_STEP)
    centre = free.visit(chart.moved(np.zeros(len(chart.theta))))
    gradient = _gradient(centre)
    moves, changes = np.zeros((2, len(chart.basis), len(centre.vector)))
    for i, row in enumerate(chart.basis):
        ahead, behind = (free.visit(chart.moved(side * row)) for side in (step, -step))
        moves[i] = (ahead.vector - behind.vector) / (2 * step)
        changes[i] = (_gradient(ahead) - _gradient(behind)) / (2 * step)
    hessian = moves @ changes.T
    hessian = (hessian + hessian.T) / 2
    error, first = max(step**2, 1e-8), chart.n_straight
    if first < len(hessian):
        # The gradient is not 0 across a tied structure, so the structure's own bend counts.
        def height(shift: np.ndarray) -> float:
            return gradient @ (free.model.flatten(chart.retracted(shift)) - centre.vector)

        hessian[first:, first:] += _differences(height, chart.basis[first:], PROBE)[1]
    return Curvature(moves @ gradient, -hessian, error)


def _from_objective(chart: Chart) -> Curvature:
    """For a family with no gradient: p² + p passes for p directions."""
    model, data, step = chart.free.model, chart.free.data, _step(chart, OBJECTIVE_STEP)

    def objective(shift: np.ndarray) -> float:
        params = chart.retracted(shift)
        return Point(model, params, data.total(model.score, params)).objective

    gradient, hessian = _differences(objective, chart.basis, step)
    return Curvature(gradient, -hessian, max(step**2, 1e-6))


def _differences(
    function: Callable[[np.ndarray], float], rows: np.ndarray, step: float
) -> tuple[np.ndarray, np.ndarray]:
    centre = function(np.zeros(rows.shape[1]))

    def sides(row: np.ndarray) -> np.ndarray:
        return np.array([function(step * row), function(-step * row)]) - centre

    ends = np.reshape([sides(row) for row in rows], (-1, 2))
    bends = np.diag(ends.sum(axis=1))
    for i, j in combinations(range(len(rows)), 2):
        bends[i, j] = bends[j, i] = (sides(rows[i] + rows[j]).sum() - bends[i, i] - bends[j, j]) / 2
    return (ends[:, 0] - ends[:, 1]) / (2 * step), bends / step**2
