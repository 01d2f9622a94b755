"""The array-level functions against SciPy and the NumPy reference."""

import subprocess
import sys

import numpy as np
import pytest
from helpers import ROOT, assert_near, random_mixture
from hypothesis import given
from hypothesis import strategies as st
from scipy import special

from emcore import backend, reference

X, START = random_mixture(700, 3, 2, "full")


@given(st.integers(0, 10**6), st.integers(0, 900), st.integers(1, 20), st.floats(0.1, 500))
@pytest.mark.usefixtures("level")
def test_logs_match_scipy(seed, n, K, scale):
    a = np.random.default_rng(seed).normal(size=(K, n)).T * scale
    np.testing.assert_allclose(backend.logsumexp(a), special.logsumexp(a, 1), atol=1e-12)
    expected, own = special.softmax(a, 1) if n else a, np.ascontiguousarray(a)
    np.testing.assert_allclose(backend.responsibilities(a), expected, rtol=1e-11, atol=1e-300)
    assert backend.responsibilities(own, out=own) is own
    np.testing.assert_allclose(own, expected, rtol=1e-11, atol=1e-300)


@pytest.mark.usefixtures("level")
def test_values_that_are_not_finite():
    inf = np.inf
    a = [[-inf, -inf], [-inf, 2], [inf, 0], [np.nan, 0], [0, np.nan], [inf, -inf]]
    np.testing.assert_array_equal(backend.logsumexp(a), [-inf, 2, inf, np.nan, np.nan, inf])
    for row in a[:1] + a[2:]:
        with pytest.raises(ValueError, match="Row 1"):
            backend.responsibilities([[0, -inf], row])


@pytest.mark.parametrize("dtype", ["f8", "f4", ">f8", "i1"])
def test_em_by_chunks_matches_the_reference(kind, dtype):
    X, params = random_mixture(3000, 4, 3, kind)
    X = (3 * X).astype(dtype)
    logs = backend.gaussian_log_density(X, *params[1:], kind, out=np.empty((3000, 3)))
    assert_near(logs + np.log(params[0]), reference.log_joint(X.astype(float), params, kind), 1e-12)
    expected = reference.fit(X.astype(float), params, kind, 2, reg_covar=0.01)
    for _ in range(2):
        stats = None
        for chunk in np.split(X, [0, 1, 1200]):
            stats = backend.gaussian_e_step(chunk, *params, kind, out=stats)
        backend.gaussian_m_step(stats, *params[1:], kind, reg_covar=0.01, out=params)
    for actual, wanted in zip(params, expected, strict=True):
        assert_near(actual, wanted, 1e-11)


def test_statistics_add_with_gaps_and_weights():
    holed, weights = X.copy(), np.arange(700.0) // 100
    holed[650, 1] = np.nan
    whole = backend.gaussian_e_step(holed, *START, sample_weight=weights)
    first, second = (
        backend.gaussian_e_step(holed[rows], *START, sample_weight=weights[rows])
        for rows in (slice(100), slice(100, None))
    )
    assert (first + second).log_likelihood == pytest.approx(whole.log_likelihood)
    for a, b in zip(sum([first, second]).arrays, whole.arrays, strict=True):
        assert_near(a, b, 1e-12)


STATS = backend.gaussian_e_step(X, *START)
MISTAKES = {
    "a must be a matrix": lambda: backend.logsumexp(np.ones(3)),
    "dtype complex128": lambda: backend.logsumexp(np.ones((3, 2), complex)),
    r"of shape \(700,\)": lambda: backend.logsumexp(X, out=np.empty(699)),
    "float64 array": lambda: backend.logsumexp(X, out=np.empty(700, "f4")),
    "C-contiguous": lambda: backend.logsumexp(X, out=np.empty(1400)[::2]),
    "writable": lambda: backend.logsumexp(X, out=np.frombuffer(bytes(5600))),
    "overlaps": lambda: backend.logsumexp(X, out=X.ravel()[:700]),
    "n_threads": lambda: backend.logsumexp(X, n_threads=0),
    r"means should have the shape \(2, 2\)": lambda: backend.gaussian_e_step(X[:, :2], *START),
    "covariances should have": lambda: backend.gaussian_e_step(X, *START, "diag"),
    "not positive definite": lambda: backend.gaussian_log_density(X, START[1], -START[2]),
    "weights should have": lambda: backend.gaussian_e_step(X, [1], *START[1:]),
    "sample_weight should": lambda: backend.gaussian_e_step(X, *START, sample_weight=[1, 2]),
    "infinity in row 0": lambda: backend.gaussian_e_step(X * np.inf, *START),
    r"stats.arrays\[0\]": lambda: backend.gaussian_m_step(STATS, START[1][:1], START[2][:1]),
    "do not add": lambda: STATS + backend.gaussian_e_step(X, [1], START[1][:1], START[2][:1]),
    "three arrays": lambda: backend.gaussian_m_step(STATS, *START[1:], out=(None,) * 3),
    "result of gaussian_e_step": lambda: backend.gaussian_m_step(STATS.arrays, *START[1:]),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_mistakes_are_named(message):
    with pytest.raises(ValueError, match=message):
        MISTAKES[message]()


def test_it_loads_only_numpy_and_is_typed():
    code = (
        "import sys, numpy; before = set(sys.modules); from emcore import backend;"
        "backend.gaussian_e_step([[0.0], [numpy.nan]], [1], [[0]], [[[1]]]);"
        "print(*{name.split('.')[0] for name in set(sys.modules) - before})"
    )
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    foreign = {name for name in loaded if name not in sys.stdlib_module_names}
    assert {name for name in foreign if "cython" not in name} <= {"emcore", "numpy"}
    assert (ROOT / "emcore" / "py.typed").exists()
