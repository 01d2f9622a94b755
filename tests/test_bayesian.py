"""BayesianGaussianMixture, against scikit-learn, closed forms and known clusters."""

import inspect
from copy import deepcopy

import numpy as np
import pytest
import sklearn.mixture
from helpers import assert_near, blobs, random_mixture, same_partition, unconverged
from scipy.stats import multivariate_t
from sklearn.utils.estimator_checks import parametrize_with_checks

from emcore import BayesianGaussianMixture, FitWarning
from emcore.em.climb import Climb
from emcore.estimators import initial
from emcore.execute.memory import MemoryRows
from emcore.families.gaussian import Gaussian
from emcore.models.bayesian import BayesianMixture
from emcore.models.parts import Parts
from emcore.models.survey import Survey
from emcore.testing import check_model

Theirs = sklearn.mixture.BayesianGaussianMixture
POSTERIOR = ["weight_concentration_", "mean_precision_", "degrees_of_freedom_", "weights_"]
POSTERIOR += ["means_", "covariances_", "precisions_", "precisions_cholesky_"]
PRIOR = ["weight_concentration_prior_", "mean_precision_prior_", "degrees_of_freedom_prior_"]
PRIOR += ["mean_prior_", "covariance_prior_"]


@pytest.fixture(params=["dirichlet_process", "dirichlet_distribution"])
def weights(request):
    return {"weight_concentration_prior_type": request.param}


def fit(X, K=4, sample_weight=None, **settings):
    model = BayesianGaussianMixture(K, **{"random_state": 0, "n_threads": 1, **settings})
    return model.fit(X, sample_weight=sample_weight)


def n_used(model):
    return int((model.mean_precision_ - model.mean_precision_prior_ > 1).sum())


def twins(X, **settings):
    """Ours and theirs, both at the posterior of one set of responsibilities."""
    settings |= {"init_params": "k-means++", "warm_start": True}
    theirs = Theirs(n_components=3, random_state=0, **settings)
    theirs.set_params(max_iter=0).fit(X).set_params(max_iter=settings["max_iter"])
    ours = BayesianGaussianMixture(accelerate=False, n_threads=1, **theirs.get_params())
    for name in POSTERIOR + PRIOR:
        setattr(ours, name, deepcopy(getattr(theirs, name)))
    return ours.fit(X), theirs.fit(X)


@unconverged
@pytest.mark.filterwarnings("ignore::emcore.FitWarning")
@parametrize_with_checks(
    [BayesianGaussianMixture(), BayesianGaussianMixture(covariance_type="diag", n_init=2)]
)
def test_estimator_checks(estimator, check):
    check(estimator)


def test_the_interface_covers_theirs():
    X, _ = blobs(50)
    assert set(inspect.signature(Theirs).parameters) <= set(fit(X).get_params())
    assert {name for name in dir(Theirs().fit(X)) if name[0] != "_"} <= set(dir(fit(X)))


@unconverged
@pytest.mark.parametrize("given", [False, True])
def test_steps_match(kind, weights, given):
    X, (_, _, covariances) = random_mixture(300, 3, 3, kind)
    settings = {"covariance_type": kind, "tol": 0, "max_iter": 12, "reg_covar": 0.01 * given}
    if given:
        settings["covariance_prior"] = covariances if kind == "tied" else covariances[0]
        settings |= {"mean_prior": [1, 2, 3], "mean_precision_prior": 0.3}
        settings |= {"degrees_of_freedom_prior": 5.5, "weight_concentration_prior": 2.0}
    ours, theirs = twins(X, **settings, **weights)
    for name in [*POSTERIOR, *PRIOR, "lower_bounds_", "lower_bound_"]:
        assert_near(getattr(ours, name), np.squeeze(getattr(theirs, name)), 1e-9)
    for method in ["predict", "predict_proba", "score_samples", "score"]:
        assert_near(getattr(ours, method)(X), getattr(theirs, method)(X), 1e-9)
    assert ours.log_likelihood_ == pytest.approx(theirs.score(X) * len(X))


@pytest.mark.parametrize("tol", [0.5, 1e-2])
def test_tol_means_the_same(weights, tol):
    ours, theirs = twins(blobs(200)[0], tol=tol, max_iter=500, **weights)
    assert (ours.n_iter_, ours.stop_reason_) == (theirs.n_iter_, "tol")
    assert ours.lower_bound_ == pytest.approx(theirs.lower_bound_, rel=1e-10)


