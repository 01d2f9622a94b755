"""Gaussian components as loose parts, to be merged, split and put together again."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from emcore.families.covariance import Structure
from emcore.models.mixture import Mixture, MixtureParams

#: A split leaves each half at least this share of the variance along the cut.
LEAST_LEFT = 0.03


class Parts(NamedTuple):
    """Weights need not sum to 1. A shared covariance goes through every change as it is."""

    structure: Structure
    weights: np.ndarray
    means: np.ndarray
    covariances: np.ndarray

    @staticmethod
    def of(params: MixtureParams) -> "Parts":
        weights, components = params
        return Parts(components.structure, weights, components.means, components.covariances)

    @staticmethod
    def join(groups: Sequence["Parts"]) -> "Parts":
        structures, weights, means, covariances = zip(*groups, strict=True)
        joined = covariances[0] if structures[0].shared else np.concatenate(covariances)
        return Parts(structures[0], np.concatenate(weights), np.concatenate(means), joined)

    def params(self, model: Mixture) -> MixtureParams:
        return model.assemble(self.weights / self.weights.sum(), self.means, self.covariances)

    @property
    def variances(self) -> np.ndarray:
        return np.broadcast_to(self.structure.diagonals(self.covariances), self.means.shape)

    def take(self, indices: Sequence[int] | np.ndarray) -> "Parts":
        at = np.asarray(indices, dtype=np.intp)
        covariances = self.covariances if self.structure.shared else self.covariances[at]
        return Parts(self.structure, self.weights[at], self.means[at], covariances)

    def without(self, indices: Sequence[int]) -> "Parts":
        return self.take(sorted(set(range(len(self.weights))).difference(indices)))

    def keep_shared(self, source: "Parts") -> "Parts":
        return self._replace(covariances=source.covariances) if self.structure.shared else self

    def scaled(self, factors: np.ndarray) -> "Parts":
        if self.structure.shared:
            return self
        return self._replace(covariances=(self.covariances.T * factors).T.copy())

    def merge(self, partners: Sequence[int]) -> "Parts":
        """Each component with its partner, keeping their weight, mean and covariance."""
        other = self.take(partners)
        weights = self.weights + other.weights
        share = other.weights / (weights + 1e-300)
        gap = other.means - self.means
        means = self.means + share[:, None] * gap
        covariances = self.covariances
        if not self.structure.shared:
            between = self.structure.outer(gap * np.sqrt(share * (1 - share))[:, None])
            covariances = (
                self.scaled(1 - share).covariances + other.scaled(share).covariances + between
            )
        return Parts(self.structure, weights, means, covariances)

    def split(self, shifts: np.ndarray, factors: np.ndarray) -> "Parts":
        """Components k and K + k stand at ± `shifts[k]`, and would merge into component k."""
        covariances = self.covariances
        if not self.structure.shared:
            between = self.structure.outer(shifts)
            excess = np.maximum(self.structure.stretch(between, factors) / (1 - LEAST_LEFT), 1)
            covariances = covariances - (between.T / excess).T
        return Parts.join(
            [
                Parts(self.structure, self.weights / 2, self.means + sign * shifts, covariances)
                for sign in (1, -1)
            ]
        )
