"""Standard errors against closed forms, SciPy's log-likelihoods and simulation."""

import numpy as np
import pytest
from coverage_cases import CASES, coverage
from family_cases import NAMES, make
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import expit, logit, logsumexp
from test_own_family import OwnPoisson

from emcore import HMM, GaussianMixture, Mixture, hmm, standard_errors
from emcore import families as F


def inverse_information(log_likelihood, x, step=1e-4):
    def mixed(a, b):
        return sum(s * t * log_likelihood(x + s * a + t * b) for s in (1, -1) for t in (1, -1))

    steps = step * np.eye(len(x))
    return np.linalg.inv([[-mixed(a, b) / (4 * step**2) for a in steps] for b in steps])


def assert_curvature(found, objective, n_free):
    """A step of t standard errors, in any free direction, costs t² / 2."""
    sd = np.sqrt(found.covariance.diagonal())
    values, vectors = np.linalg.eigh(found.covariance / np.outer(sd, sd))
    root = (sd[:, None] * vectors * np.sqrt(np.abs(values)))[:, values > 1e-9]
    assert root.shape[1] == n_free

    def at(shift):
        by_label, params = dict(zip(found.covariance_labels, shift, strict=True)), {}
        for name, labels in found.labels.items():
            move = np.reshape([by_label.get(label, 0.0) for label in labels.flat], labels.shape)
            if name.endswith(("covariances", "scales")) and (labels == "").any():
                move = move + np.triu(move, 1).swapaxes(-1, -2)
            params[name] = found.estimates[name] + move
        return objective(params)

    centre = at(0 * sd)
    for z in np.random.default_rng(0).normal(size=(3, n_free)):
        shift = 0.02 * root @ z / np.linalg.norm(z)
        assert (2 * centre - at(shift) - at(-shift)) / 0.02**2 == pytest.approx(1, abs=3e-3)


def mixture_likelihood(case):
    return lambda p: logsumexp(case.log_density(case, p) + np.log(p["weights"]), axis=1).sum()


def chain_likelihood(logs, p, length):
    logs = logs.reshape(-1, length, logs.shape[1])
    with np.errstate(divide="ignore"):
        forward, moves = np.log(p["start_probs"]) + logs[:, 0], np.log(p["transitions"])
    for t in range(1, length):
        forward = np.logaddexp.reduce(forward[:, :, None] + moves, axis=1) + logs[:, t]
    return logsumexp(forward, axis=1).sum()


def n_bound(found):
    return sum((status == "boundary").sum() for status in found.status.values())


def test_one_gaussian_has_the_textbook_errors_and_intervals():
    X = make("gaussian", K=1).X
    found = GaussianMixture().fit(X).standard_errors(X, level=0.9)
    n, S, z = len(X), np.cov(X.T, bias=True), stats.norm.ppf(0.95)
    v = S.diagonal()
    assert_allclose(found.standard_errors["means"][0], np.sqrt(v / n), 1e-6)
    assert_allclose(found.standard_errors["covariances"][0] ** 2, (np.outer(v, v) + S**2) / n, 1e-6)
    assert_allclose(found.upper["means"][0], X.mean(axis=0) + z * np.sqrt(v / n), 1e-6)
    assert_allclose(found.lower["covariances"][0].diagonal(), v * np.exp(-z * np.sqrt(2 / n)), 1e-6)
    assert_allclose(found.covariance[:3, :3], S / n, 1e-5)
    assert found.status["weights"].tolist() == ["fixed"]


def test_known_labels_give_closed_forms():
    case = make("poisson")
    model = Mixture(F.Poisson(), 2).fit(case.X, labels=case.labels)
    found = model.standard_errors(case.X, labels=case.labels)
    sizes, w = np.bincount(case.labels), model.weights_
    assert_allclose(found.standard_errors["rates"] ** 2, model.rates_ / sizes[:, None], 1e-6)
    assert_allclose(found.standard_errors["weights"] ** 2, w * (1 - w) / 400, 1e-6)
    assert_allclose(found.upper["weights"], expit(logit(w) + 1.959964 / np.sqrt(400 * w * (1 - w))))


