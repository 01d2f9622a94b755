"""A mixture: each row comes from one of K components, chosen with fixed probabilities."""

from typing import Any, NamedTuple

import numpy as np

from emcore import _native
from emcore.em.protocols import Collapse, Model
from emcore.em.stats import Stats
from emcore.execute.rows import Batch
from emcore.families.base import Family
from emcore.families.compiled import safe_log
from emcore.families.gaussian import Gaussian
from emcore.models.proportions import Proportions

FREE = Proportions()


class MixtureParams(NamedTuple):
    weights: np.ndarray
    components: Any


class Mixture(Model):
    """As a vector, the parameters are log-weights and then the family's own."""

    def __init__(self, family: Family, proportions: Proportions = FREE) -> None:
        self.family = family
        self.proportions = proportions
        self.has_vector, self.overshoots = family.has_vector and family.monotone, family.overshoots
        self.loose_start = family.n_tied > 0
        # With a ridge the M-step maximises nothing, and EM's fixed point is not a maximum.
        self.monotone = family.monotone and not (isinstance(family, Gaussian) and family.ridge)
        self.has_gradient = self.monotone and family.has_gradient

    @property
    def gaussian(self) -> Gaussian:
        assert isinstance(self.family, Gaussian)
        return self.family

    def expect(self, params: MixtureParams, batch: Batch) -> Stats:
        return batch.accumulate(params.weights, params.components)

    def score(self, params: MixtureParams, batch: Batch) -> Stats:
        return batch.accumulate(params.weights, params.components, moments=False)

    def classify(self, params: MixtureParams, batch: Batch) -> Stats:
        """`expect`, with each row given whole to its most likely component."""
        return batch.accumulate(params.weights, params.components, hard=True)

    def maximize(self, stats: Stats, params: MixtureParams) -> MixtureParams:
        counts = stats.arrays[0]
        try:
            components = self.family.update(counts, stats.arrays[1:], params.components)
        except np.linalg.LinAlgError as error:
            raise Collapse(str(error)) from None
        return MixtureParams(self.proportions.maximize(counts), components)

    def log_prior(self, params: MixtureParams) -> float:
        total, pseudo = self.family.log_prior(params.components), self.proportions.pseudo
        return total if pseudo is None else total + float(pseudo @ safe_log(params.weights))

    def build(self, weights: np.ndarray, values: dict[str, np.ndarray]) -> MixtureParams:
        """With whatever is held in its place."""
        if self.proportions.held is not None:
            weights = self.proportions.hold(weights)
        try:
            return MixtureParams(weights, self.family.build(values))
        except np.linalg.LinAlgError as error:
            raise Collapse(str(error)) from None

    def assemble(
        self, weights: np.ndarray, means: np.ndarray, covariances: np.ndarray
    ) -> MixtureParams:
        return self.build(weights, {"means": means, "covariances": covariances})

    def flatten(self, params: MixtureParams) -> np.ndarray:
        return _native.updates().flatten(params.weights, *self.family.flatten(params.components))

    def unflatten(self, vector: np.ndarray, near: MixtureParams) -> MixtureParams | None:
        weights = self.proportions.unflatten(vector, near.weights)
        if weights is None:
            return None
        components = self.family.unflatten(vector[len(weights) :], near.components)
        return None if components is None else MixtureParams(weights, components)

    def gradient(self, stats: Stats, params: MixtureParams, em_step: np.ndarray) -> np.ndarray:
        counts, K = stats.arrays[0], len(params.weights)
        gradient = self.proportions.gradient(counts, params.weights, len(em_step))
        self.family.gradient(counts, stats.arrays[1:], params.components, em_step[K:], gradient[K:])
        return gradient

    def change(self, before: MixtureParams, after: MixtureParams) -> float:
        return max(
            np.abs(after.weights - before.weights).max(),
            self.family.change(before.components, after.components),
        )


class HardMixture(Mixture):
    """Classification EM. Its objective counts each row under its own component alone."""

    def __init__(self, family: Family, proportions: Proportions) -> None:
        super().__init__(family, proportions)
        self.has_vector = self.has_gradient = False

    expect = score = Mixture.classify


class StochasticMixture(Mixture):
    """Stochastic EM: each row goes whole to a component drawn from its posterior."""

    stochastic = True

    def __init__(self, family: Family, proportions: Proportions, rng: np.random.Generator) -> None:
        super().__init__(family, proportions)
        self.has_vector = self.has_gradient = self.monotone = False
        self._rng = rng

    def expect(self, params: MixtureParams, batch: Batch) -> Stats:
        return batch.accumulate(*params, seed=int(self._rng.integers(2**62)))
