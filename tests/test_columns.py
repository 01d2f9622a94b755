"""Columns keep their identity and type through every method."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from helpers import blobs
from sklearn.model_selection import GridSearchCV

from emcore import GaussianMixture, Mixture
from emcore import families as F

X, Z = blobs(200)
RNG = np.random.default_rng(1)
TABLE = pd.DataFrame(
    {
        "a": X[:, 0],
        "y": np.where(Z, 2, -1) * X[:, 0] + 0.1 * X[:, 1],
        "time": RNG.exponential(1 + 9 * Z),
        "lost": RNG.random(200) < 0.3,
        "hits": RNG.binomial(8, 0.2 + 0.5 * Z),
        "n": 8 + Z,
        "kind": np.array(["s", "long"])[Z],
    }
)


def fit(family, X, y=None, K=2, **per_row):
    return Mixture(family, K, n_init=2, random_state=0).fit(X, y, **per_row)


def test_a_named_response_leaves_y_unused_and_may_be_absent():
    model = fit(F.LinearRegression(response="y"), TABLE[["a", "y"]], Z)
    np.testing.assert_allclose(np.sort(model.coefficients_.ravel()), [-1, 2], atol=0.05)
    expected = model.weights_ @ (model.intercepts_ + model.coefficients_[:, 0] * TABLE.a[0])
    assert model.impute(TABLE[["a"]]).y[0] == pytest.approx(expected.item())


def test_predictors_that_are_modelled_are_drawn_first():
    family = F.Product(line=(F.LinearRegression(response="y"), "a"), x=(F.Gaussian(), "a"))
    model = fit(family, TABLE)
    assert model.score(model.sample(2000)[0]) == pytest.approx(model.score(TABLE), abs=0.1)


@pytest.mark.parametrize("model", [GaussianMixture(), Mixture(F.Gaussian())], ids=repr)
def test_whole_numbers_as_column_names(model):
    table = pd.DataFrame(X, columns=[1, 2])
    first = model.fit(table).marginal(1)
    assert first.means_.item() == pytest.approx(X[:, 0].mean())
    assert first.marginal(1).means_.item() == first.means_.item()
    if isinstance(model, Mixture):
        with pytest.raises(ValueError, match="was fitted to"):
            model.score(table[[2, 1]])


def test_predictors_and_responses_are_checked():
    model = fit(F.LinearRegression(), TABLE[["a", "time"]], TABLE[["y", "hits"]])
    assert model.sample(X=TABLE[["a", "time"]].to_numpy())[0].shape == (200, 2)
    with pytest.raises(ValueError, match="3 columns"):
        model.sample(X=np.ones((5, 3)))
    with pytest.raises(ValueError, match="y has the columns"):
        model.score(TABLE[["a", "time"]], TABLE[["hits", "y"]])


@pytest.mark.parametrize(
    "query",
    [
        pd.DataFrame({"kind": [np.nan], "a": [6.0]}),
        pd.DataFrame({"kind": pd.Categorical([None], ["s"]), "a": [6.0]}),
        pl.DataFrame({"kind": [np.nan], "a": [6.0]}),
        pl.DataFrame({"kind": pl.Series([None], dtype=pl.Enum(["s"])), "a": [6.0]}),
        np.array([[np.nan, 6.0]]),
    ],
)
def test_a_column_gives_up_a_type_that_cannot_hold_its_label(query):
    family = F.Product(kind=(F.Categorical(), "kind"), size=(F.Gaussian(), "a"))
    model = fit(family, TABLE[["kind", "a"]])
    assert np.asarray(model.impute(query))[0].tolist() == ["long", 6.0]
    assert np.asarray(model.impute(query, what="variance")).dtype == float


def test_a_short_string_type_does_not_cut_a_label():
    model = fit(F.Categorical(), ["long", "long", "s"], K=1)
    assert model.impute(np.ma.masked_equal(["s", "?"], "?")).tolist() == ["s", "long"]


@pytest.mark.parametrize("library", [pd, pl])
def test_a_series_stays_a_series(library):
    filled = fit(F.Gaussian(), TABLE.a, K=1).impute(library.Series([1.0, None]))
    assert isinstance(filled, library.Series)
    assert filled.to_list() == pytest.approx([1, TABLE.a.mean()])


def test_a_warm_start_keeps_the_categories():
    model = fit(F.Categorical(), list("abc"), K=1).set_params(warm_start=True).fit(list("bcc"))
    np.testing.assert_allclose(model.probs_.ravel(), [0, 1 / 3, 2 / 3])


def test_censoring_and_trials_by_name_go_with_their_columns():
    family = F.Product(
        size=(F.Gaussian(), "a"),
        life=(F.Exponential(censored="lost"), "time"),
        aim=(F.Binomial("n"), "hits"),
    )
    model, row = fit(family, TABLE), TABLE[TABLE.lost][:1]
    assert model.marginal(["a", "time", "hits"]).score(TABLE) == pytest.approx(model.score(TABLE))
    given = row[["time", "lost", "hits", "n"]].iloc[0].to_dict()
    parts = model.marginal(["time", "hits"]).score(row) + model.condition(given).score(row)
    assert parts == pytest.approx(model.score(row))
    assert model.condition({"a": 0}).weights_.max() > 0.99


def test_trials_for_each_cell_of_a_sample():
    model = Mixture.from_parameters(F.Binomial(), [1], probs=[[1, 1]])
    np.testing.assert_array_equal(
        model.sample(trials=[[1, 2], [3, 4], [5, 6]])[0].ravel(), range(1, 7)
    )


def test_a_product_from_parameters_scores_its_own_sample():
    family = F.Product(a=(F.Poisson(), "n"), a_b=(F.Gaussian(), ["u", "v"]))
    model = Mixture.from_parameters(
        family, [1], a_rates=[1e-9], a_b_means=0 * X[:1], a_b_covariances=1
    )
    entropy = np.log(2 * np.pi * np.e)
    assert model.score(model.sample(4000)[0]) == pytest.approx(-entropy, abs=0.1)


def test_a_search_over_a_familys_settings():
    rows = X @ [[1, 1], [0, 0.1]]
    grid = {"family__covariance_type": ["diag", "full"]}
    search = GridSearchCV(Mixture(F.Gaussian()), grid, cv=2).fit(rows)
    assert search.best_estimator_.covariances_.shape == (1, 2, 2)
