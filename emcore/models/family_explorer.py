"""The starts, moves and nudges of any family, and of Gaussians under labels or constraints."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property, partial
from itertools import cycle
from typing import Any

import numpy as np

from emcore import _native
from emcore.em.driver import Proposal
from emcore.em.point import Point
from emcore.em.protocols import Collapse
from emcore.execute.rows import Rows
from emcore.models.explorer import FIXED_COST, MixtureExplorer
from emcore.models.mixture import MixtureParams
from emcore.models.reassign import Reassignments
from emcore.models.sketch import Sketch
from emcore.models.soundness import Judge
from emcore.models.starts import Starts

SKETCH_ROWS = 4096
#: Two components whose log-densities differ by a spread of less than this nearly coincide.
TWIN_SPREAD = 0.25


class FamilyExplorer(MixtureExplorer):
    def __init__(self, judge: Judge, rng: np.random.Generator, only: Starts | None = None) -> None:
        """With `only`, every start is of that kind."""
        super().__init__(judge, rng)
        family, K = judge.model.family, self._K
        self._only = only
        own = [name for name in family.shapes(K) if not family.is_shared(name)]
        size = 1 + sum(map(family.n_free, own))
        # Of a wide table of counts, a sample of rows touches far from every parameter.
        self.component_size = min(size, 1024) if family.least_rows == 1 else size
        self._least_rows = family.least_rows
        self.max_passes = min(2500.0, 250.0 * (K + family.n_noise))
        self.moves_per_start = min(2.0, (K - 1.5) * 0.6) if K > 1 else -1
        self._last: tuple[Rows, Sketch] | None = None

    @cached_property
    def _costs(self) -> tuple[float, int]:
        """The kernel's operations for a row, and its sums. NumPy takes a hundred times longer."""
        sketch = self.sketch(self._survey.data)
        try:
            params = sketch.fit(self._model, np.full((sketch.n, self._K), 1 / self._K))
            kernel = params[1].kernel(_native.kernels(), params[0], sketch.data.values, False)
        except Collapse:
            kernel = None
        if kernel is None:
            return 400.0 * self._K * sketch.data.n_columns, 0
        return kernel.row_cost, kernel.n_sums

    def pass_cost(self, data: Rows) -> float:
        """Roughly, in nanoseconds on two cores with AVX2."""
        return 2 * FIXED_COST + data.n_rows * self._costs[0] / 30 + 30 * self._costs[1]

    def sketch(self, data: Rows) -> Sketch:
        if self._last is None or self._last[0] is not data:
            size = max(SKETCH_ROWS, self._sample_rows * self._K)
            rows = data
            if data.n_rows > 2 * size or not (data.weights is None or data.weights.all()):
                rows = self._standing_for_all(data, *self._draw(data, size))
            self._last = data, Sketch(self._model, rows, self._K, self._rng)
        return self._last[1]

    def _pilot(self, data: Rows) -> MixtureParams:
        return self.sketch(data).k_means()

    def starts(self, data: Rows, leader: Callable[[], Point | None]) -> Iterator[Proposal]:
        if self._only is not None:
            yield from cycle([Proposal(self._only.method, replace(self._only, rows=data).draw)])
        sketch = self.sketch(data)
        if len(sketch.known):
            yield Proposal("labels", sketch.from_labels)
        careful = Proposal("k-means", sketch.k_means)
        seeded = Proposal("k-means++", partial(sketch.k_means, careful=False, skew=1.5))
        subsets = Proposal("random subsets", sketch.random_subsets)
        shares = Proposal("random shares", sketch.random_shares)

        def narrowed() -> MixtureParams:
            point = leader()
            if point is None or self._K == 1 or self._least_rows == 1:
                return sketch.random_subsets()
            return sketch.narrowed(point.params)

        narrow = Proposal("random subsets", narrowed)
        yield from cycle([careful, subsets, shares, narrow, seeded, narrow, subsets, narrow])

    def moves(
        self, point: Point, data: Rows, spend: Callable[[float], None], doubt: float
    ) -> Iterator[Proposal]:
        loose = self.carried(point, data)
        if loose.components is not point.params.components:
            yield Proposal("nudge", lambda: loose)
        if self._K > 1:
            yield from super().moves(point, data, spend, doubt)

    def _thinned(self, data: Rows, size: int) -> Rows:
        """Responsibilities are a matrix here, which a large sample would make too costly."""
        return self.sketch(data).data

    def _round(self, point: Point, data: Rows) -> Reassignments:
        assert self._last is not None
        return Reassignments(self._last[1], point.params)

    def repairs(self, point: Point, data: Rows) -> Iterator[Proposal]:
        marked = self._judge.marked(point, data)
        if marked.any() and not marked[: self._K].all():
            weights = point.params.weights * ~marked
            heavy = np.argsort(-weights[: self._K])[: (~marked[: self._K]).sum()]
            yield Proposal(
                "repair",
                partial(self._split, point, data, weights, np.flatnonzero(marked), heavy),
            )

    def nudges(self, point: Point, data: Rows) -> Iterator[Proposal]:
        """Merge two components that nearly coincide, and split them again."""
        weights, components = point.params
        sketch = self.sketch(data)
        rows = sketch.data.subset(slice(0, None, 1 + sketch.n // 256), None)
        logs = rows.evaluate(np.ones(len(weights)), components, "log_joint")[:, : self._K]
        for k in range(1, self._K):
            spreads = np.sqrt(np.mean((logs[:, :k] - logs[:, [k]]).clip(-50, 50) ** 2, axis=0))
            if spreads.min() < TWIN_SPREAD:
                twin, merged = int(spreads.argmin()), weights.copy()
                merged[[twin, k]] = weights[[twin, k]].sum(), 0
                for _ in range(3):
                    yield Proposal("nudge", partial(self._split, point, data, merged, [k], [twin]))
                return

    def _split(
        self, point: Point, data: Rows, weights: np.ndarray, freed: Any, sources: Any
    ) -> MixtureParams:
        rest = Reassignments(self.sketch(data), MixtureParams(weights, point.params.components))
        return rest.split_into(list(freed), list(sources))
