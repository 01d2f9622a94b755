"""`HMM` against independent answers: SciPy's densities, the reference, and published optima."""

import json
import tracemalloc

import family_cases
import numpy as np
import pandas as pd
import pytest
from chain_cases import drawn, levels, onward, stepped, sticky
from enumeration import enumerate_chain
from helpers import SHARED, needs_shared, same_partition, unconverged
from scipy import stats
from scipy.special import logsumexp
from test_own_family import OwnPoisson
from test_reference_steps import TWINS, prepare

from emcore import HMM, Mixture, reference
from emcore import families as F
from emcore.execute.sequences import Sequences

quiet = pytest.mark.filterwarnings("ignore::emcore.FitWarning")
LENGTHS, WEIGHTS = [150, 1, 249], [0.5, 3, 2]


def beside(case):
    return case.per_row | {"y": case.y}


@quiet
@unconverged
@pytest.mark.parametrize("name", family_cases.NAMES)
@pytest.mark.parametrize("gaps", [0, 0.15])
def test_every_family_matches_scipy(name, gaps):
    case = family_cases.make(name, gaps=gaps)
    model = HMM(case.family, 2, max_iter=15, random_state=0, n_init=2)
    model.fit(case.X, LENGTHS, **beside(case))
    chain = case.log_density(case, model.params_), model.start_probs_, model.transitions_, LENGTHS
    truth = reference.forward_backward(*chain)
    assert model.log_likelihood_ == pytest.approx(truth.log_likelihood, rel=1e-9)
    assert np.diff(model.history_).min() > -1e-8
    posteriors = model.predict_proba(case.X, LENGTHS, **beside(case))
    np.testing.assert_allclose(posteriors, truth.posteriors, 0, 1e-8)
    scores = model.score_samples(case.X, LENGTHS, **beside(case))
    np.testing.assert_allclose(scores, reference.forward(*chain)[1], 0, 1e-8)
    best = model.decode(case.X, LENGTHS, **beside(case))[0]
    assert best == pytest.approx(reference.viterbi(*chain)[0], rel=1e-9)


@quiet
@unconverged
# Poisson regression takes one Newton step, where the reference solves its M-step.
@pytest.mark.parametrize("name", sorted(TWINS.keys() - {"loglinear"}))
@pytest.mark.parametrize("shape", ["dense", "onward"])
def test_steps_match_the_reference(level, name, shape):
    case, twin, start = prepare(name, 9 if name == "gaussian-diag" else 3, 3)
    A = sticky(3, 0.3) if shape == "dense" else onward(3)
    start |= {"start_probs": start.pop("weights"), "transitions": A}
    model = stepped(case.family, start, 2)
    model.fit(case.X, LENGTHS, sample_weight=WEIGHTS, **beside(case))
    params, history = reference.baum_welch(twin, start, 2, LENGTHS, WEIGHTS)
    np.testing.assert_allclose(model.history_, history, 1e-7)
    for key, value in params.items():
        np.testing.assert_allclose(model.params_[key], value, 1e-5, 1e-7, err_msg=key)


@pytest.mark.parametrize("name", family_cases.NAMES)
def test_the_search_does_no_worse_than_a_mixture(name):
    """A mixture is the chain whose rows are all the same."""
    case = family_cases.make(name, n=300)
    mixture = case.fit(Mixture(case.family, 2, random_state=0))
    model = HMM(case.family, 2, random_state=0).fit(case.X, **beside(case))
    assert model.converged_
    assert model.log_likelihood_ > mixture.log_likelihood_ - 1e-3


def test_a_family_in_numpy_fits_as_the_compiled_one_does():
    truth = HMM.from_parameters(F.Poisson(), [1, 0], sticky(2), rates=[2, 9])
    X, _, lengths = drawn(truth, 300, 3)
    own, compiled = (
        HMM(family, 2, random_state=0).fit(X, lengths, sample_weight=WEIGHTS)
        for family in (OwnPoisson(), F.Poisson())
    )
    assert own.log_likelihood_ == pytest.approx(compiled.log_likelihood_, abs=1e-3)
    assert same_partition(own.predict(X, lengths), compiled.predict(X, lengths))


def test_mixture_emissions():
    means = np.array([[0, 10], [5, 15.0]])
    own = {"mix_weights": [[0.3, 0.7], [0.5, 0.5]], "means": means, "covariances": np.ones((2, 2))}
    family = F.Mixed(F.Gaussian("diag"), 2)
    truth = HMM.from_parameters(family, [0.5, 0.5], sticky(2, 0.95), **own)
    X, states, _ = drawn(truth, 2000)
    logs = logsumexp(stats.norm.logpdf(X[:, :, None], means), axis=2, b=own["mix_weights"])
    expected = reference.forward_backward(logs, [0.5, 0.5], sticky(2, 0.95)).log_likelihood
    assert truth.score(X) == pytest.approx(expected)
    model = HMM(family, 2, random_state=0).fit(X)
    assert model.log_likelihood_ > expected
    assert abs(np.mean(model.predict(X) == states) - 0.5) > 0.48


def hmm_entries():
    entries = json.loads((SHARED / "references.json").read_text()) if SHARED.is_dir() else []
    return [entry for entry in entries if entry["model"].endswith("_hmm")]


@needs_shared
@pytest.mark.parametrize("entry", hmm_entries(), ids=lambda entry: entry["id"])
def test_default_fits_reach_the_references(entry):
    path = SHARED / entry["file"]
    if entry["model"] == "categorical_hmm":
        X, family = "".join(path.read_text().splitlines()[1:]), F.Categorical()
    else:
        X = pd.read_csv(path)[entry["columns"]]
        family = F.Poisson() if entry["model"] == "poisson_hmm" else F.Gaussian()
    fits = [HMM(family, entry["n_components"], random_state=s).fit(X) for s in range(10)]
    assert sum(abs(fit.log_likelihood_ - entry["log_likelihood"]) < 0.1 for fit in fits) >= 9


