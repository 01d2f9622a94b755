"""Acceleration, stopping and the records of starts."""

import json
import warnings

import numpy as np
import pytest
from helpers import (
    SHARED,
    blobs,
    faithful,
    needs_shared,
    random_mixture,
    same_partition,
    started_at,
    unconverged,
)
from scipy.optimize import minimize
from scipy.special import expit
from scipy.stats import norm

from emcore import FitWarning, GaussianMixture
from emcore.em.climb import Climb
from emcore.em.protocols import Model
from emcore.em.stats import Stats
from emcore.em.stopping import Stopping
from emcore.execute.memory import MemoryRows

START = (np.full(2, 0.5), np.array([[-1.0], [1.5]]), np.ones((2, 1, 1)))


def lopsided(n=20_000, seed=0):
    """0.8 N(0, 1) + 0.2 N(2, 1), on which EM crawls."""
    rng = np.random.default_rng(seed)
    return (rng.normal(size=n) + 2 * (rng.random(n) < 0.2))[:, None]


def direct_maximum(X):
    def loss(v):
        share, x = expit(v[0]), X[:, 0]
        first, second = norm.pdf(x, v[1], np.exp(v[2])), norm.pdf(x, v[3], np.exp(v[4]))
        return -np.log(share * first + (1 - share) * second).sum()

    return -minimize(loss, [1.4, 0, 0, 2, 0], method="BFGS").fun


@pytest.mark.parametrize("seed", range(4))
def test_a_slow_problem_ends_at_the_maximum_in_a_tenth_of_the_steps(seed):
    X = lopsided(seed=seed)
    top = direct_maximum(X)
    fast = started_at(START, "full").fit(X)
    plain = started_at(START, "full", accelerate=False).fit(X)
    for model in fast, plain, GaussianMixture(2, random_state=seed).fit(X):
        assert model.converged_
        assert model.log_likelihood_ > top - 1e-3
    assert 10 * fast.restarts_[0].n_e_steps <= plain.restarts_[0].n_e_steps


def test_a_ridge_is_accelerated_to_its_own_fixed_point():
    X = lopsided()
    fast = started_at(START, "full", reg_covar=1e-6).fit(X)
    plain = started_at(START, "full", reg_covar=1e-6, accelerate=False).fit(X)
    assert fast.log_likelihood_ == pytest.approx(plain.log_likelihood_, abs=1e-2)
    assert 3 * fast.restarts_[0].n_e_steps <= plain.restarts_[0].n_e_steps


class Linkage(Model):
    """The genetic-linkage example of Dempster, Laird & Rubin (1977): a model with no gradient."""

    has_vector = True

    def expect(self, theta, batch):
        counts = batch.values[:, 0]
        cells = np.array([2 + theta, 1 - theta, 1 - theta, theta]) / 4
        hidden = counts[0] * theta / (2 + theta) + counts[3]
        return Stats(counts @ np.log(cells), counts.sum(), (hidden, counts[1] + counts[2]))

    def maximize(self, stats, theta):
        return stats.arrays[0] / sum(stats.arrays)

    def flatten(self, theta):
        return np.array([theta])

    def unflatten(self, vector, near):
        return vector[0] if 0 < vector[0] < 1 else None


@pytest.mark.parametrize("accelerate", [False, True])
def test_the_driver_runs_a_model_that_it_has_never_seen(accelerate):
    data = MemoryRows(np.array([[125], [18], [20], [34]]))
    climb = Climb(Linkage(), data, 0.5, accelerate).run(Stopping(100, gap=1e-10))
    assert climb.point.params == pytest.approx(0.626821498, abs=1e-7)
    assert climb.stop_reason == "maximum"


@pytest.mark.parametrize("accelerate", [False, True])
def test_a_start_on_a_saddle_leaves_it(kind, accelerate):
    X, labels = blobs()
    whole = GaussianMixture(covariance_type=kind).fit(X)
    covariances = whole.covariances_ if kind == "tied" else whole.covariances_[[0, 0]]
    saddle = (np.full(2, 0.5), whole.means_[[0, 0]], covariances)
    model = started_at(saddle, kind, accelerate=accelerate, random_state=0)
    assert same_partition(model.fit_predict(X), labels) > 0.99


def test_a_saddle_of_symmetric_data_is_left_too():
    # Two clusters side by side, each of two rows of points; the start splits the rows instead.
    quarter = np.abs(np.random.default_rng(0).normal(size=(100, 2)) * [0.5, 0.3] + [3, 1])
    X = np.concatenate([quarter * [i, j] for i in (1, -1) for j in (1, -1)])
    start = (np.full(2, 0.5), np.array([[0, 1.0], [0, -1.0]]), np.full(2, 5.0))
    model = started_at(start, "spherical", random_state=0).fit(X)
    assert np.abs(model.means_[:, 0]).min() > 2.5


def test_stopping_by_parameter_change():
    X, seen = lopsided(), []
    settings = {"accelerate": False, "param_tol": 1e-3, "callback": seen.append}
    model = started_at(START, "full", **settings).fit(X)
    assert (model.stop_reason_, model.converged_) == ("param_tol", True)
    moves = np.abs(np.diff([step.params.components.means for step in seen], axis=0)).max((1, 2))
    assert moves[-1] < 1.3e-3
    assert [step.log_likelihood for step in seen] == model.history_[1:].tolist()


