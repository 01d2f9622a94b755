"""Each family's EM steps against the textbook ones in `emcore.reference`."""

import family_cases
import numpy as np
import pytest
from helpers import unconverged

from emcore import Mixture, reference

pytestmark = unconverged


def codes(X):
    """The cases' categories are 1, 3, 5 and 7."""
    return (X - 1) / 2


def product(case):
    return reference.Product(
        size=reference.Gaussian(case.X[:, :2]),
        kind=reference.Categorical(codes(case.X[:, 2:3])),
        visits=reference.Poisson(case.X[:, 3:]),
    )


TWINS = {
    "gaussian": lambda case: reference.Gaussian(case.X),
    "gaussian-tied": lambda case: reference.Gaussian(case.X, "tied"),
    "gaussian-diag": lambda case: reference.DiagonalGaussian(case.X),
    "gaussian, gaps": lambda case: reference.GaussianWithGaps(case.X),
    "gaussian-censored": lambda case: reference.CensoredNormal(case.X, case.per_row["censored"]),
    "student": lambda case: reference.StudentT(case.X),
    "bernoulli": lambda case: reference.Bernoulli(case.X),
    "binomial": lambda case: reference.Binomial(case.X, case.per_row["trials"]),
    "categorical": lambda case: reference.Categorical(codes(case.X)),
    "categorical, gaps": lambda case: reference.Categorical(codes(case.X)),
    "multinomial": lambda case: reference.Multinomial(case.X),
    "multinomial-sparse": lambda case: reference.Multinomial(case.X),
    "poisson": lambda case: reference.Poisson(case.X),
    "nbinom": lambda case: reference.NegativeBinomial(case.X),
    "nbinom-large": lambda case: reference.NegativeBinomial(case.X),
    "exponential": lambda case: reference.Exponential(case.X),
    "gamma": lambda case: reference.Gamma(case.X),
    "lognormal": lambda case: reference.LogNormal(case.X),
    "regression": lambda case: reference.LinearRegression(case.X, case.y),
    "loglinear": lambda case: reference.PoissonRegression(case.X, case.y),
    "product": product,
}


def prepare(name, d, K):
    """The case, its reference, and a start from which EM has some way to go."""
    kind, _, gaps = name.partition(", ")
    case = family_cases.make(kind, d=d, K=K, gaps=0.2 if gaps else 0.0)
    rng = np.random.default_rng(1)
    labels = np.where(rng.random(len(case.labels)) < 0.3, rng.permutation(case.labels), case.labels)
    rough = Mixture(case.family, K, n_init=1, max_iter=10, random_state=0)
    return case, TWINS[name](case), case.fit(rough, labels=labels).params_


def fit(case, start, n_steps):
    K = len(start["weights"])
    return case.fit(Mixture(case.family, K, init=start, accelerate=False, tol=0, max_iter=n_steps))


def assert_same(case, model, twin, params, tolerance):
    assert model.params_.keys() == params.keys()
    for name, value in params.items():
        np.testing.assert_allclose(model.params_[name], value, tolerance, tolerance, err_msg=name)
    scores, resp = reference.posterior(twin, params)
    assert model.log_likelihood_ == pytest.approx(scores.sum(), rel=tolerance)
    np.testing.assert_allclose(case.call(model.score_samples), scores, tolerance, tolerance)
    np.testing.assert_allclose(case.call(model.predict_proba), resp.T, atol=tolerance)


@pytest.mark.parametrize("name", [name for name in TWINS if name != "loglinear"])
@pytest.mark.parametrize(("d", "K"), [(2, 2), (5, 3)])
def test_each_step_is_the_textbook_one(name, d, K):
    case, twin, start = prepare(name, d, K)
    params = start
    for n_steps in (1, 2, 3):
        params = reference.run(twin, params, 1)
        model = fit(case, start, n_steps)
        assert_same(case, model, twin, params, 1e-8)
    assert model.log_likelihood_ > reference.posterior(twin, start)[0].sum() + 1


@pytest.mark.parametrize("d", [1, 3])
def test_poisson_regression_ends_at_the_same_optimum(d):
    """emcore shortens Newton's step so that it is sure to gain, so the paths differ."""
    case, twin, start = prepare("loglinear", d, 2)
    assert_same(case, fit(case, start, 100), twin, reference.run(twin, start, 100), 1e-6)