def test_faint_states_are_found_where_a_sample_cannot_show_them():
    probs = [[0.28, 0.22, 0.25, 0.25], [0.22, 0.28, 0.25, 0.25]]
    truth = HMM.from_parameters(F.Categorical(), [1, 0], sticky(2, 0.9995), probs=probs)
    X = drawn(truth, 300_000)[0]
    assert HMM(F.Categorical(), 2, random_state=0).fit(X).log_likelihood_ > truth.score(X)


def test_known_states_rule_the_others_out():
    model, rng = levels(3, 1.0), np.random.default_rng(0)
    X, labels = rng.normal(size=6), np.array([-1, 2, -1, -1, 0, -1])
    logs = stats.norm.logpdf(X[:, None], np.arange(3))
    logs[(labels[:, None] >= 0) & (labels[:, None] != np.arange(3))] = -np.inf
    truth = enumerate_chain(logs, model.start_probs_, model.transitions_)
    np.testing.assert_allclose(model.predict_proba(X, labels=labels), truth.posteriors, 0, 1e-12)
    assert model.predict(X, labels=labels).tolist() == truth.path.tolist()
    assert model.score(X, labels=labels) == pytest.approx(truth.log_likelihood)


@pytest.mark.parametrize("share", [0.02, 1])
def test_labels_name_the_states(share):
    X, states, _ = drawn(levels(3, 3.0), 3000)
    labels = np.where(np.random.default_rng(0).random(3000) < share, 2 - states, -1)
    model = HMM(F.Gaussian(), 3, random_state=0).fit(X, labels=labels)
    np.testing.assert_allclose(model.means_[:, 0], [6, 3, 0], atol=0.15)
    if share == 1:
        counts = np.zeros((3, 3))
        np.add.at(counts, (labels[:-1], labels[1:]), 1)
        np.testing.assert_allclose(model.transitions_, counts / counts.sum(1, keepdims=True))


@unconverged
def test_a_weight_counts_a_sequence_so_many_times():
    truth = levels(2, 2.0)
    a, b, c = (drawn(truth, n, seed=n)[0] for n in (40, 70, 20))
    weighted = stepped(truth.family, truth.params_, 5).fit([a, b, c], sample_weight=[3, 1, 0])
    repeated = stepped(truth.family, truth.params_, 5).fit([a, a, b, a])
    for name, value in repeated.params_.items():
        np.testing.assert_allclose(weighted.params_[name], value, 1e-9)
    assert weighted.bic([a, b], sample_weight=[3, 1]) == pytest.approx(repeated.bic([a, a, b, a]))


@unconverged
def test_priors_add_to_the_counts():
    truth = levels(2, 2.0)
    X, _, lengths = drawn(truth, 20, 3)
    logs = stats.norm.logpdf(X, [0, 2])
    found = reference.forward_backward(logs, truth.start_probs_, truth.transitions_, lengths)
    prior = {"start_probs": 3, "transitions": [[10, 1], [2, 5]]}
    model = stepped(truth.family, truth.params_, 1, prior=prior).fit(X, lengths)
    counts = found.transition_counts + prior["transitions"] - 1
    np.testing.assert_allclose(model.transitions_, counts / counts.sum(axis=1, keepdims=True))
    np.testing.assert_allclose(model.start_probs_, (found.start_counts + 2) / 7)


@pytest.mark.parametrize("prior", [None, "auto"])
@pytest.mark.parametrize("fixed", [None, {"transitions": {1: [0.2, 0.7, 0.1]}, "means": {0: 0}}])
def test_acceleration_reaches_the_same_maximum_sooner(prior, fixed):
    truth = levels(3, 1.5)
    X, _, lengths = drawn(truth, 200, 5)
    fast, plain = (
        HMM(truth.family, 3, init=truth.params_, prior=prior, fixed=fixed, accelerate=accelerate)
        for accelerate in (True, False)
    )
    assert fast.fit(X, lengths).history_[-1] == pytest.approx(plain.fit(X, lengths).history_[-1])
    assert fast.n_iter_ < plain.n_iter_
    assert fast.n_parameters_ == (11 if fixed else 14)
    assert not fixed or fast.transitions_[1].tolist() == pytest.approx([0.2, 0.7, 0.1], abs=1e-15)


def test_a_long_sequence_needs_no_array_of_its_length():
    X = np.random.default_rng(0).integers(4, size=3_000_000, dtype=np.uint8)
    truth = HMM.from_parameters(F.Categorical(), [1, 0], sticky(2), probs=sticky(4, 0.1)[:2])
    tracemalloc.start()
    try:
        with pytest.warns(UserWarning, match="did not converge"):
            stepped(truth.family, truth.params_, 1).fit(X)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < len(X)


@pytest.mark.parametrize("lengths", [[10_000], [7] * 1000, [5000, 1, 1, 4000, 30]])
def test_windows_keep_order_and_weight(lengths):
    n, weights = sum(lengths), np.arange(len(lengths)) % 3 + 1.0
    model = levels(2)
    data = model._prepare(np.arange(n, dtype=float), lengths, {}, weights)[0].data
    part: Sequences = data.windows(1000, 50, np.random.default_rng(0))
    rows = part.rows.values[:, 0]
    owners = data.bounds.searchsorted(rows, "right")
    assert 900 < len(rows) < 2000
    assert (np.diff(rows) > 0).all()
    assert np.flatnonzero(np.diff(owners, prepend=0)).tolist() == part.bounds[:-1].tolist()
    assert part.total_weight == pytest.approx(data.total_weight)
