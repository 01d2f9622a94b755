"""A whole `fit` of a fixed number of steps from one start, beside the peers."""

import armadillo
import numpy as np
import pytest
import sklearn.mixture
from problems import Shape, from_start, simulate

import emcore
from emcore import reference

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

#: The least speedup over scikit-learn that we aim for.
TARGETS = {
    Shape(1_000_000, 1, 4, "full"): 40,
    Shape(1_000_000, 2, 4, "full"): 50,
    Shape(1_000_000, 8, 8, "full"): 45,
    Shape(524_288, 16, 16, "full"): 25,
    Shape(65_536, 64, 16, "full"): 9,
    Shape(16_384, 256, 8, "full"): 3.5,
    Shape(1_000_000, 8, 8, "tied"): 25,
    Shape(1_000_000, 8, 8, "diag"): 30,
    Shape(131_072, 32, 64, "diag"): 7,
    Shape(32_768, 128, 256, "diag"): 2.5,
    Shape(272, 2, 2, "full"): 15,
}
# emcore goes first: the others are checked against its answer.
FITTERS = ["emcore", "float32", "1 thread", "scikit-learn", "NumPy", "Armadillo"]
RIDGE = 1e-6

OURS = {}


def fitter(name, shape, n_steps):
    """A function that fits and returns the means, and the tolerance that they must meet."""
    X, _, start = simulate(shape)
    kind = shape.covariance_type
    if name == "NumPy":
        return lambda: reference.fit(X, start, kind, n_steps, RIDGE)[1], 1e-8
    if name == "Armadillo":
        if kind not in ("full", "diag") or armadillo.library() is None:
            pytest.skip("Armadillo is not installed, or lacks this covariance type")
        # It floors variances, where the others add a ridge.
        return lambda: armadillo.fit(X, start, n_steps), 1e-3
    settings = {"tol": 0, "max_iter": n_steps, "reg_covar": RIDGE}
    if name == "scikit-learn":
        model = from_start(sklearn.mixture.GaussianMixture, start, kind, **settings)
    else:
        settings |= {"accelerate": False, "n_threads": 1 if name == "1 thread" else None}
        model = from_start(emcore.GaussianMixture, start, kind, **settings)
    if name == "float32":
        X = X.astype(np.float32)
    return lambda: model.fit(X).means_, 1e-3 if name == "float32" else 1e-8


def test_dgemm(timed, tables):
    a = np.random.default_rng(0).normal(size=(2048, 2048))
    b, out = a.T.copy(), np.empty_like(a)
    _, seconds = timed(lambda: np.matmul(a, b, out=out), "dgemm")
    assert out[0, 0] == pytest.approx(a[0] @ a[0])
    OURS["dgemm"] = tables["The machine"]["dgemm"]["GFLOP/s"] = 2 * 2048**3 / seconds / 1e9


@pytest.mark.parametrize("name", FITTERS)
@pytest.mark.parametrize("shape", TARGETS, ids=str)
def test_fit(shape, name, timed, tables):
    n_steps = 10 if shape.n > 1000 else 100
    fit, tolerance = fitter(name, shape, n_steps)
    slow = name in FITTERS[3:] and shape.n > 1000
    means, seconds = timed(fit, shape, budget=0 if slow else 1.5)
    row, own = tables["Speedup of a fit"][shape], tables["emcore against itself"][shape]
    if name == "emcore":
        OURS[shape] = means, seconds
        row["ms a step"] = 1e3 * seconds / n_steps
        row["target"] = TARGETS[shape]
        own["GFLOP/s"] = shape.flops * n_steps / seconds / 1e9
        if "dgemm" in OURS:
            own["% of dgemm"] = 100 * own["GFLOP/s"] / OURS["dgemm"]
    elif shape in OURS:
        our_means, our_seconds = OURS[shape]
        np.testing.assert_allclose(means, our_means, atol=tolerance)
        if name == "float32":
            own["float32 over float64"] = our_seconds / seconds
        elif name == "1 thread":
            own["over 1 thread"] = seconds / our_seconds
        else:
            row[f"over {name}"] = seconds / our_seconds
