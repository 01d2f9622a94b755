"""How often 95% intervals hold the truth, and how often the likelihood-ratio test rejects."""

import numpy as np
import pytest
from coverage_cases import CASES, coverage

from emcore import HMM, GaussianMixture, Mixture, families, likelihood_ratio_test


@pytest.mark.parametrize(("method", "n_datasets"), [("information", 1000), ("bootstrap", 300)])
@pytest.mark.parametrize("case", CASES)
def test_intervals(case, method, n_datasets, tables):
    shares = 100 * np.array(list(coverage(case, method, n_datasets).values()))
    text = f"{shares.mean():.1f} ({shares.min():.1f} to {shares.max():.1f})"
    tables["Coverage in %: the mean over parameters, and the range"][case][method] = text
    assert 93 < shares.mean() < 97


def gaussians(rng, apart):
    return GaussianMixture(), rng.normal(size=(200, 1)) + 3 * apart * rng.integers(2, size=(200, 1))


def counts(rng, apart):
    return Mixture(families.Poisson()), rng.poisson(4 + 2.5 * apart * rng.integers(2, size=200))


def chain(rng, apart):
    states = np.cumsum(rng.random(200) < 0.1) % 2
    return HMM(families.Poisson()), rng.poisson(4 + 2.5 * apart * states)


@pytest.mark.parametrize(("apart", "n_datasets"), [(False, 200), (True, 40)])
@pytest.mark.parametrize("case", [gaussians, counts, chain])
def test_rejections(case, apart, n_datasets, tables):
    rng, rejected = np.random.default_rng(0), 0
    for _ in range(n_datasets):
        model, X = case(rng, apart)
        model.set_params(n_threads=1, n_init=2)
        rejected += likelihood_ratio_test(model, X, 1, 19, rng).p_value <= 0.05
    share = 100 * rejected / n_datasets
    tables["Rejections of K = 1 at 5%, in %"][case.__name__][f"true K = {1 + apart}"] = share
    assert share > 40 if apart else 1 < share < 10
