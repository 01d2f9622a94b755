"""GaussianMixture as a stand-in for scikit-learn's."""

import inspect
import pickle

import joblib
import numpy as np
import pytest
import sklearn.mixture
from helpers import (
    assert_near,
    blobs,
    faithful,
    parameters_of,
    random_mixture,
    same_partition,
    started_at,
    unconverged,
)
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from emcore import GaussianMixture, reference

Theirs = sklearn.mixture.GaussianMixture
PLAIN = {"tol": 0, "reg_covar": 1e-6}
ATTRIBUTES = ["weights_", "means_", "covariances_", "precisions_", "precisions_cholesky_"]


@unconverged
@pytest.mark.filterwarnings("ignore::emcore.FitWarning")
@parametrize_with_checks([GaussianMixture(), GaussianMixture(covariance_type="diag", n_init=2)])
def test_estimator_checks(estimator, check):
    check(estimator)


def test_every_keyword_is_accepted():
    assert set(inspect.signature(Theirs).parameters) <= set(GaussianMixture().get_params())


@unconverged
@pytest.mark.usefixtures("level")
@pytest.mark.parametrize(("n", "d", "K"), [(1001, 3, 4), (95, 1, 1), (2500, 17, 3), (577, 8, 1)])
def test_twenty_steps_match(kind, n, d, K):
    X, start = random_mixture(n, d, K, kind)
    ours = started_at(start, kind, max_iter=20, accelerate=False, **PLAIN).fit(X)
    theirs = started_at(start, kind, Theirs, max_iter=20, **PLAIN).fit(X)
    for name in [*ATTRIBUTES, "lower_bounds_", "lower_bound_"]:
        np.testing.assert_allclose(getattr(ours, name), getattr(theirs, name), rtol=0, atol=1e-9)
    assert (ours.n_iter_, ours.converged_) == (theirs.n_iter_, theirs.converged_)
    for method in ["predict", "predict_proba", "score_samples", "score", "bic", "aic"]:
        assert_near(getattr(ours, method)(X), getattr(theirs, method)(X), 1e-9)
    assert ours.log_likelihood_ == pytest.approx(theirs.score(X) * n, rel=1e-12)
    assert len(ours.history_) == 21


@pytest.mark.parametrize("tol", [1e-2, 1e-3, 1e-5])
def test_tol_means_the_same(kind, tol):
    X, start = random_mixture(800, 2, 3, kind)
    settings = {"tol": tol, "reg_covar": 1e-6, "max_iter": 1000}
    ours = started_at(start, kind, accelerate=False, **settings).fit(X)
    theirs = started_at(start, kind, Theirs, **settings).fit(X)
    assert (ours.n_iter_, ours.converged_, ours.stop_reason_) == (theirs.n_iter_, True, "tol")
    assert_near(ours.means_, theirs.means_, 1e-9)


@unconverged
def test_weighted_steps_match_the_reference(kind):
    X, start = random_mixture(700, 5, 3, kind)
    weights = np.random.default_rng(0).exponential(size=700)
    model = started_at(start, kind, max_iter=10, accelerate=False, **PLAIN)
    model.fit(X, sample_weight=weights)
    expected = reference.fit(X, start, kind, 10, 1e-6, weights)
    for actual, wanted in zip(parameters_of(model), expected, strict=True):
        assert_near(actual, wanted, 1e-10)
    mean = np.average(model.score_samples(X), weights=weights)
    assert model.score(X, sample_weight=weights) == pytest.approx(mean)


@unconverged
def test_float32(kind):
    X, start = random_mixture(20_000, 6, 3, kind)
    model = started_at(start, kind, max_iter=10, accelerate=False, **PLAIN).fit(X.astype("f4"))
    expected = reference.fit(X, start, kind, 10, 1e-6)
    for actual, wanted in zip(parameters_of(model), expected, strict=True):
        assert actual.dtype == np.float32
        assert_near(actual, wanted, 1e-5)
    assert model.predict_proba(X.astype("f4")).dtype == model.precisions_.dtype == np.float32
    assert model.log_likelihood_ == pytest.approx(model.score(X) * len(X), rel=1e-7)


