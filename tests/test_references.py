"""Published and independently recomputed answers for the families."""

import json

import numpy as np
import pandas as pd
import pytest
from helpers import SHARED, needs_shared, unconverged

from emcore import GaussianMixture, Mixture
from emcore import families as F

DEATHS, DAYS = range(10), [162, 267, 271, 185, 111, 61, 27, 8, 3, 1]
#: Those with tests of their own.
ELSEWHERE = ("gaussian_mixture", "linkage_multinomial")


def entries():
    if not SHARED.is_dir():
        return {}
    listed = json.loads((SHARED / "references.json").read_text())
    return {e["id"]: e for e in listed if e["model"] not in ELSEWHERE and "hmm" not in e["model"]}


def problem(entry):
    """`(estimator, X, keywords of fit)`"""
    table, K, names = pd.read_csv(SHARED / entry["file"]), entry["n_components"], entry["columns"]
    if rule := entry.get("row_filter"):
        table = table.dropna(subset=names) if rule == "complete_cases" else table.query(rule)
    keywords = {"sample_weight": table[entry["weight_column"]]} if "weight_column" in entry else {}
    kind, X = entry["model"], table[names]
    if "regression" in kind:
        keywords["y"], X = X[names[0]], X[names[-1:]]
        if entry["id"] == "npreg_k2":
            X = X.assign(square=X.x**2)
    if "censored" in kind:
        keywords["censored"], X = table.event == 0, X.drop(columns="event", errors="ignore")
    if kind == "mvn_missing":
        return GaussianMixture(), X, keywords
    family = {
        "poisson_mixture": F.Poisson(),
        "binomial_mixture": F.Binomial(trials="trials"),
        "binomial_mixture_fixed_weights": F.Binomial(trials="trials"),
        "latent_class": F.Categorical(),
        "regression_mixture": F.LinearRegression(),
        "poisson_regression_mixture": F.PoissonRegression(),
        "censored_normal_regression": F.LinearRegression(),
        "censored_exponential": F.Exponential(),
        "censored_lognormal": F.LogNormal(),
    }[kind]
    return Mixture(family, K, fixed={"weights": "equal"} if "fixed" in kind else None), X, keywords


def fitted(name, seed=0):
    model, X, keywords = problem(entries()[name])
    return model.set_params(random_state=seed).fit(X, **keywords)


@needs_shared
@pytest.mark.parametrize("name", entries())
@pytest.mark.parametrize("seed", [0, 1])
def test_the_default_fit_reaches_the_reference(name, seed):
    model = fitted(name, seed)
    assert model.converged_
    assert model.log_likelihood_ == pytest.approx(entries()[name]["log_likelihood"], abs=1e-4)


@needs_shared
@pytest.mark.parametrize(
    ("name", "key", "estimate"),
    [
        ("cholesterol_mvn", "mean", lambda m: m.means_[0]),
        ("cholesterol_mvn", "covariance", lambda m: m.covariances_[0]),
        ("motors_censored_regression", "sigma", lambda m: m.covariances_.item() ** 0.5),
        (
            "motors_censored_regression",
            "coefficients",
            lambda m: [m.intercepts_.item(), m.coefficients_.item()],
        ),
        ("gehan_exponential", "rate", lambda m: m.rates_.item()),
        ("gehan_lognormal", "meanlog", lambda m: m.means_.item()),
        ("gehan_lognormal", "sdlog", lambda m: m.covariances_.item() ** 0.5),
        ("hasselblad_k2", "rates", lambda m: np.sort(m.rates_[:, 0])),
        ("two_coins_k2", "probs", lambda m: np.sort(m.probs_[:, 0])),
    ],
)
def test_parameters(name, key, estimate):
    np.testing.assert_allclose(estimate(fitted(name)), entries()[name]["params"][key], rtol=1e-4)


@needs_shared
@unconverged
def test_the_two_coin_trace():
    entry = entries()["two_coins_k2_fixed_weights"]
    expected, trace = entry["extra"]["em_trace_thetaA_thetaB"], []
    model, X, _ = problem(entry)
    model.set_params(
        init={"probs": expected[0], "weights": "equal"},
        accelerate=False,
        tol=0,
        max_iter=10,
        callback=lambda step: trace.append(step.params.components["probs"][:, 0]),
    ).fit(X)
    np.testing.assert_allclose(trace, expected[1:], rtol=1e-12)


@pytest.mark.parametrize("accelerate", [False, True])
@pytest.mark.parametrize(
    ("start", "end"),
    [((0.5, 0.5, 0.5), (0.5, 0.6, 0.6)), ((0.4, 0.6, 0.7), (0.406417, 0.536842, 0.643243))],
)
def test_three_coins(start, end, accelerate):
    init = {"weights": [start[0], 1 - start[0]], "probs": start[1:]}
    model = Mixture(F.Bernoulli(), 2, init=init, accelerate=accelerate)
    model.fit([1, 1, 0, 1, 0, 0, 1, 0, 1, 1])
    np.testing.assert_allclose([model.weights_[0], *model.probs_[:, 0]], end, atol=1e-6)


@pytest.mark.parametrize(
    "start", [(0.446294449877198, 5.34339807302639, 0.871351298268699), (0.3, 1, 2.5)]
)
def test_hasselblad_takes_few_e_steps(start):
    init = {"weights": [start[0], 1 - start[0]], "rates": start[1:]}
    model = Mixture(F.Poisson(), 2, init=init).fit(DEATHS, sample_weight=DAYS)
    assert model.n_e_steps_ <= 72
    np.testing.assert_allclose(np.sort(model.rates_[:, 0]), [1.2560951, 2.6634044], atol=1e-5)
