"""The reference's chains, against enumeration, hmmlearn and published fits."""

import json

import numpy as np
import pytest
from enumeration import enumerate_chain
from helpers import SHARED, needs_shared
from hmmlearn import hmm
from numpy.testing import assert_allclose, assert_array_equal

from emcore import reference

LENGTHS = [70, 1, 2, 127]


def random_chain(rng, K):
    return {"start_probs": rng.dirichlet(np.ones(K)), "transitions": rng.dirichlet(np.ones(K), K)}


def assert_as_enumerated(*chain, weights=None):
    expected = enumerate_chain(*chain, weights=weights)
    found = reference.forward_backward(*chain, weights=weights)._asdict()
    found["filtered"], found["scores"] = reference.forward(*chain)
    found["path_log_prob"], path = reference.viterbi(*chain, weights=weights)
    for name, value in found.items():
        assert_allclose(value, getattr(expected, name), 1e-10, 1e-11, equal_nan=False, err_msg=name)
    if np.isfinite(expected.scores).all():
        assert_array_equal(path, expected.path)
    return expected


@pytest.mark.parametrize("kind", ["plain", "far apart", "left to right", "holes"])
@pytest.mark.parametrize(
    ("lengths", "weights"),
    [(None, None), ([1, 4, 1], None), ([3, 1, 2], [0.5, 0.0, 3.0])],
    ids=["one", "several", "weighted"],
)
@pytest.mark.parametrize("K", [1, 2, 3])
def test_tiny_chains(K, lengths, weights, kind):
    rng = np.random.default_rng(K)
    for _ in range(10):
        start_probs, transitions = random_chain(rng, K).values()
        logs = rng.normal(size=(6, K)) * (1000 if kind == "far apart" else 1)
        if kind in ("left to right", "holes"):
            start_probs, transitions = np.eye(K)[0], np.triu(transitions)
            transitions /= transitions.sum(axis=1, keepdims=True)
        if kind == "holes":
            logs[rng.random(logs.shape) < 0.2] = -np.inf
        assert_as_enumerated(logs, start_probs, transitions, lengths, weights=weights)


def test_a_state_comes_back_from_below_the_smallest_float():
    logs = np.array([[0.0, -2000.0], [-3000.0, 0.0]])
    expected = assert_as_enumerated(logs, [0.5, 0.5], np.eye(2))
    assert expected.log_likelihood == pytest.approx(np.log(0.5) - 2000)
    assert_array_equal(expected.posteriors, [[0, 1], [0, 1]])


@pytest.mark.parametrize(("weights", "total"), [([1, 1], -np.inf), ([0, 2], -2.0)])
def test_an_impossible_sequence_leaves_the_next_alone(weights, total):
    logs = np.array([[-1.0, 0.0], [-np.inf, 0.0], [0.0, 0.0], [-1.0, 0.0]])
    expected = assert_as_enumerated(logs, [1.0, 0.0], np.eye(2), [3, 1], weights=weights)
    assert expected.log_likelihood == total
    assert_array_equal(expected.scores, [-1, -np.inf, -np.inf, -1])
    assert_array_equal(expected.posteriors, [[0, 0], [0, 0], [0, 0], [1, 0]])


@pytest.mark.parametrize("lengths", [[2], [2, 2], [3, 0]])
def test_lengths_must_cover_the_rows(lengths):
    with pytest.raises(ValueError, match="lengths"):
        reference.forward(np.zeros((3, 1)), [1.0], [[1.0]], lengths)


