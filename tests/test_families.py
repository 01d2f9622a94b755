"""Every built-in family against SciPy's densities, with and without gaps."""

import pickle
from copy import deepcopy

import numpy as np
import pytest
from family_cases import NAMES, make
from helpers import same_partition, unconverged
from scipy.special import logsumexp, softmax

from emcore import Mixture
from emcore.estimators.constraints import constrained
from emcore.models import mixture
from emcore.models.survey import Survey
from emcore.testing import check_family

every_family = pytest.mark.parametrize("name", NAMES)
with_and_without_gaps = pytest.mark.parametrize("gaps", [0, 0.2])
quiet = pytest.mark.filterwarnings("ignore::emcore.FitWarning")


def log_joint(case, params):
    return case.log_density(case, params) + np.log(params["weights"])


def total(case, params):
    return logsumexp(log_joint(case, params), axis=1).sum()


def rough_fit(case, K=2, **settings):
    return case.fit(Mixture(case.family, K, n_init=1, max_iter=2, random_state=0, **settings))


@quiet
@unconverged
@every_family
@pytest.mark.parametrize(
    ("n", "d", "K", "gaps"),
    [(97, 1, 1, 0.2), (500, 3, 5, 0.25), (430, 7, 3, 0), (110, 18, 2, 0.03)],
)
def test_densities_match_scipy(level, name, n, d, K, gaps):
    case = make(name, n, max(d, 2) if "multinomial" in name else d, max(K, 2), gaps)
    model = rough_fit(case, K)
    joint = log_joint(case, model.params_)
    scores = logsumexp(joint, axis=1)
    # SciPy's negative binomial loses digits where the dispersion is near 0.
    slack = 1e-4 if "nbinom" in name else 1e-8
    np.testing.assert_allclose(case.call(model.score_samples), scores, rtol=1e-9, atol=slack)
    np.testing.assert_allclose(case.call(model.predict_proba), softmax(joint, 1), atol=slack)
    assert model.log_likelihood_ == pytest.approx(scores.sum(), rel=1e-10, abs=n * slack)


@every_family
@with_and_without_gaps
def test_the_default_fit_is_a_maximum_of_scipys_likelihood(name, gaps):
    case = make(name, d=5 if name == "bernoulli" else 3, gaps=gaps)
    model = case.fit(Mixture(case.family, 2, random_state=0))
    assert model.converged_
    assert not model.degenerate_.any()
    assert same_partition(case.call(model.predict), case.labels) > 0.85
    assert (np.diff(model.history_) > -1e-8).all()
    rng, params = np.random.default_rng(0), model.params_
    for key, value in params.items():
        factor = 1 + 2e-3 * rng.normal(size=value.shape)
        if key.endswith(("covariances", "scales")) and value.shape[-2:] in [(2, 2), (3, 3)]:
            factor = (factor + factor.swapaxes(-1, -2)) / 2
        for moved in value * factor, value / factor:
            if key == "weights" or np.allclose(value.sum(axis=-1), 1):
                moved /= moved.sum(axis=-1, keepdims=True)
            assert total(case, params | {key: moved}) < model.log_likelihood_ + 1e-5, key


@every_family
@with_and_without_gaps
def test_the_contract(name, gaps):
    case = make(name, n=1000, d=5 if name == "bernoulli" else 3, gaps=gaps)
    if gaps and case.y is not None:
        case.X = np.nan_to_num(case.X)
    check_family(case.family, case.X, case.y, **case.per_row)


@quiet
@unconverged
@every_family
@pytest.mark.parametrize(("prior", "noise"), [(None, False), ("auto", False), (None, True)])
def test_the_gradient_matches_differences(name, prior, noise):
    case = make(name, gaps=0.1)
    if noise and (case.per_row or "multinomial" in name):
        with pytest.raises(ValueError, match=r"[Nn]oise|sparse"):
            rough_fit(case, noise=True)
        return
    fitted = rough_fit(case, noise=noise, prior="auto", accelerate=False)
    table = fitted._table(fitted.family_, case.X, case.y, case.per_row)
    family, data = fitted._weighted(fitted.family_, table, None)
    model = mixture.Mixture(*constrained(family, Survey(data), 2, None, prior, {}))
    values = fitted.params_
    params = model.build(values.pop("weights"), values)
    stats, vector = data.total(model.expect, params), model.flatten(params)
    step = model.flatten(model.maximize(stats, params)) - vector

    def objective(at):
        moved = model.unflatten(at, params)
        return data.total(model.score, moved).log_likelihood + model.log_prior(moved)

    # Any monotone function of the step keeps covariances symmetric.
    for way in step, np.sign(step) * np.abs(step) ** 0.5:
        h = (1e-4 if name == "nbinom-large" else 1e-6) / np.abs(way).max()
        slope = (objective(vector + h * way) - objective(vector - h * way)) / (2 * h)
        assert model.gradient(stats, params, step) @ way == pytest.approx(slope, rel=2e-3, abs=1e-6)


@quiet
@unconverged
@every_family
def test_weights_are_repeats_and_threads_change_nothing(name):
    case = make(name, n=4000, gaps=0.1)
    if case.y is not None:
        # A row without predictors changes the path of EM, though not its end, with the centre.
        case.X = np.nan_to_num(case.X)
    times = np.random.default_rng(0).integers(4, size=4000)
    rows, repeated = np.repeat(np.arange(4000), times), deepcopy(case)
    repeated.X, repeated.y = case.X[rows], None if case.y is None else case.y[rows]
    repeated.per_row = {key: value[rows] for key, value in case.per_row.items()}
    settings = {"init": rough_fit(case).params_, "max_iter": 2, "tol": 0, "accelerate": False}
    one, three = (
        case.fit(Mixture(case.family, 2, n_threads=threads, **settings), sample_weight=times)
        for threads in (1, 3)
    )
    expected = repeated.fit(Mixture(case.family, 2, **settings))
    assert one.log_likelihood_ == three.log_likelihood_
    assert one.log_likelihood_ == pytest.approx(expected.log_likelihood_, rel=1e-7)


@quiet
@unconverged
@every_family
def test_a_model_survives_pickling_and_rebuilding(name):
    case = make(name, gaps=0.1)
    model = rough_fit(case)
    scores = case.call(model.score_samples)
    np.testing.assert_array_equal(
        case.call(pickle.loads(pickle.dumps(model)).score_samples), scores
    )
    family = model.family_ if name.startswith(("categorical", "product")) else case.family
    rebuilt = Mixture.from_parameters(family, **model.params_)
    np.testing.assert_allclose(case.call(rebuilt.score_samples), scores, atol=1e-10)


@unconverged
@pytest.mark.parametrize(
    ("name", "each"),
    {
        "gaussian": 9, "gaussian-tied": 6, "gaussian-diag": 6, "gaussian-spherical": 4,
        "student": 10, "lognormal": 9, "bernoulli": 3, "binomial": 3, "categorical": 9,
        "multinomial": 2, "poisson": 3, "nbinom": 6, "exponential": 3, "gamma": 6,
        "regression": 15, "regression-origin": 12, "loglinear": 9, "product": 9,
    }.items(),
)  # fmt: skip
def test_parameter_counts(name, each):
    case = make(name)
    model = rough_fit(case)
    assert model.n_parameters_ == 1 + 2 * each
    penalty = case.call(model.bic) + 2 * model.log_likelihood_
    assert penalty == pytest.approx(model.n_parameters_ * np.log(400))