@pytest.mark.parametrize("n", [300, 100_000])
@pytest.mark.parametrize("n_init", ["auto", 3])
def test_a_callback_or_the_clock_ends_the_whole_fit(n, n_init):
    X, calls = lopsided(n), []

    def third(step):
        calls.append(step)
        return len(calls) == 3

    for reason, settings in [("callback", {"callback": third}), ("max_time", {"max_time": 0})]:
        model = GaussianMixture(2, n_init=n_init, random_state=0, **settings).fit(X)
        assert (model.stop_reason_, model.converged_) == (reason, False)
        assert model.log_likelihood_ == pytest.approx(model.score(X) * n)
    assert len(calls) == 3


@unconverged
@pytest.mark.parametrize("max_iter", [0, 1, 2])
def test_max_iter_bounds_every_climb(max_iter):
    model = GaussianMixture(3, max_iter=max_iter, random_state=0).fit(faithful())
    assert not model.converged_
    assert max(restart.n_iter for restart in model.restarts_) == model.n_iter_ == max_iter


def test_restarts_tell_what_became_of_each_start():
    model = GaussianMixture(3, n_init=12, random_state=0).fit(faithful())
    starts = [restart for restart in model.restarts_ if restart.origin != "nudge"]
    assert len(starts) == 12
    assert {restart.fate for restart in starts} >= {"best", "lower"}
    for restart in starts:
        reached = abs(restart.log_likelihood - model.log_likelihood_) < 0.05
        assert (restart.fate == "best") == reached


def test_a_seed_gives_one_result():
    X, _ = random_mixture(30_000, 3, 5, "full", distance=5.0)
    first, second, other = (GaussianMixture(5, random_state=seed).fit(X) for seed in (1, 1, 2))
    assert first.restarts_ == second.restarts_ != other.restarts_
    np.testing.assert_array_equal(first.covariances_, second.covariances_)


def gaussian_references():
    entries = json.loads((SHARED / "references.json").read_text()) if SHARED.is_dir() else []
    return [entry for entry in entries if entry["model"] == "gaussian_mixture"]


@needs_shared
def test_default_fits_reach_the_known_optima():
    reached = []
    for entry in gaussian_references():
        table = np.genfromtxt(SHARED / entry["file"], delimiter=",", names=True)
        X = np.column_stack([table[column] for column in entry["columns"]])
        for seed in range(5):
            model = GaussianMixture(
                entry["n_components"], covariance_type=entry["covariance_type"], random_state=seed
            ).fit(X)
            assert not model.degenerate_.any()
            reached.append(abs(model.log_likelihood_ - entry["log_likelihood"]) < 0.1)
    assert np.mean(reached) >= 0.95


@pytest.mark.parametrize(("d", "K", "distance"), [(2, 12, 30.0), (5, 20, 20.0), (6, 4, 3.0)])
def test_a_large_fit_reaches_the_optimum_of_the_true_start(kind, d, K, distance):
    X, near_truth = random_mixture(200_000, d, K, kind, distance)
    expected = started_at(near_truth, kind).fit(X).log_likelihood_
    X = X[np.argsort(X[:, 0])]
    model = GaussianMixture(K, covariance_type=kind, random_state=0).fit(X)
    assert model.log_likelihood_ > expected - 0.5


@pytest.mark.parametrize("d", [2, 12])
@pytest.mark.parametrize("seed", range(3))
def test_a_cluster_of_one_row_in_a_thousand_survives_the_sample(d, seed):
    rng = np.random.default_rng(seed)
    centres = rng.normal(size=(5, d))
    centres[:, 0] = 10 * np.arange(5)
    X = rng.normal(size=(1_000_000, d))
    X += centres[rng.choice(5, len(X), p=[0.3, 0.3, 0.2, 0.199, 0.001])]
    model = GaussianMixture(5, random_state=seed).fit(X)
    rare = model.weights_.argmin()
    assert model.weights_[rare] == pytest.approx(0.001, rel=0.15)
    assert np.abs(model.means_[rare] - centres[4]).max() < 0.2


def test_spare_components_do_not_make_the_fit_endless():
    X, _ = random_mixture(200_000, 2, 2, "full", distance=10.0)
    model = GaussianMixture(7, random_state=0).fit(X)
    assert model.converged_
    assert sum(r.n_e_steps * r.n_rows for r in model.restarts_) < 500 * len(X)


@pytest.mark.parametrize("settings", [{"tol": 1e-3}, {"param_tol": 1e-4}, {"max_iter": 50}])
@pytest.mark.parametrize("n", [300, 30_000])
def test_the_search_ends_by_the_users_own_rule(kind, settings, n):
    X, labels = blobs(n, apart=30)
    model = GaussianMixture(2, covariance_type=kind, random_state=0, **settings).fit(X)
    assert model.stop_reason_ == {"max_iter": "maximum"}.get(*settings, *settings)
    assert same_partition(model.predict(X), labels) == 1


@unconverged
@pytest.mark.parametrize("seed", range(4))
def test_little_is_left_to_gain_after_a_climb_over_flat_ground(seed):
    X, start = random_mixture(20_000, 1, 3, "full", distance=2.0, seed=seed)
    model = started_at(start, "full", random_state=0)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FitWarning)
        reached = model.fit(X).log_likelihood_
        model.set_params(warm_start=True, tol=0, max_iter=100).fit(X)
    assert model.log_likelihood_ - reached < 0.05
