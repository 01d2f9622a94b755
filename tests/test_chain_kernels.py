"""The chain kernels, through `emcore.backend`, against enumeration and the NumPy reference."""

import numpy as np
import pytest
from enumeration import enumerate_chain
from hypothesis import given
from hypothesis import strategies as st

from emcore import backend, reference

SHAPES = ["dense", "sticky", "onward", "sparse", "cycle"]


def random_chain(rng, K, shape):
    A = rng.dirichlet(np.full(K, 0.5), K) + 1e-6
    A = {
        "dense": A,
        "sticky": A + 1e4 * np.eye(K),
        "onward": np.triu(A) + 100 * np.eye(K),
        "sparse": A * (rng.random((K, K)) < 0.3) + 0.1 * np.eye(K),
        "cycle": np.roll(np.eye(K), 1, axis=1),
    }[shape]
    start = np.eye(K)[0] if shape == "onward" else rng.dirichlet(np.ones(K))
    return start, A / A.sum(axis=1, keepdims=True)


def random_lengths(rng, n, count):
    return np.diff(np.unique([0, n, *rng.integers(n, size=count - 1)]))


def path_log_prob(path, logs, start, A, lengths):
    odds = A[np.roll(path, 1), path]
    firsts = np.cumsum(lengths) - lengths
    odds[firsts] = start[path[firsts]]
    return np.log(odds).sum() + logs[np.arange(len(path)), path].sum()


def assert_like_reference(logs, start, A, lengths, tolerance=1e-8):
    problem = logs, start, A, lengths
    for ours, theirs in zip(
        backend.forward_backward(*problem), reference.forward_backward(*problem), strict=True
    ):
        np.testing.assert_allclose(ours, theirs, tolerance, tolerance)
    filtered, scores = reference.forward(*problem)
    total, ours = backend.forward(*problem)
    np.testing.assert_allclose(ours, filtered, 0, tolerance)
    assert total == pytest.approx(scores.sum(), rel=1e-11, abs=1e-9)
    best, path = backend.viterbi(*problem)
    assert best == pytest.approx(reference.viterbi(*problem)[0], rel=1e-11)
    assert best == pytest.approx(path_log_prob(path, *problem), rel=1e-11)


@given(
    st.integers(0, 2**32),
    st.integers(1, 4),
    st.integers(1, 7),
    st.sampled_from(SHAPES),
    st.sampled_from([0.1, 3, 1000]),
)
def test_tiny_chains_match_enumeration(level, seed, K, n, shape, spread):
    rng = np.random.default_rng(seed)
    problem = rng.normal(size=(n, K)) * spread, *random_chain(rng, K, shape)
    problem += (random_lengths(rng, n, rng.integers(1, 4)),)
    truth, found = enumerate_chain(*problem), backend.forward_backward(*problem)
    for name, value in found._asdict().items():
        np.testing.assert_allclose(value, getattr(truth, name), 1e-10, 1e-10, err_msg=name)
    np.testing.assert_allclose(backend.forward(*problem)[1], truth.filtered, 0, 1e-10)
    best, path = backend.viterbi(*problem)
    assert best == pytest.approx(truth.path_log_prob)
    assert path.tolist() == truth.path.tolist()


@pytest.mark.parametrize("K", [1, 2, 3, 4, 5, 6, 7, 8, 9, 12, 17, 35])
def test_every_number_of_states(level, K):
    rng = np.random.default_rng(K)
    lengths = random_lengths(rng, 500, 3)
    assert_like_reference(rng.normal(size=(500, K)), *random_chain(rng, K, "dense"), lengths)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(("spread", "count"), [(0.02, 1), (1, 1), (300, 2), (1, 700)])
def test_several_blocks(level, shape, spread, count):
    rng, n = np.random.default_rng(count), 3000
    # So many states make blocks short.
    logs, (start, A) = rng.normal(size=(n, 13)) * spread, random_chain(rng, 13, shape)
    assert_like_reference(logs, start, A, random_lengths(rng, n, count), 1e-7)


