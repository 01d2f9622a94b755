"""How a fit speeds up with threads, up to the number of cores."""

import os

import numpy as np
import pytest
from problems import Shape, from_start, simulate

import emcore

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

SHAPES = [
    Shape(10_000_000, 2, 4, "full"),
    Shape(1_000_000, 8, 8, "full"),
    Shape(524_288, 16, 16, "full"),
    Shape(65_536, 64, 16, "full"),
    Shape(16_384, 256, 8, "full"),
    Shape(131_072, 32, 64, "diag"),
]
ALONE = {}


@pytest.mark.skipif(os.cpu_count() < 4, reason="test_steps.py covers two threads")
@pytest.mark.parametrize("count", [2**i for i in range(os.cpu_count().bit_length())])
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_threads(shape, count, timed, tables):
    X, _, start = simulate(shape)
    settings = {"tol": 0, "max_iter": 10, "accelerate": False, "n_threads": count}
    model = from_start(emcore.GaussianMixture, start, shape[3], reg_covar=1e-6, **settings)
    means, seconds = timed(lambda: model.fit(X).means_, f"{shape} threads", budget=0.5)
    row = tables["Speedup by threads"][shape]
    if count == 1:
        ALONE[shape] = means, seconds
        row["ms a step on 1"] = 100 * seconds
    elif shape in ALONE:
        np.testing.assert_array_equal(means, ALONE[shape][0])
        row[str(count)] = ALONE[shape][1] / seconds
