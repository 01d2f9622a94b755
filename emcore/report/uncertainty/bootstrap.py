"""Refits to resampled data, started at the fit and with their components in its order."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from emcore.em.point import Point
from emcore.em.protocols import Collapse
from emcore.em.stopping import CONVERGED, MAX_ITER, Stopping
from emcore.execute.sequences import Sequences
from emcore.models.hmm.model import HiddenMarkov
from emcore.report.posed import Posed, pose
from emcore.report.simulation import Design
from emcore.report.uncertainty.chart import Chart

#: With fewer sequences than this, resampling them would understate the spread.
MANY_SEQUENCES = 30

Resampler = Callable[[dict[str, np.ndarray], np.random.Generator], Posed]


class Refits(NamedTuple):
    #: A row of entries for each sound refit.
    thetas: np.ndarray
    n_failed: int
    n_degenerate: int


def resampler(estimator: Any, X: Any, posed: Posed) -> tuple[str, Resampler]:
    """What is resampled, and a function that does it, given the fitted parameters."""
    data, counted = posed.data, posed.survey.row_weight == 1
    size = len(data.bounds) - 1 if isinstance(data, Sequences) else data.n_rows
    weights = np.ones(size) if data.weights is None else data.weights
    # A count stands for that many rows. Any other weight belongs to its row, and goes with it.
    times, each = (weights, 1.0) if counted else ((weights > 0) * 1.0, weights)

    def reweighted(values: Any, rng: np.random.Generator) -> Posed:
        drawn = rng.multinomial(int(times.sum()), times / times.sum()) * each
        if not isinstance(data, Sequences):
            return replace(posed, data=data.subset(slice(None), drawn))
        rows = data.rows.subset(slice(None), drawn.repeat(np.diff(data.bounds)))
        return replace(posed, data=Sequences(rows, data.bounds, drawn))

    if not isinstance(data, Sequences):
        return "rows", reweighted
    if times.sum() >= MANY_SEQUENCES:
        return "sequences", reweighted
    design = Design(posed, X)
    return "parametric", lambda values, rng: pose(estimator, *design.draw(values, rng))


def refit(chart: Chart, resample: Resampler, count: int, rng: np.random.Generator) -> Refits:
    values, flawed = chart.split(chart.theta), chart.posed.degenerate(chart.point).sum()
    thetas, n_failed, n_degenerate = [], 0, 0
    for _ in range(count):
        posed = resample(values, rng)
        rule = Stopping(MAX_ITER).automatic(posed.survey.n_observations, posed.survey.row_weight)
        try:
            climb = posed.climb(_start(chart, posed), rule)
        except Collapse:
            n_failed += 1
            continue
        if posed.degenerate(climb.point).sum() > flawed:
            n_degenerate += 1
        elif climb.stop_reason not in CONVERGED:
            n_failed += 1
        else:
            thetas.append(chart.joined(aligned(chart, posed, climb.point)))
    return Refits(np.array(thetas), n_failed, n_degenerate)


def _start(chart: Chart, posed: Posed) -> Any:
    """The fit, but off the bounds that EM could not leave if other data called for it."""
    params = posed.build(chart.split(chart.theta))
    rows = chart.point.stats.arrays[0] / posed.survey.row_weight
    params = params._replace(components=posed.family.loosened(params.components, rows))
    if isinstance(posed.model, HiddenMarkov):
        params = params._replace(moves=posed.model.dynamics.loosened(params.moves, rows))
    return params


def aligned(chart: Chart, posed: Posed, point: Point) -> dict[str, np.ndarray]:
    """A refit's parameters, with its components in the order of the fit's where they may be."""
    values, family = posed.named(point.params), chart.posed.family
    weights = posed.unordered(point).weights
    # Built anew, since other data may have given the family other codes.
    order = chart.witnesses.order(weights, chart.posed.build(values).components)
    same = np.arange(len(order))
    if (order == same).all() or (family.n_noise and order[-1] != same[-1]):
        return values
    swapped = {
        name: value
        if name in family.shapes(1) and family.is_shared(name)
        else value[order[: len(value)]]
        for name, value in values.items()
    }
    if "transitions" in swapped:
        swapped["transitions"] = swapped["transitions"][:, order]
    # Held values, labels and priors may tell components apart, and then their order is no choice.
    fixed = chart.entries.fixed
    if not np.allclose(chart.joined(swapped)[fixed], chart.theta[fixed], rtol=1e-9, atol=0):
        return values
    loss = point.objective - posed.visit(posed.build(swapped)).objective
    return swapped if abs(loss) < 1e-10 * point.size else values
