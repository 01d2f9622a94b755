"""The classes with hmmlearn's interface: its results, letters and monitor."""

import doctest
import inspect
import pickle

import numpy as np
import pandas as pd
import pytest
from hmmlearn_cases import CASES, KINDS, LENGTHS, D, K, M, build, parameters, rows
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning, NotFittedError

import emcore.hmm
from emcore.hmm import CategoricalHMM, ConvergenceMonitor, MultinomialHMM

hmmlearn = pytest.importorskip("hmmlearn.hmm")
STEPS = {"init_params": "", "n_iter": 4, "tol": -np.inf}


def both(case, **settings):
    """Ours and hmmlearn's, fitted from the same start."""
    X, start, settings = rows(case), parameters(case, 1), STEPS | settings
    ours = build(case, start, accelerate=False, **settings).fit(X, LENGTHS)
    if case.startswith("GaussianHMM"):
        settings = {"covars_prior": 0} | settings
    return ours, build(case, start, hmmlearn, **settings).fit(X, LENGTHS)


def assert_same(ours, theirs):
    for slot in ours._slots.values():
        name = "_covars_" if slot.name == "covariances" and "_covars_" in vars(ours) else slot[0]
        mine, other = getattr(ours, name), getattr(theirs, name)
        # hmmlearn repeats a spherical variance for each column.
        assert_allclose(mine, other[:, 0] if mine.ndim < other.ndim else other, 1e-8, 1e-10)
    assert_allclose(ours.monitor_.history, theirs.monitor_.history, 1e-10)
    assert ours.monitor_.iter == ours.n_iter_ == theirs.monitor_.iter


def priors(case):
    rng, (title, _, kind) = np.random.default_rng(2), case.partition("-")
    given = {"startprob_prior": np.array([2, 3, 1.5]), "transmat_prior": rng.uniform(1, 9, (K, K))}
    scale = parameters(case, 2).get("covars_")
    if title == "GaussianHMM":
        given |= {"means_prior": rng.normal(size=(K, D)), "covars_weight": 6}
        given["means_weight"] = rng.uniform(0, 2, (K, D)) if kind == "diag" else 0.7
        given["covars_prior"] = scale[:, None] if kind == "spherical" else scale
    elif title == "GMMHMM":
        given |= {"weights_prior": [2, 5], "means_prior": rng.normal(size=(K, M, D))}
        given["means_weight"] = rng.uniform(0, 0.1, (K, M))
        given["covars_prior"] = scale
        shape = scale.shape[:-2] if kind in ("full", "tied") else scale.shape
        given["covars_weight"] = rng.uniform(1, 3, shape)
    elif title == "PoissonHMM":
        given |= {"lambdas_prior": rng.uniform(0, 40, (K, D)), "lambdas_weight": 9.0}
    elif title == "CategoricalHMM":
        given["emissionprob_prior"] = rng.uniform(1, 5, (K, 4))
    return given


def comparable(case):
    """The `params` under which hmmlearn's M-step is right."""
    if case.startswith("GMMHMM"):
        return ["stmw", "stcw", "m", ""]
    main = {"G": "m", "P": "l"}.get(case[0], "e")
    return ["st" + main, "t", main, "", *(["stmc", "mc"] if main == "m" else [])]


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("with_priors", [False, True])
def test_steps_match(case, with_priors):
    for letters in comparable(case):
        assert_same(*both(case, params=letters, **priors(case) if with_priors else {}))


@pytest.mark.parametrize("kind", KINDS)
def test_mixture_covariances_are_about_the_new_means(kind):
    case = f"GMMHMM-{kind}"
    ours, theirs = both(case, n_iter=1)
    assert_allclose(ours.means_, theirs.means_)
    moved = ours.means_ - parameters(case, 1)["means_"]
    outer = moved[..., None] * moved[..., None, :]
    tied = (ours.weights_[..., None, None] * outer).sum(axis=1)
    excess = {"full": outer, "tied": tied, "diag": moved**2, "spherical": (moved**2).mean(axis=2)}
    assert_allclose(ours.covars_ + excess[kind], theirs.covars_)


