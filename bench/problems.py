"""Simulated mixtures for the benchmarks."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np


class Shape(NamedTuple):
    n: int
    d: int
    K: int
    covariance_type: str

    def __str__(self):
        return f"{self.n}x{self.d}-K{self.K}-{self.covariance_type}"

    @property
    def flops(self):
        """Of one E-step, not counting exp: a multiply and an add count one each."""
        n, d, K, kind = self
        if kind == "full":
            return n * K * 2 * d * (d + 3)
        return n * (2 * d * (d + 2) + 6 * K * d) if kind == "tied" else 8 * n * K * d


class Problem(NamedTuple):
    X: np.ndarray
    #: Weights, means and covariances in scikit-learn's shapes.
    truth: tuple
    start: tuple


def identity(shape):
    _, d, K, kind = shape
    return {
        "full": lambda: np.tile(np.eye(d), (K, 1, 1)),
        "tied": lambda: np.eye(d),
        "diag": lambda: np.ones((K, d)),
        "spherical": lambda: np.ones(K),
    }[kind]()


@lru_cache(maxsize=1)
def simulate(shape, distance=3.0, seed=0):
    """Clusters of sd 1 whose means are typically `distance` apart. At 3 they overlap."""
    n, d, K, _ = shape
    rng = np.random.default_rng(seed)
    weights = rng.dirichlet(np.full(K, 10.0))
    means = rng.normal(size=(K, d)) * distance / np.sqrt(2 * d)
    X = rng.normal(size=(n, d))
    X += means[rng.choice(K, size=n, p=weights)]
    moved = means + rng.normal(size=(K, d)) * 0.5 / np.sqrt(d)
    return Problem(
        X, (weights, means, identity(shape)), (np.full(K, 1 / K), moved, identity(shape))
    )


def from_start(estimator, start, covariance_type, **settings):
    """An estimator at `start`, whose covariances are identities and so their own precisions."""
    weights, means, precisions = start
    return estimator(
        len(weights),
        covariance_type=covariance_type,
        weights_init=weights,
        means_init=means,
        precisions_init=precisions,
        **settings,
    )
