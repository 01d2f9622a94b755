"""Ordinary data that leads other tools astray."""

import warnings

import numpy as np
import pandas as pd
import pytest
from helpers import (
    assert_near,
    blobs,
    parameters_of,
    random_mixture,
    same_partition,
    started_at,
    unconverged,
)
from scipy.stats import norm
from sklearn.datasets import load_breast_cancer, load_digits
from sklearn.metrics import adjusted_rand_score

from emcore import FitWarning, GaussianMixture

X, LABELS = blobs()
ignore_advice = pytest.mark.filterwarnings("ignore::emcore.FitWarning")


def fit(X, K=2, kind="full", **settings):
    return GaussianMixture(K, covariance_type=kind, **{"random_state": 0} | settings).fit(X)


def variances(model):
    matrices = model.covariance_type in ("full", "tied")
    return model.covariances_.diagonal(0, -2, -1) if matrices else model.covariances_


@pytest.mark.parametrize(
    ("unit", "offset", "dtype"),
    [(1e-6, 0, "f8"), (1, 1.7e9, "f8"), (1, 1e4, "f4"), (1e-20, 0, "f4")],
)
def test_any_unit_or_offset(kind, unit, offset, dtype):
    moved = (X * unit + offset).astype(dtype)
    model = fit(moved, kind=kind)
    assert same_partition(model.predict(moved), LABELS) > 0.99
    np.testing.assert_allclose(
        np.sort(variances(model), None) / unit**2, np.sort(variances(fit(X, kind=kind)), None), 2e-3
    )


@pytest.mark.parametrize("kind", ["full", "tied", "diag"])
def test_a_noise_column_in_large_units(kind):
    wide = X * [1, 1000]
    assert same_partition(fit(wide, kind=kind).predict(wide), LABELS) > 0.99


@pytest.mark.parametrize("apart", [1e4, 1e9, 1e12])
def test_tight_clusters_far_apart_keep_their_variances(kind, apart):
    far = blobs(apart=0)[0] + apart * LABELS[:, None]
    np.testing.assert_allclose(variances(fit(far, kind=kind)), 1, rtol=0.2)


@pytest.mark.parametrize("share", [0.5, 0.05])
def test_a_tight_cluster_beside_a_wide_one_is_sound(kind, share):
    tight = np.arange(600) < 600 * share
    data = blobs(apart=0)[0] * np.where(tight, 1e-3, 1)[:, None] + 8 * tight[:, None]
    model = fit(data, kind=kind)
    assert same_partition(model.predict(data), tight) == 1
    if kind != "tied":
        assert variances(model).min() == pytest.approx(1e-6, rel=0.5)


def test_nearly_dependent_columns_keep_their_covariance():
    starts = np.random.default_rng(0).uniform(1.6e9, 1.7e9, 600)
    times = np.column_stack([starts, starts + 1000 + 100 * X[:, 1]])
    duration = fit(times, 1).covariances_[0] @ [-1, 1] @ [-1, 1]
    assert duration == pytest.approx(1e4 * X[:, 1].var(), rel=1e-3)


def test_the_objective_never_falls_in_small_units(kind):
    model = fit(blobs(apart=3)[0] * 1e-3, kind=kind)
    assert model.n_iter_ > 3
    assert np.diff(model.history_).min() > -1e-9


def test_the_lopsided_mixture_is_fitted_to_its_maximum():
    rng = np.random.default_rng(0)
    model = fit((rng.normal(size=20_000) + 2 * (rng.random(20_000) < 0.2))[:, None])
    assert model.weights_.max() == pytest.approx(0.8, abs=0.04)


@pytest.mark.parametrize("n_init", ["auto", 1])
@pytest.mark.parametrize("method", ["kmeans", "k-means++", "random", "random_from_data"])
def test_every_init_method_finds_the_blobs(kind, method, n_init):
    if n_init == 1 and method == "random_from_data":
        pytest.skip("one start from two rows of one blob may end at a true local maximum")
    model = fit(blobs(5000)[0], kind=kind, init_params=method, n_init=n_init)
    np.testing.assert_allclose(np.sort(model.means_[:, 0]), [0, 6], atol=0.1)