@pytest.mark.parametrize(
    ("case", "settings"),
    [
        ("CategoricalHMM", {"emissionprob_prior": 0.3, "transmat_prior": 0.5}),
        ("GMMHMM-diag", {"weights_prior": 0.5, "params": "stmw"}),
        ("GMMHMM-full", {"covars_weight": -5.0, "params": "stcw"}),
        ("GaussianHMM-full", {"covars_prior": 1e-2}),
    ],
)
def test_improper_priors_match(case, settings):
    assert_same(*both(case, **settings))


@pytest.mark.parametrize("case", ["GaussianHMM-full", "CategoricalHMM", "PoissonHMM"])
@pytest.mark.parametrize("with_priors", [False, True])
@pytest.mark.parametrize("tol", [1e-2, 3, np.inf])
def test_tol_stops_at_the_same_step(case, with_priors, tol):
    ours, theirs = both(case, n_iter=500, tol=tol, **priors(case) if with_priors else {})
    assert_same(ours, theirs)
    assert (ours.monitor_.converged, ours.converged_, ours.stop_reason_) == (True, True, "tol")


@pytest.mark.parametrize("case", CASES)
def test_with_priors_acceleration_finds_the_same_maximum(case):
    X, start, settings = rows(case), parameters(case, 0), priors(case) | {"init_params": ""}
    plain = build(case, start, accelerate=False, n_iter=150, tol=-1, **settings).fit(X, LENGTHS)
    fast = build(case, start, n_iter=60, tol=-1, **settings).fit(X, LENGTHS)
    assert fast.log_likelihood_ == pytest.approx(plain.log_likelihood_, abs=1e-3)
    assert (fast.n_iter_, plain.n_iter_) == (60, 150)
    assert case == "PoissonHMM" or np.diff(plain.history_).min() > -1e-9
    searched = build(case, random_state=0, n_iter=2, tol=-1, **priors(case)).fit(X, LENGTHS)
    assert searched.log_likelihood_ == pytest.approx(searched.score(X, LENGTHS))


@pytest.mark.parametrize("case", CASES)
def test_assigned_parameters_predict_the_same(case):
    X, values = rows(case), parameters(case, 1)
    ours, theirs = build(case, values), build(case, values, hmmlearn)
    assert_allclose(ours.get_stationary_distribution(), theirs.get_stationary_distribution())
    for method in "score", "predict", "predict_proba":
        assert_allclose(*(getattr(m, method)(X.tolist()) for m in (ours, theirs)), atol=1e-10)
    for method in "decode", "score_samples":
        for pair in zip(*(getattr(m, method)(X, LENGTHS) for m in (ours, theirs)), strict=True):
            assert_allclose(*pair, atol=1e-10)
    # hmmlearn counts the weights of one state only.
    more = (K - 1) * (M - 1) * case.startswith("GMMHMM")
    assert ours.aic(X) == pytest.approx(theirs.aic(X) + 2 * more)
    assert ours.bic(X) == pytest.approx(theirs.bic(X) + np.log(len(X)) * more)
    assert ours.n_features == theirs.n_features
    drawn, states = ours.sample(5, random_state=0, currstate=2)
    assert (drawn.shape, drawn.dtype, states[0]) == ((5, X.shape[1]), theirs.sample(5)[0].dtype, 2)


@pytest.mark.parametrize("case", CASES[3:5] + CASES[-3:])
def test_as_an_estimator(case):
    model, X = build(case, random_state=0), rows(case).astype(float)
    theirs = inspect.signature(getattr(hmmlearn, type(model).__name__)).parameters.values()
    ours = list(inspect.signature(type(model)).parameters.values())
    assert [(p.name, p.kind) for p in ours[:-2]] == [(p.name, p.kind) for p in theirs]
    settings = model.get_params()
    assert vars(model) == settings
    X[5, 0] = np.nan
    model.fit(pd.DataFrame(X), LENGTHS)
    assert clone(model).get_params() == model.get_params() == settings
    assert model.converged_
    assert model.monitor_.converged
    assert list(model.monitor_.history) == model.history_[:-1].tolist()
    assert pickle.loads(pickle.dumps(model)).score(X, LENGTHS) == pytest.approx(model.history_[-1])
    with pytest.raises(NotFittedError, match="startprob_, transmat_"):
        clone(model).predict(X)


