"""Labels, fixed parameters, priors, hard and stochastic EM, noise, and the lower bound."""

import numpy as np
import pytest
from family_cases import NAMES, full, make
from helpers import blobs, faithful, random_mixture, same_partition, unconverged
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, stats
from scipy.special import logsumexp
from sklearn.cluster import KMeans

from emcore import GaussianMixture, Mixture
from emcore import families as F


def rises(model):
    return (np.diff(model.history_) > -1e-9 * np.abs(model.history_[0])).all()


@pytest.mark.usefixtures("level")
def test_with_every_label_each_class_is_fitted_alone():
    X, z = blobs(apart=1)
    model = GaussianMixture(2).fit(X, labels=z)
    for k in 0, 1:
        np.testing.assert_allclose(model.means_[k], X[z == k].mean(axis=0))
        np.testing.assert_allclose(model.covariances_[k], np.cov(X[z == k].T, bias=True))
    np.testing.assert_array_equal(model.fit_predict(X, labels=z), z)


@pytest.mark.parametrize("name", ["gaussian", "student", "poisson", "regression", "product"])
@pytest.mark.parametrize("n", [500, 30_000])
def test_a_few_labels_name_the_components(name, n):
    case = make(name, n=n, K=3, gaps=0.05 * (n < 1000))
    labels = np.where(np.arange(n) < 24, case.labels, -1)
    model = case.fit(Mixture(case.family, 3, random_state=0), labels=labels)
    assert np.mean(case.call(model.predict) == case.labels) > 0.8
    joint = case.log_density(case, model.params_) + np.log(model.weights_)
    expected = np.where(labels < 0, logsumexp(joint, axis=1), joint[np.arange(n), labels]).sum()
    assert model.log_likelihood_ == pytest.approx(expected, rel=1e-9)


def test_a_class_with_no_label_is_found():
    case = make("gaussian", K=3)
    labels = np.where((np.arange(400) < 30) & (case.labels != 1), case.labels, np.nan)
    model = GaussianMixture(3, random_state=0).fit(case.X, labels=labels)
    assert np.mean(model.predict(case.X) == case.labels) > 0.95


def test_a_variance_is_taken_about_the_fixed_mean(kind):
    X = np.random.default_rng(0).normal(size=(5000, 1))
    model = GaussianMixture(covariance_type=kind, fixed={"means": 1}).fit(X)
    assert model.means_.item() == 1
    assert model.covariances_.item() == pytest.approx(np.mean((X - 1) ** 2))
    assert model.n_parameters_ == 1


def test_names_alone_hold_the_starting_values():
    model = GaussianMixture(2, means_init=[[0.5, 0], [5, 0]], fixed=["means"]).fit(blobs()[0])
    np.testing.assert_array_equal(model.means_, [[0.5, 0], [5, 0]])


@pytest.mark.parametrize("name", [name for name in NAMES if "-" not in name] + ["gaussian-tied"])
def test_any_parameter_can_be_held_and_the_rest_is_a_maximum(name):
    case = make(name, n=300, d=5 if name == "bernoulli" else 2, gaps=0.1)
    free = case.fit(Mixture(case.family, 2, n_init=2, random_state=0))

    def total(params):
        return logsumexp(case.log_density(case, params) + np.log(params["weights"]), 1).sum()

    for key, value in free.params_.items():
        shared = key != "weights" and free.family_.is_shared(key)
        held = 1.2 * value if shared else 0.9 * value[1] + 0.1 * value[0] * (key != "weights")
        fixed = {key: held if shared else {1: held}}
        model = case.fit(Mixture(case.family, 2, fixed=fixed, init=free.params_))
        np.testing.assert_array_equal(model.params_[key] if shared else model.params_[key][1], held)
        assert rises(model)
        assert model.n_parameters_ < free.n_parameters_
        for other, values in model.params_.items():
            if other != key and not np.allclose(values.sum(axis=-1), 1):
                for factor in 0.998, 1.002:
                    moved = model.params_ | {other: values * factor}
                    assert total(moved) < model.log_likelihood_ + 1e-5, (key, other)


@pytest.mark.parametrize("k", [0, 2])
def test_the_search_fits_the_others_around_a_held_component(k):
    rng = np.random.default_rng(0)
    X = rng.poisson(np.repeat([0, 4, 20], [300, 500, 200]))
    model = Mixture(F.Poisson(), 3, fixed={"rates": {k: 0}}, random_state=0).fit(X)
    assert model.rates_[k] == 0
    assert model.weights_[k] == pytest.approx(0.3, abs=0.02)
    np.testing.assert_allclose(np.sort(model.rates_[:, 0]), [0, 4, 20], rtol=0.06)