@unconverged
@pytest.mark.parametrize("method", ["kmeans", "k-means++", "random", "random_from_data"])
def test_every_init_method(kind, method):
    X, _ = blobs()
    settings = {"covariance_type": kind, "init_params": method, "random_state": 0}
    start = GaussianMixture(2, max_iter=0, n_init=1, **settings).fit(X).means_
    if method == "kmeans":
        expected = KMeans(2, init=start, tol=0).fit(X).cluster_centers_
        assert_near(start, expected, 1e-3)
    elif method == "random":
        assert np.abs(start - X.mean(axis=0)).max() < 0.3
    else:
        assert all((mean == X).all(axis=1).any() for mean in start)


@unconverged
def test_warm_start_continues(kind):
    X, start = random_mixture(500, 3, 3, kind)
    whole = started_at(start, kind, max_iter=6, accelerate=False, **PLAIN).fit(X)
    parts = started_at(start, kind, max_iter=2, accelerate=False, warm_start=True, **PLAIN)
    for _ in range(3):
        parts.fit(X)
    assert_near(parts.covariances_, whole.covariances_, 1e-12)
    with pytest.raises(ValueError, match="warm_start cannot go from 3"):
        parts.set_params(n_components=4).fit(X)


def test_warm_start_converges_one_step_at_a_time():
    X, start = random_mixture(500, 3, 3, "full")
    settings = {"max_iter": 1, "warm_start": True, "tol": 1e-3, "reg_covar": 1e-6}
    fits = []
    for model in (
        started_at(start, "full", accelerate=False, **settings),
        started_at(start, "full", Theirs, **settings),
    ):
        with pytest.warns(ConvergenceWarning):
            fits.append(next(i for i in range(100) if model.fit(X).converged_))
    assert fits[0] == fits[1] > 0


def test_running_out_of_iterations_warns():
    with pytest.warns(ConvergenceWarning, match="2 iterations"):
        model = GaussianMixture(3, max_iter=2, tol=0, random_state=0).fit(faithful())
    assert (model.converged_, model.stop_reason_, model.n_iter_) == (False, "max_iter", 2)


def test_samples_follow_the_model(kind):
    X, parameters = random_mixture(10, 3, 2, kind)
    model = started_at(parameters, kind, max_iter=0, random_state=0).fit(X)
    rows, labels = model.sample(100_000)
    found = reference.m_step(rows, np.eye(2)[labels], kind)
    for actual, wanted in zip(found, parameters, strict=True):
        np.testing.assert_allclose(actual, wanted, atol=0.06)
    np.testing.assert_array_equal(model.sample(5)[0], model.sample(5)[0])


def test_pipeline_and_grid_search():
    X, labels = blobs()
    pipeline = make_pipeline(StandardScaler(), GaussianMixture(random_state=0))
    search = GridSearchCV(pipeline, {"gaussianmixture__n_components": [1, 2]}, n_jobs=2).fit(X)
    assert search.best_params_ == {"gaussianmixture__n_components": 2}
    assert same_partition(search.predict(X), labels) > 0.99


def test_pickle_and_joblib(kind, tmp_path):
    X = faithful()
    model = GaussianMixture(2, covariance_type=kind, random_state=0, warm_start=True).fit(X)
    joblib.dump(model, tmp_path / "model")
    for copy in pickle.loads(pickle.dumps(model)), joblib.load(tmp_path / "model", mmap_mode="r"):
        np.testing.assert_array_equal(copy.score_samples(X), model.score_samples(X))
        assert copy.fit(X).log_likelihood_ == pytest.approx(model.log_likelihood_)


