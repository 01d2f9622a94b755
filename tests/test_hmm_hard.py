"""`HMM` on ordinary inputs that break other tools."""

import re

import numpy as np
import pytest
from chain_cases import drawn, levels, onward, sticky
from helpers import same_partition
from scipy import stats
from sklearn.exceptions import ConvergenceWarning

from emcore import HMM, FitWarning, hmm, reference
from emcore import families as F


def coins(probs=((0.9, 0.1, 0), (0.2, 0.8, 0)), transitions=None):
    A = sticky(2) if transitions is None else transitions
    return HMM.from_parameters(F.Categorical([list("HTE")]), [1, 0], A, probs=probs)


@pytest.mark.parametrize("seed", range(10))
def test_three_states_six_sd_apart(seed):
    X, states, _ = drawn(levels(), 600)
    model = HMM(F.Gaussian(), 3, random_state=seed).fit(X)
    assert np.mean(model.means_[:, 0].argsort().argsort()[model.predict(X)] == states) > 0.99


@pytest.mark.parametrize(("scale", "offset"), [(1e-3, 0), (1e9, 0), (1, 1.7e9)])
def test_units_do_not_matter(scale, offset):
    X = drawn(levels(), 600)[0]
    plain, moved = (HMM(F.Gaussian(), 3, random_state=0).fit(Y) for Y in (X, X * scale + offset))
    assert same_partition(plain.predict(X), moved.predict(X * scale + offset))
    assert moved.log_likelihood_ + 600 * np.log(scale) == pytest.approx(plain.log_likelihood_)


def test_a_row_of_transitions_that_is_never_used_keeps_its_values():
    truth, rng = levels(3, 20.0), np.random.default_rng(0)
    states = np.array([[0, 0, 1, 1, 2]] * 20).ravel()
    X = 20 * states + rng.normal(size=100)
    model = HMM(truth.family, 3, init=truth.params_).fit(X, [5] * 20)
    np.testing.assert_allclose(model.transitions_[2], truth.transitions_[2])
    model.fit(X, [1] * 100)
    np.testing.assert_allclose(model.transitions_, truth.transitions_)
    np.testing.assert_allclose(model.start_probs_, [0.4, 0.4, 0.2])


@pytest.mark.parametrize("far", [15, 1000])
def test_a_state_that_no_row_visits(far):
    X, start = drawn(levels(2), 300)[0], levels(3).params_ | {"means": [0, 6, 6 + far]}
    with pytest.warns(FitWarning, match=r"No row visits states \[2\]"):
        model = HMM(F.Gaussian("diag"), 3, init=start).fit(X)
    assert model.means_[2, 0] == 6 + far
    assert model.degenerate_.tolist() == [False, False, True]
    assert np.isfinite(model.score(X))


def test_fixed_means_leave_the_variances_right():
    X = drawn(levels(2), 2000)[0] + 1.7e9
    model = HMM(F.Gaussian("diag"), 2, fixed={"means": [1.7e9 + 6, 1.7e9]}, random_state=0).fit(X)
    np.testing.assert_allclose(model.covariances_, 1, atol=0.15)


def test_exact_zeros_do_not_take_a_variance_to_zero():
    X = drawn(levels(2), 1000)[0] * (np.random.default_rng(0).random((1000, 1)) > 0.3)
    with pytest.warns(FitWarning, match="degenerate"):
        model = HMM(F.Mixed(F.Gaussian("diag"), 2), 2, n_init=2, random_state=0).fit(X)
    assert model.covariances_.min() > 0
    assert np.isfinite(model.score(X))


def test_running_out_of_iterations_is_not_convergence():
    X = drawn(levels(3, 1.0), 500)[0]
    with pytest.warns(ConvergenceWarning) as caught:
        model = HMM(F.Gaussian(), 3, max_iter=2, random_state=0).fit(X)
    assert not model.converged_
    assert caught[0].filename == __file__
    assert model.set_params(max_iter=500, warm_start=True).fit(X).converged_


def test_posterior_decoding_gives_a_log_probability():
    model = levels(3, 1.0)
    X = drawn(model, 300)[0]
    total, path = model.decode(X, algorithm="map")
    assert path.tolist() == model.predict_proba(X).argmax(axis=1).tolist()
    moves = np.log(model.transitions_[path[:-1], path[1:]]).sum() - np.log(3)
    assert total == pytest.approx(moves + stats.norm.logpdf(X[:, 0], path).sum())
    assert total < model.decode(X)[0]


