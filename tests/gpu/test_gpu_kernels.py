"""The Triton kernels against the NumPy reference."""

import numpy as np
import pytest
import torch
from helpers import assert_e_step, assert_near, assert_outputs, components, random_mixture

from emcore.execute.gpu import passes
from emcore.execute.gpu import rows as gpu_rows
from emcore.execute.gpu.rows import DeviceRows, find_device
from emcore.execute.memory import MemoryRows

DEVICE = find_device("cuda")
TOLERANCE = {"float64": 1e-11, "float32": 2e-5}


@pytest.fixture(params=TOLERANCE)
def dtype(request):
    return request.param


def on_device(X, weights=None):
    return DeviceRows(X, weights, None, DEVICE)


@pytest.mark.parametrize(("n", "d", "K"), [(1, 1, 1), (300, 3, 5), (257, 16, 2), (130, 141, 3)])
def test_statistics_and_outputs(kind, dtype, n, d, K):
    X, parameters = random_mixture(n, d, K, kind)
    X = X.astype(dtype)
    assert_e_step(on_device(X), X, parameters, kind, TOLERANCE[dtype])
    assert_outputs(on_device(X), X, parameters, kind, TOLERANCE[dtype])


def test_many_components_with_weights(kind, dtype):
    X, (shares, means, covariances) = random_mixture(200, 3, 20 if kind == "full" else 150, kind)
    shares[: len(shares) // 2] = 0
    X, weights = X.astype(dtype), np.random.default_rng(0).integers(0, 5, 200) * 1e50
    parameters = (shares / shares.sum(), means, covariances)
    assert_e_step(on_device(X, weights), X, parameters, kind, TOLERANCE[dtype], weights)


def test_hard_assignment(kind, dtype):
    X, parameters = random_mixture(300, 3, 5, kind)
    X, given = X.astype(dtype), components(parameters, kind)
    actual = on_device(X).accumulate(*given, hard=True)
    expected = MemoryRows(X).accumulate(*given, hard=True)
    assert actual.log_likelihood == pytest.approx(expected.log_likelihood, rel=TOLERANCE[dtype])
    for a, b in zip(actual.arrays, expected.arrays, strict=True):
        assert_near(a, b, 10 * TOLERANCE[dtype])


@pytest.mark.parametrize(
    ("offset", "apart", "unit"),
    [
        (1.7e9, 0, 1),
        (1e4, 0, 1),
        (0, 30, 1),
        (0, 1e3, 1),
        (0, 1e10, 1),
        (0, 0, 1e-25),
        (0, 0, 1e25),
    ],
)
def test_offsets_distances_and_units_cost_no_precision(kind, dtype, offset, apart, unit):
    X, (weights, means, covariances) = random_mixture(300, 3, 2, kind)
    X[::2] += apart
    means[0] += apart
    X = (X * unit + offset).astype(dtype)
    parameters = (weights, means * unit + offset, covariances * unit**2)
    assert_e_step(on_device(X), X, parameters, kind, 5 * TOLERANCE[dtype])


@pytest.mark.parametrize("outlier", [1e3, 1e30])
def test_a_row_that_overflows_is_redone_in_float64(kind, outlier):
    X, parameters = random_mixture(300, 3, 2, kind)
    X = X.astype("f4")
    X[7] = outlier
    assert_e_step(on_device(X), X, parameters, kind, 2e-5)


@pytest.mark.parametrize("streamed", [False, True])
def test_chunks_add_up(kind, streamed, monkeypatch):
    monkeypatch.setattr(passes, "MAX_CHUNK_ROWS", 256)
    if streamed:
        monkeypatch.setattr(gpu_rows, "RESIDENT_SHARE", 0)
        monkeypatch.setattr(gpu_rows, "STAGE_BYTES", 24 * 170)
    X, parameters = random_mixture(900, 3, 2, kind)
    weights = np.linspace(0, 2, 900)
    rows = on_device(np.asfortranarray(X), weights)
    assert_e_step(rows, X, parameters, kind, 1e-11, weights)
    assert_outputs(rows, X, parameters, kind, 1e-11)
    assert isinstance(rows.values, np.ndarray) == streamed


@pytest.mark.parametrize("stored", [torch.float16, torch.int32, torch.float64], ids=str)
def test_tensors_of_any_type_and_layout(stored):
    X, parameters = random_mixture(300, 3, 2, "diag")
    tensor = torch.tensor(X.T.copy(), device=DEVICE).to(stored).T[::2]
    assert_e_step(on_device(tensor), tensor.cpu().numpy(), parameters, "diag", 2e-5)


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_a_bad_value_is_named(kind, dtype, value):
    X, parameters = random_mixture(300, 3, 2, kind)
    X[123, 2] = value
    rows, given = on_device(X.astype(dtype)), components(parameters, kind)
    for call in lambda: rows.accumulate(*given), lambda: rows.evaluate(*given, "labels"):
        with pytest.raises(ValueError, match="row 123, column 2"):
            call()


@pytest.mark.skipif(DEVICE.type != "cuda", reason="too large for the interpreter")
@pytest.mark.parametrize("distance", [3.0, 40.0])
@pytest.mark.parametrize(("n", "d", "K"), [(3_000_001, 3, 5), (200_003, 141, 150)])
def test_large_passes_match_the_cpu_and_repeat(kind, dtype, n, d, K, distance):
    X, parameters = random_mixture(n, d, K, kind, distance)
    X, given = X.astype(dtype), components(parameters, kind)
    expected = MemoryRows(X.astype(float), n_threads=16).accumulate(*given)
    rows = on_device(torch.tensor(X, device=DEVICE))
    actual, again = rows.accumulate(*given), rows.accumulate(*given)
    assert actual.log_likelihood == pytest.approx(expected.log_likelihood, rel=TOLERANCE[dtype] / 4)
    for i in 0, 2:
        assert_near(actual.arrays[i], expected.arrays[i], 5 * TOLERANCE[dtype])
        np.testing.assert_array_equal(actual.arrays[i], again.arrays[i])
