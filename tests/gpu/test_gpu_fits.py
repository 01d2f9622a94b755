"""Whole fits on the GPU executor."""

import numpy as np
import pytest
import torch
from helpers import (
    assert_near,
    blobs,
    parameters_of,
    random_mixture,
    same_partition,
    started_at,
    unconverged,
)

from emcore import GaussianMixture, reference
from emcore.em import search
from emcore.execute.memory import MemoryRows

real_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


@unconverged
def test_steps_match_the_reference(kind):
    X, start = random_mixture(250, 3, 2, kind)
    weights = np.linspace(1, 3, 250)
    model = started_at(start, kind, max_iter=5, tol=0, accelerate=False, device="cuda")
    model.fit(X, sample_weight=weights)
    expected = reference.fit(X, start, kind, 5, sample_weight=weights)
    for actual, wanted in zip(parameters_of(model), expected, strict=True):
        assert_near(actual, wanted, 1e-10)
    assert_near(model.score_samples(X), reference.e_step(X, expected, kind)[0], 1e-10)


def test_the_k_means_start_stays_on_the_device(monkeypatch):
    X, labels = blobs(200)
    settings = {"init_params": "kmeans", "n_init": 1, "random_state": 0}
    expected = GaussianMixture(2, **settings).fit(X)
    monkeypatch.setattr(MemoryRows, "accumulate", None)
    monkeypatch.setattr(MemoryRows, "evaluate", None)
    model = GaussianMixture(2, device="cuda", **settings).fit(X)
    assert_near(model.means_, expected.means_, 1e-6)
    assert same_partition(model.predict(X), labels) > 0.98


@real_gpu
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_a_default_fit_of_a_tensor(kind, dtype):
    X, _ = random_mixture(300_000, 3, 5, kind, distance=9.0)
    tensor = torch.tensor(X, device="cuda", dtype=dtype, requires_grad=True)
    weights = torch.ones(len(X), device="cuda")
    model = GaussianMixture(5, covariance_type=kind, random_state=0)
    expected = model.fit(X).log_likelihood_
    labels = model.fit_predict(tensor, sample_weight=weights)
    assert model.converged_
    assert model.log_likelihood_ == pytest.approx(expected, rel=1e-6)
    assert labels.is_cuda
    assert np.mean(labels.cpu().numpy() == model.predict(X)) > 0.9999
    assert model.predict_proba(tensor).dtype == dtype
    assert isinstance(model.set_params(device="cpu").predict(tensor), np.ndarray)


@real_gpu
def test_dlpack_arrays_and_bad_tensors():
    cupy = pytest.importorskip("cupy")
    X, labels = blobs()
    found = GaussianMixture(2, random_state=0).fit_predict(cupy.asarray(X))
    assert same_partition(found.cpu().numpy(), labels) > 0.99
    with pytest.raises(ValueError, match="2D array"):
        GaussianMixture().fit(cupy.zeros(5))
    with pytest.raises(ValueError, match="dense and real"):
        GaussianMixture().fit(torch.zeros(5, 2, dtype=torch.complex64, device="cuda"))
    with pytest.raises(ValueError, match="CUDA GPUs"):
        GaussianMixture(device="cuda:99").fit(X)


@real_gpu
def test_memory_does_not_grow_with_rows_times_components():
    X = torch.randn(20_000_000, 3, device="cuda")
    _, start = random_mixture(1, 3, 1000, "diag")
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    started_at(start, "diag", max_iter=0).fit(X)
    assert torch.cuda.max_memory_allocated() - before < 1.3e9


def test_the_search_runs_on_the_device(monkeypatch):
    X, _ = blobs(64)
    expected = GaussianMixture(2, random_state=0).fit(X)
    monkeypatch.setattr(search, "MIN_PROPOSALS", 6)
    monkeypatch.setattr(search, "SEARCH_ROWS", 0)
    model = GaussianMixture(2, random_state=0, device="cuda").fit(X)
    assert {"split", "insert"} & {restart.origin for restart in model.restarts_}
    assert model.log_likelihood_ == pytest.approx(expected.log_likelihood_)


@pytest.mark.parametrize(
    ("settings", "labels", "message"),
    [({"algorithm": "stochastic"}, None, "stochastic"), ({}, np.arange(200) % 2, "labels=")],
)
def test_what_only_the_cpu_has_is_refused(settings, labels, message):
    with pytest.raises(ValueError, match=f"{message}.*needs device='cpu'"):
        GaussianMixture(2, device="cuda", **settings).fit(blobs(200)[0], labels=labels)


@pytest.mark.parametrize(
    "settings",
    [{"prior": "auto"}, {"fixed": {"weights": "equal"}}, {"algorithm": "hard"}],
    ids=str,
)
def test_variants_fit_as_on_the_cpu(settings):
    X = blobs(200)[0]
    cpu, gpu = (
        GaussianMixture(2, n_init=1, random_state=0, device=device, **settings).fit(X)
        for device in ("cpu", "cuda")
    )
    assert gpu.log_likelihood_ == pytest.approx(cpu.log_likelihood_, abs=1e-4)
