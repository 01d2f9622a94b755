"""Climbs from many starts, keeps the best sound one, and records what became of each."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from math import inf, nan
from time import monotonic
from typing import Any, NamedTuple

from emcore.em.climb import Climb
from emcore.em.point import Point
from emcore.em.progress import Progress
from emcore.em.protocols import Collapse, Executor, Model
from emcore.em.stopping import CONVERGED, Stopping

#: Iterations between two looks at a challenger.
STAGE = 4
#: It goes on while this many times its last stage's gain would take it to the leader.
HOPE = 6.0
#: Far from any optimum EM's own steps are long, and on small data they take a third of the time.
PLAIN_STEPS = 8
#: Up to this many iterations, it also goes on while it is behind by less than chance.
GRACE = 16
#: Optima this close, in units of one row's weight, count as one.
TIE = 0.05
#: Closer than this, which of two is higher is a matter of where they stopped.
DISTINCT = 0.005


class Proposal(NamedTuple):
    origin: str
    #: Makes the parameters. It may raise Collapse.
    make: Callable[[], Any]


class Restart(NamedTuple):
    """One start or move, as `restarts_` reports it."""

    origin: str
    #: Where it stopped. On a sample, this estimates the value on all the data.
    log_likelihood: float
    n_iter: int
    n_e_steps: int
    #: The rows that it ran on.
    n_rows: int
    #: "best" (at the best optimum on these rows), "lower" (at another), "dropped" (too far behind
    #: to finish), "degenerate", or "collapsed" (an M-step had no answer).
    fate: str
    #: The objective at the start and after each iteration. A tuple, so that records compare.
    history: tuple[float, ...] = ()

    def __repr__(self) -> str:
        shown = (f"{name}={value!r}" for name, value in self._asdict().items() if name != "history")
        return f"Restart({', '.join(shown)})"


class Race:
    """The climbs on one set of rows. The leader has the fewest flaws, and then the top objective.

    `flaws` is 0 for a sound point, and 1 or more for a degenerate one.
    `unit` is the weight of one row. If the rows are a sample,
    `chance` is about what a model can gain on them by fitting noise.
    """

    climb_type = Climb

    def __init__(
        self,
        model: Model,
        data: Executor,
        flaws: Callable[[Point, Any], float],
        accelerate: bool,
        progress: Progress,
        unit: float,
        chance: float = 0.0,
    ) -> None:
        self.model = model
        self.data = data
        self.accelerate = accelerate
        self.unit, self.chance, self.tie = unit, chance, TIE * unit
        #: Whether the callback has asked for the fit to end.
        self.halted = False
        #: Whether the clock ended the race early.
        self.hurried = False
        self.progress = progress
        self.leader: Climb | None = None
        self.leader_flaws = 0.0
        self.n_passes = 0
        #: What climbs with equal flaws are ranked by.
        self.standing: Callable[[Any], float] = lambda climb: climb.point.objective
        self.failure: Collapse | None = None
        self._flaws = flaws
        self._records: list[Restart] = []
        self._leader_record = -1

    def enter(
        self,
        proposal: Proposal,
        stopping: Stopping,
        staged: bool = False,
        curvature_of: Climb | None = None,
        margin: float = 0.0,
        keep_higher: bool = False,
    ) -> bool:
        """Climb from `proposal`, and say if that beat the leader, by more than `margin`.

        If `staged`, it is dropped as soon as it has no hope of that. With `keep_higher`, one that
        is distinctly higher, but by less than `margin`, becomes the leader all the same.
        """
        climb = None
        try:
            plain_steps = 0 if not staged or curvature_of else STAGE if self.chance else PLAIN_STEPS
            params = proposal.make()
            climb = self.climb_type(self.model, self.data, params, self.accelerate, plain_steps)
            if curvature_of is not None and curvature_of.accelerator is not None:
                climb.accelerator = curvature_of.accelerator.inherit()
            if staged and self.leader is not None:
                finished = self._challenge(climb, self.leader, stopping)
            else:
                climb.run(stopping, self.progress.report, final=not staged)
                finished = True
        except Collapse as error:
            self.failure = error
            self._record(proposal.origin, climb, "collapsed")
            return False
        self.halted |= climb.stop_reason == "callback"
        flaws = self._flaws(climb.point, self.data)
        self._record(proposal.origin, climb, _fate(flaws, finished))
        self.progress.finished(proposal.origin, climb)
        lead = inf if self.leader is None else self.standing(climb) - self.standing(self.leader)
        if self.leader is not None and flaws != self.leader_flaws:
            # One that was cut off on its way to a collapse must not pass for sound.
            lead = inf if finished and flaws < self.leader_flaws else -inf
        if lead > margin or (keep_higher and lead > DISTINCT * self.unit):
            self.leader, self.leader_flaws = climb, flaws
            self._leader_record = len(self._records) - 1
        return lead > margin

    def finish(self, stopping: Stopping) -> None:
        """Take the leader on to the end."""
        leader, record = self.best(), self._records[self._leader_record]
        self.n_passes -= leader.n_passes + 1
        leader.run(stopping, self.progress.report, final=True)
        self.halted |= leader.stop_reason == "callback"
        self.leader_flaws = self._flaws(leader.point, self.data)
        self._record(record.origin, leader, _fate(self.leader_flaws, finished=True))
        self._records[self._leader_record] = self._records.pop()
        self.progress.finished(record.origin, leader)

    def horizon(self) -> float:
        """The stages for which a challenger is taken to keep its pace."""
        return HOPE

    def last_tied(self) -> bool:
        """Whether the last climb came to the leader's optimum."""
        last = self._records[-1].log_likelihood
        return self.leader is not None and abs(last - self.leader.point.objective) <= self.tie

    def best(self) -> Climb:
        if self.leader is None:
            raise self.failure or Collapse("there was no start")
        return self.leader

    def restarts(self) -> list[Restart]:
        top = nan if self.leader is None else self.leader.point.objective
        return [
            record._replace(fate="best")
            if record.fate in ("lower", "dropped") and abs(record.log_likelihood - top) <= self.tie
            else record
            for record in self._records
        ]

    def _challenge(self, climb: Climb, leader: Climb, stopping: Stopping) -> bool:
        """Run in stages. Returns whether it came to its own end."""
        while True:
            before, limit = climb.point.objective, climb.n_iter + STAGE
            climb.run(
                replace(stopping, max_iter=min(limit, stopping.max_iter)), self.progress.report
            )
            if climb.stop_reason != "max_iter" or limit >= stopping.max_iter:
                return True
            flaws, objective = self._flaws(climb.point, self.data), climb.point.objective
            if flaws > self.leader_flaws and climb.n_iter > STAGE:
                return False
            hope = objective + self.horizon() * (objective - before)
            hope += self.chance if climb.n_iter < GRACE else 0
            if flaws >= self.leader_flaws and hope < leader.point.objective:
                return False

    def _record(self, origin: str, climb: Climb | None, fate: str) -> None:
        work = (
            (nan, 0, 0) if climb is None else (climb.point.objective, climb.n_iter, climb.n_passes)
        )
        history = () if climb is None else tuple(map(float, climb.history))
        self._records.append(Restart(origin, *work, self.data.n_rows, fate, history))
        self.n_passes += work[2] + 1


