"""Simulated mixtures of each family, with overlapping components and a start near the truth."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import numpy as np
from scipy import sparse

from emcore import families, reference


@dataclass
class Problem:
    family: Any
    #: Makes the same family in `emcore.reference`.
    twin: Callable
    X: Any
    start: dict
    #: What `fit` takes beside X.
    extras: dict = field(default_factory=dict)
    #: What the peers know the family by, or a list of (prefix, kind, columns) for a product.
    kind: Any = None


def identities(K, d):
    return np.tile(np.eye(d), (K, 1, 1))


def normalized(values):
    return values / values.sum(axis=-1, keepdims=True)


# Each maker takes a generator, each row's component z, and two (K, d) arrays within (0, 1): the
# true level of each component in each column, and a guess at it.


def gaussian(rng, z, level, guess):
    X = (3 * level)[z] + rng.normal(size=(len(z), level.shape[1]))
    start = {"means": 3 * guess, "covariances": identities(*level.shape)}
    return Problem(families.Gaussian(), lambda: reference.Gaussian(X), X, start, kind="full")


def diagonal(rng, z, level, guess):
    X = gaussian(rng, z, level, guess).X
    start = {"means": 3 * guess, "covariances": np.ones(level.shape)}
    family = families.Gaussian("diag")
    return Problem(family, lambda: reference.DiagonalGaussian(X), X, start, kind="diag")


def gaussian_with_gaps(rng, z, level, guess):
    whole = gaussian(rng, z, level, guess)
    X = with_gaps(whole.X, rng)
    return Problem(whole.family, lambda: reference.GaussianWithGaps(X), X, whole.start)


def censored(rng, z, level, guess):
    whole = diagonal(rng, z, level, guess)
    # About a fifth of the cells, each at a limit of its own.
    limits = rng.normal(2.9, 1, whole.X.shape)
    sides, X = (limits < whole.X).astype(np.int8), np.minimum(whole.X, limits)
    extras = {"censored": sides}
    return Problem(whole.family, lambda: reference.CensoredNormal(X, sides), X, whole.start, extras)


def student(rng, z, level, guess):
    noise = rng.normal(size=(len(z), level.shape[1])) / np.sqrt(rng.chisquare(5, (len(z), 1)) / 5)
    X, dofs = (3 * level)[z] + noise, np.full(len(level), 8.0)
    start = {"means": 3 * guess, "scales": identities(*level.shape), "dofs": dofs}
    return Problem(families.StudentT(), lambda: reference.StudentT(X), X, start)


def lognormal(rng, z, level, guess):
    logs = gaussian(rng, z, level, guess)
    X, family = np.exp(logs.X), families.LogNormal()
    return Problem(family, lambda: reference.LogNormal(X), X, logs.start, kind="lognormal")


def exponential(rng, z, level, guess):
    X, start = rng.exponential((20**level)[z]), {"rates": 20**-guess}
    family = families.Exponential()
    return Problem(family, lambda: reference.Exponential(X), X, start, kind="exponential")


def gamma(rng, z, level, guess):
    X = rng.gamma((1 + 8 * level)[z])
    start = {"shapes": 1 + 8 * guess, "rates": np.ones(level.shape)}
    return Problem(families.Gamma(), lambda: reference.Gamma(X), X, start, kind="gamma")


def bernoulli(rng, z, level, guess):
    X = (rng.random((len(z), level.shape[1])) < level[z]).astype(float)
    family = families.Bernoulli()
    return Problem(family, lambda: reference.Bernoulli(X), X, {"probs": guess}, kind="bernoulli")


def binomial(rng, z, level, guess):
    trials = rng.integers(1, 10, len(z))
    X, extras = rng.binomial(trials[:, None], level[z]).astype(float), {"trials": trials}
    family = families.Binomial()
    return Problem(family, lambda: reference.Binomial(X, trials), X, {"probs": guess}, extras)


def categorical(rng, z, level, guess):
    """Five levels."""
    X = sum(rng.random((len(z), level.shape[1])) < level[z] for _ in range(4)).astype(float)
    p, codes = guess[..., None], np.arange(5)
    start = {"probs": normalized(0.02 + [1, 4, 6, 4, 1] * p**codes * (1 - p) ** (4 - codes))}
    family = families.Categorical()
    return Problem(family, lambda: reference.Categorical(X), X, start, kind="categorical")


def categorical_with_gaps(rng, z, level, guess):
    whole = categorical(rng, z, level, guess)
    X = with_gaps(whole.X, rng)
    return Problem(
        whole.family, lambda: reference.Categorical(X), X, whole.start, kind="categorical, gaps"
    )


def multinomial(rng, z, level, guess):
    X, start = rng.poisson((6 * level)[z]).astype(float), {"probs": normalized(guess)}
    return Problem(families.Multinomial(), lambda: reference.Multinomial(X), X, start)


def sparse_multinomial(rng, z, level, guess):
    """Documents of 30 words, from a vocabulary in which a few words are common."""
    (K, d), n, length = level.shape, len(z), 30
    frequency = 1 / (50 + np.arange(d))
    words = np.empty((n, length), np.int32)
    for k in range(K):
        # Drawing from an urn is many times faster than a weighted choice for each word.
        urn = np.repeat(np.arange(d), rng.multinomial(10**6, normalized(level[k] * frequency)))
        words[z == k] = rng.choice(urn, ((z == k).sum(), length))
    words.sort(axis=1)
    starts = length * np.arange(n + 1, dtype=np.int32)
    X = sparse.csr_array((np.ones(words.size), words.ravel(), starts), (n, d))
    X.sum_duplicates()
    start = {"probs": normalized(guess * frequency)}
    return Problem(families.Multinomial(), lambda: reference.Multinomial(X), X, start)


def poisson(rng, z, level, guess):
    X, start = rng.poisson((10 * level)[z]).astype(float), {"rates": 10 * guess}
    return Problem(families.Poisson(), lambda: reference.Poisson(X), X, start, kind="poisson")


def negative_binomial(rng, z, level, guess):
    X = rng.poisson(rng.gamma(3, (20 / 3 * level)[z])).astype(float)
    start = {"means": 20 * guess, "dispersions": np.full(level.shape, 0.5)}
    return Problem(families.NegativeBinomial(), lambda: reference.NegativeBinomial(X), X, start)


def lines(rng, z, level, guess):
    """Four predictors, each row's linear predictor, and a start."""
    X, slopes = rng.normal(size=(len(z), 4)), 0.3 * rng.normal(size=(*level.shape, 4))
    start = {"intercepts": 3 * guess, "coefficients": slopes + 0.05 * rng.normal(size=slopes.shape)}
    return X, (3 * level)[z] + np.einsum("ndp,np->nd", slopes[z], X), start


