"""The parameters of Gaussian components."""

from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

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
    #: Whether the matrix that they are applied to has a column of sides for each of its own.
    censored: bool = False

    def kernel(self, module: ModuleType, weights: np.ndarray, X: Any, gaps: bool) -> Any:
        if not (gaps or self.censored):
            return self.structure.kernel(module, weights, self.means, self.factors)
        factors = self.each_factor()
        if factors.ndim == 2:
            return module.Cells(weights, self.means, factors, self.censored, self.pooled)
        return module.Residual(weights, self.means, factors, gaps, self.censored, self.pooled)

    def each_factor(self) -> np.ndarray:
        """(K, d, d); or (K, d) if the columns are independent."""
        factors = self.structure.each(self.factors, *self.means.shape)
        return factors.reshape(-1, 1) if self.means.shape[1] == 1 else factors

    def pooled(self, first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return first, self.structure.pool(second)

    def log_determinants(self) -> np.ndarray:
        return self.structure.log_determinants(self.factors, *self.means.shape)

    def fits_float32(self) -> bool:
        """Whether float32 arithmetic can resolve these components."""
        variances = self.structure.diagonals(self.covariances)
        precisions = self.structure.precision_diagonals(self.factors)
        return bool(
            not self.censored
            and max(variances.max(), precisions.max()) < MAX_FLOAT32_VARIANCE
            and (variances * precisions).max() < MAX_FLOAT32_CONDITION
            and (np.abs(self.means) * np.sqrt(precisions)).max() < MAX_FLOAT32_OFFSET
        )

    def distances(self, row: np.ndarray) -> np.ndarray:
        """Squared, from each component to one row, in that component's standard deviations."""
        return (self.structure.whiten(row - self.means, self.factors) ** 2).sum(axis=1)

    def sample(self, k: int, n: int, rng: np.random.Generator) -> np.ndarray:
        noise = rng.standard_normal((n, self.means.shape[1]))
        return self.means[k] + self.structure.colour(noise, self.factors, k)