def test_a_k_means_start_is_theirs(kind):
    X, _ = blobs(apart=20)
    settings = {"covariance_type": kind, "init_params": "kmeans", "reg_covar": 1e-3, "max_iter": 0}
    ours, theirs = fit(X, 2, **settings), Theirs(n_components=2, random_state=0, **settings).fit(X)
    assert_near(np.sort(ours.covariances_, None), np.sort(theirs.covariances_, None), 1e-10)


def test_the_default_fit_is_a_fixed_point_of_theirs(kind, weights):
    X, _ = blobs(300, apart=4)
    ours = fit(X, covariance_type=kind, **weights)
    theirs = Theirs(n_components=4, covariance_type=kind, reg_covar=0, warm_start=True, **weights)
    for name in [*POSTERIOR, "converged_", "lower_bound_"]:
        setattr(theirs, name, getattr(ours, name))
    assert theirs.fit(X).n_iter_ == 1
    assert ours.lower_bound_ == pytest.approx(theirs.lower_bound_, abs=1e-3)
    assert (np.diff(ours.history_) > -1e-9).all()


def test_with_one_component_the_bound_is_the_evidence():
    X, _ = blobs(30)
    model = fit(X, 1, weight_concentration_prior_type="dirichlet_distribution")
    mean, scatter, evidence = X.mean(axis=0), np.cov(X.T), 0.0
    for seen, row in enumerate(X, start=1):
        evidence += multivariate_t(mean, scatter * (seen + 1) / seen**2, df=seen).logpdf(row)
        scatter = scatter + np.outer(row - mean, row - mean) * seen / (seen + 1)
        mean = mean + (row - mean) / (seen + 1)
    assert model.history_[-1] == pytest.approx(evidence, rel=1e-12)


def test_the_model_keeps_the_contract(kind, weights):
    X, start = random_mixture(120, 2, 2, kind, distance=6.0)
    data, family = MemoryRows(X), Gaussian(kind)
    prior = initial.read_prior(
        BayesianGaussianMixture(2, **weights), Survey(data), family.structure
    )
    model = BayesianMixture(family, prior, 2)
    params = model.from_parts(Parts(family.structure, start[0] * 100, *start[1:]))
    check_model(model, data, params, n_steps=10)

    climb = Climb(model, data, params, accelerate=False)
    point = climb.point
    for part in slice(2), slice(2, None):
        move = np.zeros_like(point.vector)
        move[part] = 1e-5 * point.em_step[part]
        up, down = (climb.visit(model.unflatten(point.vector + m, params)) for m in (move, -move))
        assert point.slope(move) == pytest.approx((up.objective - down.objective) / 2, rel=1e-4)


@pytest.mark.parametrize(("n", "d"), [(100, 2), (2000, 1), (2000, 5), (60_000, 2)])
def test_one_gaussian_keeps_one_component(weights, n, d):
    X = np.random.default_rng(n).normal(size=(n, d))
    model = fit(X, 10, weight_concentration_prior=1e-3, **weights)
    assert model.converged_
    assert n_used(model) == 1
    assert model.weights_[0] > 0.98
    assert sum(r.n_e_steps for r in model.restarts_ if r.n_rows == n) < (40 if n > 1e4 else 2000)


@pytest.mark.parametrize(("n", "rare"), [(1000, 15), (100_000, 30)])
def test_a_small_cluster_is_kept(weights, n, rare):
    X, _ = blobs(n)
    X[:rare] = np.random.default_rng(1).normal(size=(rare, 2)) + np.array([3, 10])
    model = fit(X, 8, weight_concentration_prior=1e-3, **weights)
    assert n_used(model) == 3
    assert np.flatnonzero(model.predict(X) == 2).tolist() == list(range(rare))


def test_overlapping_clusters_are_kept():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(20_000, 1)) + 2 * (rng.random((20_000, 1)) < 0.2)
    np.testing.assert_allclose(fit(X, 5).weights_, [0.8, 0.2, 0, 0, 0], atol=0.03)


@pytest.mark.parametrize(
    ("scale", "offset", "dtype"), [(1e-6, 0, "f8"), (1, 1.7e9, "f8"), (1, 1e4, "f4")]
)
def test_units_and_offsets_do_not_matter(kind, scale, offset, dtype):
    X = blobs()[0][100:]
    X = np.delete(X, np.s_[:100:2], axis=0)
    plain = fit(X, covariance_type=kind)
    moved = fit((X * scale + offset).astype(dtype), covariance_type=kind)
    assert moved.means_.dtype == dtype
    assert_near(moved.weights_, plain.weights_, 1e-3)
    assert_near(moved.covariances_ / scale**2, plain.covariances_, 1e-3)


