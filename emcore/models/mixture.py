"""A mixture: each row comes from one of K components, chosen with fixed probabilities."""

from typing import NamedTuple

import numpy as np

from emcore import _native
from emcore.em.protocols import Collapse, Model
from emcore.em.stats import Stats
from emcore.execute.rows import Batch
from emcore.families.gaussian import Gaussian, Gaussians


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
            raise _collapse(error) from None
        counts = stats.arrays[0]
        return MixtureParams(counts / sum(counts.tolist()), components)

    def assemble(
        self, weights: np.ndarray, means: np.ndarray, covariances: np.ndarray
    ) -> MixtureParams:
        try:
            return MixtureParams(weights, self.family.components(means, covariances))
        except np.linalg.LinAlgError as error:
            raise _collapse(error) from None

    def flatten(self, params: MixtureParams) -> np.ndarray:
        weights, components = params
        return _native.updates().flatten(weights, components.means, components.covariances)

    def unflatten(self, vector: np.ndarray, near: MixtureParams) -> MixtureParams | None:
        weights = _native.updates().unflatten_weights(vector, near.weights)
        if weights is None:
            return None
        components = self.family.unflatten(vector[len(weights) :], near.components)
        return None if components is None else MixtureParams(weights, components)

    def gradient(self, stats: Stats, params: MixtureParams, em_step: np.ndarray) -> np.ndarray:
        counts = stats.arrays[0]
        K = len(counts)
        gradient = _native.updates().weight_gradient(counts, params.weights, len(em_step))
        self.family.gradient(counts, params.components, em_step[K:], gradient[K:])
        return gradient

    def change(self, before: MixtureParams, after: MixtureParams) -> float:
        return max(
            np.abs(after.weights - before.weights).max(),
            self.family.change(before.components, after.components),
        )


def _collapse(error: np.linalg.LinAlgError) -> Collapse:
    return Collapse(f"the covariance of {error}")