def test_the_gaussian_prior_gives_the_textbook_mode():
    X, centre, scale = blobs(8, apart=0)[0], np.array([1.0, -1.0]), np.array([[2, 0.5], [0.5, 1]])
    model = GaussianMixture(prior={"means": (centre, 3), "covariances": (scale, 5)}).fit(X)
    gap = X.mean(axis=0) - centre
    np.testing.assert_allclose(model.means_[0], (X.sum(axis=0) + 3 * centre) / 11)
    scatter = scale + 8 * np.cov(X.T, bias=True) + 8 * 3 / 11 * np.outer(gap, gap)
    np.testing.assert_allclose(model.covariances_[0], scatter / (5 + 8 + 2 + 2))
    assert model.log_likelihood_ == pytest.approx(model.score_samples(X).sum())


def test_the_gaussian_posterior_is_at_a_maximum(kind):
    X = blobs(30)[0]
    prior = {"weights": [3, 2], "means": ([2, 1], 0.5), "covariances": (1.5, 4)}
    model = GaussianMixture(2, covariance_type=kind, prior=prior, random_state=0).fit(X)

    def posterior(weight, shift, stretch):
        weights = model.weights_ + np.array([weight, -weight])
        means, spreads = model.means_ + shift, model.covariances_ * (1 + stretch)
        total = GaussianMixture.from_parameters(weights, means, spreads, kind).score(X) * 30
        for mean, matrix in zip(means, full(spreads, kind, 2, 2), strict=True):
            total += stats.multivariate_normal.logpdf(mean, [2, 1], matrix / 0.5)
        if kind in ("full", "tied"):
            law = stats.invwishart(4, 1.5 * np.eye(2))
            total += sum(map(law.logpdf, spreads.reshape(-1, 2, 2)))
        else:
            total += stats.invgamma.logpdf(spreads, 2, scale=0.75).sum()
        return total + stats.dirichlet.logpdf(weights, [3, 2])

    slopes = optimize.approx_fprime(np.zeros(3), lambda x: posterior(*x), 1e-7)
    np.testing.assert_allclose(slopes, 0, atol=2e-2)


@pytest.mark.parametrize(
    ("family", "X", "prior", "mode"),
    [
        (F.Bernoulli(), [1, 1, 1], {"probs": (2, 3)}, 4 / 6),
        (F.Binomial(10), [0, 3], {"probs": (4, 2)}, 6 / 24),
        (F.Poisson(), [0, 0, 1], {"rates": (3, 2)}, 3 / 5),
        (F.Exponential(), [1, 2], {"rates": (3, 4)}, 4 / 7),
        (F.Categorical(), ["a", "a", "b"], {"probs": [2, 4]}, [3 / 7, 4 / 7]),
        (F.Multinomial(), [[2, 0], [1, 0]], {"probs": 2}, [4 / 5, 1 / 5]),
    ],
    ids=repr,
)
def test_conjugate_modes(family, X, prior, mode):
    model = Mixture(family, prior=prior).fit(X)
    np.testing.assert_allclose(model.params_[next(iter(prior))].ravel(), mode)


def test_a_prior_on_coefficients_is_ridge_regression():
    case = make("regression", n=12, d=1)
    model = case.fit(Mixture(case.family, prior={"coefficients": 5}))
    x, y = case.X - case.X.mean(axis=0), case.y[:, 0]
    expected = np.linalg.solve(x.T @ x + 5 * np.eye(2), x.T @ y)
    np.testing.assert_allclose(model.coefficients_.ravel(), expected)


@pytest.mark.parametrize("name", [name for name in NAMES if "-" not in name])
def test_a_weak_prior_serves_a_tiny_sample(name):
    case = make(name, n=14)
    model = case.fit(Mixture(case.family, 2, prior="auto", n_init=3, random_state=0))
    assert model.converged_
    assert rises(model)


def test_the_weak_prior_has_no_units():
    X, unit = blobs(20)[0], np.array([1e5, 1e-3])
    plain, scaled = (GaussianMixture(2, prior="auto", random_state=0).fit(Z) for Z in (X, X * unit))
    np.testing.assert_allclose(
        np.sort(scaled.means_ / unit, 0), np.sort(plain.means_, 0), atol=1e-3
    )


