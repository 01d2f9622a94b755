"""What a Gaussian mixture offers to the search: samples, varied starts, moves and nudges."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import cycle

import numpy as np

from emcore.em.climb import Climb
from emcore.em.driver import Proposal
from emcore.em.point import Point
from emcore.em.protocols import Collapse
from emcore.em.stopping import Stopping
from emcore.execute.rows import Rows, draw_rows
from emcore.families.covariance import DIAGONAL, FULL, SPHERICAL
from emcore.models.kmeans import KMeans
from emcore.models.mixture import MixtureParams
from emcore.models.moves import Moves
from emcore.models.parts import Parts
from emcore.models.soundness import Soundness, ample_rows, twins
from emcore.models.starts import Starts, around, random_rows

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


class MixtureExplorer:
    def __init__(self, starts: Starts, soundness: Soundness) -> None:
        self._starts, self._soundness = starts, soundness
        self._model, self._survey, self._rng = starts.model, starts.survey, starts.rng
        self._structure = starts.model.family.structure
        self._K = K = starts.n_components
        self.patience = min(10 * K + 10, 100)
        # New starts rarely get many components right at once, and moves mend one at a time.
        self.moves_per_start = min(2.0, (K - 1.5) * 0.6)
        data, structure = self._survey.data, self._structure
        d = data.n_columns
        self.max_passes = K * (135.0 if structure == FULL and d > 1 else 90.0)
        crowded = self._survey.n_observations < 1.5 * K * soundness.least_rows(d)
        if crowded or soundness.ties_abound:
            # A sound optimum is unlikely, and every step is slowed by the floor.
            self.max_passes = min(
                self.max_passes, max(100, 500 * FIXED_COST / self.pass_cost(data))
            )
        else:
            # Where a pass is more than its fixed cost, the kernels make more of them affordable.
            self.max_passes *= min(3.0, 1 + 5 * (self.pass_cost(data) / FIXED_COST - 1))
            self.max_passes = min(self.max_passes, 2500)
        #: The parameters that one more component would bring.
        self.component_size = 1 + d + (0 if structure.shared else structure.n_parameters(1, d))

    def pass_cost(self, data: Rows) -> float:
        """Roughly, in nanoseconds on two cores with AVX2."""
        d, structure = data.n_columns, self._structure
        matrices = 0 if not structure.matrices else 1 if structure.shared else self._K
        row = self._K * (0.7 + 0.12 * d) + 0.024 * d * d * matrices
        return FIXED_COST + data.n_rows * row + 30 * self._K * d + 0.5 * d**3 * matrices

    def samples(self) -> list[Rows]:
        data, structure = self._survey.data, self._structure
        needed = 16 * (data.n_columns + 4) if structure.matrices and not structure.shared else 96
        size = max(MIN_SAMPLE_ROWS, needed * self._K, 16 * data.n_columns)
        if data.n_rows < 3 * size:
            return []
        scan = data.subset(*draw_rows(data, max(SCAN_ROWS, 2 * GROWTH * size), self._rng))
        boost = self._boost(scan, size)
        odds = scan.subset(slice(None), boost if scan.weights is None else boost * scan.weights)
        middle = min(data.n_rows // GROWTH, scan.n_rows)
        samples = []
        for count in [size, middle] if middle >= 3 * size else [size]:
            rows, times = draw_rows(odds, count, self._rng)
            weights = (1.0 if times is None else times) / boost[rows]
            samples.append(scan.subset(rows, weights * (data.total_weight / weights.sum())))
        return samples

    def _boost(self, scan: Rows, size: int) -> np.ndarray:
        """How much likelier each row is to be drawn: up to 30 times, where a rough fit is worst."""
        pilot = scan.subset(*draw_rows(scan, size, self._rng))
        try:
            start = self._k_means(pilot, self._survey.spreads)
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

    def starts(self, data: Rows, leader: Callable[[], Point | None]) -> Iterator[Proposal]:
        if self._starts.method != "auto":
            draw = replace(self._starts, rows=data).draw
            yield from cycle([Proposal(self._starts.method, draw)])

        def within() -> np.ndarray:
            """A column that separates clusters well has a large variance overall, but not here."""
            point = leader()
            if point is None:
                return self._survey.spreads
            pooled = point.params.weights @ Parts.of(point.params).variances
            return np.maximum(pooled, 1e-6 * self._survey.spreads)

        def skewed() -> np.ndarray:
            """Clusters may show in only some columns, so these weigh the columns at random."""
            return within() * np.exp(2 * self._rng.normal(size=data.n_columns))

        spreads = self._survey.spreads
        careful = Proposal("k-means", lambda: self._k_means(data, within()))
        broad = Proposal("random rows", partial(self._broad, data))
        seeded = Proposal("k-means++", lambda: self._k_means(data, spreads, careful=False))
        subsets = Proposal("random subsets", partial(self._from_subsets, data))
        columns = Proposal("k-means++", lambda: self._k_means(data, skewed(), careful=False))
        yield from cycle([careful, broad, seeded, subsets, columns, broad, subsets, seeded])

    def _k_means(self, data: Rows, variances: np.ndarray, careful: bool = True) -> MixtureParams:
        kmeans = KMeans(SPHERICAL if self._structure == SPHERICAL else DIAGONAL, variances)
        centres = kmeans.seed(self._starts.seeding_rows(data), self._K, self._rng, greedy=careful)
        if careful:
            centres = kmeans.refine(data, centres, Stopping(8, param_tol=1e-3))
        return around(self._model, data, centres, variances)

    def _broad(self, data: Rows) -> MixtureParams:
        """At random rows, each with a share of the covariance of all the data."""
        whole = self._survey.whole(self._structure, None).covariances
        means = random_rows(self._starts.seeding_rows(data), self._K, self._rng)
        covariances = np.broadcast_to(whole, self._structure.shape(*means.shape)).copy()
        shares = np.exp(-self._rng.uniform(0, 3, self._K) / np.sqrt(data.n_columns))
        parts = Parts(self._structure, np.ones(self._K), means, covariances)
        return parts.scaled(shares).params(self._model)

    def _from_subsets(self, data: Rows) -> MixtureParams:
        """Each fitted to a few rows, which may all lie along one thin cluster."""
        structure, K, d = self._structure, self._K, data.n_columns
        size = d + 2 if structure.matrices else 3
        rows = random_rows(self._starts.seeding_rows(data), K * size, self._rng).reshape(size, K, d)
        means = rows.mean(axis=0)
        covariances = sum(structure.outer(offsets) for offsets in rows - means) / size
        whole = self._survey.whole(structure, None).covariances
        covariances = (
            np.mean(covariances, axis=0) if structure.shared else covariances
        ) + 1e-5 * whole
        return self._model.assemble(np.full(K, 1 / K), means, covariances)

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
                    # The data is no mixture of K Gaussians, and has no true optimum to be missed.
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
            moves = Moves(self._model, point.params, rows, self._rng)
            proposals = list(moves.proposals(doubt, steps))
        except Collapse:
            return [], False
        chance = self.component_size * rows.total_weight / rows.n_rows
        return proposals, moves.usual_split_gain > 3 * chance

    def collapses_widely(self) -> bool:
        """Whether most components of a plain k-means start shrink onto tied values."""
        data = self._starts.seeding_rows(self._survey.data)
        start = self._k_means(data, self._survey.spreads)
        point = Climb(self._model, data, start, accelerate=False).run(Stopping(6)).point
        return 2 * self._spikes(point, data).sum() > self._K

    def has_spikes(self, point: Point, data: Rows) -> bool:
        ample = self._soundness.rows_held(point, data) >= ample_rows(data.n_columns)
        return bool((self._spikes(point, data) & ample).any())

    def _spikes(self, point: Point, data: Rows) -> np.ndarray:
        rows = self._soundness.rows_held(point, data)
        enough = rows >= self._soundness.least_rows(data.n_columns)
        return self._soundness.degenerate(point.params, rows) & enough

    def repairs(self, point: Point, data: Rows) -> Iterator[Proposal]:
        soundness = self._soundness
        marked = soundness.degenerate(point.params, soundness.rows_held(point, data))
        if marked.any() and not marked.all():
            kept = Parts.of(point.params).take(np.flatnonzero(~marked))
            yield Proposal("repair", partial(self._fill, kept, self._thinned(data, PLAN_ROWS)))

    def _fill(self, parts: Parts, data: Rows) -> MixtureParams:
        """Split the heaviest components until there are K."""
        while (count := len(parts.weights)) < self._K:
            halves = Moves(self._model, parts.params(self._model), data, self._rng).halves()
            heavy = np.argsort(-parts.weights)[: self._K - count]
            parts = Parts.join(
                [parts.without(heavy.tolist()), halves.take([*heavy, *heavy + count])]
            )
        return parts.params(self._model)

    def _thinned(self, data: Rows, size: int) -> Rows:
        """Enough rows to plan moves on. A sample is thinned evenly: rare rows keep their boost."""
        size = max(size, 4 * self.component_size * self._K)
        if data.n_rows < 2 * size and (data.weights is None or data.weights.all()):
            return data
        if data is self._survey.data:
            rows, weights = draw_rows(data, size, self._rng)
        else:
            rows = np.sort(self._rng.choice(data.n_rows, size, replace=False))
            weights = None if data.weights is None else data.weights[rows]
        weights = np.ones(len(rows)) if weights is None else weights
        return data.subset(rows, weights * (data.total_weight / weights.sum()))

    def nudges(self, point: Point, data: Rows) -> Iterator[Proposal]:
        """Small changes that keep each component's place in the order."""
        parts = Parts.of(point.params)
        if pairs := twins(point.params, 0.25):
            sample = self._starts.seeding_rows(data)
            for _ in range(3):
                yield Proposal("nudge", partial(self._part, parts, pairs[0], sample))
        elif self._K > 1 and data.n_rows <= NUDGE_ROWS:
            components = point.params.components
            noise = self._rng.normal(size=(self._K, 1, data.n_columns)) * 0.2 / data.n_columns**0.5
            shifts = [self._structure.colour(z, components.factors, k) for k, z in enumerate(noise)]
            moved = parts._replace(means=parts.means + np.concatenate(shifts))
            yield Proposal("nudge", partial(moved.params, self._model))

    def _part(self, parts: Parts, pair: tuple[int, int], data: Rows) -> MixtureParams:
        """Merge two components and split them again."""
        merged = parts.take(pair).merge([1, 0]).take([0])
        fewer = Parts.join([parts.without(pair), merged]).params(self._model)
        halves = Moves(self._model, fewer, data, self._rng).halves()
        rest = [k for k in range(self._K) if k not in pair]
        both = Parts.join([parts.take(rest), halves.take([self._K - 2, 2 * self._K - 3])])
        return both.take(np.argsort([*rest, *pair])).params(self._model)
