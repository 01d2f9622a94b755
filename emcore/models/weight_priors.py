"""Priors on a mixture's weights, for variational Bayes.

Both are products of Dirichlet distributions. An array of concentrations has one along its first
axis: it is (K,) for a single Dirichlet, and (2, K) for the Beta of each stick.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import digamma, gammaln, zeta


@dataclass(frozen=True)
class Dirichlet:
    """The symmetric Dirichlet distribution."""

    alpha: float
    #: Whether the bound depends on the order of the components.
    ordered = False

    def posterior(self, counts: np.ndarray) -> np.ndarray:
        return self.alpha + counts

    def mean(self, concentration: np.ndarray) -> np.ndarray:
        return concentration / concentration.sum()

    def expected_logs(self, concentration: np.ndarray) -> np.ndarray:
        """E log π."""
        return self._gather(_expected_logs(concentration))

    def slope(self, concentration: np.ndarray, surplus: np.ndarray) -> np.ndarray:
        """Of the bound by the counts, where the rows bring `surplus` more than those counts."""
        step = self._spread(surplus)
        whole = zeta(2, concentration.sum(axis=0)) * step.sum(axis=0)
        return self._gather(zeta(2, concentration) * step - whole)

    def _spread(self, counts: np.ndarray) -> np.ndarray:
        """What counts add to the concentrations."""
        return counts

    def _gather(self, values: np.ndarray) -> np.ndarray:
        """The transpose of `_spread`."""
        return values


class Sticks(Dirichlet):
    """The Dirichlet process, cut off at K: each component takes a Beta share of what is left."""

    ordered = True

    def posterior(self, counts: np.ndarray) -> np.ndarray:
        return self._spread(counts) + np.array([[1.0], [self.alpha]])

    def mean(self, concentration: np.ndarray) -> np.ndarray:
        weights, left = concentration / concentration.sum(axis=0)
        weights[1:] *= left[:-1].cumprod()
        return weights / weights.sum()

    def _spread(self, counts: np.ndarray) -> np.ndarray:
        both = np.zeros((2, len(counts)))
        both[0], both[1, :-1] = counts, counts[:0:-1].cumsum()[::-1]
        return both

    def _gather(self, values: np.ndarray) -> np.ndarray:
        gathered = values[0].copy()
        gathered[1:] += values[1, :-1].cumsum()
        return gathered


WEIGHT_PRIORS = {"dirichlet_process": Sticks, "dirichlet_distribution": Dirichlet}


def log_beta(concentration: np.ndarray) -> float:
    """The log of the normalising integral."""
    return float(gammaln(concentration).sum() - gammaln(concentration.sum(axis=0)).sum())


def dirichlet_divergence(q: np.ndarray, p: np.ndarray) -> float:
    return log_beta(p) - log_beta(q) + float(((q - p) * _expected_logs(q)).sum())


def _expected_logs(concentration: np.ndarray) -> np.ndarray:
    return digamma(concentration) - digamma(concentration.sum(axis=0))
