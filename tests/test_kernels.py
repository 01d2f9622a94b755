"""The compiled E-step against the NumPy reference, at every CPU level."""

import numpy as np
import pytest
from helpers import assert_e_step, assert_near, assert_outputs, components, random_mixture
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import logsumexp
from scipy.stats import multivariate_normal

from emcore import _native, reference
from emcore.checks import DTYPES
from emcore.execute import memory
from emcore.execute.memory import MemoryRows

pytestmark = pytest.mark.usefixtures("level")
TOLERANCE = {"float64": 1e-12, "float32": 2e-5}


@pytest.fixture(params=TOLERANCE)
def dtype(request, monkeypatch):
    monkeypatch.setattr(memory, "MIN_FLOAT32_CELLS", 0)
    return request.param


def test_the_reference_agrees_with_scipy():
    X, (weights, means, covariances) = random_mixture(50, 3, 4, "full")
    joint = [multivariate_normal(m, c).logpdf(X) for m, c in zip(means, covariances, strict=True)]
    expected = logsumexp(np.transpose(joint), b=weights, axis=1)
    assert_near(reference.e_step(X, (weights, means, covariances), "full")[0], expected, 1e-13)


@pytest.mark.parametrize("distance", [2.0, 25.0], ids=["overlapping", "separated"])
def test_every_width(kind, dtype, distance):
    for d in [*range(1, 20), 23, 31, 32, 33, 47, 48, 49, 57, 64, 97]:
        X, parameters = random_mixture(431, d, 1 + d % 7, kind, distance, seed=d)
        X = X.astype(dtype)
        assert_e_step(MemoryRows(X), X, parameters, kind, TOLERANCE[dtype])
        assert_outputs(MemoryRows(X), X, parameters, kind, TOLERANCE[dtype])


@given(
    n=st.one_of(st.integers(1, 200), st.integers(200, 5000)),
    d=st.integers(1, 40),
    K=st.one_of(st.integers(1, 9), st.integers(10, 150)),
    distance=st.sampled_from([1.0, 8.0, 20.0]),
    weighted=st.booleans(),
)
def test_any_shape(kind, dtype, n, d, K, distance, weighted):
    X, parameters = random_mixture(n, d, K, kind, distance, seed=n)
    X = X.astype(dtype)
    weights = np.random.default_rng(d).integers(0, 4, n) + np.eye(1, n)[0] / 3 if weighted else None
    rows = MemoryRows(X, weights, n_threads=2)
    assert_e_step(rows, X, parameters, kind, 10 * TOLERANCE[dtype], weights)


def test_hard_assignment(kind):
    X, parameters = random_mixture(1000, 9, 5, kind)
    joint = reference.log_joint(X, parameters, kind)
    stats = MemoryRows(X).accumulate(*components(parameters, kind), hard=True)
    expected = reference.moments(X, np.eye(5)[joint.argmax(axis=1)], parameters[1], kind)
    assert stats.log_likelihood == pytest.approx(joint.max(axis=1).sum(), rel=1e-13)
    for actual, wanted in zip(stats.arrays, expected, strict=True):
        assert_near(actual, wanted, 1e-12)


@pytest.mark.parametrize(("n", "d", "K"), [(100_003, 3, 4), (20_001, 21, 9), (7000, 70, 3)])
def test_same_bits_at_any_thread_count(kind, dtype, n, d, K):
    X, parameters = random_mixture(n, d, K, kind, distance=8.0)
    results = [
        MemoryRows(X.astype(dtype), n_threads=threads).accumulate(*components(parameters, kind))
        for threads in (1, 2, 3, 7)
    ]
    for other in results[1:]:
        assert other.log_likelihood == results[0].log_likelihood
        for a, b in zip(other.arrays, results[0].arrays, strict=True):
            np.testing.assert_array_equal(a, b)