@pytest.mark.usefixtures("level")
def test_hard_em_with_one_variance_is_k_means():
    X, _ = random_mixture(2000, 3, 6, "spherical")
    settings = {"covariance_type": "spherical", "fixed": {"weights": "equal", "covariances": 1}}
    model = GaussianMixture(6, algorithm="hard", means_init=X[:6], **settings).fit(X)
    peer = KMeans(6, init=X[:6], n_init=1, tol=0, max_iter=1000).fit(X)
    np.testing.assert_allclose(model.means_, peer.cluster_centers_, atol=1e-10)
    np.testing.assert_array_equal(model.predict(X), peer.labels_)
    assert rises(model)
    assert model.log_likelihood_ == pytest.approx(model.score_samples(X).sum())
    searched = GaussianMixture(6, algorithm="hard", random_state=0, **settings).fit(X)
    assert searched.history_[-1] > model.history_[-1] - 2


@pytest.mark.parametrize("name", ["gaussian", "student", "categorical", "regression", "gamma"])
@pytest.mark.parametrize("algorithm", ["hard", "stochastic"])
def test_other_algorithms_end_near_the_maximum(name, algorithm):
    case = make(name, gaps=0.05)
    soft, model = (
        case.fit(Mixture(case.family, 2, algorithm=how, random_state=0))
        for how in ("soft", algorithm)
    )
    assert model.converged_
    assert -15 < model.log_likelihood_ - soft.log_likelihood_ < 1e-4
    assert model.log_likelihood_ == pytest.approx(case.call(model.score_samples).sum())


@unconverged
@pytest.mark.usefixtures("level")
def test_stochastic_em_draws_from_the_posterior_at_any_thread_count():
    X, init = np.ones(40_000), {"weights": [0.5, 0.2, 0.3], "probs": [0.2, 0.5, 1]}
    settings = {"algorithm": "stochastic", "init": init, "max_iter": 1, "random_state": 0}
    one, four = (
        Mixture(F.Bernoulli(), 3, n_threads=threads, **settings).fit(X) for threads in (1, 4)
    )
    np.testing.assert_array_equal(one.weights_, four.weights_)
    np.testing.assert_allclose(one.weights_, [0.2, 0.2, 0.6], atol=0.008)
    assert not np.allclose(one.weights_, [0.2, 0.2, 0.6], atol=1e-6)


@pytest.mark.parametrize("seed", range(3))
def test_noise_takes_the_outliers(kind, seed):
    X, z = blobs(seed=seed)
    junk = np.random.default_rng(seed).uniform(-40, 40, (200, 2))
    both = np.vstack([X, junk])
    model = Mixture(F.Gaussian(kind), 2, noise=True, random_state=seed).fit(both)
    labels = model.predict(both)
    assert same_partition(labels[:600], z) > 0.98
    assert np.mean(labels[600:] == 2) > 0.95
    assert model.score_samples([[500, 500]])[0] == pytest.approx(
        np.log(model.weights_[2] / np.ptp(both, axis=0).prod())
    )
    drawn, origins = model.sample(3000)
    assert drawn[origins == 2].std(axis=0) == pytest.approx(80 / 12**0.5, rel=0.1)


@pytest.mark.parametrize("model", [Mixture(F.Gaussian(), 2, noise=True), Mixture(F.StudentT(), 2)])
def test_one_wild_row_costs_no_component(model):
    X, z = blobs()
    wild = np.vstack([X, [1e4, 1e4]])
    assert same_partition(model.set_params(random_state=0).fit(wild).predict(X), z) > 0.99


def test_noise_among_counts_is_a_distribution():
    X = np.r_[np.random.default_rng(0).poisson(3, 500), np.arange(0, 60, 3)]
    model = Mixture(F.Poisson(), noise=True, random_state=0).fit(X)
    assert np.exp(model.score_samples(np.arange(58))).sum() == pytest.approx(1)
    assert model.rates_.item() == pytest.approx(3, abs=0.2)


FAITHFUL = GaussianMixture(2, random_state=0).fit(faithful())


@given(st.integers(0, 10**6), st.floats(0.01, 10))
def test_the_bound_and_its_gap_add_up(seed, concentration):
    X, rng = faithful(), np.random.default_rng(seed)
    q, weights = rng.dirichlet([concentration] * 2, len(X)), rng.random(len(X))
    bound, gap = FAITHFUL.lower_bound(X, q, sample_weight=weights)
    assert bound + gap == pytest.approx(weights @ FAITHFUL.score_samples(X))
    assert gap == pytest.approx(weights @ stats.entropy(q, FAITHFUL.predict_proba(X), axis=1))


def test_the_bound_touches_after_an_e_step():
    case = make("regression", gaps=0.1)
    model = case.fit(Mixture(case.family, 2, n_init=1, random_state=0))
    bound, gap = model.lower_bound(case.X, case.call(model.predict_proba), case.y)
    assert (bound, gap) == pytest.approx((model.log_likelihood_, 0), abs=1e-8)
    with pytest.raises(ValueError, match="Row 0 of q"):
        model.lower_bound(case.X, np.ones((400, 2)), case.y)
