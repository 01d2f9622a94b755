"""`check_model` passes sound models, and names the rule that each broken one breaks."""

from itertools import count

import numpy as np
import pytest
from helpers import components, random_mixture
from own_models import (
    COUNTS,
    DEATHS,
    ImpliedWeight,
    Linkage,
    TwoPoissons,
    Weights,
    after_expect,
    after_maximize,
    altered,
    densities,
)

from emcore.execute.memory import MemoryRows
from emcore.families.covariance import STRUCTURES
from emcore.families.gaussian import Gaussian
from emcore.models.mixture import Mixture, MixtureParams
from emcore.testing import check_model


class Student:
    """Location and scatter matrix, with 4 degrees of freedom."""

    def start(self, X, rng):
        return {"mean": rng.normal(size=2), "scatter": np.eye(2)}

    def expect(self, params, X):
        centred = X - params["mean"]
        distances = (centred * np.linalg.solve(params["scatter"], centred.T).T).sum(1)
        log_det = np.linalg.slogdet(params["scatter"])[1]
        return -(log_det / 2 + 3 * np.log(4 + distances)).sum(), (6 / (4 + distances), X)

    def maximize(self, statistics, params):
        u, X = statistics
        mean = u @ X / u.sum()
        return {"mean": mean, "scatter": (u * (X - mean).T) @ (X - mean) / len(X)}


class Axis:
    """Equal shares of N(2 v, I) and N(-2 v, I), for a unit vector v."""

    def expect(self, v, X):
        return np.logaddexp(2 * X @ v, -2 * X @ v).sum(), np.tanh(2 * X @ v) @ X

    def maximize(self, pull, v):
        return pull / np.linalg.norm(pull)


POINTS = np.random.default_rng(0).standard_t(4, size=(200, 2)) @ [[1, 0.5], [0, 1]]


@pytest.mark.parametrize(
    ("model", "data", "start"),
    [
        (Linkage(), COUNTS, 0.5),
        (TwoPoissons(), DEATHS, None),
        (Student(), POINTS, None),
        (Axis(), POINTS, np.array([0.0, 1.0])),
        (Weights(), densities([-1, -0.3, 0.3, 2]), np.full(4, 0.25)),
        (Weights(), densities([-1, 1]).astype(np.float32), np.full(2, 0.5, np.float32)),
        (ImpliedWeight(), densities([-0.3, 0.3, 0.9]), np.full(2, 0.3)),
    ],
)
def test_sound_models_pass(model, data, start):
    check_model(model, data, start)


def test_the_gaussian_mixture_passes(kind):
    X, start = random_mixture(300, 2, 2, kind, distance=5.0)
    family, params = Gaussian(STRUCTURES[kind]), MixtureParams(*components(start, kind))
    check_model(Mixture(family), MemoryRows(X), params)

    class Uneven(Mixture):
        def maximize(self, stats, params):
            return super().maximize(stats, params)._replace(weights=np.array([0.2, 0.8]))

    with pytest.raises(AssertionError, match=r"'monotone'|'stationary'"):
        check_model(Uneven(family), MemoryRows(X), params)


class Scribbles(TwoPoissons):
    def __init__(self, on):
        self.on = on

    def expect(self, params, counts):
        counts[0] += self.on == "data"
        return super().expect(params, counts)

    def maximize(self, shares, params):
        params[0] += self.on == "params"
        shares *= 1 + (self.on == "statistics")
        return super().maximize(shares, params)


class Remembers(TwoPoissons):
    def expect(self, params, counts):
        log_likelihood, self.shares = super().expect(params, counts)
        return log_likelihood, None

    def maximize(self, nothing, params):
        return super().maximize(self.shares, params)


class ForgetsTheWeight(TwoPoissons):
    def maximize(self, shares, params):
        return np.r_[params[0], super().maximize(shares, params)[1:]]


ticks = count()
BROKEN = [
    ("'interface'.*maximize", altered(TwoPoissons, maximize=None)),
    ("'interface'.*comes first", after_expect(TwoPoissons, lambda ll, s: (s, ll))),
    ("'interface'.*sum", after_expect(TwoPoissons, lambda ll, s: (np.full(9, ll), s))),
    ("'interface'.*shape", after_maximize(TwoPoissons, lambda p: p[:2])),
    ("'finite'.*-inf", after_expect(TwoPoissons, lambda ll, s: (-np.inf, s))),
    ("'finite'.*NaN", after_maximize(TwoPoissons, lambda p: p * np.nan)),
    ("'valid'", altered(TwoPoissons, is_valid=lambda self, p: p[0] > 1)),
    ("'no mutation'.*data", Scribbles("data")),
    ("'no mutation'.*params", Scribbles("params")),
    ("'no mutation'.*statistics", Scribbles("statistics")),
    ("'deterministic': start", altered(TwoPoissons, start=lambda *_: (0.5, 1, next(ticks)))),
    ("'deterministic': exp", after_expect(TwoPoissons, lambda ll, s: (ll + next(ticks), s))),
    ("'deterministic': max", after_maximize(TwoPoissons, lambda p: p + 1e-9 * next(ticks))),
    ("'stateless'", Remembers()),
    ("'monotone'.*negative", after_expect(TwoPoissons, lambda ll, s: (-ll, s))),
    (r"'stationary'.*params\[0\]", ForgetsTheWeight()),
]


@pytest.mark.parametrize(("words", "model"), BROKEN, ids=[words for words, _ in BROKEN])
def test_broken_models_are_caught(words, model):
    with pytest.raises(AssertionError, match=words):
        check_model(model, DEATHS.copy())


def test_a_wrong_m_step_that_never_falls_is_caught():
    model = after_maximize(Linkage, lambda theta: theta - 1e-3)
    with pytest.raises(AssertionError, match="'stationary'"):
        check_model(model, COUNTS, 0.5)
    check_model(model, COUNTS, 0.5, stationary=False)


def test_a_scatter_matrix_over_n_minus_one_is_caught():
    model = after_maximize(Student, lambda p: p | {"scatter": p["scatter"] * 200 / 199})
    with pytest.raises(AssertionError, match=r"'monotone'|'stationary'"):
        check_model(model, POINTS)


def test_a_model_that_always_collapses_later_is_caught():
    model = after_maximize(Linkage, lambda theta: theta if theta < 0.62 else np.nan)
    with pytest.raises(AssertionError, match=r"'convergence'.*NaN"):
        check_model(model, COUNTS, 0.5)
