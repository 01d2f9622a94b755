"""Gaussians with hmmlearn's priors, which may differ by state and column and need not be proper.

With the precision P, the log prior is minus half of

    strength (mean - centre)ᵀ P (mean - centre)  +  rows log|Σ|  +  tr(scale P)

`prior=` gives `(centre, strength)` for "means" and `(scale, rows)` for "covariances", each in the
shape of its parameter. Only with diagonal covariances may `strength` and `rows` differ by column.
"""

from typing import Any, Self

import numpy as np

from emcore import _native
from emcore.families.compiled import safe_log
from emcore.families.contract import Components, Scales, Sums
from emcore.families.covariance import DIAGONAL
from emcore.families.gaussian import Gaussian
from emcore.families.gaussians import Gaussians
from emcore.families.mixed import Mixed
from emcore.families.spurious import spurious
from emcore.families.states import WEIGHTS


class Shrunk(Gaussian):
    #: The least variance that the user allows.
    min_covar = 0.0
    #: The floor that the data alone would have.
    data_floor: np.ndarray

    def __repr__(self) -> str:
        return repr(Gaussian(self.covariance_type))

    def adapt(self, scales: Scales, n_components: int) -> Self:
        family = super().adapt(scales, n_components)
        assert family.floor is not None
        return family.using(floor=np.maximum(family.floor, self.min_covar), data_floor=family.floor)

    def check_prior(self, name: str, value: Any, K: int) -> Any:
        return value

    def degenerate(self, params: Gaussians, rows: np.ndarray) -> np.ndarray:
        """Resting on the user's floor is no fault. A prior here may be too weak to prevent one."""
        if "covariances" in self.held:
            return super().degenerate(params, rows)
        floored = self.structure.factorize(params.covariances, self.data_floor).floored
        return spurious(params, rows, floored, self.flat)

    def log_prior(self, params: Gaussians) -> float:
        if not self.prior:
            return 0.0
        (centre, strength), (scale, rows) = self.prior["means"], self.prior["covariances"]
        structure, K = self.structure, len(centre)
        total = (strength * structure.whiten(centre - params.means, params.factors) ** 2).sum()
        total += (scale * structure.square(params.factors)).sum()
        if structure == DIAGONAL:
            total += (rows * np.log(params.covariances)).sum()
        else:
            total += self._added(K)[1] @ params.log_determinants()
        return -0.5 * float(total)

    def estimate(
        self, counts: np.ndarray, divisors: np.ndarray, stats: Sums, current: Gaussians
    ) -> tuple[np.ndarray, np.ndarray]:
        if not self.prior:
            return super().estimate(counts, divisors, stats, current)
        (centre, strength), structure = self.prior["means"], self.structure
        gap = centre - current.means
        pull = strength * gap
        squares = gap[:, :, None] * pull[:, None, :] if structure.matrices else gap * pull
        if structure.matrices:
            squares = (squares + squares.swapaxes(1, 2)) / 2
        first = (stats[0] + pull) * ("means" not in self.held)
        second = stats[1] + structure.pool(squares) + self.prior["covariances"][0]
        means, covariances = _native.updates().estimate(
            *self._weighed(counts, divisors),
            *map(self._apart, (first, second, current.means, current.covariances)),
            structure.matrices,
            structure.shared,
            self.ridge,
            self.rounding,
        )
        return means.reshape(gap.shape), covariances.reshape(second.shape)

    def gradient(
        self,
        counts: np.ndarray,
        stats: Sums,
        params: Gaussians,
        em_step: np.ndarray,
        out: np.ndarray,
        divisors: np.ndarray | None = None,
    ) -> None:
        if self.prior:
            counts, divisors = self._weighed(counts, counts)
            means, factors = self._apart(params.means), self._apart(params.factors)
            params = params._replace(means=means, factors=factors)
        Gaussian.gradient(self.using(prior={}), counts, stats, params, em_step, out, divisors)

    def _apart(self, values: np.ndarray) -> np.ndarray:
        """Each column of a diagonal Gaussian as a component, so that it has counts of its own."""
        return np.ascontiguousarray(values.reshape(-1, 1) if self.structure == DIAGONAL else values)

    def _added(self, K: int) -> tuple[np.ndarray, np.ndarray]:
        """What each component adds to the divisors of its mean and covariance."""
        strength, rows = self.prior["means"][1], self.prior["covariances"][1]
        if self.structure == DIAGONAL:
            return strength, rows
        each = np.full(K, rows.flat[0] / K) if self.structure.shared else rows.reshape(K, -1)[:, 0]
        return strength[:, 0], each

    def _weighed(self, counts: np.ndarray, divisors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        strength, rows = self._added(len(counts))
        return (strength.T + counts).T.ravel(), (rows.T + divisors).T.ravel()


class Mixtures(Mixed):
    """A concentration below 1 cuts the counts of the weights off at 0."""

    def __repr__(self) -> str:
        return "GMMHMM"

    def check_prior(self, name: str, value: Any, K: int) -> Any:
        return value - 1

    def log_prior(self, params: Components) -> float:
        cut = np.minimum(self.prior.get(WEIGHTS, 0), 0)
        return super().log_prior(params) - float((cut * safe_log(params[WEIGHTS])).sum())

    def _weights(self, counts: np.ndarray, otherwise: Any) -> np.ndarray:
        return super()._weights(np.maximum(counts, -self.prior.get(WEIGHTS, 0)), otherwise)
