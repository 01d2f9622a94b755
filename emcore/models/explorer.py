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
from emcore.families.covariance import DIAGONAL, SPHERICAL
from emcore.models.kmeans import KMeans
from emcore.models.mixture import MixtureParams
from emcore.models.moves import Moves
from emcore.models.parts import Parts
from emcore.models.soundness import Soundness
from emcore.models.starts import Starts, around, random_rows

MIN_SAMPLE_ROWS = 4096
#: Rows looked through for rare clusters. One of 0.1% has over a hundred among them.
SCAN_ROWS = 1 << 17
#: Each sample is this many times smaller than the next, at least.
GROWTH = 6
#: On more rows than this, only components that nearly coincide are taken for a saddle.
NUDGE_ROWS = 20_000
#: Moves are planned on about this many rows, at about the cost of this many passes over them.
PLAN_ROWS, ROUND_PASSES = 16384, 25


class MixtureExplorer:
    def __init__(self, starts: Starts, soundness: Soundness) -> None:
        self._starts, self._soundness = starts, soundness
        self._model, self._survey, self._rng = starts.model, starts.survey, starts.rng
        self._structure = starts.model.family.structure
        self._K = K = starts.n_components
        self.patience = min(8 * K - 4, 60)
        self.max_passes = 300 * (K - 1)
        d, structure = self._survey.data.n_columns, self._structure
        #: The parameters that one more component would bring.
        self.component_size = 1 + d + (0 if structure.shared else structure.n_parameters(1, d))

    def pass_cost(self, data: Rows) -> float:
        """In nanoseconds on two cores of 2020, though only its ratios matter."""
        d, structure = data.n_columns, self._structure
        matrices = 0 if not structure.matrices else 1 if structure.shared else self._K
        row = self._K * (0.7 + 0.12 * d) + 0.024 * d * d * matrices
        return 6e4 + data.n_rows * row + 30 * self._K * d + 0.5 * d**3 * matrices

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
            params = Climb(self._model, pilot, start, False).run(Stopping(2)).point.updated
        except Collapse:
            return np.ones(scan.n_rows)
        scores = scan.evaluate(*params, "scores")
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

        yield from cycle(
            [
                Proposal("k-means", lambda: self._k_means(data, within())),
                Proposal("random rows", partial(self._broad, data)),
                Proposal("k-means++", lambda: self._k_means(data, self._survey.spreads, False)),
                Proposal("random rows", partial(self._broad, data)),
            ]
        )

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
        covariances = whole * np.exp(-self._rng.uniform(0, 2) / np.sqrt(data.n_columns))
        shape = self._structure.shape(*means.shape)
        weights = np.full(self._K, 1 / self._K)
        return self._model.assemble(weights, means, np.broadcast_to(covariances, shape).copy())

    def moves(
        self, point: Point, data: Rows, spend: Callable[[float], None], doubt: float
    ) -> Iterator[Proposal]:
        """Round after round, until one has nothing to propose."""
        while True:
            rows = self._thinned(data)
            spend(ROUND_PASSES * self.pass_cost(rows) / self.pass_cost(data))
            try:
                proposals = list(Moves(self._model, point.params, rows, self._rng).proposals(doubt))
            except Collapse:
                return
            if not proposals:
                return
            yield from proposals

    def repairs(self, point: Point, data: Rows) -> Iterator[Proposal]:
        soundness = self._soundness
        marked = soundness.degenerate(point.params, soundness.rows_held(point, data))
        if not marked.all():
            kept = Parts.of(point.params).take(np.flatnonzero(~marked))
            yield Proposal("repair", partial(self._fill, kept, self._thinned(data)))

    def _fill(self, parts: Parts, data: Rows) -> MixtureParams:
        """Split the heaviest components until there are K."""
        while (count := len(parts.weights)) < self._K:
            halves = Moves(self._model, parts.params(self._model), data, self._rng).halves()
            heavy = np.argsort(-parts.weights)[: self._K - count]
            parts = Parts.join([parts.without(heavy.tolist()), halves.take([*heavy, *heavy + count])])
        return parts.params(self._model)

    def _thinned(self, data: Rows) -> Rows:
        """Enough rows to plan moves on. A sample is thinned evenly: rare rows keep their boost."""
        size = max(PLAN_ROWS, 4 * self.component_size * self._K)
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
        sd = np.sqrt(parts.variances)
        twins = _twins(parts, sd)
        if twins is not None:
            sample = self._starts.seeding_rows(data)
            for _ in range(3):
                yield Proposal("nudge", partial(self._part, parts, twins, sample))
        elif self._K > 1 and data.n_rows <= NUDGE_ROWS:
            components = point.params.components
            noise = self._rng.normal(size=(self._K, 1, data.n_columns)) * 0.2 / data.n_columns**0.5
            shifts = [self._structure.colour(z, components.factors, k) for k, z in enumerate(noise)]
            moved = parts._replace(means=parts.means + np.concatenate(shifts))
            yield Proposal("nudge", partial(moved.params, self._model))

    def _part(self, parts: Parts, twins: tuple[int, int], data: Rows) -> MixtureParams:
        """Merge two components and split them again."""
        pair = parts.take(twins).merge([1, 0]).take([0])
        fewer = Parts.join([parts.without(twins), pair]).params(self._model)
        halves = Moves(self._model, fewer, data, self._rng).halves()
        rest = [k for k in range(self._K) if k not in twins]
        both = Parts.join([parts.take(rest), halves.take([self._K - 2, 2 * self._K - 3])])
        return both.take(np.argsort([*rest, *twins])).params(self._model)


def _twins(parts: Parts, sd: np.ndarray) -> tuple[int, int] | None:
    """Two components with nearly the same means and variances, if there are any."""
    for k in np.flatnonzero(parts.weights[:-1]).tolist():
        apart = np.abs(parts.means[k + 1 :] - parts.means[k]) + np.abs(sd[k + 1 :] - sd[k])
        close = ((apart / sd[k]).max(axis=1) < 0.25) & (parts.weights[k + 1 :] > 0)
        if close.any():
            return k, k + 1 + int(close.argmax())
    return None
