"""Hidden Markov models, beside hmmlearn, dynamax and the NumPy reference.

`--rows` scales every simulated case: a million gives the sizes in their names.
"""

import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from chain_peers import Dynamax, Hmmlearn, NumPy, at_start, hmmlearn_style
from chain_problems import OTHERS, TARGETED, family_of, known_optima, load, simulate
from clocks import least

import emcore

pytestmark = pytest.mark.filterwarnings(
    "ignore::sklearn.exceptions.ConvergenceWarning", "ignore::emcore.FitWarning"
)

#: emcore's timed fit, and the steps over which the log-likelihoods are compared.
N_STEPS, FEW = 10, 3
N_SEEDS = 20
#: The reference loops over rows in Python, so it is timed on this many and scaled up.
NUMPY_ROWS = 3_000
NUMPY = f"NumPy, scaled from {NUMPY_ROWS:,} rows"
PEERS = {"hmmlearn": Hmmlearn, "dynamax": Dynamax}
STEPS = "HMM: ms a step"
STEP_COLUMNS = ["emcore, whole fit", "emcore, marginal", *PEERS, NUMPY]
STEP_COLUMNS += ["against", "× whole", "× marginal", "target"]

HISTORIES = {}


@pytest.fixture
def scale(rows):
    return rows / 1_000_000


def fit(problem, n_steps, threads):
    model = emcore.HMM(
        family_of(problem.kind),
        len(problem.start["start_probs"]),
        init=problem.start,
        accelerate=False,
        tol=0,
        max_iter=n_steps,
        n_threads=threads,
    ).fit(problem.X, problem.lengths)
    assert len(model.history_) == n_steps + 1
    return model


def time_peer(peer, history, case, timed):
    """The fastest of its steps, so that warming up is not charged to it.

    Each log-likelihood after the first also checks the M-step before it.
    """
    steps = [timed(peer.step, case, budget=0), *(least(peer.step) for _ in range(FEW - 1))]
    totals, seconds = zip(*steps, strict=True)
    np.testing.assert_allclose(totals, history[:FEW], rtol=1e-8, equal_nan=False)
    return min(seconds)


def compare(row):
    peers = [peer for peer in PEERS if row[peer]]
    if peers and row["emcore, whole fit"]:
        row["against"] = against = min(peers, key=row.get)
        row["× whole"] = row[against] / row["emcore, whole fit"]
        row["× marginal"] = row[against] / row["emcore, marginal"]


@pytest.mark.parametrize("library", ["emcore", *PEERS, "NumPy"])
@pytest.mark.parametrize("case", TARGETED + OTHERS, ids=str)
def test_step(case, library, scale, threads, timed, tables):
    problem = simulate(case, scale)
    row = tables[STEPS].setdefault(case, dict.fromkeys(STEP_COLUMNS, ""))
    row["target"] = case.target or ""
    if library == "emcore":
        model, whole = timed(lambda: fit(problem, N_STEPS, threads), case, budget=0.7)
        _, short = least(lambda: fit(problem, 1, threads), 5)
        row["emcore, whole fit"] = 1e3 * whole / N_STEPS
        row["emcore, marginal"] = 1e3 * (whole - short) / (N_STEPS - 1)
        HISTORIES[case] = model.history_
    elif library == "NumPy":
        # The head of a lone left-to-right sequence would never leave the first state.
        head = simulate(case, NUMPY_ROWS / (case.n_sequences * case.length)).head(NUMPY_ROWS)
        seconds = time_peer(NumPy(head), fit(head, FEW, threads).history_, case, timed)
        row[NUMPY] = 1e3 * seconds * len(problem.X) / len(head.X)
    else:
        history = HISTORIES[case] if case in HISTORIES else fit(problem, FEW, threads).history_
        row[library] = 1e3 * time_peer(PEERS[library](problem), history, case, timed)
    compare(row)


