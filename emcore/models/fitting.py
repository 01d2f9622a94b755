"""Puts a Gaussian mixture's model, starts and search together for the driver."""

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
from emcore.models.mixture import MixtureParams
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
    model, survey, data = starts.model, starts.survey, starts.survey.data
    soundness = Soundness(model, survey, starts.n_components)
    explorer = MixtureExplorer(starts, soundness)

    def new_race(rows: Executor, large: bool = False) -> Race:
        unit = survey.row_weight if rows is data else data.total_weight / rows.n_rows
        chance = unit * explorer.component_size if large else 0.0
        return Race(model, rows, soundness.flaws, accelerate, progress, unit, chance)

    given = any(part is not None for part in (starts.weights, starts.means, starts.covariances))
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
