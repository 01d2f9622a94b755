"""The distributions that components can follow. Subclass `Family` for one of your own."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from emcore.families.base import Family
from emcore.families.domains import NONNEGATIVE, POSITIVE, PROBABILITY, REAL, SIMPLEX
from emcore.families.gaussian import Gaussian
from emcore.families.reading import Support

if TYPE_CHECKING:
    from emcore.families.binomial import Bernoulli, Binomial
    from emcore.families.categorical import Categorical
    from emcore.families.dna import DNA
    from emcore.families.exponential import Exponential
    from emcore.families.gamma import Gamma
    from emcore.families.linear_regression import LinearRegression
    from emcore.families.lognormal import LogNormal
    from emcore.families.mixed import Mixed
    from emcore.families.multinomial import Multinomial
    from emcore.families.negative_binomial import NegativeBinomial
    from emcore.families.poisson import Poisson
    from emcore.families.poisson_regression import PoissonRegression
    from emcore.families.product import Product
    from emcore.families.student import StudentT

# Loaded on first use, so that `emcore.backend` does not wait for SciPy.
_HOMES = {
    "Bernoulli": "binomial",
    "Binomial": "binomial",
    "Categorical": "categorical",
    "DNA": "dna",
    "Exponential": "exponential",
    "Gamma": "gamma",
    "LinearRegression": "linear_regression",
    "LogNormal": "lognormal",
    "Mixed": "mixed",
    "Multinomial": "multinomial",
    "NegativeBinomial": "negative_binomial",
    "Poisson": "poisson",
    "PoissonRegression": "poisson_regression",
    "Product": "product",
    "StudentT": "student",
}

__all__ = [
    "DNA",
    "NONNEGATIVE",
    "POSITIVE",
    "PROBABILITY",
    "REAL",
    "SIMPLEX",
    "Bernoulli",
    "Binomial",
    "Categorical",
    "Exponential",
    "Family",
    "Gamma",
    "Gaussian",
    "LinearRegression",
    "LogNormal",
    "Mixed",
    "Multinomial",
    "NegativeBinomial",
    "Poisson",
    "PoissonRegression",
    "Product",
    "StudentT",
    "Support",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'emcore.families' has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
