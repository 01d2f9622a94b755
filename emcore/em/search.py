"""The default fit: race starts and moves on a sample, then carry the winner up to all the data.

Effort is counted by the model's own estimate of the work, never by the clock, so that a seed
gives one result.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import islice
from math import inf
from time import monotonic
from typing import Any, Protocol

from emcore.em.climb import Climb
from emcore.em.driver import Proposal, Race, Restart, report_interruption
from emcore.em.point import Point
from emcore.em.protocols import Executor
from emcore.em.stopping import Stopping

#: The first race may cost as much as passes over this many rows, or else MIN_PASSES over all.
SEARCH_ROWS = 1e7
MIN_PASSES = 6
#: Whatever they cost: so many proposals, of which so many are starts.
MIN_PROPOSALS, MIN_STARTS = 4, 2
#: A race's climbs stop this near their maximum, in units of one row's weight.
ROUGH_GAP = 0.01
ROUGH_ITERATIONS = 300
#: A gain of this much for each row mends a plain fault, such as two clusters in one component.
CLEAR_GAIN = 2e-3
#: A climb on a larger sample that is this short shows that every component has its own cluster.
CLEAN_ITERATIONS = 10
MAX_RESUMED_PASSES = 500
#: A merge is judged before the others adapt to it, so one that seems to lose this much may not.
DOUBT = 500
#: A sample is searched less patiently: its optima differ mostly by chance.
SAMPLE_PATIENCE = 12
#: A leader that no other start has reached is a sign of many optima, and of more to be found.
UNCONFIRMED_EFFORT = 2.0
#: After the samples, moves are tried on all the data only if a pass costs less than this.
CHEAP_PASS = 2e6
MAX_REPAIRS = 2
#: A part of a model that gains less than this on a sample, in units of one row's weight, is faint.
FAINT = 40
#: In nanoseconds, what a search afresh on more rows may cost.
REOPENED_COST = 1e9


class Explorer(Protocol):
    """What a model offers to the search."""

    #: Proposals in a row that may fail before the search gives up.
    patience: int
    #: The most passes over all the data that the search is worth.
    max_passes: float
    moves_per_start: float

    def samples(self) -> list[Any]:
        """Executors of growing size, each weighted to stand for all the data. May be empty."""

    def pass_cost(self, data: Any) -> float:
        """Roughly, in nanoseconds."""

    def starts(self, data: Any, leader: Callable[[], Point | None]) -> Iterator[Proposal]:
        """Without end, the most dependable first."""

    def carried(self, point: Point, data: Any) -> Any:
        """The parameters from which to climb on more rows than `data`."""

    def is_faint(self, point: Point, data: Any, margin: float) -> bool:
        """Whether some part of it gains less than `margin`, and more rows may show another."""

    def has_spikes(self, point: Point, data: Any) -> bool:
        """Whether it is degenerate because of many tied rows, to which any climb would return."""

    def repairs(self, point: Point, data: Any) -> Iterator[Proposal]:
        """`point` with its degenerate parts started afresh."""

    def moves(
        self, point: Point, data: Any, spend: Callable[[float], None], doubt: float
    ) -> Iterator[Proposal]:
        """Large changes to a local optimum, the most promising first.

        It leaves out those that seem to lose more than `doubt`, and tells `spend` of its passes.
        """


def search(
    explorer: Explorer,
    data: Executor,
    new_race: Callable[[Executor, bool], Race],
    stopping: Stopping,
) -> tuple[Race, list[Restart]]:
    """Returns the race on all the data, and the records of those on samples.

    `new_race(rows, large)` is told whether to reckon with chance.
    """
    passes = min(explorer.max_passes, max(MIN_PASSES, SEARCH_ROWS / data.n_rows))
    budget = passes * explorer.pass_cost(data)
    races: list[Race] = []
    before: Race | None = None
    for rows in explorer.samples():
        race = new_race(rows, True)
        if before is None:
            _Round(explorer, race, stopping, budget / explorer.pass_cost(rows), 0.15).explore()
        elif monotonic() >= stopping.deadline:
            race.hurried = True
        elif not before.halted:
            _Round(explorer, race, stopping, 0).resume(before.best())
            _Round(explorer, race, stopping, 0, 0.3).reopen(before)
        races.append(race)
        if race.leader is not None:
            before = race

    race = new_race(data, before is not None)
    if before is None:
        _Round(explorer, race, stopping, budget / explorer.pass_cost(data)).explore()
        if not race.halted:
            race.finish(stopping)
    else:
        _carry(
            explorer,
            before.best(),
            race,
            replace(stopping, max_iter=0) if before.halted else stopping,
        )
        leader = race.best()
        _Round(explorer, race, stopping, 0).reopen(before)
        if leader.n_iter > 2 * CLEAN_ITERATIONS and explorer.pass_cost(data) < CHEAP_PASS:
            _Round(explorer, race, stopping, 0).resolve(MAX_RESUMED_PASSES / 3)
        if race.leader is not leader and not race.halted:
            race.finish(stopping)
        for _ in range(MAX_REPAIRS):
            point = race.best().point
            if race.leader_flaws >= 1 and not (
                before.halted or race.halted or explorer.has_spikes(point, data)
            ):
                for repair in islice(explorer.repairs(point, data), 1):
                    # A spare component that climbed to the end would only shrink again.
                    race.enter(repair, replace(stopping, flat=10 * (stopping.flat or 0)))
    report_interruption([*races, race])
    return race, [record for earlier in races for record in earlier.restarts()]


def _carry(
    explorer: Explorer, winner: Climb, race: Race, stopping: Stopping, staged: bool = False
) -> None:
    params = explorer.carried(winner.point, winner.data)
    race.enter(Proposal("carried", lambda: params), stopping, staged, curvature_of=winner)


@dataclass
class _Round:
    """The search on one set of rows."""

    explorer: Explorer
    race: Race
    final: Stopping
    passes: float
    time_share: float = 0.6

    def __post_init__(self) -> None:
        final, gap, now = self.final, ROUGH_GAP * self.race.unit, monotonic()
        self.rough = Stopping(
            min(final.max_iter, ROUGH_ITERATIONS),
            gap=gap,
            flat=max(10 * gap, 0.1 * self.race.chance),
            # The rounds still to come need their share of the time.
            deadline=now + self.time_share * (final.deadline - now),
            callback=final.callback,
        )

    def explore(self) -> None:
        """Alternate new starts with moves from the leader."""
        race = self.race
        starts = self.explorer.starts(race.data, lambda: race.leader.point if race.leader else None)
        # On a sample, a gain that chance could bring would not carry over.
        self._improve(starts, margin=max(race.tie, race.chance), doubt=inf)

    def resume(self, winner: Climb) -> None:
        """Climb on from a smaller sample's winner, and try what that one could not resolve."""
        race = self.race
        glance = replace(self.rough, max_iter=min(CLEAN_ITERATIONS, self.rough.max_iter))
        _carry(self.explorer, winner, race, glance, staged=True)
        if race.leader is None:
            return
        if race.leader.stop_reason == "max_iter":
            # A spare component climbs slowly. If it is plainly needed elsewhere, move it first.
            self.passes = race.n_passes + 30
            self._improve(None, margin=race.chance, doubt=0)
            if not race.halted:
                race.finish(self.rough)
        extra = min(MAX_RESUMED_PASSES, 20 * (race.leader.n_passes - CLEAN_ITERATIONS))
        self.resolve(max(extra, race.leader_flaws))

    def reopen(self, before: Race) -> None:
        """Search afresh, if fewer rows showed too little to trust what they chose."""
        race, smaller = self.race, before.best()
        cost = self.explorer.pass_cost(race.data)
        if race.leader is None or race.halted or before.halted or cost > REOPENED_COST / 50:
            return
        margin = FAINT * before.unit + 4 * before.chance
        if monotonic() < self.rough.deadline and self.explorer.is_faint(
            smaller.point, smaller.data, margin
        ):
            self.passes = race.n_passes + min(MAX_RESUMED_PASSES / 3, REOPENED_COST / cost)
            self.explore()

    def resolve(self, passes: float) -> None:
        """Try the moves that fewer rows could not decide."""
        race = self.race
        if not self.explorer.has_spikes(race.best().point, race.data):
            self.passes = race.n_passes + passes
            self._improve(None, margin=race.tie, doubt=3 * race.chance + DOUBT * race.unit)

    def _spend(self, passes: float) -> None:
        self.passes -= passes

    def _moves(self, point: Point, doubt: float) -> Iterator[Proposal]:
        if self.race.leader_flaws >= 1:
            yield from self.explorer.repairs(point, self.race.data)
        yield from self.explorer.moves(point, self.race.data, self._spend, doubt)

    def _improve(self, starts: Iterator[Proposal] | None, margin: float, doubt: float) -> None:
        race = self.race
        moves: Iterator[Proposal] | None = None
        n_starts = n_moves = n_failed = n_confirmed = 0
        while not self._done(n_starts + n_moves if starts else inf, n_failed, n_confirmed):
            leader, flaws, spent = race.leader, race.leader_flaws, race.n_passes
            move = None
            if leader is not None and (
                starts is None or n_moves <= (n_starts - MIN_STARTS) * self.explorer.moves_per_start
            ):
                moves = moves or self._moves(leader.point, doubt)
                move = next(moves, None)
            if move is not None:
                proposal, n_moves = move, n_moves + 1
            elif starts is not None:
                proposal, n_starts = next(starts), n_starts + 1
            else:
                return
            n_failed += 1
            if not race.enter(
                proposal, self.rough, staged=True, margin=margin, keep_higher=not race.chance
            ):
                n_confirmed += move is None and race.last_tied()
                continue
            moves, n_confirmed = None, 0
            gain = inf if leader is None else race.best().point.objective - leader.point.objective
            if race.leader_flaws < flaws or gain > race.chance:
                n_failed = 0
            clear = 2 * race.chance + (CLEAR_GAIN * race.data.total_weight if starts else 0)
            if leader is not None and gain > clear and not race.leader_flaws:
                # Work that mends a plain fault is not counted: being right comes first.
                self.passes += race.n_passes - spent + (30 if starts else 100)

    def _done(self, n_tried: float, n_failed: int, n_confirmed: int) -> bool:
        race = self.race
        if race.chance:
            patience, effort = min(self.explorer.patience, SAMPLE_PATIENCE), 1.0
        else:
            patience, effort = self.explorer.patience, 1.0 if n_confirmed else UNCONFIRMED_EFFORT
        if race.halted or n_failed >= patience * effort:
            return True
        spent = race.n_passes >= self.passes * effort and n_tried >= MIN_PROPOSALS
        if race.leader is None:
            return False
        race.hurried |= not spent and monotonic() >= self.rough.deadline
        return spent or race.hurried
