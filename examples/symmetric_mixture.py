"""The mixture p N(μ, 1) + (1 - p) N(-μ, 1), as a model of your own."""

from typing import NamedTuple

import numpy as np

import emcore
from emcore.testing import check_model


class Params(NamedTuple):
    p: float
    mu: float


class SymmetricMixture:
    def start(self, x: np.ndarray, rng: np.random.Generator) -> Params:
        return Params(rng.uniform(0.1, 0.9), abs(rng.choice(x)))

    def expect(self, params: Params, x: np.ndarray) -> tuple[float, tuple[float, float]]:
        plus = np.log(params.p) - (x - params.mu) ** 2 / 2
        minus = np.log1p(-params.p) - (x + params.mu) ** 2 / 2
        either = np.logaddexp(plus, minus)
        share = np.exp(plus - either)
        log_likelihood = either.sum() - len(x) * np.log(2 * np.pi) / 2
        return log_likelihood, (share.mean(), np.mean((2 * share - 1) * x))

    def maximize(self, statistics: tuple[float, float], params: Params) -> Params:
        return Params(*statistics)


def simulate(p: float, mu: float, n: int, seed: int = 0) -> np.ndarray:
    rng = np.random.default_rng(seed)
    return rng.normal(np.where(rng.random(n) < p, mu, -mu))


if __name__ == "__main__":
    x = simulate(p=0.3, mu=1.0, n=2000)
    check_model(SymmetricMixture(), x)
    result = emcore.run_em(SymmetricMixture(), x, random_state=0)
    print("Drawn with p = 0.3 and mu = 1")
    print(result.summary())
