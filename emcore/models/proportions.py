"""The weights of a mixture: their M-step, and their part of the vector, which is logarithms."""

from typing import NamedTuple

import numpy as np

from emcore import _native
from emcore.families.contract import Held


class Proportions(NamedTuple):
    held: Held | None = None
    #: A Dirichlet prior's concentrations, less 1.
    pseudo: np.ndarray | None = None

    def maximize(self, counts: np.ndarray) -> np.ndarray:
        return self.hold(counts if self.pseudo is None else counts + self.pseudo)

    def hold(self, odds: np.ndarray) -> np.ndarray:
        """The free weights share what the held ones leave, in proportion to `odds`."""
        if self.held is None:
            return _native.updates().normalized(odds)
        mask, values = self.held
        free = (odds + 1e-290) * ~mask
        left = max(1 - values[mask].sum(), 0)
        return np.where(mask, values, free * (left / (free.sum() or 1)))

    def unflatten(self, vector: np.ndarray, near: np.ndarray) -> np.ndarray | None:
        weights = _native.updates().unflatten_weights(vector, near)
        return weights if weights is None or self.held is None else self.hold(weights)

    def gradient(self, counts: np.ndarray, weights: np.ndarray, size: int) -> np.ndarray:
        """A vector of `size` zeros, led by the gradient."""
        if self.pseudo is not None:
            counts = counts + self.pseudo
        if self.held is not None:
            counts, weights = counts * ~self.held.mask, weights * ~self.held.mask
            weights /= weights.sum() or 1
        return _native.updates().weight_gradient(counts, weights, size)