@pytest.mark.parametrize("n", [9, 300, 90_000])
def test_a_state_that_both_directions_lose_sight_of(level, n):
    """Each end favours state 0 by far more than float64 holds, and the middle state 1 by more."""
    logs = np.zeros((n, 2))
    logs[:, 1] = np.repeat([-1000.0, 2001, -1000], n // 3)
    found = backend.forward_backward(logs, [0.5, 0.5], np.eye(2))
    share = 1 / (1 + np.exp(-n / 3))
    np.testing.assert_allclose(found.posteriors[:, 1], share, 1e-9)
    assert found.log_likelihood == pytest.approx(np.logaddexp(0, n / 3) - np.log(2))
    assert backend.viterbi(logs, [0.5, 0.5], np.eye(2))[1].all()


def test_a_past_that_a_probe_cannot_see(level):
    """Any ordinary start ends in state 1, but state 0 has a lead that lasts to the end."""
    n = 200_000
    logs, A = np.zeros((n, 2)), np.array([[1, 0], [0.5, 0.5]])
    logs[:, 1], logs[0] = 3.0, [0, -1e7]
    found = backend.forward_backward(logs, [0.5, 0.5], A)
    assert found.log_likelihood == pytest.approx(np.log(0.5))
    assert found.posteriors[:, 0].min() == pytest.approx(1)
    assert not backend.viterbi(logs, [0.5, 0.5], A)[1].any()


@pytest.mark.parametrize("A", [[[0, 1], [1, 0]], [[0.1, 0.9], [0.9, 0.1]], np.eye(2)])
def test_tied_paths_join_up_across_blocks(level, A):
    logs, start, A = np.zeros((100_001, 2)), np.full(2, 0.5), np.array(A, float)
    best, path = backend.viterbi(logs, start, A)
    assert best == pytest.approx(np.log(0.5) + 100_000 * np.log(A.max()))
    assert path_log_prob(path, logs, start, A, np.array([len(logs)])) == pytest.approx(best)


@pytest.mark.parametrize("shape", SHAPES)
def test_the_same_bits_at_any_thread_count(shape):
    rng = np.random.default_rng(0)
    problem = rng.normal(size=(150_000, 3)) * 0.3, *random_chain(rng, 3, shape), [90_000, 60_000]
    for function in backend.forward_backward, backend.forward, backend.viterbi:
        one, three = function(*problem, n_threads=1), function(*problem, n_threads=3)
        assert all(map(np.array_equal, one, three))


@pytest.mark.parametrize("shape", SHAPES)
def test_a_long_sequence_is_its_halves_in_turn(shape):
    rng = np.random.default_rng(1)
    logs, (start, A) = rng.normal(size=(200_000, 3)) * 0.01, random_chain(rng, 3, shape)
    first, filtered = backend.forward(logs[:77_777], start, A)
    second, _ = backend.forward(logs[77_777:], filtered[-1] @ A, A)
    whole = backend.forward_backward(logs, start, A)
    assert whole.log_likelihood == pytest.approx(first + second, abs=1e-8)
    np.testing.assert_allclose(whole.transition_counts.sum(1), whole.posteriors[:-1].sum(0), 1e-9)


def test_any_layout_and_out():
    rng = np.random.default_rng(0)
    logs, chain = rng.normal(size=(2000, 6)).astype(np.float32), random_chain(rng, 3, "dense")
    expected = backend.forward_backward(logs[::-1, ::2].astype(float, order="C"), *chain)
    for view in logs[::-1, ::2], np.asfortranarray(logs[::-1, ::2]):
        out = np.empty((2000, 3))
        assert backend.forward_backward(view, *chain, out=out).posteriors is out
        np.testing.assert_array_equal(out, expected.posteriors)


def test_the_floating_point_mode_is_left_alone():
    backend.forward_backward(np.zeros((10, 2)), [0.5, 0.5], np.eye(2), n_threads=1)
    assert np.float64(1e-308) / 100 > 0


@pytest.mark.parametrize("function", [backend.forward_backward, backend.forward, backend.viterbi])
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"lengths": [2, 3]}, "lengths add up to 5, but there are 4 rows"),
        ({"lengths": [4, 0]}, r"lengths\[1\] is 0"),
        ({"start_probs": [0.5, 0.4]}, "start_probs must sum to 1, but sums to 0.9"),
        ({"transitions": [[1, 0], [0.5, 0.6]]}, "Row 1 of transitions must sum to 1"),
        ({"transitions": [[1.5, -0.5], [0, 1]]}, r"transitions\[0, 1\] is negative"),
        ({"transitions": np.eye(3)}, r"shape \(2, 2\)"),
        ({"log_likelihoods": np.empty((0, 2))}, "needs a row"),
        ({"log_likelihoods": [[0, 0], [0, np.nan]]}, "Row 1 of log_likelihoods has a NaN"),
        ({"log_likelihoods": [[0, 0], [np.inf, 0]]}, "Row 1 of log_likelihoods has a NaN or"),
        ({"log_likelihoods": [[0, 0], [-np.inf, -np.inf]]}, "Row 1 is impossible"),
        ({"log_likelihoods": [[0, 0], [0, 0], [-np.inf, 0], [0, 0]]}, "Row 2 is impossible"),
    ],
)
def test_bad_arguments(function, change, message):
    good = {"log_likelihoods": np.zeros((4, 2)), "start_probs": [1, 0], "transitions": np.eye(2)}
    with pytest.raises(ValueError, match=message):
        function(**good | change)
