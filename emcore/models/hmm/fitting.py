"""Puts a chain's model, starts and search together for the driver."""

from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np

from emcore.em.driver import PatientRace, Proposal, Race, Restart, leave_saddle, run_each
from emcore.em.progress import Progress
from emcore.em.protocols import Executor
from emcore.em.search import search
from emcore.em.stopping import Stopping
from emcore.execute.sequences import Sequences
from emcore.models.fitting import Fit, Problem, explorer_of, judged, starts_of
from emcore.models.hmm.dynamics import Dynamics
from emcore.models.hmm.explorer import ChainExplorer
from emcore.models.hmm.model import ChainParams, HiddenMarkov


class ChainProblem(NamedTuple):
    #: The same rows in any order, with the family and its starting values.
    unordered: Problem
    data: Sequences
    dynamics: Dynamics
    #: The starting moves, with NaN in the rows that are not given.
    given: np.ndarray


class ChainFit(NamedTuple):
    model: HiddenMarkov
    #: Its `climb` is the chain's, and its `params` are those of the rows in any order.
    unordered: Fit


def fit_chain(
    problem: ChainProblem,
    n_init: int | None,
    stopping: Stopping,
    accelerate: bool,
    progress: Progress,
) -> ChainFit:
    """Search, unless `n_init` or given emissions say what to do. Raises Collapse if all fail."""
    unordered, data, dynamics, given = problem
    values, survey, labels = unordered.given, unordered.survey, data.rows.labels
    unordered, judge = judged(unordered, probe=not values and stopping.max_iter > 0)
    model, mixture_explorer = HiddenMarkov(unordered.model, dynamics), explorer_of(unordered, judge)
    explorer = ChainExplorer(model, data, mixture_explorer, judge, given, unordered.rng)

    def new_race(rows: Executor, large: bool = False) -> Race:
        unit = survey.row_weight if rows is data else data.total_weight / rows.n_rows
        chance = unit * explorer.state_size if large else 0.0
        return PatientRace(model, rows, explorer.flaws, accelerate, progress, unit, chance)

    def completed(start: Proposal) -> ChainParams:
        """Moves that are not given are those that the emissions suggest."""
        mixture = start.make()
        if not np.isnan(given).any():
            return ChainParams(given, mixture.components)
        line = explorer.timeline(data)
        return line.with_given(line.from_mixture(mixture, reorder=False))

    decided = unordered.n_components == 1 or (labels is not None and labels.min() >= 0)
    records: list[Restart] = []
    if n_init is None and stopping.max_iter > 0 and not (values or decided):
        race, records = search(explorer, data, new_race, stopping)
    else:
        race = new_race(data)
        if values:
            unordered.given = values | {"weights": np.full(len(given) - 1, 1 / (len(given) - 1))}
            starts = starts_of(unordered, mixture_explorer, n_init or 1)
            starts = [Proposal("given", partial(completed, start)) for start in starts]
        else:
            starts = list(islice(explorer.starts(data, lambda: None), n_init or 1))
        run_each(race, starts, stopping)
        if not decided:
            leave_saddle(race, explorer.nudges, stopping)
    best = race.best()
    point = model.unordered(best.point)
    degenerate = judge.marked(point, data.rows)
    return ChainFit(model, Fit(best, point.params, records + race.restarts(), degenerate, judge))