def linear_regression(rng, z, level, guess):
    X, centres, start = lines(rng, z, level, guess)
    Y, family = rng.normal(centres, 0.5), families.LinearRegression()
    start["covariances"] = 0.5 * identities(*level.shape)
    return Problem(family, lambda: reference.LinearRegression(X, Y), X, start, {"y": Y})


def poisson_regression(rng, z, level, guess):
    X, logs, start = lines(rng, z, level, guess)
    Y, family = rng.poisson(np.exp(logs)).astype(float), families.PoissonRegression()
    return Problem(family, lambda: reference.PoissonRegression(X, Y), X, start, {"y": Y})


def product(*makers):
    """The parts share the columns evenly."""

    def make(rng, z, level, guess):
        spans = np.array_split(np.arange(level.shape[1]), len(makers))
        parts = {
            maker.__name__: (maker(rng, z, level[:, span], guess[:, span]), span.tolist())
            for maker, span in zip(makers, spans, strict=True)
        }
        return Problem(
            families.Product(**{name: (p.family, span) for name, (p, span) in parts.items()}),
            lambda: reference.Product(**{name: p.twin() for name, (p, _) in parts.items()}),
            np.hstack([p.X for p, _ in parts.values()]),
            {f"{name}_{key}": v for name, (p, _) in parts.items() for key, v in p.start.items()},
            kind=[(f"{name}_", p.kind, span) for name, (p, span) in parts.items()],
        )

    return make


def with_gaps(X, rng):
    return np.where(rng.random(X.shape) < 0.1, np.nan, X)


#: The maker, the columns (of a regression, the responses) and the components.
CASES = {
    "Gaussian full, d 8, K 8": (gaussian, 8, 8),
    "Gaussian diag, d 8, K 8": (diagonal, 8, 8),
    "Gaussian full, 10% missing, d 8, K 8": (gaussian_with_gaps, 8, 8),
    "Gaussian diag, 20% censored, d 8, K 8": (censored, 8, 8),
    "StudentT, d 8, K 8": (student, 8, 8),
    "LogNormal, d 8, K 8": (lognormal, 8, 8),
    "Exponential, d 8, K 8": (exponential, 8, 8),
    "Gamma, d 8, K 8": (gamma, 8, 8),
    "Bernoulli, d 8, K 8": (bernoulli, 8, 8),
    "Bernoulli, d 64, K 10": (bernoulli, 64, 10),
    "Binomial, d 8, K 8": (binomial, 8, 8),
    "Categorical, 5 levels, d 8, K 8": (categorical, 8, 8),
    "Categorical, 5 levels, 10% missing, d 20, K 3": (categorical_with_gaps, 20, 3),
    "Multinomial, d 8, K 8": (multinomial, 8, 8),
    "Multinomial sparse, d 5000, K 8": (sparse_multinomial, 5000, 8),
    "Poisson, d 8, K 8": (poisson, 8, 8),
    "Poisson, d 1, K 3": (poisson, 1, 3),
    "NegativeBinomial, d 8, K 8": (negative_binomial, 8, 8),
    "LinearRegression, p 4, d 1, K 4": (linear_regression, 1, 4),
    "LinearRegression, p 4, d 2, K 4": (linear_regression, 2, 4),
    "PoissonRegression, p 4, d 1, K 4": (poisson_regression, 1, 4),
    "PoissonRegression, p 4, d 2, K 4": (poisson_regression, 2, 4),
    "Product of Gaussian diag, Bernoulli, d 8, K 8": (product(diagonal, bernoulli), 8, 8),
    "Product of Gaussian, Categorical, Poisson, d 8, K 8": (
        product(gaussian, categorical, poisson),
        8,
        8,
    ),
}


@lru_cache(maxsize=1)
def simulate(name, n):
    maker, d, K = CASES[name]
    rng = np.random.default_rng(0)
    level = rng.uniform(0.1, 0.9, (K, d))
    z = rng.choice(K, n, p=rng.dirichlet(np.full(K, 10.0)))
    problem = maker(rng, z, level, level + rng.uniform(-0.08, 0.08, (K, d)))
    problem.start["weights"] = np.full(K, 1 / K)
    return problem