@ignore_advice
def test_too_many_components_for_few_rows_all_fit_and_are_marked():
    data = random_mixture(60, 10, 3, "full", distance=15.0)[0].astype("f4")
    for K in range(1, 21):
        model = fit(data, K)
        assert np.isfinite(model.score(data))
        assert np.isfinite(model.sample(20)[0]).all()
        assert model.degenerate_.any() == (K > 5) or K in (4, 5)


@ignore_advice
def test_spikes_on_rounded_values_are_marked_or_avoided():
    data = np.rint(np.random.default_rng(0).normal(size=(1000, 1)) * 1.5)
    models = [fit(data, K) for K in range(1, 9)]
    sound = [model for model in models if not model.degenerate_.any()]
    assert min(sound, key=lambda model: model.bic(data)).n_components == 1


@pytest.mark.parametrize("K", [1, 2, 3])
@pytest.mark.parametrize("n", [600, 100_000])
def test_a_stray_row_is_named(kind, K, n):
    data = blobs(n)[0]
    data[123] = 1e4
    with pytest.warns(FitWarning) as caught:
        fit(data, K, kind)
    assert any("Row 123 " in str(w.message) and "Student-t" in str(w.message) for w in caught)


@pytest.mark.parametrize("kind", ["full", "tied", "diag"])
def test_a_constant_column_changes_nothing(kind):
    table = pd.DataFrame({"a": X[:, 0], "year": 2024.1, "b": X[:, 1]})
    with pytest.warns(FitWarning, match="constant in column 'year'"):
        model = fit(table, kind=kind)
    without = fit(X, kind=kind)
    assert same_partition(model.predict(table), without.predict(X)) == 1
    assert model.score(table) == pytest.approx(without.score(X))
    assert not model.degenerate_.any()


def test_a_constant_column_is_named_in_a_spherical_fit():
    with pytest.warns(FitWarning, match="constant in column 2"):
        fit(np.column_stack([X, np.ones(600)]), kind="spherical")


def test_a_column_that_varies_in_one_row_of_many_is_not_constant():
    data = np.column_stack([blobs(50_000)[0], np.arange(50_000) % 9973 == 5]) * 1e-3
    assert fit(data, 1).covariances_[0, 2, 2] == pytest.approx(data[:, 2].var())


@pytest.mark.parametrize("kind", ["full", "tied"])
@pytest.mark.parametrize("dtype", ["f8", "f4"])
def test_a_column_that_is_the_sum_of_two_others(kind, dtype):
    data = (np.column_stack([X, X.sum(axis=1)]) * 1e6).astype(dtype)
    with pytest.warns(FitWarning, match="column 2 is a linear combination of column 0, column 1"):
        model = fit(data, kind=kind)
    assert same_partition(model.predict(data), fit(X, kind=kind).predict(X)) == 1
    assert model.converged_
    assert not model.degenerate_.any()


@pytest.mark.parametrize("repeats", [2, 100])
def test_more_components_than_distinct_rows(kind, repeats):
    points = np.array([[5, 5], [6, 9], [9, 4]], "f4")
    with pytest.warns(FitWarning) as caught:
        model = fit(np.repeat(points, repeats, axis=0), 5, kind)
    assert any("empty" in str(w.message) for w in caught)
    np.testing.assert_allclose(np.sort(model.weights_), [0, 0, 1 / 3, 1 / 3, 1 / 3], atol=1e-6)
    assert model.degenerate_.all()
    assert model.score_samples([[0, 0], [7, 6]]).max() < -1e5
    rows = model.sample(200)[0]
    assert np.abs(rows[:, None] - points).sum(axis=2).min(axis=1).max() < 0.01


@ignore_advice
def test_all_rows_the_same(kind):
    model = fit(np.full((50, 2), 3.0), 2, kind)
    np.testing.assert_array_equal(model.means_, 3)
    assert sorted(model.weights_) == [0, 1]


@pytest.mark.parametrize("K", [1, 2])
@pytest.mark.parametrize("kind", ["full", "tied"])
def test_more_columns_than_rows(kind, K):
    data = np.random.default_rng(0).normal(size=(520, 50))
    with pytest.warns(FitWarning, match="20 rows are too few .* regularised"):
        model = fit(data[:20], K, kind)
    assert model.score(data[20:]) > 1.6 * norm.logpdf(data).sum(axis=1).mean()


