"""What `Mixture` accepts, and how it refuses the rest."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from family_cases import make
from helpers import blobs
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV

from emcore import GaussianMixture, Mixture
from emcore import families as F

COUNTS = np.random.default_rng(0).poisson(3, (50, 3)) + 1.0
ONES = np.ones(50)


def with_cell(value, X=COUNTS):
    X = X.copy()
    X[17, 2] = value
    return X


@pytest.mark.parametrize(
    ("family", "value"),
    [
        *((family, np.inf) for family in (F.Gaussian(), F.StudentT(), F.Gamma(), F.Poisson())),
        *((family, value) for value in (-1, 2.5) for family in
          (F.Poisson(), F.NegativeBinomial(), F.Multinomial(), F.Binomial(20))),
        (F.Binomial(20), 21), (F.Exponential(), -0.5), (F.Gamma(), 0), (F.LogNormal(), 0),
        (F.Product(a=(F.Gaussian(), "a"), b=(F.Poisson(), ["c", "b"])), 0.5),
    ],
    ids=repr,
)  # fmt: skip
@pytest.mark.usefixtures("level")
def test_a_value_outside_the_support_is_named_and_changes_nothing(family, value):
    good, bad = (pd.DataFrame(X, columns=list("abc")) for X in (COUNTS, with_cell(value)))
    model = Mixture(family).fit(good)
    before = model.score(good)
    for method in model.fit, model.predict, model.impute:
        with pytest.raises(ValueError, match=f"X has {value} in row 17, column 'c'"):
            method(bad)
    assert model.score(good) == before


def fit(family, X=COUNTS, y=None, K=2, per_row=None, **settings):
    return lambda: Mixture(family, K, **settings).fit(X, y, **(per_row or {}))


MISTAKES = {
    "2 in row 17, column 2, but Bernoulli": fit(F.Bernoulli(), with_cell(2, COUNTS * 0)),
    "-1 in row 17, column 2": fit(F.Multinomial(), sparse.coo_matrix(with_cell(-1))),
    "y has 0.5 in row 0": fit(F.PoissonRegression(), y=ONES / 2),
    "y has 49 rows": fit(F.LinearRegression(), y=ONES[1:]),
    "needs the responses": fit(F.LinearRegression()),
    "needs the number of trials": fit(F.Binomial()),
    "no column 'n'": fit(F.Binomial("n")),
    "trials has 2 columns": fit(F.Binomial(), per_row={"trials": COUNTS[:, :2]}),
    "censored has 2 in row 0": fit(F.Exponential(), per_row={"censored": 2 * ONES}),
    "censored on the same side": fit(F.Exponential(), per_row={"censored": ONES > 0}),
    "must be independent": fit(F.Gaussian(), per_row={"censored": np.arange(50) % 2}),
    r"labels\[0\] is 2": fit(F.Poisson(), per_row={"labels": 2 * ONES}),
    "Labels are component numbers": fit(F.Poisson(), per_row={"labels": ["a"] * 50}),
    "its weight is 0": fit(F.Poisson(), per_row={"labels": ONES}, fixed={"weights": [1, 0]}),
    "family must be an instance": fit(F.Poisson),
    "belongs to two parts": fit(F.Product(a=(F.Poisson(), [0, 1]), b=(F.Gamma(), 1))),
    "names 'means', but the parameters": fit(F.Poisson(), fixed={"means": 1}),
    "no starting value": fit(F.Poisson(), fixed=["rates"]),
    "names component 2": fit(F.Poisson(), fixed={"rates": {2: 1}}),
    "leaves the others nothing": fit(F.Poisson(), fixed={"weights": {0: 1}}),
    "All components share": fit(F.Gaussian("tied"), fixed={"covariances": {0: 1}}),
    r"init\['rates'\]\[0, 0\] is -1": fit(F.Poisson(), init={"rates": -1}),
    r"should have the shape \(2, 3\)": fit(F.Poisson(), init={"rates": [1, 2]}),
    "must be at least 1": fit(F.Poisson(), prior={"weights": 0.5}),
    "must be a pair": fit(F.Poisson(), prior={"rates": 2}),
    "no conjugate prior for 'shapes'": fit(F.Gamma(), prior={"shapes": (1, 1)}),
    "prior must be None": fit(F.Poisson(), prior=True),
    "algorithm must be": fit(F.Poisson(), algorithm="fuzzy"),
    "0 rows": fit(F.Poisson(), COUNTS[:0]),
    "n_samples >= n_components": fit(F.Poisson(), K=51),
    "0 categories in column 0": fit(F.Categorical(), ONES * np.nan),
    "name of a column": lambda: F.Exponential(censored=ONES > 0),
    "one list for each column": lambda: F.Categorical({"s": ["a"]}),
    "each once": lambda: F.Product(a=(F.Poisson(), [])),
    "not by a mask": fit(F.Product(a=(F.Poisson(), [False, True]))),
    "of the same name": fit(F.Poisson(), pd.DataFrame(COUNTS, columns=list("aab"))),
    "not LazyFrame": fit(F.Poisson(), pl.LazyFrame(COUNTS)),
    "no column left": fit(F.LinearRegression(response="y"), pd.DataFrame({"y": ONES})),
    "reads it from 'n'": fit(
        F.Binomial("n"), pd.DataFrame({"x": ONES, "n": 2}), per_row={"trials": ONES}
    ),
    "'rates' is missing": lambda: Mixture.from_parameters(F.Gamma(), [1], shapes=[1]),
    "sum to 1": lambda: Mixture.from_parameters(F.Multinomial(), [1], probs=[[0.5, 0.6]]),
    "2 columns for Poisson": lambda: fit(F.Poisson(), K=1)().predict(COUNTS[:, :2]),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_mistakes_are_named(message):
    with pytest.raises(ValueError, match=message):
        MISTAKES[message]()


def test_what_a_family_cannot_use_is_refused():
    with pytest.raises(TypeError, match="takes no censored="):
        Mixture(F.Poisson()).fit(COUNTS, censored=ONES)
    with pytest.raises(TypeError, match="only the Multinomial"):
        Mixture(F.Poisson()).fit(sparse.csr_array(COUNTS))
    with pytest.raises(NotFittedError):
        Mixture(F.Poisson()).predict(COUNTS)


@pytest.mark.parametrize(
    "convert",
    [
        lambda X: np.nan_to_num(X, nan=200) * np.where(np.isnan(X), np.nan, -0.5),
        lambda X: np.where(np.isnan(X), None, np.char.mod("level %g", X)),
        lambda X: np.ma.masked_equal(np.nan_to_num(X).astype(int), 0),
        lambda X: pd.DataFrame(X).astype("Int8"),
        lambda X: pd.DataFrame(X).astype("category"),
        lambda X: pd.DataFrame(X).astype("Int8").astype("string"),
        lambda X: pl.DataFrame(X, orient="row").fill_nan(None).cast(pl.String),
        lambda X: pl.DataFrame(X, orient="row"),
    ],
)
def test_categories_may_be_any_labels(convert):
    X = make("categorical", n=200, gaps=0.1).X
    expected = Mixture(F.Categorical(), 2, random_state=0).fit(X)
    model = Mixture(F.Categorical(), 2, random_state=0).fit(convert(X))
    assert model.log_likelihood_ == pytest.approx(expected.log_likelihood_, abs=1e-4)
    scores = model.score_samples(convert(X[:3]))
    np.testing.assert_allclose(scores, expected.score_samples(X[:3]), atol=1e-2)
    filled = model.impute(convert(X))
    assert model.score(filled) == pytest.approx(expected.score(expected.impute(X)), abs=1e-2)


def test_a_new_category_is_named_unless_it_was_listed():
    model = Mixture(F.Categorical()).fit([[1, 1], [3, 2]])
    with pytest.raises(ValueError, match="2 in row 1, column 0"):
        model.predict([[1, 1], [2, 1]])
    listed = Mixture(F.Categorical([[3, 2, 1], [1, 2]]), prior={"probs": 2}).fit([[1, 1], [1, 2]])
    np.testing.assert_allclose(listed.probs_[0], [[0.2, 0.2, 0.6], [0.5, 0.5, 0]])


@pytest.mark.parametrize("convert", [sparse.csr_matrix, sparse.csc_array, sparse.lil_matrix])
def test_sparse_counts_fit_as_dense_ones_do(convert):
    X = make("multinomial", d=40).X.astype(int)
    X[5] = 0
    dense, model = (Mixture(F.Multinomial(), 2, random_state=0).fit(Z) for Z in (X, convert(X)))
    assert model.log_likelihood_ == pytest.approx(dense.log_likelihood_)
    np.testing.assert_allclose(model.score_samples(convert(X)), model.score_samples(X), atol=1e-10)
    assert (model.sample(trials=[3, 9])[0].sum(axis=1) == [3, 9]).all()


def test_named_columns_serve_as_responses_trials_and_sides():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.integers(1, 9, (80, 4)), columns=["x", "y", "hits", "time"])
    table = table.assign(n=table.hits + 3, lost=table.time > 6)
    parts = {
        "line": (F.LinearRegression(response="y"), "x"),
        "aim": (F.Binomial(trials="n"), "hits"),
        "life": (F.Exponential(censored="lost"), "time"),
    }
    model = Mixture(F.Product(**parts)).fit(table)
    apart = [
        Mixture(F.LinearRegression()).fit(table.x, table.y),
        Mixture(F.Binomial()).fit(table.hits, trials=table.n),
        Mixture(F.Exponential()).fit(table.time, censored=table.lost),
    ]
    assert model.log_likelihood_ == pytest.approx(sum(m.log_likelihood_ for m in apart))
    assert model.score(table[table.columns[::-1]]) == pytest.approx(model.score(table))
    assert list(model.sample(X=table[["x", "n"]])[0].columns) == ["y", "hits", "time"]


def test_columns_in_another_order_are_refused():
    table = pd.DataFrame(COUNTS, columns=list("abc"))
    with pytest.raises(ValueError, match="was fitted to"):
        Mixture(F.Poisson()).fit(table).predict(table[list("bac")])


def test_edited_parameters_are_used_by_every_method():
    model = Mixture(F.Poisson()).fit(COUNTS[:, 0])
    model.rates_[:] = 50
    assert model.sample(500)[0].mean() == pytest.approx(50, rel=0.05)
    assert model.score([0]) == pytest.approx(-50)


def test_it_works_in_scikit_learns_tools():
    case = make("regression", n=150, d=1)
    model = Mixture(case.family, n_init=2, random_state=0)
    search = GridSearchCV(clone(model), {"n_components": [1, 2]}, cv=2).fit(case.X, case.y)
    assert search.best_params_ == {"n_components": 2}
    warm = search.best_estimator_.set_params(warm_start=True).fit(case.X, case.y)
    assert warm.n_iter_ <= 2


def test_the_gaussian_family_is_the_gaussian_mixture(kind):
    X = blobs()[0]
    one = GaussianMixture(2, covariance_type=kind, random_state=0).fit(X)
    other = Mixture(F.Gaussian(kind), 2, random_state=0).fit(X)
    np.testing.assert_array_equal(one.covariances_, other.covariances_)
