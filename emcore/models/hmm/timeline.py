"""Starts for a chain. Each is a guess at every row's state, from which an M-step follows."""

from functools import cached_property

import numpy as np
from scipy.optimize import linear_sum_assignment

from emcore.em.stopping import Stopping
from emcore.execute.memory import MemoryRows
from emcore.execute.sequences import Sequences
from emcore.families.covariance import SPHERICAL
from emcore.models.hmm.model import ChainParams, HiddenMarkov
from emcore.models.kmeans import KMeans
from emcore.models.mixture import MixtureParams
from emcore.models.sketch import Sketch

#: Centres are found on at most this many points.
CENTRE_ROWS = 4096


class Timeline:
    """Sequences few enough that their responsibilities are a matrix that can be edited.

    `given` are the moves that every start is to have, where they are not NaN.
    """

    def __init__(
        self, model: HiddenMarkov, data: Sequences, given: np.ndarray, rng: np.random.Generator
    ) -> None:
        self.model, self.data, self.given, self.rng = model, data, given, rng
        self.n, self.K = data.n_rows, given.shape[1]
        self.sketch = Sketch(model.mixture, data.rows, self.K, rng)
        self.weights = self.sketch.weights / self.sketch.weights.mean()

    @cached_property
    def _linked(self) -> np.ndarray:
        """The weight of each move from a row to the next."""
        weights = self.weights[1:, None].copy()
        weights[self.data.bounds[1:-1] - 1] = 0
        return weights

    def flows(self, resp: np.ndarray) -> np.ndarray:
        """The counts of starts and moves, if neighbours were independent under `resp`."""
        firsts = self.data.bounds[:-1]
        starts = self.weights[firsts] @ resp[firsts]
        return np.vstack([starts, (resp[:-1] * self._linked).T @ resp[1:]])

    def params(self, resp: np.ndarray, flows: np.ndarray | None = None) -> ChainParams:
        """The M-step, once the columns are matched with what tells the model's states apart."""
        flows = self.flows(resp) if flows is None else flows
        order = self._order(resp, flows)
        resp, sketch = resp[:, order], self.sketch
        resp[sketch.known] = sketch.known_resp
        components = sketch.fit(self.model.mixture, resp).components
        return ChainParams(self._moves(permuted(flows, order)), components)

    def from_mixture(self, params: MixtureParams, reorder: bool = True) -> ChainParams:
        """The same components, which follow each other as the mixture's labels do."""
        resp = self.sketch.posterior(params)
        flows = self.flows(resp)
        if reorder and self._has_structure and not self.sketch.is_anchored:
            return self.params(resp, flows)
        return ChainParams(self._moves(flows), params.components)

    def with_given(self, params: ChainParams) -> ChainParams:
        return params._replace(moves=np.where(np.isnan(self.given), params.moves, self.given))

    def _moves(self, flows: np.ndarray) -> np.ndarray:
        dynamics = self.model.dynamics
        return dynamics.loosened(dynamics.normalized(flows + 1e-9), flows[1:].sum(axis=1))

    @cached_property
    def _pattern(self) -> np.ndarray:
        """How well each move suits what is known of the chain."""
        known = np.where(np.isnan(self.given), self.model.dynamics.even, self.given)
        return np.log(known + 1e-4)

    @property
    def _has_structure(self) -> bool:
        return bool(np.ptp(self._pattern) > 0)

    def _order(self, resp: np.ndarray, flows: np.ndarray) -> np.ndarray:
        if self.sketch.is_anchored:
            return self.sketch.order(resp)
        if not self._has_structure:
            return np.arange(self.K)
        # Where the states come in sequence, the mean place of their rows shows it.
        orders = [np.argsort(self.progress @ resp / (resp.sum(axis=0) + 1e-9))]
        orders += [self.rng.permutation(self.K) for _ in range(4)]
        improved = np.array([self._improved(order, flows) for order in orders])
        return improved[self._fits(improved, flows).argmax()]

    def _fits(self, orders: np.ndarray, flows: np.ndarray) -> np.ndarray:
        moves = flows[1:][orders[:, :, None], orders[:, None, :]]
        return flows[0][orders] @ self._pattern[0] + np.einsum(
            "nij,ij->n", moves, self._pattern[1:]
        )

    def _improved(self, order: np.ndarray, flows: np.ndarray) -> np.ndarray:
        """Swap two states, or give each the column that suits it if the others stay."""
        pattern, moves, K = self._pattern, flows[1:], self.K
        swaps = np.arange(min(K * K, 2**20 // K**2))
        for _ in range(4 * K):
            gains = np.outer(pattern[0], flows[0]) + pattern[1:] @ moves[:, order].T
            gains += pattern[1:].T @ moves[order]
            trials, (i, j) = (
                np.tile(order, (len(swaps), 1)),
                self.rng.integers(K, size=(2, len(swaps))),
            )
            trials[swaps, i], trials[swaps, j] = order[j], order[i]
            trials = np.vstack([order, linear_sum_assignment(gains, maximize=True)[1], trials])
            best = trials[self._fits(trials, flows).argmax()]
            if (best == order).all():
                break
            order = best
        return order

    @cached_property
    def progress(self) -> np.ndarray:
        """How far through its sequence each row is, from 0 to 1."""
        bounds = self.data.bounds
        lengths = np.diff(bounds)
        return (np.arange(self.n) + 0.5 - np.repeat(bounds[:-1], lengths)) / lengths.repeat(lengths)

    def in_order(self) -> ChainParams:
        """Each sequence passes through all states, in equal parts."""
        return self.params(np.eye(self.K)[(self.progress * self.K).astype(int)])

    def from_runs(self, width: float) -> ChainParams:
        """k-means on runs of about `width` rows: lasting states that one row cannot tell apart."""
        width = int(max(1, min(width, self.n / (4 * self.K))))
        starts = np.union1d(np.arange(self.rng.integers(width), self.n, width), self.data.bounds)
        lengths = np.diff(starts)
        means = np.add.reduceat(self.sketch.points, starts[:-1]) / lengths[:, None]
        labels = self._clusters(means, lengths * self.weights[starts[:-1]])
        return self.params(np.eye(self.K)[labels.repeat(lengths)])

    def from_context(self) -> ChainParams:
        """k-means on each row with its neighbours: states that differ in what comes next."""
        points = self.sketch.points
        sides = [np.roll(points, shift, axis=0) * self.rng.uniform(0.2, 1.2) for shift in (1, -1)]
        return self.params(
            np.eye(self.K)[self._clusters(np.hstack([points, *sides]), self.weights)]
        )

    def at_random(self) -> ChainParams:
        """States that lean to random directions of the features, under random moves."""
        points, K, rng = self.sketch.points, self.K, self.rng
        leanings = points @ rng.normal(size=(points.shape[1], K))
        leanings *= rng.uniform(0.5, 2) / (leanings.std() or 1.0)
        resp = np.exp(leanings - leanings.max(axis=1, keepdims=True))
        resp /= resp.sum(axis=1, keepdims=True)
        flows = rng.dirichlet(np.full(K, 0.7), K + 1)
        flows[1:] += np.eye(K) * rng.choice([0, 1, 8])
        return self.params(resp, flows * self.n / K)

    def _clusters(self, points: np.ndarray, weights: np.ndarray) -> np.ndarray:
        kmeans = KMeans(SPHERICAL, np.full(points.shape[1], points.var() or 1.0))
        some = slice(None, None, 1 + len(points) // max(CENTRE_ROWS, 32 * self.K))
        rows = MemoryRows(points[some], weights[some] + 1e-12)
        centres = kmeans.refine(rows, kmeans.seed(rows, self.K, self.rng), Stopping(8))
        return MemoryRows(points).evaluate(*kmeans.mixture(centres), "labels")


def permuted(flows: np.ndarray, order: np.ndarray) -> np.ndarray:
    """State k is the one that was `order[k]`."""
    return flows[np.append(0, order + 1)][:, order]
