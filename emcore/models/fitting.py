"""Puts a Gaussian mixture's model, starts and search together for the driver."""

from dataclasses import replace
from itertools import islice
from typing import NamedTuple

import numpy as np

from emcore.em.climb import Climb
from emcore.em.driver import Proposal, Race, Restart, leave_saddle, run_each
from emcore.em.progress import Progress
from emcore.em.protocols import Executor
from emcore.em.search import search
from emcore.em.stopping import Stopping
from emcore.models.explorer import MixtureExplorer
from emcore.models.mixture import Mixture, MixtureParams
from emcore.models.soundness import Soundness, merge_spikes
from emcore.models.starts import Starts


class Fit(NamedTuple):
    climb: Climb
    params: MixtureParams
    restarts: list[Restart]
    degenerate: np.ndarray
    soundness: Soundness


def fit_mixture(
    starts: Starts, n_init: int | None, stopping: Stopping, accelerate: bool, progress: Progress
) -> Fit:
    """Search, unless `n_init` or given parameters say what to do. Raises Collapse if all fail."""
    survey, data = starts.survey, starts.survey.data
    given = any(part is not None for part in (starts.weights, starts.means, starts.covariances))
    starts, soundness = _floor_for_ties(starts, probe=not given and stopping.max_iter > 0)
    model, explorer = starts.model, MixtureExplorer(starts, soundness)

    def new_race(rows: Executor, large: bool = False) -> Race:
        unit = survey.row_weight if rows is data else data.total_weight / rows.n_rows
        chance = unit * explorer.component_size if large else 0.0
        return Race(model, rows, soundness.flaws, accelerate, progress, unit, chance)

    records: list[Restart] = []
    if n_init is None and not given and starts.n_components > 1 and stopping.max_iter > 0:
        race, records = search(explorer, data, new_race, stopping)
    else:
        race = new_race(data)
        if given or starts.method != "auto" or starts.n_components == 1:
            origin = "given" if given else "k-means" if starts.method == "auto" else starts.method
            count = 1 if starts.means is not None else n_init or 1
            run_each(race, [Proposal(origin, starts.draw)] * count, stopping)
        else:
            run_each(race, islice(explorer.starts(data, lambda: None), n_init or 1), stopping)
        leave_saddle(race, explorer.nudges, stopping)

    best = race.best()
    params = best.point.params
    degenerate = soundness.degenerate(params, soundness.rows_held(best.point, data))
    if degenerate.sum() > 1 and best.n_iter:
        params = merge_spikes(params, degenerate)
    return Fit(best, params, records + race.restarts(), degenerate, soundness)


def _floor_for_ties(starts: Starts, probe: bool) -> tuple[Starts, Soundness]:
    """The same starts, or ones with a higher floor if the data's ties make spikes the rule."""
    survey, family, K = starts.survey, starts.model.family, starts.n_components
    soundness = Soundness(starts.model, survey, K)
    if not (probe and family.floor is not None and K > 1 and survey.has_heavy_ties()):
        return starts, soundness
    if survey.n_distinct <= K or not MixtureExplorer(starts, soundness).collapses_widely():
        return starts, soundness
    floor = np.maximum(family.floor, survey.tie_floor(family.structure))
    model = Mixture(replace(family, floor=floor))
    return replace(starts, model=model), Soundness(model, survey, K, ties_abound=True)
