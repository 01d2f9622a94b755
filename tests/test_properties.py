"""What must hold on any data."""

import numpy as np
import pytest
from helpers import random_mixture, started_at, unconverged
from hypothesis import given
from hypothesis import strategies as st

from emcore import GaussianMixture

pytestmark = pytest.mark.filterwarnings("ignore::emcore.FitWarning")
seeds, columns, components = st.integers(0, 10**6), st.integers(1, 5), st.integers(1, 4)


@unconverged
@given(seeds, st.integers(5, 300), columns, components, st.booleans(), st.sampled_from([0, 1, 9]))
def test_the_objective_never_falls(kind, seed, n, d, K, accelerate, decimals):
    X = np.round(random_mixture(n, d, K, kind, seed=seed)[0], decimals)
    settings = {"accelerate": accelerate, "max_iter": 200, "random_state": seed, "n_init": 2}
    model = GaussianMixture(K, covariance_type=kind, **settings).fit(X)
    assert np.all(np.diff(model.history_) >= -1e-11 * (abs(model.log_likelihood_) + n))
    assert model.log_likelihood_ == pytest.approx(model.score(X) * n, rel=1e-8, abs=1e-8)


@given(seeds, columns, components)
def test_weights_equal_repeated_rows(kind, seed, d, K):
    X, start = random_mixture(200, d, K, kind, distance=8.0, seed=seed)
    counts = np.random.default_rng(seed).integers(0, 4, 200)
    weighted = started_at(start, kind, random_state=0).fit(X, sample_weight=counts)
    repeated = started_at(start, kind, random_state=0).fit(np.repeat(X, counts, axis=0))
    assert weighted.log_likelihood_ == pytest.approx(repeated.log_likelihood_, rel=1e-7)
    np.testing.assert_allclose(weighted.means_, repeated.means_, atol=1e-3)
    np.testing.assert_array_equal(weighted.degenerate_, repeated.degenerate_)


@pytest.mark.parametrize("n", [300, 60_000])
@pytest.mark.parametrize("scale", [1, 1e-9, 0.37e9])
def test_weights_equal_repeated_rows_in_a_default_fit(kind, n, scale):
    X, _ = random_mixture(n, 3, 3, kind, distance=25.0)
    counts = np.random.default_rng(0).integers(0, 4, n)
    model = GaussianMixture(3, covariance_type=kind, random_state=0)
    expected = model.fit(np.repeat(X, counts, axis=0)).log_likelihood_
    model.fit(X, sample_weight=counts * scale)
    assert model.log_likelihood_ / scale == pytest.approx(expected, rel=1e-7)


@given(seeds, columns, components, st.sampled_from([150, 15_000]))
def test_rescaling_columns_rescales_the_fit(kind, seed, d, K, n):
    X, _ = random_mixture(n, d, K, kind, distance=10.0, seed=seed)
    rng = np.random.default_rng(seed)
    unit = 10 ** rng.uniform(-8, 8, 1 if kind == "spherical" else d) * np.ones(d)
    offset = rng.normal(size=d) * 100
    plain, scaled = (
        GaussianMixture(K, covariance_type=kind, random_state=seed).fit(data)
        for data in (X, (X + offset) * unit)
    )
    expected = plain.log_likelihood_ - n * np.log(unit).sum()
    assert scaled.log_likelihood_ == pytest.approx(expected, abs=0.05)
    np.testing.assert_allclose(scaled.means_ / unit - offset, plain.means_, atol=0.05)
