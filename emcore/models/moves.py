"""Ways out of a mixture's local optimum: merge two components, and use the freed one elsewhere.

It goes either to split a third in two, or to a row that the mixture explains poorly. What each
merge would cost and each use would gain is estimated on the data, all else held fixed.
"""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from emcore.em.climb import Climb
from emcore.em.driver import Proposal
from emcore.em.protocols import Collapse
from emcore.em.stopping import Stopping
from emcore.execute.rows import Rows
from emcore.models.mixture import Mixture, MixtureParams
from emcore.models.parts import Parts

N_INSERTIONS = 12
INSERTION_WEIGHTS = np.array([0.002, 0.02, 0.1])
#: Cells of the rows-by-components tables that are held at a time.
TABLE_CELLS = 1 << 18


class Use(NamedTuple):
    gain: float
    origin: str
    #: The component that `parts` replaces, or -1.
    replaces: int
    parts: Parts


class Moves:
    """One randomised round of estimates at a point."""

    def __init__(
        self, model: Mixture, params: MixtureParams, data: Rows, rng: np.random.Generator
    ) -> None:
        self.model, self.params, self.data, self.rng = model, params, data, rng
        self.parts = Parts.of(params)
        self.K = len(params.weights)
        self.row_weights = np.ones(data.n_rows) if data.weights is None else data.weights
        self.values = data.take(np.arange(data.n_rows))
        self.labels = data.evaluate(*params, "labels")

    def proposals(self, doubt: float, steps: int) -> Iterator[Proposal]:
        """Those whose merge costs less than `doubt`, or not much more than their use gains.

        Halves settle for `steps` iterations before their gain is judged.
        """
        partners = self._partners()
        merged = self.parts.merge(partners)
        scores = self.data.evaluate(*self.params, "scores").astype(float)
        halves, inserted = self._settled_halves(steps), self._insertions(scores)
        costs, uses = self._estimate(scores, partners, merged, halves, inserted)
        pairs = {frozenset((k, partners[k])): k for k in np.argsort(-costs).tolist()}
        merges = sorted(pairs.values(), key=costs.__getitem__)
        self.usual_split_gain = float(np.median([use.gain for use in uses[: self.K]]))
        uses.sort(key=lambda use: -use.gain)

        def propose(chosen: list[tuple[int, Use]]) -> Proposal:
            gone = [at for k, use in chosen for at in (k, partners[k], use.replaces)]
            added = [use.parts for _, use in chosen]
            # A split of one of the pair takes the place of both.
            added += [merged.take([k]) for k, use in chosen if use.replaces not in (k, partners[k])]
            parts = Parts.join([self.parts.without(gone), *added])
            return Proposal(chosen[0][1].origin, partial(parts.params, self.model))

        # First, at once, all that promise a gain and do not touch each other.
        bulk: list[tuple[int, Use]] = []
        touched: set[int] = set()
        for use in uses:
            busy = touched | {use.replaces}
            k = next((k for k in merges if busy.isdisjoint((k, partners[k]))), None)
            if use.replaces not in touched and k is not None and use.gain > costs[k]:
                bulk.append((k, use))
                touched |= {k, partners[k], use.replaces}
        if len(bulk) > 1:
            yield propose(bulk)
        # Then singly. The estimates are rough, so a merge that has had its turn steps back.
        ranks = {k: max(costs[k], 0) + 0.3 * abs(uses[0].gain) for k in merges[: 4 + self.K // 4]}
        splits = [use for use in uses if use.replaces >= 0][: 2 + self.K // 3]
        insertions = [use for use in uses if use.replaces < 0][:2]
        for use in sorted(splits + insertions, key=lambda use: -use.gain):
            weights = self.parts.weights
            # The lighter of a pair cannot stand for both.
            free = [
                k
                for k in ranks
                if costs[k] < max(doubt, 1.5 * use.gain)
                and use.replaces != min(k, partners[k], key=weights.__getitem__)
            ]
            if free:
                k = min(free, key=ranks.__getitem__)
                ranks[k] *= 1.5
                yield propose([(k, use)])

    def halves(self) -> Parts:
        """Each component's two halves, k and K + k, by 2-means on its rows from a random cut."""
        order = np.argsort(self.labels, kind="stable")
        labels, weights = self.labels[order], self.row_weights[order]
        held, starts = np.unique(labels, return_index=True)
        unit = np.sqrt(np.median(self.parts.variances, axis=0))
        offsets = (self.values[order] - self.parts.means[labels]) / unit
        shifts = np.zeros_like(self.parts.means)
        shifts[held] = offsets[self.rng.integers(starts, [*starts[1:], len(labels)])]
        totals = np.add.reduceat(weights, starts)[:, None] + 1e-300
        for _ in range(self.rng.integers(2, 5)):
            sides = np.copysign(weights, np.einsum("ij,ij->i", offsets, shifts[labels]))
            shifts[held] = np.add.reduceat(offsets * sides[:, None], starts) / totals
        return self.parts.split(shifts * unit, self.params.components.factors)

    def _settled_halves(self, steps: int) -> Parts:
        start = self.halves()
        try:
            climb = Climb(self.model, self.data, start.params(self.model), True, plain_steps=2)
            settled = Parts.of(climb.run(Stopping(steps)).point.updated)
        except Collapse:
            return start
        shares = (settled.weights + 1e-9).reshape(2, -1)
        weights = (shares / shares.sum(axis=0) * self.parts.weights).ravel()
        return settled.keep_shared(start)._replace(weights=weights)

    def _insertions(self, scores: np.ndarray) -> Parts:
        """New components: typical ones at badly explained rows, and narrow ones at any."""
        n, count = len(scores), N_INSERTIONS // 3
        worst = np.argsort(scores)[(n * 0.03 * self.rng.random(count) ** 2).astype(int)]
        rows = np.concatenate([worst, self.rng.integers(n, size=N_INSERTIONS - count)])
        like = self.labels[rows]
        like[:count] = self._typical()
        scales = np.exp(-self.rng.uniform(0.5, 5, len(rows)) / np.sqrt(self.data.n_columns))
        scales[:count] = 1
        chosen = self.parts.take(like).scaled(scales)
        return chosen._replace(weights=np.ones(len(rows)), means=self.values[rows])

    def _typical(self) -> int:
        """The component of median volume."""
        return int(np.argsort(np.log(self.parts.variances).sum(axis=1))[(self.K - 1) // 2])

    def _partners(self) -> list[int]:
        """For each component, the other one that best explains its rows."""
        rows = np.arange(0, self.data.n_rows, 1 + self.data.n_rows // (256 * self.K))
        rows = rows[np.argsort(self.labels[rows], kind="stable")]
        support = np.zeros((self.K, self.K))
        for part in np.array_split(rows, 1 + len(rows) * self.K // TABLE_CELLS):
            joint = np.maximum(
                self.data.subset(part, None).evaluate(*self.params, "log_joint"), -1e30
            )
            held, starts = np.unique(self.labels[part], return_index=True)
            support[held] += np.add.reduceat(joint * self.row_weights[part, None], starts)
        np.fill_diagonal(support, -np.inf)
        return support.argmax(axis=1).tolist()

    def _chunks(self) -> Iterator[tuple[slice, Rows]]:
        step = max(256, TABLE_CELLS // (4 * self.K + N_INSERTIONS))
        for start in range(0, self.data.n_rows, step):
            rows = slice(start, start + step)
            yield rows, self.data if step >= self.data.n_rows else self.data.subset(rows, None)

    def _estimate(
        self, scores: np.ndarray, partners: list[int], merged: Parts, halves: Parts, inserted: Parts
    ) -> tuple[np.ndarray, list[Use]]:
        """Putting density q in place of components with posterior r changes log p by
        log(1 - r + q / p)."""
        K = self.K
        everything = Parts.join([self.parts, merged, halves, inserted])
        components = everything.params(self.model).components
        change = np.zeros(2 * K)
        inserting = np.zeros((len(INSERTION_WEIGHTS), len(inserted.weights)))
        shares = INSERTION_WEIGHTS[:, None, None].astype(np.float32)
        for rows, data in self._chunks():
            joint = data.evaluate(everything.weights, components, "log_joint").T
            # float32 is exact enough to rank moves, and NumPy's exp and log are far faster in it.
            ratios = np.clip(joint - scores[rows], -80, 80).astype(np.float32, order="C")
            np.exp(ratios, out=ratios)
            own, weights = ratios[:K], self.row_weights[rows]
            after = ratios[K : 3 * K]
            after[K:] += ratios[3 * K : 4 * K] + np.maximum(1 - own, 0)
            after[:K] += np.maximum(1 - own - own[partners], 0)
            change += np.einsum("ki,i->k", np.log(after, out=after), weights)
            inserting += np.einsum(
                "ski,i->sk", np.log(1 - shares + shares * ratios[4 * K :]), weights
            )
        uses = [Use(change[K + k], "split", k, halves.take([k, K + k])) for k in range(K)]
        inserted = inserted._replace(weights=INSERTION_WEIGHTS[inserting.argmax(axis=0)])
        uses += [
            Use(gain, "insert", -1, inserted.take([i])) for i, gain in enumerate(inserting.max(0))
        ]
        return -change[:K], uses
