"""Models as users write them, for the tests of `run_em` and `check_model`."""

import runpy

import numpy as np
import pytest
from helpers import ROOT
from scipy.special import gammaln

_linkage = runpy.run_path(ROOT / "examples" / "linkage.py")
_symmetric = runpy.run_path(ROOT / "examples" / "symmetric_mixture.py")
Linkage, COUNTS = _linkage["Linkage"], _linkage["COUNTS"]
SymmetricMixture, simulate = _symmetric["SymmetricMixture"], _symmetric["simulate"]
#: The root of the score equation 197 θ² - 15 θ - 68 = 0.
THETA = (15 + np.sqrt(15**2 + 4 * 197 * 68)) / (2 * 197)
#: Days with 0 to 9 death notices (Hasselblad 1969).
DEATHS = np.array([162, 267, 271, 185, 111, 61, 27, 8, 3, 1])
#: The recorded starts for them.
STARTS = [(0.446294449877198, 5.34339807302639, 0.871351298268699), (0.3, 1, 2.5)]

both_ways = pytest.mark.parametrize("accelerate", [False, True])


class TwoPoissons:
    """The parameters are the first weight and both rates."""

    def start(self, counts, rng):
        return np.r_[rng.uniform(0.05, 0.95), rng.uniform(0.1, 6, 2)]

    def expect(self, params, counts):
        y, rates = np.arange(len(counts)), np.array(params[1:])[:, None]
        joint = [[params[0]], [1 - params[0]]] * np.exp(y * np.log(rates) - rates - gammaln(y + 1))
        return counts @ np.log(joint.sum(0)), counts * joint / joint.sum(0)

    def maximize(self, shares, params):
        y = np.arange(shares.shape[1])
        return np.r_[shares[0].sum() / shares.sum(), shares @ y / shares.sum(1)]


class Weights:
    """The weights of known components. The data holds the density of each at each row."""

    def expect(self, weights, densities):
        mixed = densities @ weights
        return np.log(mixed).sum(), weights * (densities / mixed[:, None]).mean(0)

    def maximize(self, shares, weights):
        return shares


class ImpliedWeight(Weights):
    """The last weight is left out."""

    def expect(self, weights, densities):
        return super().expect(np.r_[weights, 1 - np.sum(weights)], densities)

    def maximize(self, shares, weights):
        return tuple(shares[:-1]) if isinstance(weights, tuple) else shares[:-1]


def densities(means, seed=0):
    """Of unit Gaussians at `means`, on rows from N(0, 0.8²)."""
    x = np.random.default_rng(seed).normal(scale=0.8, size=(200, 1))
    return np.exp(-((x - means) ** 2) / 2)


def altered(base, **methods):
    """An instance of `base` with other methods."""
    return type(base.__name__, (base,), methods)()


def after_maximize(base, spoil):
    return altered(base, maximize=lambda *args: spoil(base.maximize(*args)))


def after_expect(base, spoil):
    return altered(base, expect=lambda *args: spoil(*base.expect(*args)))
