"""A mixture: each row comes from one of K components, chosen with fixed probabilities."""

from typing import NamedTuple

import numpy as np

from emcore.em.protocols import Collapse, Model
from emcore.em.stats import Stats
from emcore.execute.rows import Batch
from emcore.families.gaussian import Gaussian, Gaussians

TINY = 1e-300


class MixtureParams(NamedTuple):
    weights: np.ndarray
    components: Gaussians


class Mixture(Model):
    """As a vector, the parameters are log-weights and then the family's own."""

    has_vector = True

    def __init__(self, family: Gaussian) -> None:
        self.family = family
        # With a ridge the M-step maximises nothing, and EM's fixed point is not a maximum.
        self.monotone = self.has_gradient = not family.ridge

    def expect(self, params: MixtureParams, batch: Batch) -> Stats:
        return batch.accumulate(params.weights, params.components)

    def score(self, params: MixtureParams, batch: Batch) -> Stats:
        return batch.accumulate(params.weights, params.components, moments=False)

    def classify(self, params: MixtureParams, batch: Batch) -> Stats:
        """`expect`, with each row given whole to its most likely component."""
        return batch.accumulate(params.weights, params.components, hard=True)

    def maximize(self, stats: Stats, params: MixtureParams) -> MixtureParams:
        try:
            components = self.family.maximize(stats.arrays, params.components)
        except np.linalg.LinAlgError as error:
            raise Collapse(f"the covariance of {error}") from None
        counts = stats.arrays[0]
        return MixtureParams(counts / sum(counts.tolist()), components)

    def flatten(self, params: MixtureParams) -> np.ndarray:
        weights, components = params
        return np.concatenate(
            (np.log(weights + TINY), components.means, components.covariances), axis=None
        )

    def unflatten(self, vector: np.ndarray, near: MixtureParams) -> MixtureParams | None:
        K = len(near.weights)
        # A step that changes a weight e^30-fold has left the ground that it was planned on.
        if not max(vector[:K].tolist()) < 30:
            return None
        components = self.family.unflatten(vector[K:], near.components)
        weights = np.exp(vector[:K]) * (near.weights > 0)
        total = sum(weights.tolist())
        if components is None or not total > 1e-13:
            return None
        return MixtureParams(weights / total, components)

    def gradient(self, stats: Stats, params: MixtureParams, em_step: np.ndarray) -> np.ndarray:
        counts = stats.arrays[0]
        K = len(counts)
        gradient = np.zeros(len(em_step))
        gradient[:K] = counts - sum(counts.tolist()) * params.weights
        self.family.gradient(counts, params.components, em_step[K:], gradient[K:])
        return gradient

    def change(self, before: MixtureParams, after: MixtureParams) -> float:
        return max(
            np.abs(after.weights - before.weights).max(),
            self.family.change(before.components, after.components),
        )