@pytest.mark.parametrize("name", ["covariances_", "precisions_", "precisions_cholesky_"])
def test_assigned_parameters_are_used_everywhere(kind, name):
    X, parameters = random_mixture(200, 2, 2, kind, distance=30.0)
    weights, means, covariances = parameters = (parameters[0], parameters[1], parameters[2] * 9)
    matrices = kind in ("full", "tied")
    precisions = np.linalg.inv(covariances) if matrices else 1 / covariances
    value = {
        "covariances_": covariances,
        "precisions_": precisions,
        "precisions_cholesky_": np.linalg.cholesky(precisions) if matrices else precisions**0.5,
    }[name]
    blank = GaussianMixture(2, covariance_type=kind, random_state=0)
    for model in blank, GaussianMixture(**blank.get_params()).fit(X):
        model.weights_, model.means_ = weights, means
        setattr(model, name, value)
        assert_near(model.score_samples(X), reference.e_step(X, parameters, kind)[0], 1e-12)
        rows, labels = model.sample(40_000)
        assert_near(reference.m_step(rows, np.eye(2)[labels], kind)[2], covariances, 0.05)


def test_edits_in_place_are_used():
    X = faithful()
    model = GaussianMixture(2, random_state=0).fit(X)
    model.means_[0] += 1
    model.covariances_[1] *= 2
    assert_near(model.score_samples(X), reference.e_step(X, parameters_of(model), "full")[0], 1e-12)


@pytest.mark.parametrize("names", [ATTRIBUTES, ATTRIBUTES[::-1], ATTRIBUTES[:3]])
def test_components_can_be_reordered(names):
    X = faithful()
    model = GaussianMixture(2, random_state=0).fit(X)
    before = model.predict_proba(X)
    for name in names:
        setattr(model, name, getattr(model, name)[::-1])
    assert_near(model.predict_proba(X), before[:, ::-1], 1e-12)


def test_the_spread_assigned_last_counts():
    model = GaussianMixture(covariance_type="spherical").fit([[-1], [1]])
    for name, variance in [("precisions_", 0.25), ("covariances_", 4), ("precisions_", 0.25)]:
        setattr(model, name, np.array([4.0]))
        assert model.score([[0]]) == pytest.approx(-0.5 * np.log(2 * np.pi * variance))


def test_an_unfitted_model_says_so():
    model = GaussianMixture()
    with pytest.raises(NotFittedError):
        model.sample()
    assert not hasattr(model, "precisions_")


def test_from_parameters(kind):
    X, parameters = random_mixture(100, 3, 2, kind)
    model = GaussianMixture.from_parameters(*parameters, covariance_type=kind)
    assert (model.n_components, model.n_features_in_) == (2, 3)
    assert_near(model.score_samples(X), reference.e_step(X, parameters, kind)[0], 1e-12)
    weights, means, covariances = parameters
    with pytest.raises(ValueError, match="weights should be normalized"):
        GaussianMixture.from_parameters(2 * weights, means, covariances, kind)
    with pytest.raises(ValueError, match="covariances is invalid"):
        GaussianMixture.from_parameters(weights, means, -covariances, kind)


def test_from_sklearn(kind):
    X = faithful()
    theirs = Theirs(2, covariance_type=kind, tol=1e-4, random_state=0)
    assert not hasattr(GaussianMixture.from_sklearn(theirs), "means_")
    ours = GaussianMixture.from_sklearn(theirs.fit(X))
    assert theirs.get_params().items() <= ours.get_params().items()
    assert (ours.n_iter_, ours.lower_bound_) == (theirs.n_iter_, theirs.lower_bound_)
    assert_near(ours.score_samples(X), theirs.score_samples(X), 1e-10)
    assert not np.shares_memory(ours.means_, theirs.means_)
    with pytest.raises(TypeError, match="not KMeans"):
        GaussianMixture.from_sklearn(KMeans())


def test_to_sklearn(kind):
    X = faithful()
    ours = GaussianMixture(2, covariance_type=kind, random_state=np.random.default_rng(0))
    with pytest.raises(NotFittedError):
        ours.to_sklearn()
    theirs = ours.fit(X).to_sklearn()
    assert (type(theirs), theirs.tol) == (Theirs, Theirs().tol)
    for method in ["predict_proba", "score_samples", "bic"]:
        assert_near(getattr(theirs, method)(X), getattr(ours, method)(X), 1e-10)
    assert theirs.set_params(warm_start=True).fit(X).score(X) == pytest.approx(ours.score(X))