@pytest.mark.parametrize("method", ["score", "predict", "predict_proba", "filter"])
def test_impossible_symbols_are_named(method):
    with pytest.raises(ValueError, match="'E' at position 1 of sequence 1"):
        getattr(coins(), method)(["HT", "HEH"])
    with pytest.raises(ValueError, match="'T' at position 2, which has probability 0"):
        getattr(coins(np.eye(3)[:2], np.eye(2)), method)("HHT")
    fitted = HMM(F.Categorical(), 1).fit([0, 1, 3, 1])
    for symbol in -1, 2, 4:
        with pytest.raises(ValueError, match=f"{symbol} in row 1"):
            getattr(fitted, method)([0, symbol])


@pytest.mark.parametrize("transitions", [sticky(3), onward(3)])
def test_a_row_far_out(transitions):
    model = levels(3, 6.0, transitions, [1, 0, 0])
    X = drawn(model, 200)[0]
    X[[0, 100], 0] = 300, -45
    logs = stats.norm.logpdf(X, [0, 6, 12])
    truth = reference.forward_backward(logs, [1, 0, 0], transitions)
    assert model.score(X) == pytest.approx(truth.log_likelihood)
    np.testing.assert_allclose(model.predict_proba(X), truth.posteriors, 0, 1e-9)


@pytest.mark.parametrize("order", [[0, 1, 2, 3], [2, 0, 3, 1]])
def test_zeros_stay_zero_and_are_not_counted(order):
    truth = levels(4, 3.0, onward(4, 0.93), np.eye(4)[0])
    truth.means_ = np.array([[3.0], [0], [9], [6]])
    X, _, lengths = drawn(truth, 60, 20)
    start = {"start_probs": np.eye(4)[0][order], "transitions": onward(4, 0.5)[order][:, order]}
    model = HMM(F.Gaussian(), 4, init=start, prior={"transitions": 1.5}, random_state=0)
    model.fit(X, lengths)
    np.testing.assert_array_equal(model.transitions_ > 0, start["transitions"] > 0)
    np.testing.assert_allclose(model.means_, truth.means_[order], atol=0.3)
    assert model.aic(X, lengths) == pytest.approx(-2 * model.log_likelihood_ + 2 * (3 + 8))


def test_a_move_that_was_not_seen_is_still_a_parameter():
    X = np.repeat([0.0, 100], 50) + np.random.default_rng(0).normal(size=100)
    model = HMM(F.Gaussian(), 2, random_state=0).fit(X)
    assert model.n_parameters_ == 7
    assert np.isfinite(model.score(X[::-1]))


@pytest.mark.parametrize("model", [HMM(F.Gaussian(), 2), hmm.GaussianHMM(2)])
def test_a_stray_row_is_named(model):
    X = np.hstack([drawn(levels(2), 600)[0], np.random.default_rng(1).normal(size=(600, 1))])
    X[300] = 1e4
    with pytest.warns(FitWarning, match="Row 300|coincide") as caught:
        model.set_params(random_state=0).fit(X)
    assert re.match(r"Row 300 lies far .* a whole state.*StudentT", str(caught[0].message))


def test_a_sequence_of_no_weight_has_no_say():
    X = np.random.default_rng(0).normal(np.arange(40) // 5 % 2 * 6)
    model = HMM(F.Gaussian(), 2, random_state=0)
    alone = model.fit(X[:20]).log_likelihood_
    assert model.fit(X, [20, 20], sample_weight=[1, 0]).log_likelihood_ == pytest.approx(alone)
    assert coins().score(["HT", "EE"], sample_weight=[1, 0]) == coins().score("HT")
    with pytest.raises(ValueError, match="'E' at position 1 of sequence 1"):
        coins().score(["EE", "HE"], sample_weight=[0, 1])


@pytest.mark.parametrize("seed", range(3))
def test_one_label_names_its_state_in_a_long_sequence(seed):
    X, states, _ = drawn(levels(3), 60_000)
    labels = np.where(np.arange(60_000) == 30_777, states, -1)
    model = HMM(F.Gaussian(), 3, random_state=seed).fit(X, labels=labels)
    assert model.predict(X)[30_777] == states[30_777]
