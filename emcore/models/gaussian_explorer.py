"""The starts, moves and nudges of a mixture of free Gaussians."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import cycle

import numpy as np

from emcore.em.climb import Climb
from emcore.em.driver import Proposal
from emcore.em.point import Point
from emcore.em.stopping import Stopping
from emcore.execute.rows import Rows
from emcore.families.covariance import DIAGONAL, FULL, SPHERICAL
from emcore.models.explorer import FIXED_COST, NUDGE_ROWS, PLAN_ROWS, MixtureExplorer
from emcore.models.kmeans import KMeans
from emcore.models.mixture import MixtureParams
from emcore.models.moves import Moves
from emcore.models.parts import Parts
from emcore.models.soundness import Soundness, twins
from emcore.models.starts import Starts, around, random_rows


class GaussianExplorer(MixtureExplorer):
    def __init__(self, starts: Starts, soundness: Soundness) -> None:
        super().__init__(soundness, starts.rng)
        self._starts = starts
        self._structure = structure = starts.model.gaussian.structure.free
        data, K = self._survey.data, self._K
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
        self.component_size = 1 + d + (0 if structure.shared else structure.n_parameters(1, d))
        self._least_rows = soundness.least_rows(d)

    @property
    def _thinning(self) -> float:
        return self._survey.thinning if self._structure == FULL else 1.0

    @property
    def _sample_rows(self) -> int:
        d = self._survey.data.n_columns
        return int(16 * (d + 4) * self._thinning) if self._structure == FULL else 96

    def pass_cost(self, data: Rows) -> float:
        """Roughly, in nanoseconds on two cores with AVX2."""
        d, structure = data.n_columns, self._structure
        matrices = 0 if not structure.matrices else 1 if structure.shared else self._K
        row = self._K * (0.7 + 0.12 * d) + 0.024 * d * d * matrices
        return FIXED_COST + data.n_rows * row + 30 * self._K * d + 0.5 * d**3 * matrices

    def _pilot(self, data: Rows) -> MixtureParams:
        return self._k_means(data, self._survey.spreads)

    def _round(self, point: Point, data: Rows) -> Moves:
        return Moves(self._model, point.params, data, self._rng)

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

    def collapses_widely(self) -> bool:
        """Whether most components of a plain k-means start shrink onto tied values."""
        data = self._starts.seeding_rows(self._survey.data)
        start = self._k_means(data, self._survey.spreads)
        point = Climb(self._model, data, start, accelerate=False).run(Stopping(6)).point
        return 2 * self._spikes(point, data).sum() > self._K

    def repairs(self, point: Point, data: Rows) -> Iterator[Proposal]:
        marked = self._judge.marked(point, data)
        if marked.any() and not marked.all():
            kept = Parts.of(point.params).take(np.flatnonzero(~marked))
            yield Proposal("repair", partial(self.filled, kept, self._thinned(data, PLAN_ROWS)))

    def filled(self, parts: Parts, data: Rows) -> MixtureParams:
        """Split the heaviest components until there are K."""
        while (count := len(parts.weights)) < self._K:
            halves = Moves(self._model, parts.params(self._model), data, self._rng).halves()
            heavy = np.argsort(-parts.weights)[: self._K - count]
            parts = Parts.join(
                [parts.without(heavy.tolist()), halves.take([*heavy, *heavy + count])]
            )
        return parts.params(self._model)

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