def test_the_docstring_example():
    assert doctest.testmod(emcore.hmm.gaussian) == (0, 4)


@pytest.mark.parametrize("case", ["GaussianHMM-tied", "GMMHMM-diag", *CASES[-3:]])
def test_each_letter_can_be_held_or_assigned(case):
    X, values, slots = rows(case)[:150], parameters(case, 0), build(case)._slots
    for letter, (name, *_) in slots.items():
        others = "".join(slots).replace(letter, "")
        settings = {"params": others, "random_state": 0, "tol": -1}
        start, end = (build(case, n_iter=n, **settings).fit(X) for n in (0, 3))
        assert_array_equal(getattr(start, name), getattr(end, name))
        model = build(case, {name: values[name]}, init_params=others, n_iter=3, **settings)
        assert_array_equal(model.fit(X)._stored(letter), values[name])
        model = build(case, {name: values[name]}, init_params=others, n_iter=0, random_state=0)
        assert_allclose(model.fit(X)._stored(letter), values[name])


def test_a_refit_continues_and_a_failed_one_changes_nothing():
    case, settings = "GaussianHMM-tied", STEPS | {"accelerate": False}
    once, twice = (build(case, parameters(case, 1), **settings) for _ in range(2))
    X = rows(case)
    assert_allclose(once.fit(X).covars_, twice.set_params(n_iter=2).fit(X).fit(X).covars_)
    once.set_params(tol=1e-30, n_iter=1)
    before = pickle.dumps(once)
    with pytest.raises(ValueError, match="lengths add up to 7, but there are 300 rows"):
        once.fit(X, [3, 4])
    with pytest.raises(ConvergenceWarning):
        once.fit(X)
    assert pickle.dumps(once) == before


def test_only_assigned_values_are_said_to_be_overwritten(caplog):
    model, X = build("PoissonHMM", random_state=0), rows("PoissonHMM")
    model.fit(X).fit(X)
    assert not caplog.records
    model.transmat_ = np.eye(K)
    model.fit(X)
    assert [(r.pathname, r.getMessage()[:9]) for r in caplog.records] == [(__file__, "transmat_")]


@pytest.mark.parametrize("case", ["CategoricalHMM", "MultinomialHMM"])
def test_assigned_emission_zeros_stay(case):
    values = parameters(case, 0)
    values["emissionprob_"][0] = [0, 0.5, 0.25, 0.25]
    assert build(case, values, init_params="").fit(rows(case)).emissionprob_[0, 0] == 0


@pytest.mark.parametrize("base", [ConvergenceMonitor, hmmlearn.BaseHMM().monitor_.__class__])
def test_a_replacement_monitor_decides(base):
    class Third(base):
        converged = property(lambda self: self.iter == 3)

    case = "GaussianHMM-diag"
    for values, letters in (parameters(case, 1), ""), (None, "stmc"):
        model = build(case, values, init_params=letters, random_state=0)
        model.monitor_ = Third(model.monitor_.tol, model.monitor_.n_iter, False)
        model.fit(rows(case)).fit(rows(case))
        assert (model.n_iter_, model.stop_reason_, model.converged_) == (3, "monitor", True)
        assert list(model.monitor_.history) == model.history_[:-1].tolist()


def test_settings_that_follow_the_data():
    model = CategoricalHMM()
    assert [model.fit(np.arange(n)[:, None]).n_features for n in (3, 5)] == [3, 5]
    X, model = rows("MultinomialHMM"), MultinomialHMM(2, random_state=0)
    assert model.fit(X).n_trials.tolist() == [6] * len(X)
    assert model.fit(csr_array(2 * X[:99])).sample(2)[0].sum(axis=1).tolist() == [12, 12]
