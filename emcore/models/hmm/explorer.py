"""What a chain offers to the search: the starts and moves of its mixture, and those of time."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import count

import numpy as np

from emcore.em.climb import Climb
from emcore.em.driver import Proposal
from emcore.em.point import Point
from emcore.em.protocols import Collapse
from emcore.em.stopping import Stopping
from emcore.execute.sequences import Sequences
from emcore.models.explorer import FIXED_COST, GROWTH, MixtureExplorer
from emcore.models.hmm.model import ChainParams, HiddenMarkov
from emcore.models.hmm.moves import Regrouping
from emcore.models.hmm.timeline import Timeline
from emcore.models.soundness import Judge

#: A row of a chain may tell little by itself, so a sample holds more than a mixture's does.
SAMPLE_ROWS = 1 << 14
MAX_SAMPLE_ROWS = 1 << 20
#: On fewer rows than this, optima are many and passes cheap, so the search is more patient.
FEW_ROWS = 2000
#: A sample is made of this many runs of adjacent rows.
N_WINDOWS = 48
#: Starts and moves are worked out on at most about this many samples' worth of rows; or where the
#: states are faint, on a matrix of this many cells.
TIMELINE_SAMPLES, TIMELINE_CELLS = 3, 1 << 22
#: The lengths of the runs that starts take for one state, in turn.
WIDTHS = (6, 96, 3, 24, 384, 12, 1536, 48)


class ChainExplorer:
    moves_per_start = 1.0

    def __init__(
        self,
        model: HiddenMarkov,
        data: Sequences,
        unordered: MixtureExplorer,
        judge: Judge,
        given: np.ndarray,
        rng: np.random.Generator,
    ) -> None:
        """`given`: the moves that every start is to have, where they are not NaN."""
        self._model, self._data, self._unordered, self._judge = model, data, unordered, judge
        self._given, self._rng = given, rng
        self._K = K = judge.n_components
        self.patience = min((10 if data.n_rows < FEW_ROWS else 6) * (K + 1), 60)
        self.max_passes = min(3000.0, 300.0 * K)
        #: The parameters that one more state would bring.
        self.state_size = unordered.component_size + K
        self._size = max(SAMPLE_ROWS, 24 * K * unordered.component_size)
        self._timeline_rows = TIMELINE_SAMPLES * self._size
        self._last: Timeline | None = None
        self._source: Sequences | None = None
        family = model.family
        #: Whether single rows can show the states. A mixture of one label is only that label's law.
        self._rows_tell = family.d > 1 or family.numeric.all()

    def samples(self) -> list[Sequences]:
        data, size = self._data, self._size
        if data.n_rows < TIMELINE_SAMPLES * size:
            return []
        middle = min(data.n_rows // GROWTH, MAX_SAMPLE_ROWS)
        return [self._windows(data, n) for n in ([size, middle] if middle >= 3 * size else [size])]

    def _windows(self, data: Sequences, size: int) -> Sequences:
        return data.windows(size, size // N_WINDOWS, self._rng)

    def pass_cost(self, data: Sequences) -> float:
        """Roughly, in nanoseconds on two cores with AVX2."""
        chain = FIXED_COST + data.n_rows * (2 + 0.08 * self._K**2)
        return self._unordered.pass_cost(data.rows) + chain

    def timeline(self, data: Sequences) -> Timeline:
        if self._last is None or self._source is not data:
            rows, most = data, self._timeline_rows
            if data.n_rows > 1.5 * most:
                rows = self._windows(data, most)
            self._last, self._source = Timeline(self._model, rows, self._given, self._rng), data
        return self._last

    def starts(self, data: Sequences, leader: Callable[[], Point | None]) -> Iterator[Proposal]:
        line, rng = self.timeline(data), self._rng

        def unordered_leader() -> Point | None:
            point = leader()
            return point and self._model.unordered(point)

        def each() -> Iterator[Proposal]:
            mixed = self._ordered(line, self._unordered.starts(line.data.rows, unordered_leader))
            if len(line.sketch.known) or self._K == 1:
                yield next(mixed)
            if not self._model.dynamics.is_plain:
                yield Proposal("in order", line.in_order)
            others = Proposal("context", line.from_context), Proposal("random", line.at_random)
            for turn in count():
                if self._rows_tell:
                    yield next(mixed)
                width = WIDTHS[turn % len(WIDTHS)] * rng.uniform(0.7, 1.4)
                yield Proposal("runs", partial(line.from_runs, width))
                yield others[turn % 2]

        for origin, make in each():
            yield Proposal(origin, partial(lambda make: line.with_given(make()), make))

    def _ordered(self, line: Timeline, proposals: Iterator[Proposal]) -> Iterator[Proposal]:
        for origin, make in proposals:
            yield Proposal(origin, partial(lambda make: line.from_mixture(make()), make))

    def carried(self, point: Point, data: Sequences) -> ChainParams:
        """What has not been seen in these rows may be in others."""
        unordered = self._model.unordered(point)
        rows = unordered.params.weights * min(data.n_rows, self._judge.survey.n_observations)
        return ChainParams(
            self._model.dynamics.loosened(point.params.moves, rows),
            self._unordered.carried(unordered, data.rows).components,
        )

    def is_faint(self, point: Point, data: Sequences, margin: float) -> bool:
        """States that last long and differ little show only in very many rows; and one that is
        entered once in all the data may lie between the sample's runs."""
        flows = point.stats.arrays[-1] * (data.n_rows / data.total_weight)
        entries = flows.sum(axis=0) - flows[1:].diagonal()
        faint = self._K > 1 and (entries.min() < 3 or self._can_merge(point, data, margin))
        if faint:
            self._timeline_rows = max(self._timeline_rows, TIMELINE_CELLS // (self._K + 8))
        return faint

    def _can_merge(self, point: Point, data: Sequences, margin: float) -> bool:
        regrouping = self._regrouping(point, data)
        for merged in regrouping.merges(2) if regrouping else ():
            with suppress(Collapse):
                climb = Climb(self._model, data, merged.make(), False).run(Stopping(2))
                if climb.point.objective > point.objective - margin:
                    return True
        return False

    def flaws(self, point: Point, data: Sequences) -> float:
        return self._judge.flaws(self._model.unordered(point), data.rows)

    def has_spikes(self, point: Point, data: Sequences) -> bool:
        return self._unordered.has_spikes(self._model.unordered(point), data.rows)

    def repairs(self, point: Point, data: Sequences) -> Iterator[Proposal]:
        repairs = self._unordered.repairs(self._model.unordered(point), data.rows)
        return self._ordered(self.timeline(data), repairs)

    def nudges(self, point: Point, data: Sequences) -> Iterator[Proposal]:
        """Off the bounds, and away from two states that are the same."""
        yield Proposal("nudge", partial(self.carried, point, data))
        if self._K > 1 and (regrouping := self._regrouping(point, data)):
            yield from regrouping.parted_twins()

    def moves(
        self, point: Point, data: Sequences, spend: Callable[[float], None], doubt: float
    ) -> Iterator[Proposal]:
        yield Proposal("nudge", partial(self.carried, point, data))
        if self._K == 1 or (regrouping := self._regrouping(point, data)) is None:
            return
        line = regrouping.timeline
        mixed: Iterator[Proposal] = iter(())
        if self._rows_tell:
            unordered = self._model.unordered(point)
            mixed = self._ordered(line, self._unordered.moves(unordered, data.rows, spend, doubt))
        for proposal in regrouping.proposals(doubt):
            spend(4 * self.pass_cost(line.data) / self.pass_cost(data))
            if (move := next(mixed, None)) is not None:
                yield move
            yield proposal
        yield from mixed

    def _regrouping(self, point: Point, data: Sequences) -> Regrouping | None:
        line = self.timeline(data)
        try:
            return Regrouping(line, self.carried(point, data))
        except Collapse:
            # Joined runs of rows may make a move that is ruled out.
            return None