@ignore_advice
def test_a_toy_with_too_few_rows_is_still_clustered(kind):
    toy = [[1, 2], [1, 4], [1, 0], [10, 2], [10, 4], [10, 0]]
    assert same_partition(fit(toy, kind=kind).predict(toy), [0, 0, 0, 1, 1, 1]) == 1


def test_starts_that_collapse_do_not_end_the_fit():
    data = np.concatenate([X[:60], np.full((4, 2), 4.0)])
    model = fit(data, 3, n_init=20, reg_covar=0)
    assert {"collapsed", "best"} <= {restart.fate for restart in model.restarts_}
    assert not model.degenerate_.any()
    for n_init in 20, "auto":
        with pytest.raises(ValueError, match="Every start collapsed"):
            fit(X * [1, 0], 2, n_init=n_init, reg_covar=0)


def test_given_means_get_their_own_weights_and_covariances():
    data = np.concatenate([X[LABELS == 0], X[LABELS == 1][:100] * [1, 3]])
    for order in [0, 1], [1, 0]:
        model = fit(data, means_init=np.array([[0, 0], [6, 0]])[order], max_iter=0)
        np.testing.assert_allclose(model.weights_, np.array([0.75, 0.25])[order], atol=0.01)
        spread = np.array([data[:300, 1].var(), data[300:, 1].var()])
        np.testing.assert_allclose(variances(model)[:, 1], spread[order], rtol=0.1)


def test_no_iterations_from_given_parameters_is_that_model(kind):
    data, parameters = random_mixture(100, 3, 2, kind)
    model = started_at(parameters, kind, max_iter=0).fit(data)
    for actual, given in zip(parameters_of(model), parameters, strict=True):
        assert_near(actual, given, 1e-12)


@pytest.mark.parametrize("reg_covar", ["auto", 1e-6])
def test_a_start_a_billion_standard_deviations_away(kind, reg_covar):
    model = fit(X + 1.7e9, 1, kind, means_init=[[0, 0]], reg_covar=reg_covar)
    assert model.score(X + 1.7e9) == pytest.approx(fit(X, 1, kind).score(X), rel=1e-6)


@pytest.mark.parametrize(
    "data",
    [
        np.exp(10 * np.random.default_rng(0).normal(size=(1000, 2))),
        10 ** -np.linspace(0, 250, 600)[:, None],
        np.random.default_rng(0).standard_cauchy((1000, 3)),
        np.random.default_rng(0).integers(0, 2, (500, 4)),
    ],
    ids=["log-normal", "p-values", "cauchy", "binary"],
)
def test_data_that_is_far_from_gaussian(kind, data):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FitWarning)
        model = fit(data, 5, kind)
    assert model.log_likelihood_ > fit(data, 1, kind, means_init=data[:1]).log_likelihood_


def test_repeated_sentinels_are_named_together(kind):
    data = X.copy()
    data[[5, 400]] = 9999
    with pytest.warns(FitWarning) as caught:
        fit(data, kind=kind)
    assert any("Rows [5, 400] lie far" in str(w.message) for w in caught)


def test_ordinary_tails_and_small_clusters_are_no_strays(kind):
    fit(load_breast_cancer().data, kind=kind)
    model = fit(np.concatenate([X, X[:12:2] + 1e4]), 3, kind)
    assert model.weights_.min() == pytest.approx(6 / 606)


@pytest.mark.parametrize("kind", ["full", "diag"])
def test_columns_that_are_mostly_zero_do_not_decide_the_clusters(kind):
    digits = load_digits()
    with pytest.warns(FitWarning, match="tied values"):
        model = fit(digits.data, 10, kind)
    assert adjusted_rand_score(digits.target, model.predict(digits.data)) > 0.4


def test_a_sound_fit_beats_spikes_on_a_binary_column():
    data = np.column_stack([X, np.random.default_rng(0).integers(0, 2, 600)])
    for seed in range(5):
        model = fit(data, random_state=seed)
        assert not model.degenerate_.any()
        assert variances(model)[:, 2].min() > 0.2


@ignore_advice
@unconverged
@pytest.mark.parametrize("n_init", ["auto", 3])
def test_the_objective_never_falls_where_covariances_are_ill_conditioned(n_init):
    model = fit(np.exp(3 * np.random.default_rng(2).normal(size=(200, 30))), 3, n_init=n_init)
    assert np.all(np.diff(model.history_) > -1e-6)
    assert model.stop_reason_ != "max_iter"
