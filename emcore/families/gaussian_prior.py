"""The normal-inverse-Wishart prior, in two halves. Each acts as rows added to the statistics."""

from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from emcore.checks import as_shaped, check_setting
from emcore.families.compiled import pair
from emcore.families.covariance import Structure, as_covariances
from emcore.families.gaussians import Gaussians

Arrays = tuple[np.ndarray, np.ndarray]


class MeanPrior(NamedTuple):
    """mean ~ N(centre, Σ / strength)"""

    centre: np.ndarray
    strength: float

    @staticmethod
    def given(value: Any, d: int) -> "MeanPrior":
        centre, strength = pair("means", value, "centre, strength")
        check_setting("The strength in prior['means']", strength, Real)
        return MeanPrior(as_shaped("The centre in prior['means']", centre, (d,)), float(strength))

    def add_counts(self, counts: np.ndarray, divisors: np.ndarray) -> Arrays:
        return counts + self.strength, divisors + 1

    def add_moments(self, first: np.ndarray, second: np.ndarray, current: Gaussians) -> Arrays:
        gap, structure = self.centre - current.means, current.structure
        squares = gap[:, :, None] * gap[:, None, :] if structure.matrices else gap * gap
        return first + self.strength * gap, second + self.strength * structure.pool(squares)

    def log_density(self, params: Gaussians) -> float:
        terms = params.log_determinants() + self.strength * params.distances(self.centre)
        return -0.5 * float(terms.sum())


class SpreadPrior(NamedTuple):
    """Σ ~ inverse-Wishart(scale, dof); or each variance ~ inverse-gamma(dof / 2, scale / 2).

    Either is |Σ|^(-power / 2) exp(-tr(scale Σ⁻¹) / 2).
    """

    scale: np.ndarray
    power: float
    shared: bool

    @staticmethod
    def given(value: Any, structure: Structure, d: int) -> "SpreadPrior":
        scale, dof = pair("covariances", value, "scale, degrees of freedom")
        check_setting("The degrees of freedom of the prior", dof, Real)
        scale = as_covariances("The scale of the prior", scale, structure, 1, d)
        # A spherical covariance has one variance, which its determinant counts d times.
        power = dof + d + 1 if structure.matrices else (dof + 2) * scale.size / d
        return SpreadPrior(scale, float(power), structure.shared)

    def add_counts(self, counts: np.ndarray, divisors: np.ndarray) -> Arrays:
        return counts, divisors + self.power / (len(divisors) if self.shared else 1)

    def add_moments(self, first: np.ndarray, second: np.ndarray, current: Gaussians) -> Arrays:
        return first, second + self.scale

    def log_density(self, params: Gaussians) -> float:
        volumes = params.log_determinants()[: 1 if self.shared else None].sum()
        trace = (self.scale * params.structure.square(params.factors)).sum()
        return -0.5 * float(self.power * volumes + trace)
