"""A variational step of the Bayesian mixture, beside scikit-learn's."""

import numpy as np
import pytest
import sklearn.mixture
from clocks import least
from problems import Shape, simulate

import emcore

pytestmark = [
    pytest.mark.filterwarnings(
        "ignore::sklearn.exceptions.ConvergenceWarning", "ignore::emcore.FitWarning"
    ),
    pytest.mark.skipif(
        not hasattr(emcore, "BayesianGaussianMixture"), reason="emcore lacks the Bayesian mixture"
    ),
]

CASES = [(2, 4, "full"), (8, 8, "full"), (8, 8, "diag")]
#: The steps of the shorter and the longer fit, whose difference cancels the start and the checks.
N_STEPS = {"emcore": (2, 42), "scikit-learn": (1, 4)}


def label(case):
    return "d{}-K{}-{}".format(*case)


def fit(library, X, shape, n_steps, threads, init_params):
    settings = {
        "n_components": shape.K,
        "covariance_type": shape.covariance_type,
        "tol": 0,
        "reg_covar": 1e-6,
        "n_init": 1,
        "max_iter": n_steps,
        "init_params": init_params,
        "random_state": 0,
    }
    if library == "emcore":
        model = emcore.BayesianGaussianMixture(accelerate=False, n_threads=threads, **settings)
    else:
        model = sklearn.mixture.BayesianGaussianMixture(**settings)
    assert model.fit(X).n_iter_ == n_steps
    return model


@pytest.mark.parametrize("library", N_STEPS)
@pytest.mark.parametrize("case", CASES, ids=label)
def test_bayesian_step(case, library, rows, threads, timed, tables):
    shape = Shape(rows, *case)
    X, (few, many), ours = simulate(shape).X, N_STEPS[library], library == "emcore"

    def run(n_steps):
        # The cheapest start, so that its jitter does not drown the difference.
        return fit(library, X, shape, n_steps, threads, "random_from_data")

    _, long = timed(lambda: run(many), f"{shape} Bayesian", budget=0.5 if ours else 0)
    _, short = least(lambda: run(few), 3 if ours else 1)
    row = tables["Bayesian mixture: ms a step (target 25×)"][shape]
    row[library] = 1e3 * (long - short) / (many - few)
    if not ours and "emcore" in row:
        row["×"] = row[library] / row["emcore"]


@pytest.mark.parametrize("case", CASES, ids=label)
def test_bayesian_answers_agree(case, threads):
    """The two cannot be given one start, but on clusters far apart they reach one optimum."""
    shape = Shape(20_000, *case)
    X = simulate(shape, distance=100.0).X
    ours, theirs = (fit(library, X, shape, 10, threads, "kmeans") for library in N_STEPS)
    a, b = (np.argsort(model.means_[:, 0]) for model in (ours, theirs))
    np.testing.assert_allclose(ours.means_[a], theirs.means_[b], atol=1e-6)
    np.testing.assert_allclose(ours.covariances_[a], theirs.covariances_[b], atol=1e-6)
    # Stick-breaking weights depend on the order of the components, by about a row each.
    np.testing.assert_allclose(ours.weights_[a], theirs.weights_[b], atol=shape.K / shape.n)