@pytest.mark.parametrize("method", ["score", "predict", "predict_proba"])
@pytest.mark.parametrize("case", TARGETED, ids=str)
def test_prediction(case, method, scale, threads, timed, tables):
    hmm = pytest.importorskip("hmmlearn.hmm")
    problem = simulate(case, scale)
    row = tables["HMM: ms to predict (target 5×)"][f"{case}: {method}"]

    def call(model):
        return partial(getattr(model, method), problem.X, problem.lengths)

    model = emcore.HMM.from_parameters(family_of(case.kind), **problem.start)
    model.set_params(n_threads=threads)
    results = {
        "HMM": timed(call(model), f"{case}: {method}", budget=0.3),
        "emcore.hmm": least(call(at_start(emcore.hmm, problem, n_threads=threads)), 3),
    }
    for name, rounds in {"scaling": 2, "log": 1}.items():
        peer = at_start(hmm, problem, implementation=name)
        results[f"hmmlearn, {name}"] = least(call(peer), rounds)
    row |= {name: 1e3 * seconds for name, (_, seconds) in results.items()}

    # Best paths can tie, so they are compared by their probability.
    answer = problem.log_prob if method == "predict" else np.asarray
    expected = answer(results["hmmlearn, scaling"][0])
    for name in ["HMM", "emcore.hmm"]:
        np.testing.assert_allclose(answer(results[name][0]), expected, 1e-9, 1e-8, equal_nan=False)
        row[f"× {name}"] = min(row["hmmlearn, scaling"], row["hmmlearn, log"]) / row[name]


MEMORY = """
import sys
import numpy as np
from chain_problems import Case, family_of, simulate
from emcore import HMM

def kilobytes(field):
    return int(open("/proc/self/status").read().split(field + ":")[1].split()[0])

rows, threads = map(int, sys.argv[1:])
problem = simulate(Case("categorical", 8, 16, 1, rows))
X = np.tile(problem.X.astype(np.uint8), (100, 1))
settings = {"accelerate": False, "tol": 0, "max_iter": 2, "n_threads": threads}
model = HMM(family_of("categorical"), 8, init=problem.start, **settings)
before = kilobytes("VmRSS")
model.fit(X)
assert model.history_[-1] > model.history_[0]
print(kilobytes("VmHWM") - before)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_memory(rows, threads, timed, tables):
    """In a process of its own, whose peak owes nothing to other tests."""
    command = [sys.executable, "-c", MEMORY, str(rows), str(threads)]
    run = partial(subprocess.check_output, command, cwd=Path(__file__).parent)
    megabytes = int(timed(run, "HMM memory", budget=0)[0]) * 1024 / 1e6
    tables["HMM: peak MB beyond the input"][f"Categorical m16 K8, 1 x {100 * rows:,}, uint8"] = {
        "emcore": megabytes,
        "target": 300,
    }
    assert megabytes < 300


@pytest.mark.parametrize("entry", known_optima(), ids=lambda entry: entry["id"])
def test_default_fit(entry, benchmark, tables):
    hmm = pytest.importorskip("hmmlearn.hmm")
    (kind, X), K = load(entry), entry["n_components"]

    def run(estimator):
        """For each seed: the log-likelihood less the reference's, and the seconds taken."""
        results = []
        for seed in range(N_SEEDS):
            model, seconds = least(partial(estimator(random_state=seed).fit, X))
            results.append((model.score(X) - entry["log_likelihood"], seconds))
        return np.transpose(results)

    outcomes = {
        "emcore": benchmark.pedantic(run, (partial(emcore.HMM, family_of(kind), K),)),
        "hmmlearn": run(partial(hmmlearn_style, hmm, kind, K)),
    }
    for name, (gaps, seconds) in outcomes.items():
        tables[f"HMM: default fits, {N_SEEDS} seeds"][f"{entry['id']}: {name}"] = {
            "% within 0.1": 100 * np.mean(np.abs(gaps) < 0.1),
            "median log-likelihood": f"{entry['log_likelihood'] + np.median(gaps):,.2f}",
            "worst": f"{entry['log_likelihood'] + gaps.min():,.2f}",
            "reference": f"{entry['log_likelihood']:,.2f}",
            "mean ms": 1e3 * seconds.mean(),
        }
