"""The course of a Bayesian mixture's fit: starts, then moves on ever more rows.

A sample keeps its own size here. Weighted to stand for all the data, its noise would look like
evidence, and no component would be pruned.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from time import monotonic

import numpy as np

from emcore.em.climb import Climb
from emcore.em.driver import Proposal, Race, Restart, report_interruption, run_each
from emcore.em.progress import Progress
from emcore.em.protocols import Collapse
from emcore.em.search import ROUGH_GAP
from emcore.em.stopping import Stopping
from emcore.execute.rows import Rows, draw_rows
from emcore.models.bayesian import BayesianMixture
from emcore.models.bayesian_moves import BayesianMoves
from emcore.models.explorer import MIN_SAMPLE_ROWS, SCAN_ROWS
from emcore.models.gaussian_explorer import GaussianExplorer
from emcore.models.parts import Parts
from emcore.models.posterior import Posterior
from emcore.models.soundness import Soundness
from emcore.models.starts import Starts, nearest

N_STARTS = 2
#: A move shortens the way more than further iterations would.
ROUGH_ITERATIONS = 24
#: Each sample is this many times larger than the one before.
GROWTH = 6


class BoundClimb(Climb):
    """It keeps scikit-learn's form of the bound for each iteration, and applies `tol` to that."""

    model: BayesianMixture
    bounds: tuple[float, ...] = ()

    def last_bound(self) -> float:
        return self.bounds[self.n_iter - 1] if self.n_iter else self.model.short_bound(self.point)

    def _last_step(self, stopping: Stopping) -> str | None:
        earlier, bound = self.bounds[: self.n_iter], self.model.short_bound(self.point)
        self.bounds = (*earlier, bound)
        before = earlier[-1] if earlier else stopping.resumed_from
        if stopping.tol is not None and abs(bound - before) < stopping.tol:
            return "tol"
        return super()._last_step(replace(stopping, tol=None))


class BoundRace(Race):
    climb_type = BoundClimb


