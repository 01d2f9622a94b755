"""Changes to the number and order of a Bayesian mixture's components.

Variational Bayes empties a spare component only at a crawl, and never revives an empty one.
"""

from collections.abc import Iterator
from functools import cached_property, partial

import numpy as np

from emcore.em.driver import Proposal
from emcore.em.point import Point
from emcore.execute.rows import Rows, draw_rows
from emcore.families.spurious import ample_rows
from emcore.models.bayesian import BayesianMixture
from emcore.models.explorer import PLAN_ROWS
from emcore.models.mixture import MixtureParams
from emcore.models.moves import Moves
from emcore.models.parts import Parts

#: A component is in use if it holds this many rows, or this share of a total that is too small.
LEAST_ROWS, LEAST_SHARE = 0.5, 1e-3
#: A merge is judged before the others adapt to it, so one that seems to lose this much may not.
DOUBT = 10.0
#: An inserted component begins with this many rows.
INSERTED_ROWS = 4.0


def in_use(counts: np.ndarray) -> np.ndarray:
    """Their indices, the largest first."""
    order = np.argsort(-counts, kind="stable")
    return order[counts[order] >= min(LEAST_ROWS, LEAST_SHARE * counts.max())]


def mixture_in_use(model: BayesianMixture, point: Point) -> MixtureParams:
    """Those components as an ordinary mixture."""
    counts = point.stats.arrays[0]
    parts = Parts.of(MixtureParams(counts, point.params.components))
    return parts.take(in_use(counts)).params(model.plain)


class BayesianMoves:
    """The moves from one point. Each puts the components in order of size, as sticks prefer."""

    def __init__(
        self, model: BayesianMixture, point: Point, data: Rows, rng: np.random.Generator
    ) -> None:
        self.model, self.point, self.data, self.rng = model, point, data, rng
        self._used = in_use(point.stats.arrays[0])
        self.parts = model.parts(point).take(self._used)
        self.has_room = len(self._used) < model.n_components

    @cached_property
    def mixture(self) -> MixtureParams:
        return mixture_in_use(self.model, self.point)

    def reorder(self) -> Iterator[Proposal]:
        if self.model.prior.weights.ordered and (self._used != np.arange(len(self._used))).any():
            yield self._propose("reorder", self.parts)

    def removals(self, thorough: bool) -> Iterator[Proposal]:
        """Merges that may gain, the likeliest first. Then deletions: of small components, and if
        `thorough` of those that overlap, whose rows may be better shared among several others."""
        counts = self.parts.weights
        if len(counts) < 2:
            return
        # A merge only lowers the entropy of the responsibilities, so the rest limits its gain.
        least = self._propose("", self.parts).make().log_normaliser - DOUBT
        merges = [(self._propose("merge", self._merged(*pair)), pair) for pair in self._pairs()]
        limits = np.array([merge.make().log_normaliser for merge, _ in merges])
        doubtful = set(np.flatnonzero(counts < ample_rows(self.data.n_columns)).tolist())
        for at in np.argsort(-limits)[: np.count_nonzero(limits > least)]:
            merge, (_, smaller) = merges[at]
            yield merge
            if thorough:
                doubtful.add(smaller)
        for k in sorted(doubtful, reverse=True):
            yield self._propose("delete", self.parts.without([k]))

    def insertion(self) -> Proposal:
        """A component at the row that is explained worst, shaped like the narrowest one."""
        scores = self.data.evaluate(*self.mixture, "scores")
        if self.data.weights is not None:
            scores[self.data.weights == 0] = np.inf
        row = self.data.take(np.array([scores.argmin()]))
        like = self.parts.take([self._sharpest()])
        means = np.where(np.isnan(row), like.means, row)
        new = like._replace(weights=np.array([INSERTED_ROWS]), means=means)
        return self._propose("insert", Parts.join([self.parts, new]))

    def split(self, place: np.ndarray) -> Proposal:
        """Of the component nearest to `place`."""
        k = int(self.mixture.components.distances(place).argmin())
        halves = self._halves.take([k, len(self._used) + k])
        halves = halves._replace(weights=np.full(2, self.parts.weights[k] / 2))
        return self._propose("split", Parts.join([self.parts.without([k]), halves]))

    @cached_property
    def _halves(self) -> Parts:
        rows = self.data.subset(*draw_rows(self.data, PLAN_ROWS, self.rng))
        return Moves(self.model.plain, self.mixture, rows, self.rng).halves()

    def _sharpest(self) -> int:
        return int(self.mixture.components.log_determinants().argmin())

    def _pairs(self) -> list[tuple[int, int]]:
        """Each component with its nearest, the larger of the two first."""
        components = self.mixture.components
        apart = np.array([components.distances(mean) for mean in components.means])
        np.fill_diagonal(apart, np.inf)
        nearest = np.minimum(apart, apart.T).argmin(axis=1).tolist()
        return sorted({(min(pair), max(pair)) for pair in enumerate(nearest)})

    def _merged(self, i: int, j: int) -> Parts:
        parts, pair = self.parts, self.parts.take([i, j])
        merged = Parts.join([parts.without([i, j]), pair.merge([1, 0]).take([0])])
        if not parts.structure.shared:
            return merged
        share = pair.weights.prod() / (pair.weights.sum() * parts.weights.sum())
        gap = pair.means[0] - pair.means[1]
        return merged._replace(covariances=parts.covariances + share * np.outer(gap, gap))

    def _propose(self, origin: str, parts: Parts) -> Proposal:
        ordered = parts.take(np.argsort(-parts.weights, kind="stable"))
        return Proposal(origin, partial(self.model.from_parts, ordered))
