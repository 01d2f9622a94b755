"""What 10% of cells missing costs a `GaussianMixture`."""

import numpy as np
import pytest
from clocks import least
from family_peers import StepMix
from family_problems import Problem, with_gaps
from problems import Shape, from_start, simulate
from scipy.stats import multivariate_normal

import emcore

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

N_STEPS, FEW = 20, 2
TITLE = "10% of cells missing: ms a step (target at most 3× at d = 8)"
#: What divides the rows, then columns, components and covariance type.
CASES = [(1, 8, 4, "full"), (1, 8, 8, "full"), (1, 8, 8, "diag"), (5, 32, 8, "full")]


def prepare(case, rows):
    shape = Shape(rows // case[0], *case[1:])
    X, _, start = simulate(shape)
    return shape, X, with_gaps(X, np.random.default_rng(1)), start


def fit(X, start, kind, n_steps, threads):
    settings = {"tol": 0, "max_iter": n_steps, "reg_covar": 0, "n_threads": threads}
    return from_start(emcore.GaussianMixture, start, kind, accelerate=False, **settings).fit(X)


def log_density(model, row):
    seen = ~np.isnan(row)
    parts = zip(model.means_, model.covariances_, strict=True)
    densities = [
        multivariate_normal.pdf(
            row[seen], m[seen], (C if C.ndim == 2 else np.diag(C))[seen][:, seen]
        )
        for m, C in parts
    ]
    return np.log(model.weights_ @ densities)


@pytest.mark.parametrize("data", ["complete", "missing"])
@pytest.mark.parametrize("case", CASES, ids=lambda case: "d{1}-K{2}-{3}".format(*case))
def test_gaps(case, data, rows, threads, timed, tables):
    shape, complete, missing, start = prepare(case, rows)
    X, kind = complete if data == "complete" else missing, shape.covariance_type
    model, whole = timed(lambda: fit(X, start, kind, N_STEPS, threads), f"{shape} gaps", 0.5)
    _, short = least(lambda: fit(X, start, kind, FEW, threads), 2)
    expected = [log_density(model, row) for row in X[:20]]
    np.testing.assert_allclose(model.score_samples(X[:20]), expected, rtol=1e-9)
    row = tables[TITLE][shape]
    row[f"{data}, whole fit"] = 1e3 * whole / N_STEPS
    row[f"{data}, marginal"] = 1e3 * (whole - short) / (N_STEPS - FEW)
    if data == "missing" and "complete, marginal" in row:
        for way in ("whole fit", "marginal"):
            row[f"cost, {way}"] = row[f"missing, {way}"] / row[f"complete, {way}"]


def test_gaps_in_stepmix(rows, threads, timed, tables):
    """Of its `gaussian_nan` models, the diagonal one. It has none with full covariances."""
    shape, _, X, start = prepare(CASES[2], rows)
    named = dict(zip(("weights", "means", "covariances"), start, strict=True))
    peer = StepMix(Problem(None, None, X, named, kind="diag, gaps"), threads)
    _, first = least(peer.step, FEW - 1)
    _, last = timed(peer.step, f"{shape} gaps", budget=0)
    # It drops the missing cells where emcore fills them in: two paths up one likelihood.
    ours = fit(X, start, "diag", FEW, threads)
    assert peer.score_samples() == pytest.approx(ours.score(X), rel=1e-3)
    reached = {"means": ours.means_, "covariances": ours.covariances_}
    peer.model.set_parameters(
        peer.model.get_parameters() | {"weights": ours.weights_, "measurement": reached}
    )
    assert peer.score_samples() == pytest.approx(ours.score(X), rel=1e-10)
    row = tables[TITLE][shape]
    row["StepMix, missing"] = 1e3 * min(first, last)
    if "missing, whole fit" in row:
        row["× StepMix"] = row["StepMix, missing"] / row["missing, whole fit"]
