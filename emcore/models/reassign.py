"""The moves of any mixture, made on its responsibilities."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from emcore.em.climb import Climb
from emcore.em.driver import Proposal
from emcore.em.stopping import Stopping
from emcore.models.mixture import Mixture, MixtureParams
from emcore.models.plans import Use, choose, cuts, density_ratios, find_partners, replacement_gains
from emcore.models.sketch import Sketch


class Reassignments:
    """One randomised round of estimates at a point."""

    def __init__(self, sketch: Sketch, params: MixtureParams) -> None:
        self.sketch, self.params, self.K = sketch, params, sketch.K
        self.resp = sketch.posterior(params)
        self.labels = self.resp.argmax(axis=1)

    def proposals(self, doubt: float, steps: int) -> Iterator[Proposal]:
        """Halves settle for `steps` iterations before their gain is judged."""
        sketch, params, K = self.sketch, self.params, self.K
        data, n_noise = sketch.data.bare(), sketch.model.family.n_noise
        # Trial mixtures have other components than the model, so nothing is held in them.
        free = Mixture(sketch.model.family.constrain({}, {}, K))
        partners = find_partners(params, data, self.labels, K)
        start = sketch.fit(free, self.halves())
        halves = Climb(free, data, start, True, plain_steps=2).run(Stopping(steps)).point.updated
        merged = sketch.fit(free, (self.resp + self.resp[:, partners]) / 2).components

        weights = params.weights[:K]
        shares = halves.weights[: 2 * K].reshape(2, K) + 1e-9
        trials = [
            params,
            (np.append(weights + weights[partners], np.ones(n_noise)), merged),
            (np.append(shares / shares.sum(axis=0) * weights, np.ones(n_noise)), halves.components),
        ]
        logs = [data.evaluate(w, own, "log_joint").T[: len(w) - n_noise] for w, own in trials]
        ratios = density_ratios(np.concatenate(logs), data.evaluate(*params, "scores"))
        first = ratios[2 * K : 3 * K] / (ratios[2 * K : 3 * K] + ratios[3 * K :])
        change = replacement_gains(ratios, partners, sketch.weights)
        uses = [Use(change[K + k], "split", k, first[k]) for k in range(K)]
        self.usual_split_gain = float(np.median(change[K:]))
        for move in choose(-change[:K], partners, uses, weights, doubt):
            yield Proposal("split", partial(self._moved, move, partners))

    def _moved(self, move: list[tuple[int, Use]], partners: list[int]) -> MixtureParams:
        resp = self.resp.copy()
        for k, use in move:
            kept, freed = (partners[k], k) if use.replaces != k else (k, partners[k])
            resp[:, kept] += resp[:, freed]
            resp[:, freed] = resp[:, use.replaces] * use.parts
            resp[:, use.replaces] -= resp[:, freed]
        return self.sketch.params(resp)

    def halves(self) -> np.ndarray:
        """Columns k and K + k share the rows of component k.

        It is cut across, or less often the rows that it explains worst are set apart.
        """
        sketch, K, labels, rng = self.sketch, self.K, self.labels, self.sketch.rng
        own = self.resp * sketch.weights[:, None]
        centres = own.T @ sketch.points / (own.sum(axis=0)[:, None] + 1e-300)
        mass = own[np.arange(sketch.n), labels]
        shifts = cuts(sketch.points - centres[labels], labels, mass, K, rng)
        sides = sketch.points @ shifts.T > np.einsum("kj,kj->k", centres, shifts)
        if rng.random() < 0.3:
            scores = sketch.data.evaluate(*self.params, "scores")
            share = 10 ** rng.uniform(-1.7, -0.3)
            for k in np.unique(labels):
                sides[:, k] = scores < np.quantile(scores[labels == k], share)
        return np.hstack([self.resp * sides, self.resp * ~sides])

    def split_into(self, freed: list[int], sources: list[int]) -> MixtureParams:
        """Each freed component takes half of its source."""
        resp, halves = self.resp.copy(), self.halves()
        for k, source in zip(freed, sources, strict=False):
            resp[:, k], resp[:, source] = halves[:, source], halves[:, self.K + source]
        return self.sketch.params(resp, align=False)
