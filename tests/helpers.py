"""Data and starting points that several test files use."""

from pathlib import Path

import numpy as np
import pytest

from emcore import GaussianMixture, reference
from emcore.families.covariance import STRUCTURES
from emcore.families.gaussian import Gaussian

ROOT = Path(__file__).parents[1]
SHARED = ROOT.parent / "shared" / "data"
needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="../shared/data is absent")
unconverged = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def faithful():
    return np.loadtxt(ROOT / "examples" / "faithful.csv", delimiter=",", skiprows=1)


def blobs(n=600, apart=6.0, seed=0):
    """Two clusters of sd 1 in two columns, and their labels."""
    rng = np.random.default_rng(seed)
    labels = np.arange(n) % 2
    return rng.normal(size=(n, 2)) + np.outer(labels, [apart, 0]), labels


def random_mixture(n, d, K, kind, distance=3.0, seed=0):
    """Rows, and parameters near those that made them."""
    rng = np.random.default_rng(seed)
    means = rng.normal(size=(K, d)) * distance / np.sqrt(2 * d)
    X = means[rng.integers(K, size=n)] + rng.normal(size=(n, d))
    roots = np.eye(d) + rng.normal(size=(K, d, d)) * 0.3 / d
    covariances = {
        "full": roots @ roots.swapaxes(1, 2),
        "tied": roots[0] @ roots[0].T,
        "diag": 1 + rng.random((K, d)) / np.sqrt(d),
        "spherical": 1 + rng.random(K) / np.sqrt(d),
    }[kind]
    return X, (rng.dirichlet(np.full(K, 5.0)), means, covariances)


def components(parameters, kind):
    """`(weights, components)`, as the executors take them."""
    weights, means, covariances = parameters
    return weights, Gaussian(STRUCTURES[kind]).components(means, covariances)


def started_at(parameters, kind, estimator=GaussianMixture, **settings):
    weights, means, covariances = parameters
    precisions = np.linalg.inv(covariances) if kind in ("full", "tied") else 1 / covariances
    return estimator(
        len(weights),
        covariance_type=kind,
        weights_init=weights,
        means_init=means,
        precisions_init=precisions,
        **settings,
    )


def parameters_of(model):
    return model.weights_, model.means_, model.covariances_


def same_partition(a, b):
    """The share of rows on which two labellings with two groups agree, under the better naming."""
    share = np.mean(a == b)
    return max(share, 1 - share)


def assert_near(actual, expected, tolerance):
    """Within `tolerance` of the largest expected value."""
    assert np.shape(actual) == np.shape(expected)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * np.abs(expected).max())


def assert_e_step(rows, X, parameters, kind, tolerance, weights=None):
    """Checks an executor's statistics against the reference."""
    X = np.asarray(X, dtype=np.float64)
    scores, resp = reference.e_step(X, parameters, kind)
    weights = np.ones(len(X)) if weights is None else weights
    expected = reference.moments(X, resp * weights[:, None], parameters[1], kind)
    stats = rows.total(lambda p, batch: batch.accumulate(*p), components(parameters, kind))
    assert stats.log_likelihood == pytest.approx(weights @ scores, rel=tolerance)
    assert stats.weight == pytest.approx(weights.sum())
    counts, first, second = stats.arrays
    assert_near(counts, expected[0], tolerance)
    # The first moments are sums of terms as large as this, which mostly cancel.
    size = np.sqrt(expected[0].max() * np.abs(expected[2]).max())
    np.testing.assert_allclose(first, expected[1], rtol=0, atol=tolerance * size)
    assert_near(second, expected[2], tolerance)


def assert_outputs(rows, X, parameters, kind, tolerance):
    """Checks an executor's outputs for each row against the reference."""
    X = np.asarray(X, dtype=np.float64)
    joint = reference.log_joint(X, parameters, kind)
    scores, resp = reference.e_step(X, parameters, kind)
    given = components(parameters, kind)
    assert_near(rows.evaluate(*given, "scores"), scores, tolerance)
    assert_near(rows.evaluate(*given, "log_joint"), joint, tolerance)
    assert_near(rows.evaluate(*given, "posterior"), resp, 30 * tolerance)
    assert_near(joint[np.arange(len(X)), rows.evaluate(*given, "labels")], joint.max(1), tolerance)
