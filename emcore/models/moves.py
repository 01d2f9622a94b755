"""The moves of a Gaussian mixture, made on its parameters."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from emcore.em.climb import Climb
from emcore.em.driver import Proposal
from emcore.em.protocols import Collapse
from emcore.em.stopping import Stopping
from emcore.execute.rows import Rows
from emcore.families.panels import has_gaps
from emcore.models.mixture import Mixture, MixtureParams
from emcore.models.parts import Parts
from emcore.models.plans import (
    TABLE_CELLS,
    Use,
    choose,
    cuts,
    density_ratios,
    find_partners,
    replacement_gains,
)

N_INSERTIONS = 12
INSERTION_WEIGHTS = np.array([0.002, 0.02, 0.1])


class Moves:
    """One randomised round of estimates at a point."""

    def __init__(
        self, model: Mixture, params: MixtureParams, data: Rows, rng: np.random.Generator
    ) -> None:
        self.model, self.params, self.data, self.rng = model, params, data, rng
        self.parts = Parts.of(params)
        self.K = len(params.weights)
        self.row_weights = data.each_weight()
        self.labels = data.evaluate(*params, "labels")
        self.values = data.take(np.arange(data.n_rows))
        if has_gaps(self.values):
            self.values = np.where(
                np.isnan(self.values), self.parts.means[self.labels], self.values
            )

    def proposals(self, doubt: float, steps: int) -> Iterator[Proposal]:
        """Those whose merge costs less than `doubt`, or not much more than their use gains.

        Halves settle for `steps` iterations before their gain is judged.
        """
        partners = find_partners(self.params, self.data, self.labels, self.K)
        merged = self.parts.merge(partners)
        scores = self.data.evaluate(*self.params, "scores").astype(float)
        halves, inserted = self._settled_halves(steps), self._insertions(scores)
        costs, uses = self._estimate(scores, partners, merged, halves, inserted)
        self.usual_split_gain = float(np.median([use.gain for use in uses[: self.K]]))

        def propose(chosen: list[tuple[int, Use]]) -> Proposal:
            gone = [at for k, use in chosen for at in (k, partners[k], use.replaces)]
            added = [use.parts for _, use in chosen]
            # A split of one of the pair takes the place of both.
            added += [merged.take([k]) for k, use in chosen if use.replaces not in (k, partners[k])]
            parts = Parts.join([self.parts.without(gone), *added])
            return Proposal(chosen[0][1].origin, partial(parts.params, self.model))

        return map(propose, choose(costs, partners, uses, self.parts.weights, doubt))

    def halves(self) -> Parts:
        """Each component's two halves, k and K + k, by 2-means on its rows from a random cut."""
        unit = np.sqrt(np.median(self.parts.variances, axis=0))
        offsets = (self.values - self.parts.means[self.labels]) / unit
        shifts = cuts(offsets, self.labels, self.row_weights, self.K, self.rng)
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

    def _chunks(self) -> Iterator[tuple[slice, Rows]]:
        step = max(256, TABLE_CELLS // (4 * self.K + N_INSERTIONS))
        for start in range(0, self.data.n_rows, step):
            rows = slice(start, start + step)
            yield rows, self.data if step >= self.data.n_rows else self.data.subset(rows, None)

    def _estimate(
        self, scores: np.ndarray, partners: list[int], merged: Parts, halves: Parts, inserted: Parts
    ) -> tuple[np.ndarray, list[Use]]:
        K = self.K
        everything = Parts.join([self.parts, merged, halves, inserted])
        components = everything.params(self.model).components
        change = np.zeros(2 * K)
        inserting = np.zeros((len(INSERTION_WEIGHTS), len(inserted.weights)))
        shares = INSERTION_WEIGHTS[:, None, None].astype(np.float32)
        for rows, data in self._chunks():
            joint = data.evaluate(everything.weights, components, "log_joint").T
            ratios, weights = density_ratios(joint, scores[rows]), self.row_weights[rows]
            change += replacement_gains(ratios, partners, weights)
            inserting += np.einsum(
                "ski,i->sk", np.log(1 - shares + shares * ratios[4 * K :]), weights
            )
        uses = [Use(change[K + k], "split", k, halves.take([k, K + k])) for k in range(K)]
        inserted = inserted._replace(weights=INSERTION_WEIGHTS[inserting.argmax(axis=0)])
        uses += [
            Use(gain, "insert", -1, inserted.take([i])) for i, gain in enumerate(inserting.max(0))
        ]
        return -change[:K], uses
