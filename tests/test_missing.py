"""Missing values: the ways to write them, imputation, and conditional and marginal mixtures."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from family_cases import NAMES, full, make
from helpers import blobs, parameters_of, random_mixture, same_partition, started_at, unconverged
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from emcore import GaussianMixture, Mixture
from emcore import families as F


def punctured(X, share=0.2, seed=0):
    return np.where(np.random.default_rng(seed).random(X.shape) < share, np.nan, X)


X = punctured(blobs()[0])


@pytest.mark.parametrize(
    "convert",
    [
        lambda X: np.ma.masked_equal(np.nan_to_num(X, nan=-999), -999),
        lambda X: pd.DataFrame(X, dtype="Float64"),
        lambda X: pd.DataFrame(X).astype(object).where(~np.isnan(X), pd.NA),
        lambda X: pl.DataFrame(X, orient="row").fill_nan(None),
        lambda X: np.where(np.isnan(X), None, X).tolist(),
    ],
)
@pytest.mark.parametrize("model", [GaussianMixture(2), Mixture(F.Gaussian(), 2)], ids=repr)
def test_every_way_to_write_a_gap(convert, model):
    expected = GaussianMixture(2, random_state=0).fit(X)
    model.set_params(random_state=0).fit(convert(X))
    assert model.log_likelihood_ == pytest.approx(expected.log_likelihood_, abs=1e-5)
    filled = np.asarray(model.impute(convert(X)), dtype=float)
    np.testing.assert_allclose(filled, expected.impute(X), atol=1e-3)


def test_missing_at_random_leaves_no_bias():
    X = np.random.default_rng(0).multivariate_normal([0, 0], [[1, 0.9], [0.9, 1]], 20_000)
    X[X[:, 0] > 0, 1] = np.nan
    model = GaussianMixture().fit(X)
    assert np.nanmean(X[:, 1]) < -0.6
    np.testing.assert_allclose(model.means_, 0, atol=0.03)
    np.testing.assert_allclose(model.covariances_[0], [[1, 0.9], [0.9, 1]], atol=0.04)


@pytest.mark.parametrize(("unit", "offset"), [(1e-6, 0), (1, 1.7e9), (np.array([1e4, 1e-4]), 0)])
def test_units_and_offsets_do_not_matter(unit, offset):
    plain, moved = (GaussianMixture(2, random_state=0).fit(Z) for Z in (X, X * unit + offset))
    assert same_partition(plain.predict(X), moved.predict(X * unit + offset)) > 0.995
    jacobian = (~np.isnan(X) * np.log(unit)).sum()
    assert moved.log_likelihood_ + jacobian == pytest.approx(plain.log_likelihood_, abs=1e-3)


@unconverged
@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.usefixtures("level")
def test_one_gap_in_many_rows_is_noticed(kind, dtype):
    big, start = random_mixture(30_001, 5, 3, kind)
    big = big.astype(dtype)
    big[21_234, 4] = np.nan
    model = started_at(start, kind, max_iter=1).fit(big)
    expected = model.marginal(range(4)).score_samples(big[[21_234], :4])
    assert model.score_samples(big)[21_234] == pytest.approx(expected[0], rel=1e-5)
    assert np.isfinite(model.covariances_).all()


def test_a_column_seen_in_few_rows():
    big = blobs(40_000)[0]
    big[np.arange(40_000) % 997 > 0, 1] = np.nan
    model = GaussianMixture(2, covariance_type="diag", random_state=0).fit(big)
    np.testing.assert_allclose(np.sort(model.means_[:, 0]), [0, 6], atol=0.05)
    assert (model.covariances_[:, 1] > 0.3).all()


@unconverged
@given(st.integers(0, 10**6), st.integers(1, 70), st.floats(0.05, 0.9))
def test_one_step_is_the_textbook_one(seed, d, share):
    rows, (weights, means, covariances) = random_mixture(3 * d + 30, d, 1, "full", seed=seed)
    rows, mean, spread = punctured(rows, share, seed), means[0], covariances[0]
    rows[0] = mean + 1
    filled, extra = np.where(np.isnan(rows), mean, rows), np.zeros((d, d))
    for row, m in zip(filled, np.isnan(rows), strict=True):
        slopes = np.linalg.solve(spread[~m][:, ~m], spread[~m][:, m]).T
        row[m] += slopes @ (row - mean)[~m]
        extra[np.ix_(m, m)] += spread[m][:, m] - slopes @ spread[~m][:, m]
    start = (weights, means, covariances)
    model = started_at(start, "full", max_iter=1, accelerate=False, reg_covar=0).fit(rows)
    np.testing.assert_allclose(model.means_[0], filled.mean(axis=0), atol=1e-10)
    expected = np.cov(filled.T, bias=True) + extra / len(rows)
    np.testing.assert_allclose(model.covariances_[0], expected, atol=1e-10)
    imputed = GaussianMixture.from_parameters(*start).impute(rows)
    np.testing.assert_allclose(imputed, filled, atol=1e-10)


@pytest.mark.parametrize("name", [n for n in NAMES if "sparse" not in n and "categ" not in n])
def test_draws_have_the_imputed_means_and_variances(name):
    case = make(name, d=5 if name == "bernoulli" else 3, gaps=0.2)
    fixed = {"dofs": 12} if "student" in name else None
    model = case.fit(Mixture(case.family, 2, n_init=1, fixed=fixed, random_state=0))
    target = case.X if case.y is None else case.y
    partial = np.isnan(target).any(axis=1) & ~np.isnan(target).all(axis=1)
    if case.y is not None:
        partial &= ~np.isnan(case.X).any(axis=1)
    rows = np.flatnonzero(partial)[:8].repeat(4000)
    case.X, case.y = case.X[rows], None if case.y is None else case.y[rows]
    case.per_row = {key: value[rows] for key, value in case.per_row.items()}
    mean, variance, drawn = (
        case.call(model.impute, what=what, random_state=0).reshape(8, 4000, -1)
        for what in ("mean", "variance", "draw")
    )
    gaps = np.isnan(target[rows[::4000]])
    np.testing.assert_array_equal(drawn[:, 0][~gaps], target[rows[::4000]][~gaps])
    assert not variance[:, 0][~gaps].any()
    gaps &= model.family_.numeric
    errors, spread = (drawn - mean).swapaxes(0, 1)[:, gaps], variance[:, 0][gaps]
    assert (np.abs(errors.mean(axis=0)) < 5 * np.sqrt(spread / 4000)).all()
    assert (np.abs((errors**2).mean(0) - spread) < 6 * (errors**2).std(0) / 4000**0.5).all()


@pytest.mark.parametrize("library", [pd, pl])
def test_a_mixed_table_keeps_its_form(library):
    z = np.arange(300) % 2
    columns = {
        "note": ["x"] * 300,
        "colour": [None if i % 7 == 0 else ["red", "blue"][k] for i, k in enumerate(z)],
        "size": np.where(np.arange(300) % 11 == 3, np.nan, blobs(300)[0][:, 0] + 9 * z),
    }
    table = library.DataFrame(columns)
    if library is pd:
        table = table.astype({"colour": pd.CategoricalDtype(["red", "blue"], ordered=True)})
        table.index = table.index[::-1] + 5
    family = F.Product(body=(F.Gaussian(), "size"), look=(F.Categorical(), "colour"))
    model = Mixture(family, 2, random_state=0).fit(table)
    filled = model.impute(table)
    assert list(filled.columns) == list(columns)
    assert filled["colour"].dtype == table["colour"].dtype
    both = (np.arange(300) % 7 == 0) & np.isnan(columns["size"])
    assert (np.array(filled["colour"].to_list()) == np.array(["red", "blue"])[z])[~both].all()
    np.testing.assert_allclose(filled["size"].to_numpy()[~both], 15 * z[~both], atol=4)
    assert library is pl or filled.index.equals(table.index)
    assert np.isnan(table["size"].to_numpy()).any()
    assert model.categories_ == {"colour": ["blue", "red"]}

    drawn, _ = model.sample(50)
    assert isinstance(drawn, library.DataFrame)
    assert list(drawn.columns) == ["colour", "size"]
    blue = model.condition({"colour": "blue"})
    assert blue.weights_ @ blue.body_means_[:, 0] == pytest.approx(15, abs=0.3)


@unconverged
@pytest.mark.parametrize(
    "name",
    [n for n in NAMES if not any(w in n for w in ("regr", "loglin", "multi", "cens"))
     and n != "binomial"],
)  # fmt: skip
@pytest.mark.parametrize("noise", [False, True])
def test_the_joint_is_the_marginal_times_the_conditional(name, noise):
    case = make(name, d=4)
    model = case.fit(Mixture(case.family, 2, noise=noise, n_init=1, max_iter=3, random_state=0))
    marginal = model.marginal([2, 0])
    hidden = case.X * [1, np.nan, 1, np.nan]
    scores = marginal.score_samples(case.X[:, [0, 2]])
    np.testing.assert_allclose(scores, model.score_samples(hidden), atol=1e-9)
    for row, score in zip(case.X[:3], scores, strict=False):
        rest = model.condition({0: row[0], 2: row[2]}).score_samples([row[[1, 3]]])
        assert score + rest[0] == pytest.approx(model.score_samples([row])[0], abs=1e-8)


def test_a_gaussian_mixture_conditions_by_name(kind):
    rows, start = random_mixture(200, 3, 2, kind)
    model = started_at(start, kind, max_iter=0).fit(pd.DataFrame(rows, columns=list("abc")))
    given_b = model.condition({"b": 0.7})
    assert given_b.feature_names_in_.tolist() == ["a", "c"]
    weights, means, covariances = parameters_of(model)
    matrices = full(covariances, kind, 2, 3)
    odds = weights * stats.norm.pdf(0.7, means[:, 1], matrices[:, 1, 1] ** 0.5)
    np.testing.assert_allclose(given_b.weights_, odds / odds.sum())
    slopes = matrices[:, 0, 1] / matrices[:, 1, 1]
    np.testing.assert_allclose(given_b.means_[:, 0], means[:, 0] + slopes * (0.7 - means[:, 1]))
    with pytest.raises(ValueError, match="no column 'z'"):
        model.marginal(["z"])
    with pytest.raises(ValueError, match="no column"):
        model.condition({"a": 0, "b": 0, "c": 0})


def test_expected_responses_of_new_rows():
    model = Mixture.from_parameters(
        F.LinearRegression(), [0.25, 0.75], intercepts=[0, 1], coefficients=[2, -1], covariances=1
    )
    np.testing.assert_allclose(model.impute([0, 4]), [0.75, 0.25 * 8 - 0.75 * 3])
