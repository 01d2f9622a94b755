"""The log-normal family: the Gaussian family, on logarithms."""

from typing import TYPE_CHECKING, Any, Self

import numpy as np

from emcore.families.contract import Encoded, Values
from emcore.families.gaussian import Gaussian
from emcore.families.gaussians import Gaussians
from emcore.families.reading import ABOVE_ZERO

if TYPE_CHECKING:
    from emcore.table import Table


class LogNormal(Gaussian):
    """Positive amounts whose logarithms are normal. It takes the settings of `Gaussian`.

    Parameters: the `means` and `covariances` of the logarithms.
    """

    support = ABOVE_ZERO

    def transformed(self, table: "Table") -> np.ndarray:
        return np.log(super().transformed(table), dtype=float)

    def read(self, table: "Table") -> Encoded:
        family, values, _ = super().read(table)
        logs = values[:, : family.d]
        if family.is_censored:
            # A censored value has a probability, which needs no Jacobian.
            logs = np.where(values[:, family.d :] == 0, logs, 0)
        total = np.einsum("ij->i", logs)
        return Encoded(family, values, -(np.nansum(logs, 1) if np.isnan(total).any() else total))

    def moments(
        self, table: "Table", Y: np.ndarray, params: Gaussians, k: int
    ) -> tuple[np.ndarray, np.ndarray]:
        centre, variance = super().moments(table, np.log(Y), params, k)
        mean = np.exp(centre + variance / 2)
        return mean, np.expm1(variance) * mean**2

    def draw(
        self, table: "Table", Y: np.ndarray, params: Gaussians, labels: np.ndarray, rng: Any
    ) -> np.ndarray:
        return np.exp(super().draw(table, np.log(Y), params, labels, rng))

    def reduce(self, params: Gaussians, kept: list[int], row: np.ndarray) -> tuple[Self, Values]:
        return super().reduce(params, kept, np.log(row))
