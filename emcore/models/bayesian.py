"""Variational Bayes for a Gaussian mixture. The objective is the evidence lower bound."""

from math import log, pi
from typing import NamedTuple

import numpy as np
from scipy.special import zeta

from emcore.em.point import Point
from emcore.em.protocols import Collapse, Model
from emcore.em.stats import Stats
from emcore.execute.rows import Batch
from emcore.families.gaussian import Gaussian
from emcore.families.gaussian_prior import MeanPrior
from emcore.families.gaussians import Gaussians
from emcore.models.mixture import Mixture
from emcore.models.parts import Parts
from emcore.models.posterior import Posterior
from emcore.models.weight_priors import Dirichlet


class Prior(NamedTuple):
    weights: Dirichlet
    means: MeanPrior
    dof: float
    #: The inverse of the Wishart's scale, in the shape of the covariances of one component.
    scale: np.ndarray


class BayesianMixture(Model):
    """Parameters are a Posterior. As a vector: log(1 + counts), the means and the covariances.

    The bound separates into a term for the counts and one that has the form of a Gaussian
    likelihood, so `family` supplies the M-step, its floor and its gradient.
    """

    has_vector = True

    def __init__(self, family: Gaussian, prior: Prior, n_components: int) -> None:
        self.prior, self.n_components = prior, n_components
        #: For starts and moves, which are made on ordinary mixtures.
        self.plain = Mixture(family)
        self.monotone = self.has_gradient = self.plain.monotone
        self._family = family.using(ridge=0.0)
        structure, K, d = family.structure, n_components, len(prior.means.centre)
        scales = np.broadcast_to(prior.scale, structure.shape(K, d))
        self._scatter = self._summed(scales, np.ones(K))
        self._ridge = structure.from_variances(np.full(d, family.ridge), K)
        means = np.tile(prior.means.centre, (K, 1))
        empty = Gaussian(structure).components(means, np.ascontiguousarray(scales / prior.dof))
        self._before = self.posterior(np.zeros(K), empty)

    def posterior(self, counts: np.ndarray, components: Gaussians) -> Posterior:
        weights, means, dof, _ = self.prior
        rows = np.full(len(counts), counts.mean()) if components.structure.shared else counts
        concentration = weights.posterior(counts)
        return Posterior(
            counts, weights, concentration, means.strength + counts, dof + rows, components
        )

    def expect(self, params: Posterior, batch: Batch) -> Stats:
        return _accumulate(params, batch, moments=True)

    def score(self, params: Posterior, batch: Batch) -> Stats:
        return _accumulate(params, batch, moments=False)

    def maximize(self, stats: Stats, params: Posterior) -> Posterior:
        return self.update(stats.arrays, params.components)

    def update(self, sums: tuple[np.ndarray, ...], about: Gaussians) -> Posterior:
        """The M-step, from counts and from moments about the means of any components."""
        counts, first, second = sums
        first, second = self.prior.means.add_moments(first, second, about)
        second = second + self._scatter
        if not self.monotone:
            second += self._summed(self._ridge, counts)
        divisors = counts + self.prior.means.strength, counts + self.prior.dof
        try:
            components = self._family.components(
                *self._family.estimate(*divisors, (first, second), about)
            )
        except np.linalg.LinAlgError as error:
            raise Collapse(str(error)) from None
        return self.posterior(counts, components)

    def from_parts(self, parts: Parts) -> Posterior:
        """Given groups of rows with these counts, means and covariances. The rest are empty."""
        held = len(parts.weights)
        parts = parts.take(np.minimum(np.arange(self.n_components), held - 1))
        counts, means = parts.weights, parts.means
        counts[held:], means[held:] = 0, self.prior.means.centre
        sums = counts, np.zeros_like(means), self._summed(parts.covariances, counts)
        return self.update(sums, self._before.components._replace(means=means))

    def parts(self, point: Point) -> Parts:
        """The count, mean and covariance of the rows that each component holds."""
        counts, about = point.stats.arrays[0], point.params.components
        moments = self._family.estimate(counts, counts, point.stats.arrays[1:], about)
        return Parts(about.structure, counts, *moments)

    def log_prior(self, params: Posterior) -> float:
        return -params.divergence(self._before)

    def short_bound(self, point: Point) -> float:
        """What scikit-learn reports: the bound between an M-step and the next E-step, less its
        constants, and with any ridge counted as if it were scatter of the rows."""
        params, counts = point.params, point.stats.arrays[0]
        components = params.components
        constants = point.stats.weight * components.means.shape[1] * log(2 * pi) / 2
        bound = point.objective + params.divergence(point.updated)
        if not self.monotone:
            precisions = components.structure.square(components.factors)
            bound -= float((self._summed(self._ridge, counts) * precisions).sum()) / 2
        return bound + constants + self._before.log_normaliser

    def flatten(self, params: Posterior) -> np.ndarray:
        arrays = [np.log1p(params.counts), *self._family.flatten(params.components)]
        return np.concatenate([array.ravel() for array in arrays])

    def unflatten(self, vector: np.ndarray, near: Posterior) -> Posterior | None:
        logs = vector[: self.n_components]
        if not logs.max() < np.log1p(near.counts.sum()) + 1:
            return None
        components = self._family.unflatten(vector[len(logs) :], near.components)
        if components is None:
            return None
        return self.posterior(np.expm1(np.maximum(logs, 0)), components)

    def gradient(self, stats: Stats, params: Posterior, em_step: np.ndarray) -> np.ndarray:
        counts, (K, d) = stats.arrays[0], params.components.means.shape
        surplus, gradient = counts - params.counts, np.zeros(len(em_step))
        gained = surplus.mean() if params.components.structure.shared else surplus
        gradient[:K] = (1 + params.counts) * (
            params.weight_prior.slope(params.concentration, surplus)
            + surplus * d / (2 * params.mean_precision**2)
            + gained * (zeta(2, params.half_dofs).sum(axis=1) / 4 - d / (2 * params.dof))
        )
        self._family.gradient(
            counts + self.prior.means.strength,
            stats.arrays[1:],
            params.components,
            em_step[K:],
            gradient[K:],
            divisors=counts + self.prior.dof,
        )
        return gradient

    def change(self, before: Posterior, after: Posterior) -> float:
        return max(
            np.abs(after.weights - before.weights).max(),
            self._family.change(before.components, after.components),
        )

    def _summed(self, covariances: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """The second moments of so many rows with these covariances."""
        structure, d = self._family.structure, len(self.prior.means.centre)
        if structure.shared:
            return covariances * counts.sum()
        return structure.pool((structure.each(covariances, len(counts), d).T * counts).T.copy())


def _accumulate(params: Posterior, batch: Batch, moments: bool) -> Stats:
    mixture, offset = params.for_kernel
    stats = batch.accumulate(*mixture, moments=moments)
    return Stats(stats.log_likelihood + offset * stats.weight, stats.weight, stats.arrays)
