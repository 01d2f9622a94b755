"""Ways out of a chain's local optimum: merge two states, and use the freed one to split a third.

Given its state, a row tells nothing of the rows before it. Where it does, that state holds two, and
the direction in which past and present agree shows how to part them.
"""

from collections.abc import Iterator
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from emcore.em.driver import Proposal
from emcore.models.hmm.model import ChainParams
from emcore.models.hmm.timeline import Timeline, permuted

#: A row with less of a state than this plays no part in its split.
FAINT = 0.02
#: A split whose test exceeds this is no accident.
CLEAR = 30
#: Two states nearly coincide if one explains the other's rows to within this much each.
TWIN_COST = 1e-3


class Split(NamedTuple):
    gain: float
    state: int
    #: Of each row, for the new half.
    shares: np.ndarray


class Regrouping:
    """Randomised estimates at a point."""

    def __init__(self, timeline: Timeline, params: ChainParams) -> None:
        self.timeline, self.params, self.K = timeline, params, timeline.K
        data, chain = timeline.data, params.chain
        self.resp = data.evaluate(chain, params.components, "posterior").values
        self.counts = timeline.weights @ self.resp
        self.flows = params.moves * np.append(len(data.bounds) - 1, self.counts)[:, None]

    def proposals(self, doubt: float) -> Iterator[Proposal]:
        """The most promising first. Unless `doubt` is infinite, only splits that beat chance."""
        rng, pairs, turn = self.timeline.rng, self._pairs, 0
        while doubt == np.inf or turn < 4:
            splits = [split for split in self._splits() if doubt == np.inf or split.gain > CLEAR]
            for _ in range(2):
                # Later proposals go further down both lists.
                odds, turn = 1 / (1 + 0.5 * turn), turn + 1
                kept, freed = pairs[(rng.geometric(odds) - 1) % len(pairs)]
                if usable := [split for split in splits if split.state != freed]:
                    split = usable[(rng.geometric(odds) - 1) % len(usable)]
                    yield Proposal("split", partial(self._moved, kept, freed, split))

    def merges(self, count: int) -> Iterator[Proposal]:
        """The cheapest, each with two states that are one."""
        for kept, freed in self._pairs[:count]:
            alike = Split(0, kept, np.full(self.timeline.n, 0.5))
            yield Proposal("merge", partial(self._moved, kept, freed, alike))

    def parted_twins(self) -> Iterator[Proposal]:
        """If two states nearly coincide: merge them, and split them again."""
        kept, freed = self._pairs[0]
        if self._costs[freed, kept] < TWIN_COST * (self.counts[freed] - 1):
            for _ in range(3):
                split = next(split for split in self._splits() if split.state == kept)
                yield Proposal("nudge", partial(self._moved, kept, freed, split))

    @cached_property
    def _costs(self) -> np.ndarray:
        """Of giving one state's rows and moves to another."""
        timeline, K = self.timeline, self.K
        logs = timeline.data.rows.evaluate(np.ones(K), self.params.components, "log_joint")
        logs = np.maximum(logs - logs.max(axis=1, keepdims=True), -50)
        fits = (self.resp * timeline.weights[:, None]).T @ logs
        fits += self.flows[1:] @ np.log(self.params.transitions + 1e-3).T * 0.2
        return fits.diagonal()[:, None] - fits + np.diag(np.full(K, np.inf))

    @cached_property
    def _pairs(self) -> list[tuple[int, int]]:
        """A state to keep and one to free, the cheapest first."""
        freed, kept = np.divmod(np.argsort(self._costs, axis=None)[: -self.K], self.K)
        return list(zip(kept.tolist(), freed.tolist(), strict=True))

    def _splits(self) -> list[Split]:
        """One for each state, the best first."""
        timeline, rng = self.timeline, self.timeline.rng
        points, way, n = timeline.sketch.points, rng.choice([1, -1]), timeline.n
        span = int(2 * max(1, n / (16 * self.K)) ** rng.random() ** 2)
        running = np.cumsum(points[::way], axis=0)
        running[span:] -= running[:-span].copy()
        earlier = running[::way]
        found, by_place = [], not timeline.model.dynamics.is_plain and rng.random() < 0.6
        for k in range(self.K):
            rows = np.flatnonzero(self.resp[:, k] > FAINT * self.resp[:, k].max())
            weights = self.resp[rows, k] * timeline.weights[rows]
            before, after = (rows - way) % n, (rows + way) % n
            if not weights.sum() > 1:
                gain, sides = -np.inf, np.zeros(len(rows))
            elif by_place:
                gain, sides = _change(timeline.progress[rows], points[rows], weights)
            else:
                past = np.hstack([points[before], earlier[before]])
                gain, sides = _agreement(past, np.hstack([points[rows], points[after]]), weights)
            shares = np.full(n, 0.5)
            shares[rows] = 0.5 + 0.5 * np.tanh(1.5 * sides)
            found.append(Split(gain, k, shares))
        return sorted(found, key=lambda split: -split.gain)

    def _moved(self, kept: int, freed: int, split: Split) -> ChainParams:
        _, k, shares = split
        timeline, resp, flows = self.timeline, self.resp.copy(), self.flows.copy()
        resp[:, kept] += resp[:, freed]
        flows[:, kept] += flows[:, freed]
        flows[1 + kept] += flows[1 + freed]
        parents = np.where(np.arange(self.K) == freed, k, np.arange(self.K))
        merged = permuted(timeline.flows(resp), parents)
        resp[:, freed] = resp[:, k] * shares
        resp[:, k] -= resp[:, freed]
        # Products of responsibilities blur the moves, so they only share out the known ones.
        flows = permuted(flows, parents) * timeline.flows(resp) / (merged + 1e-300)
        return timeline.params(resp, flows)


def _agreement(
    past: np.ndarray, present: np.ndarray, weights: np.ndarray
) -> tuple[float, np.ndarray]:
    """A score test of independence, and each row's place along the two directions that fail it."""
    total, past, present = weights.sum(), _standard(past, weights), _standard(present, weights)
    left, values, right = np.linalg.svd((past.T * weights) @ present / total, full_matrices=False)
    sides = past @ left[:, 0] + present @ right[0]
    spread = np.sqrt(weights @ (sides * sides) / total) or 1.0
    return float(total * values[0] ** 2 - 4 * past.shape[1]), sides / spread


def _change(
    places: np.ndarray, points: np.ndarray, weights: np.ndarray
) -> tuple[float, np.ndarray]:
    """A score test of a change along the sequences, and the side of it that each row is on."""
    order, total = np.argsort(places), weights.sum()
    sums = np.cumsum((_standard(points, weights) * weights[:, None])[order], axis=0)
    before = np.cumsum(weights[order])
    tests = (sums * sums).sum(axis=1) * total / (before * (total - before) + 5 * total)
    best = tests.argmax()
    return float(tests[best] - points.shape[1]), np.where(places > places[order[best]], 9.0, -9.0)


def _standard(columns: np.ndarray, weights: np.ndarray) -> np.ndarray:
    columns = columns - weights @ columns / weights.sum()
    variances = weights @ (columns * columns) / weights.sum()
    return columns / np.sqrt(variances + 1e-3 * variances.mean() + 1e-300)