def twins(kind, n_steps):
    """`(X, the reference's family, a start, hmmlearn's model at that start)`"""
    rng, K, n = np.random.default_rng(0), 3, sum(LENGTHS)
    states, start = np.cumsum(rng.random(n) < 0.1)[:, None] % K, random_chain(rng, K)
    settings = {"n_iter": n_steps, "tol": -np.inf, "init_params": ""}
    if kind == "categorical":
        X, start["probs"] = rng.binomial(3, 0.2 + 0.3 * states), rng.dirichlet(np.ones(4), (K, 1))
        family, model = reference.Categorical(X), hmm.CategoricalHMM(K, **settings)
        model.emissionprob_ = start["probs"][:, 0]
    elif kind == "poisson":
        X, start["rates"] = rng.poisson(2 + states * [3, 1]), rng.uniform(2, 6, (K, 2))
        family, model = reference.Poisson(X), hmm.PoissonHMM(K, **settings)
        model.lambdas_ = start["rates"]
    else:
        X, start["means"] = rng.normal(states * [2, 1]), rng.uniform(0, 3, (K, 2))
        shapes = {"full": np.tile(np.eye(2), (K, 1, 1)), "tied": np.eye(2), "diag": np.ones((K, 2))}
        start["covariances"] = shapes[kind]
        family = reference.Gaussian(X, kind)
        model = hmm.GaussianHMM(K, kind, covars_prior=0, **settings)
        model.means_, model.covars_ = start["means"], start["covariances"]
    model.startprob_, model.transmat_ = start["start_probs"], start["transitions"]
    return X, family, start, model


@pytest.mark.parametrize("kind", ["categorical", "poisson", "full", "tied", "diag"])
def test_fits_and_predictions_are_hmmlearns(kind):
    X, family, start, model = twins(kind, 5)
    model.fit(X, LENGTHS)
    params, history = reference.baum_welch(family, start, 5, LENGTHS)
    assert_allclose(history, [*model.monitor_.history, model.score(X, LENGTHS)], rtol=1e-10)
    assert_allclose(params["start_probs"], model.startprob_, atol=1e-9)
    assert_allclose(params["transitions"], model.transmat_, atol=1e-9)
    logs = reference.emissions(family, params)
    chain = logs, params["start_probs"], params["transitions"], LENGTHS
    posteriors = reference.forward_backward(*chain).posteriors
    assert_allclose(posteriors, model.predict_proba(X, LENGTHS), atol=1e-9)
    ours, theirs = reference.viterbi(*chain), model.decode(X, LENGTHS)
    assert ours[0] == pytest.approx(theirs[0], rel=1e-10)
    # Repeated symbols make paths that tie exactly, and rounding then picks among them.
    assert np.mean(ours[1] == theirs[1]) >= (0.95 if kind == "categorical" else 1)


def test_a_weight_is_a_number_of_copies():
    X, family, start, _ = twins("poisson", 3)
    params, history = reference.baum_welch(family, start, 3, [70, 30, 100], [2, 0, 1])
    copies = reference.Poisson(np.vstack([X[:70], X[:70], X[100:]]))
    expected, expected_history = reference.baum_welch(copies, start, 3, [70, 70, 100])
    assert_allclose(history, expected_history, rtol=1e-12)
    for name, value in expected.items():
        assert_allclose(params[name], value, rtol=1e-10)


def test_a_state_never_left_keeps_its_transitions():
    X, family, start, _ = twins("poisson", 1)
    _, params = reference.baum_welch_step(family, start, [1] * len(X))
    assert_array_equal(params["transitions"], start["transitions"])


@needs_shared
def test_the_published_earthquake_trace():
    listed = json.loads((SHARED / "references.json").read_text())
    entry = next(entry for entry in listed if entry["id"] == "earthquakes_hmm_k2")
    X = np.loadtxt(SHARED / entry["file"], delimiter=",", skiprows=1)[:, 1:]
    published = entry["published"]["values"]
    given = published["em_start"]
    up, down = given["gamma12"], given["gamma21"]
    start = {
        "start_probs": np.array(given["start"]),
        "transitions": np.array([[1 - up, up], [down, 1 - down]]),
        "rates": np.array(given["rates"], dtype=float)[:, None],
    }
    params, history = reference.baum_welch(reference.Poisson(X), start, 100)
    assert_allclose(history[:3], published["em_log_likelihood_steps_0_1_2"], rtol=0, atol=1e-5)
    assert history[-1] == pytest.approx(entry["log_likelihood"], abs=1e-6)
    assert_allclose(params["rates"][:, 0], published["rates"], rtol=0, atol=1e-3)
    moves = params["transitions"][[0, 1], [1, 0]]
    assert_allclose(moves, [published["gamma12"], published["gamma21"]], rtol=0, atol=1e-5)
