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

N_INSERTIONS = 16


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
        scores = data.evaluate(*params, "scores")
        ratios = density_ratios(np.concatenate(logs), scores)
        first = ratios[2 * K : 3 * K] / (ratios[2 * K : 3 * K] + ratios[3 * K :])
        change = replacement_gains(ratios, partners, sketch.weights)
        self.usual_split_gain = float(np.median(change[K:]))
        # A half of a few rows gains much, by collapsing.
        rows = halves.weights * sketch.n
        frail = free.family.degenerate(halves.components, rows) | (rows < self._enough)
        sound = np.flatnonzero(~(frail[:K] | frail[K : 2 * K])).tolist() or range(K)
        uses = [Use(change[K + k], "split", k, first[k]) for k in sound]
        uses += self._insertions(free, scores)
        for move in choose(-change[:K], partners, uses, weights, doubt):
            yield Proposal(move[0][1].origin, partial(self._moved, move, partners))

    @property
    def _enough(self) -> int:
        return 2 * self.sketch.model.family.least_rows - 2

    def _insertions(self, free: Mixture, scores: np.ndarray) -> list[Use]:
        """New components, each fitted to the neighbours of a badly explained row."""
        sketch, points = self.sketch, self.sketch.points
        noise = max(1 - self.resp.sum() / sketch.n, 0)
        ranks = sketch.n * min(0.03 + noise, 1) * sketch.rng.random(N_INSERTIONS) ** (2 - noise)
        seeds = points[np.argsort(scores)[ranks.astype(int)]]
        distances = (points**2).sum(axis=1, keepdims=True) - 2 * points @ seeds.T
        count = min(2 * self._enough + 8, sketch.n // self.K) - 1
        near = distances <= np.partition(distances, count, axis=0)[count]
        weights, components = sketch.fit(free, near * 1.0, blur=1e-2)
        logs = sketch.data.bare().evaluate(np.ones(len(weights)), components, "log_joint")
        shares = np.minimum(sketch.weights @ near / sketch.weights.sum(), 0.5)[:, None]
        ratios = shares * density_ratios(logs.T[:N_INSERTIONS], scores)
        after = 1 - shares + ratios
        gains = np.log(after) @ sketch.weights
        return [Use(gains[i], "insert", -1, ratios[i] / after[i]) for i in np.argsort(-gains)[:3]]

    def _moved(self, move: list[tuple[int, Use]], partners: list[int]) -> MixtureParams:
        resp = self.resp.copy()
        for k, use in move:
            kept, freed = (partners[k], k) if use.replaces != k else (k, partners[k])
            resp[:, kept] += resp[:, freed]
            if use.replaces < 0:
                resp *= 1 - use.parts[:, None]
                resp[:, freed] = use.parts
            else:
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