def test_a_seen_chain_has_binomial_errors():
    states = np.cumsum(np.random.default_rng(0).random(500) < 0.2) % 2
    X = np.random.default_rng(1).poisson(3 + states)
    model = HMM(F.Poisson(), 2).fit(X, labels=states)
    found, A = model.standard_errors(X, labels=states), model.transitions_
    expected = A * (1 - A) / np.bincount(states[:-1])[:, None]
    assert_allclose(found.standard_errors["transitions"] ** 2, expected, 1e-5)
    assert found.status["start_probs"].tolist() == ["boundary"] * 2


def test_the_covariance_is_the_inverse_hessian_of_scipys_likelihood():
    deaths, days = np.arange(10), np.array([162, 267, 271, 185, 111, 61, 27, 8, 3, 1])
    model = Mixture(F.Poisson(), 2, random_state=0, tol=1e-14).fit(deaths, sample_weight=days)

    def log_likelihood(x):
        return days @ np.log(stats.poisson.pmf(deaths[:, None], x[1:]) @ [1 - x[0], x[0]])

    expected = inverse_information(log_likelihood, np.append(model.weights_[1], model.rates_))
    found = standard_errors(model, deaths, sample_weight=days)
    assert_allclose(found.covariance[1:, 1:], expected, 2e-3)


@pytest.mark.parametrize("name", NAMES)
def test_every_family_has_the_curvature_of_scipys_likelihood(name):
    case = make(name, gaps=0.05)
    model = case.fit(Mixture(case.family, 2, n_init=1, random_state=0))
    found = model.standard_errors(case.X, y=case.y, **case.per_row)
    assert_curvature(found, mixture_likelihood(case), model.n_parameters_ - n_bound(found))


@pytest.mark.parametrize("name", ["gaussian", "poisson", "regression-tied"])
def test_chains_have_the_curvature_of_the_forward_algorithm(name):
    case, data = make(name, d=2), {"lengths": [10] * 40}
    model = HMM(case.family, 2, n_init=1, random_state=0).fit(case.X, y=case.y, **data)
    found = model.standard_errors(case.X, y=case.y, **data)
    assert_curvature(
        found, lambda p: chain_likelihood(case.log_density(case, p), p, 10), model.n_parameters_
    )


@pytest.mark.parametrize(
    ("name", "fixed", "n_free"),
    [
        ("gaussian", {"means": {0: [0, 5, 0]}, "weights": [0.5, 0.5]}, 15),
        ("gaussian-tied", {"covariances": 1.0}, 7),
        ("regression", {"intercepts": {1: [0, 4, 0]}}, 28),
        ("loglinear", {"coefficients": {0: np.zeros((3, 2))}}, 13),
        ("gamma", {"shapes": {0: [2, 22, 2]}}, 10),
        ("student", {"dofs": 4}, 19),
    ],
)
def test_fixed_values_have_no_error_and_the_rest_is_given_them(name, fixed, n_free):
    case = make(name)
    model = case.fit(Mixture(case.family, 2, fixed=fixed, n_init=2, random_state=0))
    found = model.standard_errors(case.X, y=case.y)
    assert_curvature(found, mixture_likelihood(case), n_free)
    for held in fixed:
        marks = found.status[held] == "fixed"
        assert marks.any()
        assert not found.standard_errors[held][marks].any()
        assert_allclose(found.lower[held][marks], model.params_[held][marks])


def test_a_prior_adds_its_curvature():
    case, prior = make("poisson", n=40), {"weights": 6, "rates": (20, 4)}
    found = Mixture(F.Poisson(), 2, prior=prior, random_state=0).fit(case.X).standard_errors(case.X)

    def objective(p):
        rates = stats.gamma.logpdf(p["rates"], 20, scale=1 / 4).sum()
        return mixture_likelihood(case)(p) + rates + stats.beta.logpdf(p["weights"][0], 6, 6)

    assert_curvature(found, objective, 7)


@pytest.mark.parametrize("domains", [OwnPoisson.domains, {}])
@pytest.mark.parametrize("kind", [Mixture, HMM])
def test_a_family_of_ones_own_agrees_with_the_compiled_one(kind, domains):
    X, init = make("poisson", d=2, gaps=0.1).X, {"rates": [[1, 9], [9, 1]]}
    own, compiled = (
        kind(family, 2, init=init).fit(X).standard_errors(X)
        for family in (OwnPoisson().using(domains=domains), F.Poisson())
    )
    assert own.covariance_labels == compiled.covariance_labels
    assert_allclose(own.covariance, compiled.covariance, 1e-3, 1e-6)


