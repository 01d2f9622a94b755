"""Default fits beside scikit-learn's: how often each is right, and how long each takes."""

import json
import time
from pathlib import Path

import numpy as np
import pytest
import sklearn.mixture
from problems import Shape, from_start, simulate
from sklearn.datasets import load_sample_image

import emcore

pytestmark = pytest.mark.filterwarnings(
    "ignore::sklearn.exceptions.ConvergenceWarning", "ignore::emcore.FitWarning"
)
Ours, Theirs = emcore.GaussianMixture, sklearn.mixture.GaussianMixture

SHARED = Path(__file__).parents[2] / "shared" / "data"
N_SEEDS = 20
#: Shape, and the typical distance between means in standard deviations.
LARGE = [
    (Shape(1_000_000, 2, 4, "full"), 20.0),
    (Shape(1_000_000, 2, 4, "full"), 3.0),
    (Shape(1_000_000, 2, 32, "full"), 60.0),
    (Shape(1_000_000, 4, 16, "full"), 5.0),
    (Shape(1_000_000, 8, 8, "full"), 15.0),
    (Shape(1_000_000, 8, 8, "full"), 3.0),
    (Shape(1_000_000, 16, 4, "full"), 15.0),
    (Shape(1_000_000, 16, 32, "full"), 20.0),
]


def clock(function, *args):
    started = time.perf_counter()
    result = function(*args)
    return result, time.perf_counter() - started


def reference_cases():
    for entry in json.loads((SHARED / "references.json").read_text()):
        if entry["model"] == "gaussian_mixture":
            table = np.genfromtxt(SHARED / entry["file"], delimiter=",", names=True)
            yield entry, np.column_stack([table[column] for column in entry["columns"]])


@pytest.mark.skipif(not SHARED.is_dir(), reason="../shared/data is absent")
def test_known_optima(benchmark, tables):
    def run(estimator, **settings):
        """For each case and seed: whether the fit reached the optimum, and its time."""
        results = []
        for entry, X in reference_cases():
            for seed in range(N_SEEDS):
                kind = entry["covariance_type"]
                model = estimator(
                    entry["n_components"], covariance_type=kind, random_state=seed, **settings
                )
                _, seconds = clock(model.fit, X)
                gap = abs(model.score(X) * len(X) - entry["log_likelihood"])
                results.append(
                    (gap < 0.1 and not np.any(getattr(model, "degenerate_", 0)), seconds)
                )
        return np.reshape(results, (-1, N_SEEDS, 2)).mean(axis=1).T

    outcomes = {
        "emcore": benchmark.pedantic(run, (Ours,)),
        "scikit-learn": run(Theirs),
        "scikit-learn, n_init=10": run(Theirs, n_init=10),
    }
    for name, (reached, seconds) in outcomes.items():
        ratios = seconds / outcomes["emcore"][1]
        tables["Known optima"][name] = {
            "% of fits within 0.1": 100 * reached.mean(),
            "mean ms": 1e3 * seconds.mean(),
            "time over emcore's: median case": np.median(ratios),
            "least": ratios.min(),
        }
    assert outcomes["emcore"][0].mean() >= 0.95


def compare(X, K, benchmark, row):
    """Returns our log-likelihood."""
    theirs, their_seconds = clock(Theirs(K, random_state=0).fit, X)
    target = theirs.score(X) * len(X)
    time.sleep(0.3)
    ours, seconds = benchmark.pedantic(clock, (Ours(K, random_state=0).fit, X))
    hurried = Ours(K, random_state=0, max_time=their_seconds / 15)
    _, hurried_seconds = clock(hurried.fit, X)
    row["s"] = seconds
    row["speedup"] = their_seconds / seconds
    row["above scikit-learn"] = round(ours.log_likelihood_ - target)
    row["speedup with max_time"] = their_seconds / hurried_seconds
    row["then above"] = round(hurried.log_likelihood_ - target)
    assert ours.log_likelihood_ > target - 0.1
    return ours.log_likelihood_


@pytest.mark.parametrize(("shape", "distance"), LARGE, ids=str)
def test_a_million_rows(shape, distance, benchmark, tables):
    X, truth, _ = simulate(shape, distance)
    row = tables["Default fits of large data"][f"{shape}, {distance:g} apart"]
    ours = compare(X, shape.K, benchmark, row)
    row["above the true start"] = round(
        ours - from_start(Ours, truth, "full").fit(X).log_likelihood_
    )


@pytest.mark.parametrize("name", ["china.jpg", "flower.jpg"])
def test_photographs(name, benchmark, tables):
    X = load_sample_image(name).reshape(-1, 3).astype(float)
    compare(X, 16, benchmark, tables["Default fits of large data"][f"{name}, K16"])


@pytest.mark.parametrize(
    "shape",
    [Shape(20_000, 1, 2, "full"), Shape(50_000, 3, 3, "full"), Shape(30_000, 8, 4, "diag")],
    ids=str,
)
def test_acceleration(shape, benchmark, tables):
    X, _, start = simulate(shape, distance=2.0, seed=2)
    fast, plain = (
        from_start(Ours, start, shape.covariance_type, accelerate=flag, max_iter=100_000)
        for flag in (True, False)
    )
    benchmark.pedantic(fast.fit, (X,))
    plain.fit(X)
    # Plain EM is counted only until it is as near to the optimum.
    level = min(fast.log_likelihood_, plain.log_likelihood_) - 1e-3
    steps = [fast.restarts_[0].n_e_steps, int(np.argmax(plain.history_ > level)) + 1]
    assert fast.log_likelihood_ > plain.log_likelihood_ - 0.1
    tables["E-steps to the optimum"][shape] = {
        "accelerated": steps[0],
        "plain": steps[1],
        "ratio": steps[1] / steps[0],
    }
