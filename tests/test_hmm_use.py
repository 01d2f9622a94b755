"""`HMM` as people use it: its inputs, what it can tell, and hard cases."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from chain_cases import drawn, levels, onward, stepped, sticky
from helpers import same_partition, unconverged
from scipy import stats
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

from emcore import HMM, FitWarning, hmm
from emcore import families as F


def coins(probs=((0.9, 0.1, 0), (0.2, 0.8, 0)), transitions=None):
    A = sticky(2) if transitions is None else transitions
    return HMM.from_parameters(F.Categorical([list("HTE")]), [1, 0], A, probs=probs)


@pytest.mark.parametrize(
    "form",
    [
        lambda part: part,
        lambda part: part[:, 0],
        lambda part: part.tolist(),
        lambda part: part[:, 0].tolist(),
        lambda part: pd.Series(part[:, 0]),
        lambda part: pd.DataFrame(part, columns=["x"]),
        lambda part: pl.DataFrame({"x": part[:, 0]}),
        lambda part: pl.Series(part[:, 0]),
        np.ma.masked_invalid,
    ],
)
def test_a_list_of_sequences_is_the_rows_with_their_lengths(form):
    model, lengths = levels(), [30, 1, 19]
    X = drawn(model, 50)[0]
    X[5] = np.nan
    parts = [form(part) for part in np.split(X, [30, 31])]
    assert model.score(parts) == model.score(X, lengths)
    assert [len(part) for part in model.predict_proba(parts)] == lengths
    assert np.concatenate(model.predict(parts)).tolist() == model.predict(X, lengths).tolist()
    assert [len(part) for part in model.impute(parts)] == lengths


def test_values_beside_a_list_may_be_listed_too():
    model, parts = levels(), [np.zeros(2), np.zeros(3)]
    assert np.hstack(model.predict(parts, labels=[[1, 1], [2, 2, 2]])).tolist() == [1, 1, 2, 2, 2]
    with pytest.raises(ValueError, match=r"labels\[0\] has 3 rows, but that sequence has 2"):
        model.predict(parts, labels=[[1, 1, 1], [2, 2]])


def test_text_is_its_letters():
    model, text = coins(), "HHTHTTTTH"
    expected = model.score(np.array(list(text)))
    for X in text, text.encode(), list(text), [text], pd.Series(list(text)):
        assert model.score(X) == expected
    assert model.score([text, "TH"]) == model.score(text + "TH", [9, 2])


@pytest.mark.parametrize("letters", ["ab", "é語"])
def test_a_model_of_text_writes_text(letters):
    text = (letters[0] * 30 + letters[1] * 20) * 5
    model = HMM(F.Categorical(), 2, random_state=0).fit(text)
    assert model.categories_ == {0: list(letters)}
    sample, states = model.sample(500)
    assert isinstance(sample, str)
    assert same_partition(np.array(list(sample)) == letters[0], states)


def test_dna_ignores_case_and_takes_unknown_bases_as_missing():
    probs = [[0.4, 0.1, 0.1, 0.4], [0.05, 0.6, 0.3, 0.05]]
    model = HMM.from_parameters(F.DNA(), [0.5, 0.5], sticky(2), probs=probs)
    codes = HMM.from_parameters(F.Categorical(), [0.5, 0.5], sticky(2), probs=probs)
    assert model.score("acGNnUtr") == pytest.approx(codes.score([0, 1, 2, None, None, 3, 3, None]))
    assert model.impute("CCGnCC") == "CCGCCC"
    with pytest.raises(ValueError, match="'X' in row 2"):
        model.score("ACXT")


@pytest.mark.parametrize(("text", "note"), [("ACGTNacgt", r"DNA\(\)"), ("AC\nGT", "line breaks")])
def test_text_that_is_probably_not_meant_as_it_stands(text, note):
    with pytest.warns(FitWarning, match=note):
        HMM(F.Categorical(), 1).fit(text * 5)


@unconverged
def test_given_probabilities_may_cover_codes_that_the_data_lacks():
    start = {"start_probs": [1, 0], "transitions": sticky(2), "probs": sticky(4, 0.2)[:2]}
    model = stepped(F.Categorical(), start, 1).fit([0, 1, 3, 3, 0] * 4)
    assert model.probs_.shape == (2, 1, 4)
    assert not model.probs_[:, 0, 2].any()


def test_a_missing_row_is_one_more_move():
    model, X = levels(2, 2.0), np.array([0.3, np.nan, 1.5])
    first, last = stats.norm.pdf(X[[0, 2], None], [0, 2])
    A = model.transitions_
    assert model.score(X) == pytest.approx(np.log((model.start_probs_ * first) @ A @ A @ last))
    assert model.impute(X)[1] == pytest.approx(model.predict_proba(X)[1] @ [0, 2])


@pytest.mark.parametrize("cut", [1, 2, 57, 199])
def test_the_filter_goes_on(cut):
    model = levels(3, 1.0)
    X = drawn(model, 200)[0]
    whole, first = model.filter(X), model.filter(X[:cut])
    assert whole.log_likelihood == pytest.approx(model.score(X))
    for after in first, first.probabilities[-1], pickle.loads(pickle.dumps(first)):
        second = model.filter(X[cut:], after=after)
        np.testing.assert_allclose(second.probabilities, whole.probabilities[cut:], 1e-10)
        np.testing.assert_allclose(second.log_next, whole.log_next, 1e-10)
        assert first.log_likelihood + second.log_likelihood == pytest.approx(whole.log_likelihood)


def test_the_filter_remembers_a_state_whose_probability_underflows():
    model, X = levels(2, 50.0, np.eye(2)), np.array([0.0, 0, 50, 50, 50])
    state = None
    for x in X:
        state = model.filter([x], after=state)
    assert state.probabilities.tolist() == [[0, 1]]


def test_forecasts():
    model = levels(2, 3.0, [[0.9, 0.1], [0.3, 0.7]])
    X = np.array([0.1, 2.5, 3.2])
    ahead = model.forecast(X, 200)
    padded = model.predict_proba(np.append(X, [np.nan] * 200))
    np.testing.assert_allclose(ahead.states, padded[3:], 1e-10)
    np.testing.assert_allclose(ahead.states[-1], [0.75, 0.25])
    share = ahead.states[:, 1]
    np.testing.assert_allclose(ahead.mean[:, 0], 3 * share)
    np.testing.assert_allclose(ahead.variance[:, 0], 1 + 9 * share * (1 - share))
    assert coins().forecast("HTTTT").mean.tolist() == [["T"]]


@pytest.mark.parametrize(
    ("transitions", "expected"),
    [
        ([[0.9, 0.1], [0.3, 0.7]], [0.75, 0.25]),
        ([[0, 1], [1, 0]], [0.5, 0.5]),
        ([[1 - 1e-13, 1e-13], [3e-13, 1 - 3e-13]], [0.75, 0.25]),
        ([[0.5, 0.5], [0, 1]], [0, 1]),
        (np.eye(2), [0.2, 0.8]),
    ],
)
def test_the_stationary_distribution(transitions, expected):
    model = levels(2, 1.0, transitions, [0.2, 0.8])
    np.testing.assert_allclose(model.stationary_distribution(), expected, 1e-9, 1e-30)


def test_samples_follow_the_model():
    A = np.array([[0.7, 0.3, 0], [0, 0.5, 0.5], [0.1, 0, 0.9]])
    model = levels(3, 2.0, A, [0, 1, 0])
    X, states = model.sample(100_000, random_state=0)
    counts = np.zeros((3, 3))
    np.add.at(counts, (states[:-1], states[1:]), 1)
    assert states[0] == 1
    assert not counts[A == 0].any()
    np.testing.assert_allclose(counts / counts.sum(axis=1, keepdims=True), A, atol=0.015)
    assert stats.kstest(X[:, 0] - 2 * states, "norm").pvalue > 0.01
    assert {model.sample(1, after=[0, 0, 1], random_state=s)[1][0] for s in range(60)} == {0, 2}


def test_it_clones_pickles_and_heeds_edits():
    X = drawn(levels(2), 300)[0]
    model = HMM(F.Gaussian(), 2, random_state=0).fit(X)
    assert clone(model).fit(X).log_likelihood_ == model.log_likelihood_
    assert pickle.loads(pickle.dumps(model)).score(X) == model.score(X)
    model.transitions_[0] = [0.5, 0.6]
    with pytest.raises(ValueError, match=r"Row 0 of transitions_ must sum to 1, but sums to 1\.1"):
        model.predict(X)
    with pytest.raises(NotFittedError):
        clone(model).predict(X)


@pytest.mark.parametrize(
    ("settings", "arguments", "message"),
    [
        ({}, {"lengths": [10, 11]}, "lengths add up to 21, but there are 20 rows"),
        ({}, {"lengths": [21, -1]}, r"lengths\[1\] is -1"),
        ({}, {"lengths": np.arange(20) / 7}, "Responses go in y="),
        ({}, {"sample_weight": np.ones(20)}, "one for each sequence, and there are 1"),
        ({}, {"labels": [5] * 20}, r"labels\[0\] is 5"),
        ({}, {"X": [np.ones(3), np.ones(0)]}, "Sequence 1 of X is empty"),
        ({}, {"X": [np.ones((3, 1)), np.ones((3, 2))]}, "differ in kind or in columns"),
        ({}, {"X": [np.ones((3, 1))] * 2, "lengths": [3, 3]}, "Drop lengths="),
        ({}, {"X": [[1, 2, 3], [4, 5, 6]]}, "may be 2 sequences of 3 values"),
        ({}, {"X": ["rain", "sun"] * 5}, "If each is one label"),
        ({}, {"X": "ACGT"}, "text"),
        ({}, {"X": [1, 2, np.inf, 4]}, "inf in row 2"),
        ({}, {"X": [1.0]}, "too few for 2 states"),
        ({"n_states": 5000}, {}, "the limit is 2048"),
        ({"init": {"start_probs": [0.5, 0.6]}}, {}, r"init\['start_probs'\] must sum to 1"),
        ({"init": {"weights": [0.5, 0.5]}}, {}, "the parameters are .'start_probs'"),
        ({"fixed": ["transitions"]}, {}, "no starting value"),
        ({"fixed": {"transitions": {2: [1, 0]}}}, {}, "names state 2"),
        ({"prior": {"transitions": 0.5}}, {}, "must be at least 1"),
        (
            {"init": {"transitions": onward(2)}},
            {"labels": [1, 0] + [-1] * 18},
            "with the label 0 at position 1",
        ),
    ],
)
def test_bad_input_is_refused_and_changes_nothing(settings, arguments, message):
    model = levels(2).set_params(**settings)
    before = pickle.dumps(model)
    with pytest.raises(ValueError, match=message):
        model.fit(**{"X": np.arange(20.0)} | arguments)
    assert pickle.dumps(model) == before


def test_a_list_of_rows_is_not_taken_for_sequences():
    X = np.random.default_rng(0).normal(size=(30, 2))
    model = HMM(F.Gaussian(), 1)
    with pytest.raises(ValueError, match="lists the 30 rows of one matrix"):
        model.fit(list(X))
    assert model.fit(X).score(list(X)) == model.score(X)
    with pytest.raises(ValueError, match=r"That row is position 2 of sequence 1\."):
        coins().score(["HTHT", "HHxH"])
    with pytest.raises(TypeError, match="Known states go in labels="):
        model.fit(X, y=np.zeros(30))


def test_an_edited_monitor_decides():
    model = hmm.GaussianHMM(3, random_state=0, accelerate=False)
    model.monitor_.tol = 1e9
    assert model.fit(drawn(levels(3, 1.0), 500)[0]).monitor_.iter == 2