@pytest.mark.parametrize(("unit", "offset"), [([1e-9, 1e7], 0), (1, 1.7e9)])
@pytest.mark.parametrize("kind", ["full", "diag"])
def test_units_and_offsets_change_nothing(kind, unit, offset):
    X, unit = make("gaussian", d=2).X, np.multiply(unit, [1, 1])
    plain, other = (
        GaussianMixture(2, covariance_type=kind, means_init=np.eye(2) * 5 * a + b)
        .fit(X * a + b)
        .standard_errors(X * a + b)
        .standard_errors
        for a, b in ((1, 0), (unit, offset))
    )
    assert_allclose(other["means"], plain["means"] * unit, 1e-3)
    assert_allclose(other["weights"], plain["weights"], 1e-3)


def test_columns_that_nearly_repeat_each_other_are_still_identified():
    X = np.random.default_rng(0).normal(size=(500, 2)) @ [[1, 1], [0, 1e-3]]
    found, S = GaussianMixture().fit(X).standard_errors(X), np.cov(X.T, bias=True)
    assert_allclose(found.standard_errors["covariances"][0], S * np.sqrt(2 / 500), 1e-3)


def test_float32_rows_get_float64_errors():
    X = make("gaussian", n=3000).X.astype(np.float32)
    single, double = (
        GaussianMixture(2, random_state=0).fit(rows).standard_errors(rows).standard_errors["means"]
        for rows in (X, X.astype(float))
    )
    assert_allclose(np.sort(single, axis=None), np.sort(double, axis=None), 1e-3)


@pytest.mark.parametrize(
    ("model", "name"),
    [
        (hmm.GaussianHMM(2, "diag", means_weight=3.0), "gaussian"),
        (hmm.GaussianHMM(2, "tied"), "gaussian"),
        (hmm.GaussianHMM(2, "spherical", params="tmc"), "gaussian"),
        (hmm.GMMHMM(1, 2, covariance_type="tied"), "gaussian"),
        (hmm.PoissonHMM(2), "poisson"),
        (hmm.MultinomialHMM(2), "multinomial"),
        (hmm.CategoricalHMM(1), "categorical"),
    ],
)
@pytest.mark.parametrize("method", ["information", "bootstrap"])
def test_hmmlearns_classes_answer_in_their_own_names_and_shapes(model, name, method):
    X = make(name, d=1 if name == "categorical" else 2).X
    model.set_params(random_state=0).fit(X, [100] * 4)
    found = model.standard_errors(X, method, n_resamples=5, lengths=[100] * 4)
    assert found.at_maximum
    for key, estimate in found.estimates.items():
        assert_allclose(estimate, getattr(model, f"{key}_"), atol=1e-12)
        assert found.standard_errors[key].shape == estimate.shape == found.status[key].shape
    assert "s" in model.params or (found.status["startprob"] == "fixed").all()
    assert (found.covariance.diagonal() > 0).all()


def test_mixed_states_of_one_chain_are_a_mixture():
    X = make("gaussian", d=2).X
    chain = hmm.GMMHMM(1, 2, covariance_type="full", random_state=0).fit(X).standard_errors(X)
    flat = GaussianMixture(2, means_init=chain.estimates["means"][0]).fit(X).standard_errors(X)
    for ours, theirs in ("weights", "weights"), ("covars", "covariances"):
        assert_allclose(chain.standard_errors[ours][0], flat.standard_errors[theirs], 1e-3)


@pytest.mark.parametrize("case", CASES)
def test_intervals_from_the_information_cover(case):
    assert 0.92 < np.mean(list(coverage(case, "information", 50, n_init=1).values())) < 0.98


def test_intervals_from_the_bootstrap_cover():
    each = [coverage(case, "bootstrap", 15, 39, n_init=1) for case in list(CASES)[:3]]
    assert 0.9 < np.mean([share for shares in each for share in shares.values()]) < 0.99
