"""A step and a prediction of each family, beside pomegranate, StepMix and the NumPy reference."""

import gc

import numpy as np
import pytest
from clocks import least
from family_peers import PEERS
from family_problems import CASES, simulate

import emcore

pytestmark = pytest.mark.filterwarnings(
    "ignore::sklearn.exceptions.ConvergenceWarning",
    "ignore::emcore.FitWarning",
    "ignore:.*MaskedTensor:UserWarning",
)

#: emcore's timed fit, and the steps after which the answers are compared.
N_STEPS, FEW = 20, 2
METHODS = ["score_samples", "predict_proba"]
STEPS = "Families: ms a step (target 10×)"
PREDICTIONS = "Families: ms to predict"

OURS = {}


def fit(problem, n_steps, threads):
    model = emcore.Mixture(
        problem.family,
        len(problem.start["weights"]),
        init=problem.start,
        accelerate=False,
        tol=0,
        max_iter=n_steps,
        n_threads=threads,
    ).fit(problem.X, **problem.extras)
    assert model.n_iter_ == n_steps
    return model


def time_ours(name, problem, threads, timed, tables):
    OURS.clear()
    # A skip's traceback is a cycle, which would keep earlier data alive.
    gc.collect()
    _, whole = timed(lambda: fit(problem, N_STEPS, threads), name, budget=0.5)
    model, short = least(lambda: fit(problem, FEW, threads), 3)
    tables[STEPS][name]["emcore, whole fit"] = 1e3 * whole / N_STEPS
    tables[STEPS][name]["emcore, marginal"] = 1e3 * (whole - short) / (N_STEPS - FEW)
    answers = {"params": model.params_}
    for method in METHODS:
        call = getattr(model, method)
        answers[method], seconds = least(lambda call=call: call(problem.X, **problem.extras), 2)
        tables[PREDICTIONS][f"{name}: {method}"]["emcore"] = 1e3 * seconds
    OURS[name] = answers


def time_peer(name, library, peer, timed, tables):
    """A peer's step is the faster of its two, so that warming up is not charged to it."""
    _, first = least(peer.step, FEW - 1)
    _, last = timed(peer.step, name, budget=0)
    ours = OURS.get(name)
    if ours and name.startswith("PoissonRegression"):
        # emcore shortens Newton's step, so the two take different paths up the same likelihood.
        assert peer.score_samples().mean() == pytest.approx(ours["score_samples"].mean(), rel=0.01)
        peer.params = ours["params"]
    for method in METHODS:
        values, seconds = least(getattr(peer, method))
        if ours:
            expected = ours[method] - peer.offset if method == "score_samples" else ours[method]
            expected = expected if np.ndim(values) else expected.mean()
            assert np.abs(values - expected).mean() < peer.tolerance
        record(tables[PREDICTIONS][f"{name}: {method}"], library, seconds, {"×": "emcore"})
    ratios = {"× whole": "emcore, whole fit", "× marginal": "emcore, marginal"}
    record(tables[STEPS][name], library, min(first, last), ratios)


def record(row, library, seconds, ratios):
    """The ratios are to the faster peer, or to the reference where there is none."""
    for column in PEERS:
        row.setdefault(column, "")
    row[library] = 1e3 * seconds
    peers = [peer for peer in PEERS if peer != "NumPy" and row[peer]]
    row["against"] = against = min(peers, key=row.get, default="NumPy")
    for title, ours in ratios.items():
        if ours in row:
            row[title] = row[against] / row[ours]


# emcore goes first: the others are checked against its answer.
@pytest.mark.parametrize("library", ["emcore", *PEERS])
@pytest.mark.parametrize("name", CASES)
def test_family(name, library, rows, threads, timed, tables):
    problem = simulate(name, rows)
    if library == "emcore":
        time_ours(name, problem, threads, timed, tables)
    else:
        time_peer(name, library, PEERS[library](problem, threads), timed, tables)