@dataclass
class Search:
    """Both ways to fit raise Collapse if every start does."""

    model: BayesianMixture
    starts: Starts
    stopping: Stopping
    accelerate: bool
    progress: Progress
    _races: list[Race] = field(default_factory=list)

    def climb(self, n_init: int, start: Posterior | None = None) -> tuple[Climb, list[Restart]]:
        """Each start to its end, with no moves."""
        data = self.starts.survey.data
        race = self._race(data)
        race.standing = BoundClimb.last_bound
        starts = self._starts(data) if start is None else [Proposal("given", lambda: start)]
        run_each(race, islice(starts, n_init), self.stopping)
        return race.best(), race.restarts()

    def explore(self, n_init: int | None) -> tuple[Climb, list[Restart]]:
        """Improve each start by moves on the fewest rows, and carry the best up to all."""
        first, *larger = self._stages()
        for start in islice(self._starts(first), n_init or N_STARTS):
            if self._interrupted():
                break
            self._improve(self._race(first), first, start, thorough=True)
        held = [race for race in self._races if race.leader is not None]
        race = max(held, key=lambda race: race.best().point.objective, default=self._races[-1])
        for rows in larger:
            if self._interrupted() and rows is not larger[-1]:
                continue
            carried = Proposal("carried", partial(self._scaled, race.best(), rows))
            race = self._race(rows)
            self._improve(race, rows, carried, thorough=False)
        if not any(earlier.halted for earlier in self._races):
            race.finish(self.stopping)
        report_interruption([*self._races, race])
        return race.best(), self._records(race)

    def _stages(self) -> list[Rows]:
        data, stages = self.starts.survey.data, []
        size = max(MIN_SAMPLE_ROWS, 8 * self.model.n_components * (data.n_columns + 4))
        while 2 * size <= data.n_rows and size <= 2 * SCAN_ROWS:
            sample = data.subset(*draw_rows(data, size, self.starts.rng))
            if sample.weights is not None:
                share = min(size, data.total_weight) / sample.total_weight
                sample = sample.subset(slice(None), sample.weights * share)
            stages.append(sample)
            size *= GROWTH
        return [*stages, data]

    def _race(self, rows: Rows) -> Race:
        unit = min(1.0, self.starts.survey.row_weight)
        # The prior keeps every component from collapse, so no point has flaws.
        race = BoundRace(self.model, rows, lambda *_: 0, self.accelerate, self.progress, unit)
        self._races.append(race)
        return race

    def _starts(self, rows: Rows) -> Iterator[Proposal]:
        starts = self.starts
        soundness = Soundness(starts.model, starts.survey, starts.n_components)
        for start in GaussianExplorer(starts, soundness).starts(rows, lambda: None):
            yield Proposal(start.origin, partial(self._begin, start, rows))

    def _begin(self, start: Proposal, rows: Rows) -> Posterior:
        parts = Parts.of(start.make())
        if self.starts.method == "kmeans":
            # As in scikit-learn, the first M-step is of exactly the clusters.
            stats, about = nearest(self.model.plain, rows, parts.means, self.starts.euclidean)
            return self.model.update(stats.arrays, about)
        return self.model.from_parts(parts._replace(weights=parts.weights * rows.total_weight))

    def _scaled(self, climb: Climb, rows: Rows) -> Posterior:
        moves = BayesianMoves(self.model, climb.point, rows, self.starts.rng)
        counts = moves.parts.weights
        counts = counts * (rows.total_weight / counts.sum())
        return self.model.from_parts(moves.parts._replace(weights=counts))

    def _improve(self, race: Race, rows: Rows, start: Proposal, thorough: bool) -> None:
        """Climb from `start`, then make moves until none raises the bound."""
        halted = any(earlier.halted for earlier in self._races)
        final, gap = self.stopping, ROUGH_GAP * race.unit
        steps = 0 if halted else min(final.max_iter, ROUGH_ITERATIONS)
        rough = Stopping(steps, gap, deadline=final.deadline, callback=final.callback)
        race.enter(start, rough)
        if race.leader is None:
            return
        # More rows seldom call for fewer components, and splits take many passes to judge.
        affordable = thorough or rows.n_rows <= 4 * SCAN_ROWS

        def moves() -> BayesianMoves:
            return BayesianMoves(self.model, race.best().point, rows, self.starts.rng)

        def gains(proposals: Iterable[Proposal]) -> bool:
            for proposal in proposals:
                if self._interrupted():
                    break
                if race.enter(proposal, rough, staged=True, margin=race.tie):
                    return True
            return False

        for _ in range(2 * self.model.n_components):
            leader = race.leader
            if self._interrupted():
                return
            try:
                while affordable and gains(moves().removals(thorough)):
                    pass
                gains(moves().reorder())
                current = moves()
                if current.has_room and gains([current.insertion()]):
                    current = moves()
                for place in current.parts.means if affordable else []:
                    if current.has_room and gains([current.split(place)]):
                        current = moves()
            except Collapse:
                return
            if race.leader is leader:
                return

    def _interrupted(self) -> bool:
        held = [race for race in self._races if race.leader is not None]
        if held and monotonic() >= self.stopping.deadline:
            held[-1].hurried = True
        return any(race.halted or race.hurried for race in self._races)

    def _records(self, winner: Race) -> list[Restart]:
        """A start that led its own race may still be below another on the same rows."""
        records = [record for race in self._races for record in race.restarts()]
        tops: dict[int, float] = {}
        for record in records:
            if record.fate == "best":
                top = tops.get(record.n_rows, -np.inf)
                tops[record.n_rows] = max(top, record.log_likelihood)
        return [
            record._replace(fate="lower")
            if record.fate == "best" and record.log_likelihood < tops[record.n_rows] - winner.tie
            else record
            for record in records
        ]
