"""What every mixture offers to the search: samples of its rows, and rounds of moves."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Protocol

import numpy as np

from emcore.em.climb import Climb
from emcore.em.driver import Proposal
from emcore.em.point import Point
from emcore.em.protocols import Collapse
from emcore.em.stopping import Stopping
from emcore.execute.rows import Rows, draw_rows
from emcore.families.spurious import ample_rows
from emcore.models.mixture import MixtureParams
from emcore.models.soundness import Judge

FIXED_COST = 6e4
MIN_SAMPLE_ROWS = 4096
#: Rows looked through for rare clusters. One of 0.1% has over a hundred among them.
SCAN_ROWS = 1 << 17
#: Each sample is this many times smaller than the next, at least.
GROWTH = 6
#: On more rows than this, only components that nearly coincide are taken for a saddle.
NUDGE_ROWS = 20_000
#: Moves are planned on about this many rows, at about the cost of this many passes over them.
PLAN_ROWS, ROUND_PASSES = 16384, 20


class Round(Protocol):
    """One randomised round of estimates at a point."""

    #: Known once `proposals` has been called.
    usual_split_gain: float

    def proposals(self, doubt: float, steps: int) -> Iterator[Proposal]: ...


class MixtureExplorer(ABC):
    max_passes: float
    #: The parameters that one more component would bring.
    component_size: int
    #: The rows that make a component sound.
    _least_rows: float

    def __init__(self, judge: Judge, rng: np.random.Generator) -> None:
        self._judge, self._model, self._survey, self._rng = judge, judge.model, judge.survey, rng
        self._K = K = judge.n_components
        self.patience = min(10 * K + 10, 100)
        # New starts rarely get many components right at once, and moves mend one at a time.
        self.moves_per_start = min(2.0, (K - 1.5) * 0.6)

    @property
    def _sample_rows(self) -> int:
        """Those that a sample should hold for each component."""
        return max(96, int(16 * self._least_rows))

    @property
    def _thinning(self) -> float:
        """Rows for each one that keeps a component from collapsing."""
        return 1.0

    @abstractmethod
    def pass_cost(self, data: Rows) -> float: ...

    @abstractmethod
    def starts(self, data: Rows, leader: Callable[[], Point | None]) -> Iterator[Proposal]: ...

    @abstractmethod
    def repairs(self, point: Point, data: Rows) -> Iterator[Proposal]: ...

    @abstractmethod
    def nudges(self, point: Point, data: Rows) -> Iterator[Proposal]: ...

    @abstractmethod
    def _pilot(self, data: Rows) -> MixtureParams:
        """A dependable start."""

    @abstractmethod
    def _round(self, point: Point, data: Rows) -> Round: ...

    def samples(self) -> list[Rows]:
        data = self._survey.data
        size = max(MIN_SAMPLE_ROWS, self._sample_rows * self._K, 16 * min(data.n_columns, 2048))
        if data.n_rows < 3 * size:
            return []
        scan = data.subset(*self._draw(data, max(SCAN_ROWS, 2 * GROWTH * size)))
        boost = self._boost(scan, size)
        middle = min(data.n_rows // GROWTH, scan.n_rows)
        counts = [size, middle] if middle >= 3 * size else [size]
        return [self._standing_for_all(scan, *self._draw(scan, count, boost)) for count in counts]

    def _draw(
        self, data: Rows, size: int, boost: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """`draw_rows`, with some rows `boost` times likelier and that much lighter."""
        if data.labels is not None:
            # However few the labelled rows are, they name the components: they get a fifth.
            known = data.labels >= 0
            share = np.average(known, weights=data.weights)
            lift = np.where(known, max(1, 0.25 / max(share, 1e-12)), 1.0)
            boost = lift if boost is None else boost * lift
        if boost is None:
            return draw_rows(data, size, self._rng)
        odds = data.subset(slice(None), boost if data.weights is None else boost * data.weights)
        rows, times = draw_rows(odds, size, self._rng)
        return rows, (1.0 if times is None else times) / boost[rows]

    def _standing_for_all(self, data: Rows, rows: np.ndarray, weights: np.ndarray | None) -> Rows:
        weights = np.ones(len(rows)) if weights is None else weights
        return data.subset(rows, weights * (self._survey.data.total_weight / weights.sum()))

    def _boost(self, scan: Rows, size: int) -> np.ndarray:
        """How much likelier each row is to be drawn: up to 30 times, where a rough fit is worst."""
        pilot = self._standing_for_all(scan, *self._draw(scan, size))
        try:
            start = self._pilot(pilot)
            weights, components = (
                Climb(self._model, pilot, start, False).run(Stopping(2)).point.updated
            )
        except Collapse:
            return np.ones(scan.n_rows)
        scores = scan.evaluate(weights, components, "scores")
        worst = np.argpartition(scores, len(scores) // 16)[: len(scores) // 16]
        worst = worst[np.argsort(scores[worst])]
        boost = np.ones(len(scores))
        boost[worst] = 0.5 + 0.03 / (np.arange(len(worst)) / len(scores) + 0.001)
        return boost

    def moves(
        self, point: Point, data: Rows, spend: Callable[[float], None], doubt: float
    ) -> Iterator[Proposal]:
        """Round after round, until one has nothing to propose."""
        while True:
            proposals, _ = self._plan(point, data, spend, doubt, PLAN_ROWS, steps=2)
            if proposals and 0 < doubt < np.inf:
                # Where components overlap, what a split gains shows late and only in many rows.
                proposals, misfit = self._plan(point, data, spend, doubt, SCAN_ROWS, steps=10)
                if misfit:
                    # The data is no such mixture, and has no true optimum to be missed.
                    return
            if not proposals:
                return
            yield from proposals

    def _plan(
        self,
        point: Point,
        data: Rows,
        spend: Callable[[float], None],
        doubt: float,
        size: int,
        steps: int,
    ) -> tuple[list[Proposal], bool]:
        """One round of moves, and whether most components would gain plainly from a split."""
        rows = self._thinned(data, size)
        spend((ROUND_PASSES + 2 * steps) * self.pass_cost(rows) / self.pass_cost(data))
        try:
            moves = self._round(point, rows)
            proposals = list(moves.proposals(doubt, steps))
        except Collapse:
            return [], False
        chance = self.component_size * rows.total_weight / rows.n_rows
        return proposals, moves.usual_split_gain > 3 * chance

    def carried(self, point: Point, data: Rows) -> MixtureParams:
        """What a component has not met in these rows, it may meet in others."""
        weights, components = point.params
        rows = weights * min(data.n_rows, self._survey.n_observations) + 1e-9
        return MixtureParams(weights, self._model.family.loosened(components, rows))

    def is_faint(self, point: Point, data: Rows, margin: float) -> bool:
        """What a sample cannot resolve is left to the moves on a larger one."""
        return False

    def has_spikes(self, point: Point, data: Rows) -> bool:
        ample = self._judge.rows_held(point, data) >= ample_rows(data.n_columns) * self._thinning
        return bool((self._spikes(point, data) & ample).any())

    def _spikes(self, point: Point, data: Rows) -> np.ndarray:
        rows = self._judge.rows_held(point, data)
        enough = rows >= self._least_rows
        return self._judge.degenerate(point.params, rows) & enough

    def _thinned(self, data: Rows, size: int) -> Rows:
        """Enough rows to plan moves on. A sample is thinned evenly: rare rows keep their boost."""
        size = max(size, 4 * self.component_size * self._K)
        if data.n_rows < 2 * size and (data.weights is None or data.weights.all()):
            return data
        if data is self._survey.data or data.labels is not None:
            rows, weights = self._draw(data, size)
        else:
            rows = np.sort(self._rng.choice(data.n_rows, size, replace=False))
            weights = None if data.weights is None else data.weights[rows]
        return self._standing_for_all(data, rows, weights)
