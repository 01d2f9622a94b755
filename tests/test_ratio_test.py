"""The bootstrap test of K against K + 1, and the data that it simulates."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from family_cases import NAMES, make
from numpy.testing import assert_allclose, assert_array_equal

from emcore import HMM, FitWarning, GaussianMixture, Mixture, hmm, likelihood_ratio_test
from emcore import families as F
from emcore.report.posed import pose
from emcore.report.simulation import Design


def replicate(model, X, **data):
    posed = pose(model.fit(X, **data), X, data)
    return Design(posed, X).draw(posed.start, np.random.default_rng(0))


def test_it_finds_two_components_and_not_three():
    X, model = make("gaussian", n=200, d=2).X, GaussianMixture(n_init=2, random_state=0)
    one, two = (likelihood_ratio_test(model, X, K, 19) for K in (1, 2))
    assert (one.p_value, len(one.replicates)) == (0.05, 19)
    assert two.p_value > 0.05
    assert one.statistic == pytest.approx(400 * (one.alternative.score(X) - one.null.score(X)))
    assert "1 against 2" in str(one)
    assert not hasattr(model, "means_")
    assert_array_equal(likelihood_ratio_test(model, X, 1, 3).replicates, one.replicates[:3])


def test_under_the_null_it_rejects_at_its_level():
    rng, model = np.random.default_rng(0), Mixture(F.Poisson(), n_init=1)
    p = [likelihood_ratio_test(model, rng.poisson(4, 60), 1, 4, rng).p_value for _ in range(40)]
    assert 0.08 < np.mean(np.less_equal(p, 0.2)) < 0.32


@pytest.mark.parametrize("model", [HMM(F.Poisson(), n_init=1), hmm.PoissonHMM(n_iter=20, tol=0.1)])
def test_it_finds_a_second_state(model):
    X = np.random.default_rng(0).poisson(np.tile(np.repeat([2, 8], 15), 4))[:, None]
    test = likelihood_ratio_test(model, X, n_resamples=4, random_state=0, lengths=[50, 70])
    assert test.statistic > 5 * test.replicates.max()


def test_a_degenerate_fit_is_no_evidence():
    X = np.append(np.random.default_rng(0).normal(size=50), 1e3)[:, None]
    with pytest.warns(FitWarning, match="Row 50"):
        test = likelihood_ratio_test(GaussianMixture(n_init=1), X, 1, 5, 0)
    assert test.alternative.log_likelihood_ > test.null.log_likelihood_ + 100
    assert (test.degenerate, test.statistic, test.p_value) == (True, 0, 1)


@pytest.mark.parametrize("name", [name for name in NAMES if "censored" not in name])
def test_replicates_keep_the_gaps_and_follow_the_fit(name):
    case = make(name, n=1500, gaps=0.1)
    model = Mixture(case.family, 2, n_init=1, random_state=0)
    X, data = replicate(model, case.X, y=case.y, **case.per_row)
    old = case.X.toarray() if "sparse" in name else case.X
    assert_array_equal(np.isnan(X), np.isnan(old))
    if case.y is not None:
        assert_array_equal(X, old)
        assert_array_equal(np.isnan(data["y"]), np.isnan(case.y) | np.isnan(old).any(1)[:, None])
    if "multinomial" in name:
        assert_array_equal(np.nansum(X, axis=1), np.nansum(old, axis=1))
    assert model.score(X, **data) == pytest.approx(case.call(model.score), abs=0.25)
    assert model.score(X, **data) != case.call(model.score)


@pytest.mark.parametrize("library", [pd, pl])
def test_replicates_of_a_frame_keep_its_other_columns(library):
    columns = {"id": list("abcd") * 25, "eyes": ["blue", None, "grey", "grey"] * 25}
    frame = library.DataFrame(columns | {"hits": [0, 1, 2, 3] * 25, "n": [3, 4, 5, 6] * 25})
    family = F.Product(a=(F.Categorical(), "eyes"), b=(F.Binomial("n"), ["hits", "n"]))
    X, _ = replicate(Mixture(family), frame)
    assert (list(X["id"]), list(X["n"])) == (columns["id"], list(frame["n"]))
    assert [eye in ("blue", "grey") for eye in X["eyes"]] == [True, False, True, True] * 25


def test_counts_stand_for_rows_or_sequences_that_are_drawn_apart():
    X, data = replicate(Mixture(F.Poisson()), [1, 3, 9], sample_weight=[500, 500, 0])
    assert (len(X), data) == (1000, {})
    assert_allclose([X.mean(), X.var()], 2, 0.15)
    text, data = replicate(HMM(F.DNA()), ["ACNGT", "TTA"], sample_weight=[2, 1])
    assert data["lengths"].tolist() == [5, 5, 3]
    assert [i for i, letter in enumerate(text) if letter == "N"] == [2, 7]


@pytest.mark.parametrize(
    ("settings", "keywords", "match"),
    [
        ({}, {"n_resamples": 0}, "n_resamples"),
        ({}, {"n_components": 0}, "n_components"),
        ({}, {"labels": np.zeros(30)}, "labels"),
        ({}, {"sample_weight": np.full(30, 0.5)}, "counts"),
        ({}, {"sample_weight": np.full(30, 10**9)}, "limit"),
        ({}, {"censored": np.arange(30) > 25}, "Censored"),
        ({"init": {"rates": 1}}, {}, "init"),
    ],
)
def test_what_cannot_be_tested_is_refused(settings, keywords, match):
    with pytest.raises(ValueError, match=match):
        likelihood_ratio_test(Mixture(F.Exponential(), **settings), np.arange(1.0, 31), **keywords)
