"""Puts a mixture's model, starts and search together for the driver."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import islice
from typing import NamedTuple

import numpy as np

from emcore.em.climb import Climb
from emcore.em.driver import Proposal, Race, Restart, leave_saddle, run_each
from emcore.em.progress import Progress
from emcore.em.protocols import Executor
from emcore.em.search import search
from emcore.em.stopping import Stopping
from emcore.families.gaussian import Gaussian
from emcore.models.explorer import MixtureExplorer
from emcore.models.family_explorer import FamilyExplorer
from emcore.models.gaussian_explorer import GaussianExplorer
from emcore.models.mixture import Mixture, MixtureParams
from emcore.models.soundness import Judge, Soundness, merge_spikes
from emcore.models.starts import Starts
from emcore.models.survey import Survey

#: A stochastic climb has no optimum to race for, so it runs this many starts.
STOCHASTIC_STARTS = 4


@dataclass
class Problem:
    model: Mixture
    survey: Survey
    n_components: int
    rng: np.random.Generator
    #: Starting values by name, with "weights" among the names.
    given: dict[str, np.ndarray]
    #: For Gaussians, one of `starts.METHODS`.
    method: str = "auto"

    @property
    def is_gaussian(self) -> bool:
        family = self.model.family
        return isinstance(family, Gaussian) and not family.is_censored

    @property
    def is_free(self) -> bool:
        """Whether the components are Gaussians with no prior and nothing held."""
        family, (held, pseudo) = self.model.family, self.model.proportions
        return self.is_gaussian and not (family.held or family.prior) and held is pseudo is None

    def gaussian_starts(self) -> Starts:
        weights, means, covariances = map(self.given.get, ("weights", "means", "covariances"))
        model, survey, K = self.model, self.survey, self.n_components
        return Starts(model, survey, K, self.method, self.rng, weights, means, covariances)


class Fit(NamedTuple):
    climb: Climb
    params: MixtureParams
    restarts: list[Restart]
    degenerate: np.ndarray
    judge: Judge


def fit_mixture(
    problem: Problem, n_init: int | None, stopping: Stopping, accelerate: bool, progress: Progress
) -> Fit:
    """Search, unless `n_init` or given parameters say what to do. Raises Collapse if all fail."""
    survey, data = problem.survey, problem.survey.data
    problem, judge = judged(problem, probe=not problem.given and stopping.max_iter > 0)
    model, explorer = problem.model, explorer_of(problem, judge)

    def new_race(rows: Executor, large: bool = False) -> Race:
        unit = survey.row_weight if rows is data else data.total_weight / rows.n_rows
        chance = unit * explorer.component_size if large else 0.0
        return Race(model, rows, judge.flaws, accelerate, progress, unit, chance)

    decided = problem.n_components + model.family.n_noise == 1 or (
        data.labels is not None and data.labels.min() >= 0
    )
    records: list[Restart] = []
    if (
        n_init is None
        and stopping.max_iter > 0
        and not (problem.given or decided or model.stochastic)
    ):
        race, records = search(explorer, data, new_race, stopping)
    else:
        race = new_race(data)
        if n_init is None and model.stochastic and not (problem.given or decided):
            n_init = STOCHASTIC_STARTS
        if n_init is not None and not model.stochastic:
            race.standing = _as_reported
        run_each(race, starts_of(problem, explorer, n_init or 1), stopping)
        if type(model) is Mixture:
            leave_saddle(race, explorer.nudges, stopping)

    best = race.best()
    params, degenerate = best.point.params, judge.marked(best.point, data)
    if (
        isinstance(judge, Soundness)
        and degenerate.sum() > 1
        and best.n_iter
        and data.labels is None
    ):
        params = merge_spikes(params, degenerate)
    return Fit(best, params, records + race.restarts(), degenerate, judge)


def _as_reported(climb: Climb) -> float:
    """scikit-learn keeps the start with the highest `lower_bound_`, which is one step behind."""
    behind = climb.n_iter > 0 and climb.stop_reason in ("max_iter", "tol")
    return climb.history[-2 if behind else -1]


def explorer_of(problem: Problem, judge: Judge) -> MixtureExplorer:
    labelled = problem.survey.data.labels is not None
    if isinstance(judge, Soundness) and type(problem.model) is Mixture and not labelled:
        return GaussianExplorer(problem.gaussian_starts(), judge)
    only = problem.gaussian_starts() if problem.method != "auto" and not labelled else None
    return FamilyExplorer(judge, problem.rng, only)


def starts_of(problem: Problem, explorer: MixtureExplorer, count: int) -> list[Proposal]:
    model, given, data = problem.model, problem.given, problem.survey.data
    make: Callable[[], MixtureParams]
    if given.keys() >= {"weights", *model.family.shapes(1)}:
        values = dict(given)
        weights = values.pop("weights")
        return [Proposal("given", lambda: model.build(weights, values))]
    usual = problem.is_gaussian and (data.labels is None or "means" in given)
    if usual and (given or problem.method != "auto" or problem.n_components == 1):
        origin = "given" if given else "k-means" if problem.method == "auto" else problem.method
        make, count = problem.gaussian_starts().draw, 1 if "means" in given else count
        return [Proposal(origin, make)] * count
    if given:
        assert isinstance(explorer, FamilyExplorer)
        sketch = explorer.sketch(data)
        return [Proposal("given", lambda: sketch.matched(given))] * count
    return list(islice(explorer.starts(data, lambda: None), count))


def judged(problem: Problem, probe: bool) -> tuple[Problem, Judge]:
    """The same problem, or one with a higher floor if the data's ties make spikes the rule."""
    model, survey, K = problem.model, problem.survey, problem.n_components
    if not problem.is_free:
        return problem, Judge(model, survey, K)
    family, soundness = model.gaussian, Soundness(model, survey, K)
    probe &= type(model) is Mixture and survey.data.labels is None
    if not (probe and family.floor is not None and K > 1 and survey.has_heavy_ties()):
        return problem, soundness
    explorer = GaussianExplorer(problem.gaussian_starts(), soundness)
    if survey.n_distinct <= K or not explorer.collapses_widely():
        return problem, soundness
    model = Mixture(
        family.using(floor=np.maximum(family.floor, survey.tie_floor(family.structure)))
    )
    return replace(problem, model=model), Soundness(model, survey, K, ties_abound=True)
