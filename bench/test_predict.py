"""Prediction with the same parameters, beside scikit-learn."""

import numpy as np
import pytest
import sklearn.mixture
from problems import Shape, from_start, simulate

import emcore

SHAPES = [
    Shape(1_000_000, 2, 4, "full"),
    Shape(1_000_000, 8, 8, "full"),
    Shape(524_288, 16, 16, "full"),
    Shape(1_000_000, 8, 8, "tied"),
    Shape(1_000_000, 8, 8, "diag"),
    Shape(10, 8, 8, "full"),
]
LIBRARIES = {"emcore": emcore, "scikit-learn": sklearn.mixture}
OURS = {}


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize("method", ["predict", "score_samples", "predict_proba"])
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_predict(shape, method, library, timed, tables):
    X, _, start = simulate(shape)
    estimator = LIBRARIES[library].GaussianMixture
    model = from_start(estimator, start, shape.covariance_type, max_iter=0)
    model.covariances_ = start[2]  # scikit-learn reads it, but sets it only in an M-step
    model.fit(X[:1000])
    values, seconds = timed(lambda: getattr(model, method)(X), f"{shape} {method}", budget=0.5)
    if library == "emcore":
        OURS.clear()
        OURS[shape, method] = values, seconds
    elif (shape, method) in OURS:
        our_values, our_seconds = OURS[shape, method]
        np.testing.assert_allclose(our_values, values, rtol=1e-9, atol=1e-12)
        tables["Speedup of prediction over scikit-learn"][shape][method] = seconds / our_seconds
