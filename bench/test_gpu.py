"""The GPU executor beside a plain PyTorch E-step. Skipped without a CUDA GPU."""

import math

import numpy as np
import pytest
from problems import Shape, from_start, simulate

import emcore
from emcore.estimators.inputs import as_rows
from emcore.families.covariance import STRUCTURES
from emcore.families.gaussian import Gaussian

torch = pytest.importorskip("torch")
pytestmark = [
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU"),
    pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning"),
]

FLASH_GMM = Shape(1_000_000, 128, 1024, "spherical")
FULL = Shape(10_000_000, 16, 32, "full")
DIAGONAL = Shape(1_000_000, 64, 256, "diag")
# Shape, dtype, and the distance between means. Far-apart clusters take the float64 kernels.
CASES = [
    (FLASH_GMM, "float32", 3.0),
    (FLASH_GMM, "float64", 3.0),
    (FLASH_GMM, "float32", 100.0),
    (FULL, "float32", 3.0),
    (FULL, "float64", 3.0),
    (DIAGONAL, "float32", 3.0),
    (DIAGONAL, "float64", 3.0),
    (Shape(1_000_000, 64, 256, "tied"), "float32", 3.0),
    (Shape(500_000, 100, 30, "full"), "float32", 3.0),
    (Shape(10_000_000, 3, 5, "full"), "float32", 3.0),
]
N_STEPS = 20
OURS = {}


def plain_e_step(X, weights, means, factors, kind):
    """What one would write in PyTorch, with matrix products wherever they apply."""
    d = X.shape[1]
    if kind in ("full", "tied"):
        factors = factors.expand(len(means), d, d)
        columns = [((X - m) @ U).square().sum(1) for m, U in zip(means, factors, strict=True)]
        distances, scales = torch.stack(columns, 1), factors.diagonal(0, 1, 2).log().sum(1)
    else:
        factors = factors.reshape(len(means), -1).expand(-1, d)
        P, squares = factors.square(), X.square()
        distances = squares @ P.T - 2 * X @ (means * P).T + (means.square() * P).sum(1)
        scales = factors.log().sum(1)
    joint = weights.log() + scales - 0.5 * d * math.log(2 * math.pi) - 0.5 * distances
    scores = joint.logsumexp(1)
    resp = (joint - scores[:, None]).exp()
    if kind == "full":
        offsets = (X - m for m in means)
        second = torch.stack([(t * r[:, None]).T @ t for t, r in zip(offsets, resp.T, strict=True)])
    else:
        second = X.T @ X if kind == "tied" else resp.T @ squares
    return scores.double().sum().item(), [a.cpu() for a in (resp.sum(0), resp.T @ X, second)]


@pytest.mark.parametrize("name", ["E-step", "PyTorch", "fit"])
@pytest.mark.parametrize("case", CASES, ids=lambda case: "-".join(map(str, case)))
def test_gpu(case, name, timed, tables):
    shape, dtype, distance = case
    host, _, start = simulate(shape, distance)
    X = torch.from_numpy(host).to("cuda", getattr(torch, dtype))
    kind = shape.covariance_type
    weights, components = start[0], Gaussian(STRUCTURES[kind]).components(*start[1:])
    label = f"{shape}, {dtype}" + (", far apart" if distance > 3 else "")
    row = tables[f"GPU: {torch.cuda.get_device_name()}"][label]
    if name == "E-step":
        rows = as_rows(X, None, None)
        rows.accumulate(weights, components)  # compiles
        OURS[case], seconds = timed(lambda: rows.accumulate(weights, components), label, 0.5)
        row["E-step, ms"] = 1e3 * seconds
    elif name == "PyTorch":
        given = [torch.tensor(a).to(X) for a in (weights, components.means, components.factors)]
        (total, (counts, *_)), seconds = timed(lambda: plain_e_step(X, *given, kind), label, 0.5)
        row["PyTorch, ms"] = 1e3 * seconds
        if case in OURS:
            assert OURS[case].log_likelihood == pytest.approx(total, rel=1e-5)
            np.testing.assert_allclose(OURS[case].arrays[0], counts, rtol=1e-3)
            row["speedup"] = row["PyTorch, ms"] / row["E-step, ms"]
    else:
        settings = {"tol": 0, "max_iter": N_STEPS, "reg_covar": 1e-6, "accelerate": False}
        model = from_start(emcore.GaussianMixture, start, kind, **settings)
        _, seconds = timed(lambda: model.fit(X), label, 0.5)
        assert model.history_[-1] > model.history_[0]
        row["whole fit, ms a step"] = 1e3 * seconds / N_STEPS