def test_a_noise_column_in_large_units():
    X, labels = blobs()
    assert same_partition(fit(X * [1, 1000]).predict(X * [1, 1000]), labels) > 0.99


@pytest.mark.parametrize("dependent", [False, True])
def test_columns_that_tell_nothing(dependent):
    X, _ = blobs()
    extra = np.outer(X.sum(axis=1), [1e6, -2, 3]) if dependent else np.full((600, 3), 7.0)
    wide = np.column_stack([X, extra])
    with pytest.warns(FitWarning, match="column 2"):
        model = fit(wide)
    assert model.converged_
    assert same_partition(model.predict(wide), fit(X).predict(X)) > 0.995


def test_more_columns_than_rows():
    X, unseen = np.random.default_rng(0).normal(size=(2, 20, 50))
    with pytest.warns(FitWarning, match="too few"):
        model = fit(X, 2)
    assert model.score(unseen) > -150


def test_a_stray_row_is_named():
    with pytest.warns(FitWarning, match="Row 600 "):
        fit(np.vstack([blobs()[0], [1e4, 1e4]]))


def test_missing_cells_leave_no_bias():
    X = np.random.default_rng(0).multivariate_normal([0, 0], [[1, 0.9], [0.9, 1]], 2000)
    X[X[:, 0] > 0, 1] = np.nan
    model = fit(X, 3)
    assert n_used(model) == 1
    assert np.abs([model.means_[0], model.mean_prior_]).max() < 0.08


def test_weights_count_as_repeats(kind):
    X, _ = blobs(200)
    times = np.random.default_rng(0).integers(4, size=200)
    weighted = fit(X, sample_weight=times, covariance_type=kind)
    repeated = fit(X.repeat(times, axis=0), covariance_type=kind)
    assert weighted.history_[-1] == pytest.approx(repeated.history_[-1], abs=1e-3)
    assert_near(weighted.means_, repeated.means_, 1e-3)


def test_assigned_parameters_are_used():
    X, _ = blobs()
    model = fit(X, 2)
    model.weights_, model.means_ = np.array([0.0, 1.0]), model.means_ + 50
    rows, labels = model.sample(500)
    assert labels.all()
    assert model.predict(X + 50).all()
    assert model.score(rows) == pytest.approx(-np.log(2 * np.pi) - 1, abs=0.2)


@pytest.mark.parametrize("n", [300, 30_000])
def test_interruptions(n):
    X, seen = blobs(n)[0], []
    model = fit(X, callback=lambda step: seen.append(step) or len(seen) == 3)
    assert (model.stop_reason_, len(seen)) == ("callback", 3)
    assert model.log_likelihood_ == pytest.approx(model.score(X) * n)
    assert fit(X, max_time=0).stop_reason_ == "max_time"


def test_threads_do_not_change_the_result():
    X, _ = blobs(9000)
    one, two = (fit(X, 2, n_init=1, n_threads=count) for count in (1, 2))
    np.testing.assert_array_equal(one.means_, two.means_)


@pytest.mark.parametrize(
    "setting",
    [
        {"weight_concentration_prior_type": "uniform"},
        {"weight_concentration_prior": 0},
        {"mean_precision_prior": np.nan},
        {"degrees_of_freedom_prior": 1},
        {"mean_prior": [0, 0, 0]},
        {"covariance_prior": [[1, 2], [2, 1]]},
    ],
)
def test_a_bad_prior_is_named(setting):
    with pytest.raises(ValueError, match=next(iter(setting))):
        fit(blobs(20)[0], **setting)


@pytest.mark.parametrize("apart", [100, 1e4])
def test_tight_clusters_far_apart_keep_their_variances(kind, apart):
    X = blobs(apart=apart)[0]
    model = BayesianGaussianMixture(n_components=5, covariance_type=kind, random_state=0).fit(X)
    assert (model.weights_ > 0.01).sum() == 2
    variances = (
        np.diagonal(model.covariances_, 0, -2, -1)
        if kind in ("full", "tied")
        else model.covariances_
    )
    np.testing.assert_allclose(variances[:2], 1, atol=0.25)
    before = model.history_[-1]
    assert model.set_params(warm_start=True).fit(X).history_[-1] == pytest.approx(before)
