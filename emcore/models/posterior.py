"""A distribution over the weights, means and precisions of a Gaussian mixture.

Each precision is Wishart, and each mean is normal given its precision. Tied, diagonal and
spherical mixtures restrict the Wishart's scale to that form, so one set of formulas serves all.
"""

from dataclasses import dataclass
from functools import cached_property
from math import log

import numpy as np
from scipy.special import digamma, gammaln

from emcore.families.gaussians import Gaussians
from emcore.models.mixture import MixtureParams
from emcore.models.weight_priors import Dirichlet, dirichlet_divergence, log_beta


@dataclass(frozen=True)
class Posterior:
    """The prior is one too, with counts of 0."""

    #: The rows that each component has added to the prior.
    counts: np.ndarray
    weight_prior: Dirichlet
    concentration: np.ndarray
    mean_precision: np.ndarray
    #: Degrees of freedom, for each component even if they are tied.
    dof: np.ndarray
    #: The expected means, and the inverses of the expected precisions.
    components: Gaussians

    @property
    def weights(self) -> np.ndarray:
        return self.weight_prior.mean(self.concentration)

    @cached_property
    def half_dofs(self) -> np.ndarray:
        """The arguments of the multivariate gamma function, (K, d)."""
        return (self.dof[:, None] - np.arange(self.components.means.shape[1])) / 2

    @cached_property
    def penalties(self) -> np.ndarray:
        """Each component's expected log-density, less the log-density at its expected values."""
        return (self._shortfalls - self.components.means.shape[1] / self.mean_precision) / 2

    @cached_property
    def for_kernel(self) -> tuple[MixtureParams, float]:
        return self.weighted(self.weight_prior.expected_logs(self.concentration))

    def weighted(self, log_weights: np.ndarray) -> tuple[MixtureParams, float]:
        """An ordinary mixture with the same responsibilities, and what its log-density lacks."""
        logs = log_weights + self.penalties
        offset = float(logs.max())
        return MixtureParams(np.exp(logs - offset), self.components), offset

    @cached_property
    def log_normaliser(self) -> float:
        """After an M-step, the bound is this, the responsibilities' entropy and a constant."""
        d = self.components.means.shape[1]
        volumes = d * np.log(self.dof / 2) + self._log_determinants
        each = self._log_gammas - (self.dof * volumes + d * np.log(self.mean_precision)) / 2
        return float(each.sum()) + log_beta(self.concentration)

    def divergence(self, other: "Posterior") -> float:
        """KL(self ‖ other)."""
        own, theirs = self.components, other.components
        structure, (K, d) = own.structure, own.means.shape
        products = structure.each(theirs.covariances * self._precisions, K, d)
        distances = (structure.whiten(own.means - theirs.means, own.factors) ** 2).sum(axis=1)
        ratios = other.mean_precision / self.mean_precision
        normal = d * (ratios - 1 - np.log(ratios)) + other.mean_precision * distances
        volumes = self._log_determinants - other._log_determinants
        volumes += d * np.log(self.dof / other.dof)
        wishart = (
            other.dof * (volumes + products.reshape(K, -1).sum(axis=1))
            + (self.dof - other.dof) * self._digammas
            - d * self.dof
            + 2 * (other._log_gammas - self._log_gammas)
        )
        weights = dirichlet_divergence(self.concentration, other.concentration)
        return float((normal + wishart).sum()) / 2 + weights

    @property
    def _shortfalls(self) -> np.ndarray:
        """E log |Λ| - log |E Λ|."""
        return self._digammas + self.components.means.shape[1] * (log(2) - np.log(self.dof))

    @cached_property
    def _digammas(self) -> np.ndarray:
        return digamma(self.half_dofs).sum(axis=1)

    @cached_property
    def _log_gammas(self) -> np.ndarray:
        return gammaln(self.half_dofs).sum(axis=1)

    @cached_property
    def _log_determinants(self) -> np.ndarray:
        return self.components.log_determinants()

    @cached_property
    def _precisions(self) -> np.ndarray:
        return self.components.structure.square(self.components.factors)