class PatientRace(Race):
    """Where climbs may cross long plateaus: a challenger gets as long as earlier ones needed."""

    def horizon(self) -> float:
        return max([HOPE, *(record.n_iter / 2 for record in self._records)])


def _fate(flaws: float, finished: bool) -> str:
    """Until the race is over, and it is known which climbs reached the best."""
    if flaws >= 1:
        return "degenerate"
    return "lower" if finished else "dropped"


def run_each(race: Race, starts: Iterable[Proposal], stopping: Stopping) -> None:
    """Every start to its own end."""
    for start in starts:
        race.hurried = race.leader is not None and monotonic() >= stopping.deadline
        if race.halted or race.hurried:
            break
        race.enter(start, stopping)
    report_interruption([race])


def report_interruption(races: Sequence[Race]) -> None:
    """A climb may end at its maximum although the fit as a whole was cut short."""
    if any(race.halted for race in races):
        races[-1].best().stop_reason = "callback"
    elif any(race.hurried for race in races):
        races[-1].best().stop_reason = "max_time"


def leave_saddle(
    race: Race, nudges: Callable[[Point, Any], Iterable[Proposal]], stopping: Stopping
) -> None:
    """A saddle looks like a maximum from on top of it. From a little way off, it does not."""
    while stopping.gap is not None and race.best().stop_reason in CONVERGED:
        # A nudge that falls back is no part of the fit, so the callback does not hear of it.
        margin, rule = 100 * stopping.gap, replace(stopping, callback=None)
        proposals = nudges(race.best().point, race.data)
        if not any(race.enter(nudge, rule, staged=True, margin=margin) for nudge in proposals):
            return
        race.finish(stopping)
