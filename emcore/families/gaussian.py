"""The Gaussian family."""

from dataclasses import dataclass
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from emcore import _native
from emcore.families.covariance import Structure

# float32 arithmetic is used only within these bounds, where it costs about 1e-4 sd at worst.
MAX_FLOAT32_OFFSET = 2e3  # |mean| in conditional standard deviations
MAX_FLOAT32_CONDITION = 1e4  # variance over conditional variance
MAX_FLOAT32_VARIANCE = 1e24  # and its reciprocal: squares must stay in range


class Gaussians(NamedTuple):
    """The parameters of K components: contiguous float64 arrays that are never changed."""

    structure: Structure
    means: np.ndarray
    covariances: np.ndarray
    factors: np.ndarray
    floored: np.ndarray | None = None

    def kernel(self, module: ModuleType, weights: np.ndarray) -> Any:
        return self.structure.kernel(module, weights, self.means, self.factors)

    def fits_float32(self) -> bool:
        """Whether float32 arithmetic can resolve these components."""
        variances = self.structure.diagonals(self.covariances)
        precisions = self.structure.precision_diagonals(self.factors)
        return bool(
            max(variances.max(), precisions.max()) < MAX_FLOAT32_VARIANCE
            and (variances * precisions).max() < MAX_FLOAT32_CONDITION
            and (np.abs(self.means) * np.sqrt(precisions)).max() < MAX_FLOAT32_OFFSET
        )

    def n_parameters(self, n_components: int) -> int:
        d = self.means.shape[1]
        return n_components * d + self.structure.n_parameters(n_components, d)

    def distances(self, row: np.ndarray) -> np.ndarray:
        """Squared, from each component to one row, in that component's standard deviations."""
        return (self.structure.whiten(row - self.means, self.factors) ** 2).sum(axis=1)

    def sample(self, k: int, n: int, rng: np.random.Generator) -> np.ndarray:
        noise = rng.standard_normal((n, self.means.shape[1]))
        return self.means[k] + self.structure.colour(noise, self.factors, k)


@dataclass(frozen=True)
class Gaussian:
    """How Gaussian components are estimated.

    Statistics are `(counts, first, second)`: moments about each component's current mean, since
    raw moments lose everything to a large offset. `second` has the shape of the covariances.
    """

    structure: Structure
    #: The least variance in each column's direction, or None.
    floor: np.ndarray | None = None
    #: Added to every variance after each M-step.
    ridge: float = 0.0
    n_threads: int = 1
    #: A bound on the relative error of the statistics.
    rounding: float = 1e-13

    def components(self, means: np.ndarray, covariances: np.ndarray) -> Gaussians:
        """Raises LinAlgError if a covariance is singular and there is no floor."""
        structure = self.structure
        return Gaussians(
            structure, means, *structure.factorize(covariances, self.floor, self.n_threads)
        )

    def maximize(self, arrays: tuple[np.ndarray, ...], current: Gaussians) -> Gaussians:
        """The M-step. A component with no weight keeps its parameters."""
        return self.components(*self.estimate(arrays, current))

    def estimate(
        self, arrays: tuple[np.ndarray, ...], current: Gaussians
    ) -> tuple[np.ndarray, np.ndarray]:
        """Its means and covariances, before the floor."""
        structure = self.structure
        return _native.updates().estimate(
            *arrays,
            current.means,
            current.covariances,
            structure.matrices,
            structure.shared,
            self.ridge,
            self.rounding,
        )

    def unflatten(self, vector: np.ndarray, near: Gaussians) -> Gaussians | None:
        """From means and covariances, flat. None unless they are valid."""
        size = near.means.size
        means = vector[:size].reshape(near.means.shape)
        covariances = vector[size:].reshape(near.covariances.shape)
        # Only EM itself may take a component to the floor: a long step that lands there has
        # overshot, and the spike that it makes would never widen again.
        if near.floored is None:
            factors = self.structure.clear_factors(covariances, self.floor, self.n_threads)
            return (
                None if factors is None else Gaussians(near.structure, means, covariances, factors)
            )
        try:
            result = self.components(means, covariances)
        except np.linalg.LinAlgError:
            return None
        return result if result.floored is None or (result.floored <= near.floored).all() else None

    def gradient(
        self, counts: np.ndarray, current: Gaussians, em_step: np.ndarray, out: np.ndarray
    ) -> None:
        structure = self.structure
        _native.updates().gaussian_gradient(
            counts,
            current.factors,
            em_step,
            out,
            current.means.shape[1],
            structure.matrices,
            structure.shared,
            self.n_threads,
        )

    def change(self, before: Gaussians, after: Gaussians) -> float:
        """The largest move of a mean or covariance, in standard deviations and their products."""
        sd = np.sqrt(self.structure.diagonals(before.covariances))
        unit = sd[..., None] * sd[..., None, :] if self.structure.matrices else before.covariances
        return max(
            (np.abs(after.means - before.means) / sd).max(),
            (np.abs(after.covariances - before.covariances) / unit).max(),
        )
