"""Ordinary inputs that could break a family: odd units, flat columns, far rows, hidden spikes."""

import numpy as np
import pytest
from family_cases import make
from helpers import blobs, same_partition
from scipy import stats

from emcore import FitWarning, Mixture
from emcore import families as F


def fit(family, K, X, y=None, settings=None, **keywords):
    return Mixture(family, K, random_state=0, **(settings or {})).fit(X, y, **keywords)


@pytest.mark.parametrize("name", ["student", "lognormal", "exponential", "gamma", "regression"])
def test_the_same_fit_in_any_unit(name):
    case, unit = make(name, d=2), np.array([1e-6, 1e6])
    plain = case.fit(Mixture(case.family, 2, random_state=0))
    case.X, case.y = case.X * unit, None if case.y is None else case.y * unit
    scaled = case.fit(Mixture(case.family, 2, random_state=0))
    assert scaled.log_likelihood_ == pytest.approx(plain.log_likelihood_, abs=1e-3)


@pytest.mark.parametrize(
    ("name", "extra", "message"),
    [
        ("student", lambda X: 3 + 0 * X[:, 0], "constant in column 2"),
        ("student-diag", lambda X: 3 + 0 * X[:, 0], "constant in column 2"),
        ("student", lambda X: 1e6 * X.sum(axis=1), "column 2 is a linear combination"),
        ("gamma", lambda X: 3 + 0 * X[:, 0], "constant in column 2"),
    ],
)
def test_a_redundant_column_is_named_and_changes_nothing_else(name, extra, message):
    case = make(name, d=2)
    plain = case.fit(Mixture(case.family, 2, random_state=0))
    with pytest.warns(FitWarning, match=message):
        wide = fit(case.family, 2, np.c_[case.X, extra(case.X)])
    assert not wide.degenerate_.any()
    key = "dofs" if "student" in name else "weights"
    np.testing.assert_allclose(np.sort(wide.params_[key]), np.sort(plain.params_[key]), rtol=1e-2)


def test_a_dependent_predictor_is_named():
    case = make("regression", d=1)
    with pytest.warns(FitWarning, match="column 2 is a linear combination.*not determined"):
        wide = fit(case.family, 2, np.c_[case.X, case.X.sum(axis=1)], case.y)
    assert wide.log_likelihood_ == pytest.approx(
        fit(case.family, 2, case.X, case.y).log_likelihood_
    )


@pytest.mark.parametrize("fixed", [None, {"intercepts": {0: 0}, "coefficients": {0: 0}}])
def test_an_offset_in_a_predictor(fixed):
    rng = np.random.default_rng(0)
    x = rng.normal(size=2000)
    y = 2 * x * (np.arange(2000) % 2) + 0.3 * rng.normal(size=2000)
    plain, moved = (fit(F.LinearRegression(), 2, X, y, {"fixed": fixed}) for X in (x, x + 1.7e9))
    assert moved.log_likelihood_ == pytest.approx(plain.log_likelihood_, abs=0.01)


def test_exact_lines_are_sound():
    x = np.linspace(0, 1, 200)
    model = fit(F.LinearRegression(), 2, x, np.where(np.arange(200) % 2, 2 * x, 3 - x))
    np.testing.assert_allclose(np.sort(model.coefficients_.ravel()), [-1, 2])
    assert not model.degenerate_.any()


def test_censored_rows_do_not_hide_a_spike():
    rng = np.random.default_rng(4)
    X = rng.normal(size=(1000, 2))
    y = X.sum(axis=1) + rng.normal(size=1000)
    limit = np.quantile(y, 0.8)
    model = fit(F.LinearRegression(), 2, X, np.maximum(y, limit), censored=-1 * (y < limit))
    assert model.covariances_.min() > 1e-4


@pytest.mark.parametrize(("far", "response"), [(1e6, np.nan), (1e12, np.nan), (-1e9, 0)])
def test_a_far_predictor_in_a_row_that_says_nothing(far, response):
    rng = np.random.default_rng(0)
    x = rng.normal(size=1000)
    y = rng.poisson(np.exp(1 + 0.5 * x)) * 1.0
    expected = fit(F.PoissonRegression(), 1, x[1:], y[1:])
    x[0], y[0] = far, response
    model = fit(F.PoissonRegression(), 1, x, y)
    assert model.log_likelihood_ == pytest.approx(expected.log_likelihood_)


@pytest.mark.parametrize("accelerate", [False, True])
def test_a_newton_step_that_is_too_long_is_halved(accelerate):
    rng = np.random.default_rng(0)
    x = rng.lognormal(0, 3, 5000)
    y = rng.poisson(np.exp(12 * x / x.max()))
    settings = {"init": {"intercepts": -3, "coefficients": 0}, "accelerate": accelerate}
    model = fit(F.PoissonRegression(), 1, x, y, settings)
    assert model.n_iter_ < 100
    assert (np.diff(model.history_) > -1e-6).all()
    assert model.coefficients_.item() * x.max() == pytest.approx(12, abs=0.05)


def test_a_row_of_no_weight_does_not_widen_the_noise():
    X = blobs()[0]
    X[:60] = np.random.default_rng(0).uniform(-20, 20, (60, 2))
    expected = fit(F.Gaussian(), 2, X[1:], settings={"noise": True})
    X[0] = 1e6
    model = fit(F.Gaussian(), 2, X, settings={"noise": True}, sample_weight=np.arange(600) > 0)
    assert model.log_likelihood_ == pytest.approx(expected.log_likelihood_)
    with pytest.raises(ValueError, match="column 2 is a linear combination"):
        fit(F.Gaussian(), 2, np.c_[X, 2 * X[:, 0]][1:], settings={"noise": True})


def test_huge_counts():
    rng = np.random.default_rng(0)
    X = np.rint(rng.gamma(5, np.repeat([1e11, 1e13], 200)))
    counts, amounts = fit(F.NegativeBinomial(), 2, X), fit(F.Gamma(), 2, X)
    assert counts.log_likelihood_ == pytest.approx(amounts.log_likelihood_, abs=1e-4)
    with pytest.raises(ValueError, match="from 0 to 1e9"):
        fit(F.Poisson(), 1, X)
    X = rng.poisson(np.repeat([9e8, 9.002e8], 200))
    model = fit(F.Poisson(), 2, X)
    logs = stats.norm.pdf(X[:, None], model.rates_.T, model.rates_.T**0.5) @ model.weights_
    assert model.log_likelihood_ == pytest.approx(np.log(logs).sum(), abs=0.02)


def test_words_that_a_sample_missed_do_not_lock_documents_out():
    rng = np.random.default_rng(0)
    topics = 0.5 * rng.dirichlet(np.full(300, 0.1), 2) + 0.5 * rng.dirichlet(np.full(300, 0.2))
    z = np.arange(16_000) % 2
    X = rng.multinomial(12, topics[z])
    model = fit(F.Multinomial(), 2, X)
    start = {"weights": "equal", "probs": 0.999 * topics + 0.001 / 300}
    assert (
        model.log_likelihood_
        > fit(F.Multinomial(), 2, X, None, {"init": start}).log_likelihood_ - 1
    )
    assert same_partition(model.predict(X), z) > 0.99