LAYOUTS = {
    "fortran": np.asfortranarray,
    "every other row": lambda X: np.repeat(X, 2, axis=0)[::2],
    "every other column": lambda X: np.repeat(X, 2, axis=1)[:, ::2],
    "backwards": lambda X: X[::-1, ::-1].copy()[::-1, ::-1],
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("stored", DTYPES, ids=str)
@pytest.mark.parametrize("d", [2, 19])
def test_any_layout_and_type_gives_the_same_bits(layout, stored, d):
    X, (weights, means, covariances) = random_mixture(701, d, 6, "full", distance=20.0)
    X = np.rint(X + 100).astype(stored)
    given = components((weights, means + 100, covariances), "full")
    actual = MemoryRows(LAYOUTS[layout](X)).accumulate(*given)
    expected = MemoryRows(X if stored == np.float32 else X.astype(float)).accumulate(*given)
    assert actual.log_likelihood == expected.log_likelihood
    np.testing.assert_array_equal(actual.arrays[2], expected.arrays[2])


@pytest.mark.parametrize(("offset", "apart"), [(1.7e9, 0), (1e4, 0), (0, 1e3), (0, 1e10)])
def test_offsets_and_far_clusters_cost_no_precision(kind, dtype, offset, apart):
    X, (weights, means, covariances) = random_mixture(800, 3, 2, kind)
    X[::2] += apart
    means[0] += apart
    X = (X + offset).astype(dtype)
    assert_e_step(MemoryRows(X), X, (weights, means + offset, covariances), kind, TOLERANCE[dtype])


@pytest.mark.parametrize("unit", [1e-25, 1e-8, 1e8, 1e25])
def test_float32_in_any_unit(kind, unit):
    X, (weights, means, covariances) = random_mixture(2000, 3, 2, kind)
    X = (X * unit).astype(np.float32)
    assert_e_step(MemoryRows(X), X, (weights, means * unit, covariances * unit**2), kind, 2e-5)


def test_a_row_that_overflows_float32_is_redone_in_float64(kind):
    X, parameters = random_mixture(2000, 3, 2, kind)
    X = X.astype(np.float32)
    X[7] = 1e30
    stats = MemoryRows(X).accumulate(*components(parameters, kind))
    assert stats.arrays[0].sum() == pytest.approx(2000)
    assert_near(
        MemoryRows(X).evaluate(*components(parameters, kind), "scores"),
        reference.e_step(X.astype(float), parameters, kind)[0],
        1e-9,
    )


@pytest.mark.parametrize("scale", [1e-60, 1e60])
def test_weights_beyond_float32s_range(scale):
    X, parameters = random_mixture(2000, 3, 2, "full")
    X, weights = X.astype(np.float32), np.linspace(1, 2, 2000) * scale
    assert_e_step(MemoryRows(X, weights), X, parameters, "full", 2e-5, weights)


def test_small_probabilities_keep_their_digits(dtype):
    limit = 700 if dtype == "float64" else 85
    X = np.linspace(0, limit, 5001, dtype=dtype)[:, None]
    parameters = (np.full(2, 0.5), np.array([[0.5], [-0.5]]), np.ones(2))
    posterior = MemoryRows(X).evaluate(*components(parameters, "spherical"), "posterior")
    # Rounding the squared distances alone costs this much.
    rtol = 4 * np.finfo(dtype).eps * (1 + X[:, 0] ** 2)
    assert (np.abs(posterior[:, 1] * (1 + np.exp(X[:, 0].astype(float))) - 1) < rtol).all()


def test_a_component_of_weight_zero_takes_nothing(kind):
    X, (_, means, covariances) = random_mixture(300, 5, 3, kind)
    assert_e_step(MemoryRows(X), X, (np.array([0, 0.4, 0.6]), means, covariances), kind, 1e-12)


def test_statistics_add_and_scale(kind):
    X, parameters = random_mixture(500, 3, 3, kind)
    given = components(parameters, kind)
    parts = (MemoryRows(X[:123]).accumulate(*given) + MemoryRows(X[123:]).accumulate(*given)) * 2
    whole = MemoryRows(X, np.full(500, 2.0)).accumulate(*given)
    assert (parts.log_likelihood, parts.weight) == pytest.approx((whole.log_likelihood, 1000))
    for a, b in zip(parts.arrays, whole.arrays, strict=True):
        assert_near(a, b, 1e-12)


def test_kernels_refuse_arrays_of_the_wrong_size():
    module = _native.kernels()
    with pytest.raises(ValueError, match="Expected 8 contiguous"):
        module.Full(np.ones(2), np.zeros((2, 2)), np.ones((3, 2, 2)))
    kernel = module.Diagonal(np.ones(2), np.zeros((2, 2)), np.ones(2))
    with pytest.raises(ValueError, match="Expected 2 columns"):
        module.evaluate(kernel, np.zeros((5, 3)), "scores", 1)
