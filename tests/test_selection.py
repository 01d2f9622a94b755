"""`emcore.select`."""

import numpy as np
import pandas as pd
import pytest
from chain_cases import drawn, levels
from helpers import SHARED, blobs, faithful, needs_shared
from scipy import stats
from sklearn.datasets import load_iris

from emcore import HMM, BayesianGaussianMixture, FitWarning, GaussianMixture, Mixture, hmm, select
from emcore import families as F

GAUSSIAN = GaussianMixture(random_state=0)


def winner(found):
    return found.table_[found.best_index_]


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(
    ("load", "name", "K", "mclust"),
    [
        (faithful, "EEE", 3, 2314.316296),
        (lambda: load_iris().data, "VEV", 2, 561.7284621),
        pytest.param(
            lambda: pd.read_csv(SHARED / "diabetes.csv").select_dtypes("number"),
            "VVV",
            3,
            4751.3164,
            marks=needs_shared,
        ),
    ],
)
def test_the_best_bic_is_at_least_as_good_as_mclusts(load, name, K, mclust, seed):
    X = load()
    found = select(GaussianMixture(random_state=seed), X, covariance_type="all")
    assert len(found.table_) == 126
    assert found.best_.bic(X) == pytest.approx(winner(found)["bic"])
    assert found.best_.bic(X) < mclust + 1e-4
    assert (found.best_.covariance_type, found.best_.n_components) == (name, K)
    assert found.best_.means_init is None


@pytest.mark.parametrize("kinds", [None, ["tied", "full"]])
def test_the_criteria_follow_their_definitions(kinds):
    X, weights = faithful(), np.arange(272) % 3
    found = select(
        GAUSSIAN, X, [1, 2, 5], covariance_type=kinds, sample_weight=weights, criterion="icl"
    )
    row, model = winner(found), found.best_
    assert row["bic"] == pytest.approx(model.bic(X, sample_weight=weights))
    assert row["aic"] == pytest.approx(model.aic(X, sample_weight=weights))
    doubt = -weights @ np.log(model.predict_proba(X).max(axis=1))
    assert row["icl"] == pytest.approx(row["bic"] + 2 * doubt)
    assert row["icl"] == min(other["icl"] for other in found.table_ if not other["degenerate"])
    assert GAUSSIAN.get_params() == GaussianMixture(random_state=0).get_params()


def test_a_large_sweep_reports_likelihoods_of_all_rows():
    X = blobs(40_000)[0]
    found = select(GAUSSIAN, X, [1, 2, 3], covariance_type=["EII", "VEI", "VVV"])
    assert (winner(found)["covariance_type"], winner(found)["n_components"]) == ("EII", 2)
    one = stats.multivariate_normal(X.mean(axis=0), np.cov(X.T, bias=True)).logpdf(X).sum()
    assert found.table_[6]["log_likelihood"] == pytest.approx(one, abs=0.01)


@pytest.mark.parametrize("kinds", [None, "all"])
def test_collapsed_fits_are_marked_and_never_win(kinds):
    rng = np.random.default_rng(0)
    X = (rng.normal(size=(60, 10)) + 6 * rng.normal(size=(3, 10)).repeat(20, 0)).astype(np.float32)
    found = select(GAUSSIAN, X, range(1, 21, 1 if kinds is None else 2), covariance_type=kinds)
    assert not any(row["error"] for row in found.table_)
    assert found.table_[-1]["degenerate"]
    assert found.best_.n_components == 3 or (kinds is None and found.best_.n_components < 3)


@pytest.mark.parametrize("kinds", [None, "tied", ["EII", "VII"]])
@pytest.mark.parametrize(("sd", "n"), [(1, 1000), (2, 500), (0.8, 3000)])
def test_one_gaussian_rounded_to_integers(kinds, sd, n):
    X = np.random.default_rng(0).normal(0, sd, (n, 1)).round()
    assert select(GAUSSIAN, X, covariance_type=kinds).best_.n_components == 1


@pytest.mark.parametrize("kinds", [None, ["EII", "EEE"]])
def test_held_out_likelihood(kinds):
    X = blobs(300)[0]
    found = select(GAUSSIAN, X, [1, 2], covariance_type=kinds, criterion="held_out", cv=3)
    assert found.best_.n_components == 2
    assert all(0 < row["log_likelihood"] - row["held_out"] < 30 for row in found.table_)


def test_leaving_out_one_row_at_a_time():
    X = np.random.default_rng(0).normal(size=(12, 1))
    rests = [np.delete(X, i) for i in range(12)]
    expected = sum(
        stats.norm(r.mean(), r.std()).logpdf(x[0]) for r, x in zip(rests, X, strict=True)
    )
    found = select(GAUSSIAN, X, 1, criterion="held_out", cv=12)
    assert winner(found)["held_out"] == pytest.approx(expected)


@pytest.mark.parametrize("criterion", ["bic", "held_out"])
def test_a_table_of_counts(criterion):
    days = [162, 267, 271, 185, 111, 61, 27, 8, 3, 1]
    model = Mixture(F.Poisson(), random_state=0)
    found = select(model, range(10), [1, 2], criterion=criterion, sample_weight=days)
    assert found.best_.n_components == 2
    assert winner(found).get("held_out", -1990) == pytest.approx(-1992, abs=6)


def test_families_that_fail_are_listed_and_the_others_compete():
    rng = np.random.default_rng(0)
    X = rng.standard_t(3, (600, 1)) + 12 * rng.integers(2, size=(600, 1))
    families = [F.Gaussian(), F.StudentT(), F.Gamma()]
    found = select(Mixture(F.Gaussian(), random_state=0), X, [1, 2, 3], family=families)
    assert (winner(found)["family"], found.best_.n_components) == ("StudentT", 2)
    assert "needs finite numbers above 0" in found.table_[-1]["error"]
    assert np.isnan(found.table_[-1]["bic"])
    assert str(found).splitlines()[2].split()[:3] == ["StudentT", "full", "2"]
    assert found._repr_html_().count("<tr>") == 10


@pytest.mark.parametrize(
    ("model", "criterion"),
    [(HMM(F.Gaussian(), random_state=0), name) for name in ("bic", "icl", "held_out")]
    + [(hmm.GaussianHMM(random_state=0), "bic")],
)
def test_hidden_markov_models(model, criterion):
    X, _, lengths = drawn(levels(2), 200, 2)
    found = select(model, X, [1, 2], lengths=lengths, criterion=criterion, cv=2)
    row, best = winner(found), found.best_
    assert row["n_components"] == 2
    assert row["bic"] == pytest.approx(best.bic(X, lengths))
    assert row["icl"] - row["bic"] == pytest.approx(
        2 * (best.score(X, lengths) - best.decode(X, lengths)[0])
    )


def test_only_the_winner_warns_and_at_the_users_line():
    X = np.column_stack([blobs()[0], np.ones(600)])
    with pytest.warns(FitWarning, match="constant in column 2") as caught:
        select(GAUSSIAN, X, [1, 2, 3], covariance_type=["diag", "VEV"])
    assert [warning.filename for warning in caught] == [__file__]
    with pytest.warns(FitWarning, match="most components tried"):
        select(GAUSSIAN, drawn(levels(5), 900)[0], [1, 2, 3])


@pytest.mark.parametrize(
    ("model", "keywords", "message"),
    [
        (GAUSSIAN, {"n_components": []}, "n_components is empty"),
        (GAUSSIAN, {"n_components": [0, 1]}, "at least 1, but is 0"),
        (GAUSSIAN, {"n_components": 500}, "n_samples >= n_components"),
        (GAUSSIAN, {"n_components": 500, "covariance_type": "all"}, "n_samples >= n_components"),
        (GAUSSIAN, {"n_components": "1-9"}, "but is '1-9'"),
        (Mixture(F.Gaussian()), {"family": [F.Gaussian(), F.LinearRegression()]}, "do not compare"),
        (GAUSSIAN, {"covariance_type": ["EII", "XYZ"]}, "but is 'XYZ'"),
        (GAUSSIAN, {"criterion": "BIC"}, "criterion must be 'bic'"),
        (GAUSSIAN, {"family": [F.StudentT()]}, "use Mixture or HMM"),
        (GAUSSIAN, {"random_state": 1}, "Set it in the estimator"),
        (GAUSSIAN, {"X": [[1, np.inf]] * 20, "covariance_type": "all"}, "infinity in row 0"),
        (GaussianMixture, {}, "needs an instance"),
        (BayesianGaussianMixture(), {}, "needs an instance"),
        (Mixture(F.Poisson()), {"covariance_type": "all"}, "has no covariance_type"),
        (Mixture(F.Poisson()), {"family": [F.Poisson(), F.Gaussian()]}, "do not compare"),
    ],
)
def test_bad_arguments(model, keywords, message):
    with pytest.raises((ValueError, TypeError), match=message):
        select(model, **{"X": faithful()} | keywords)


def test_a_symbol_that_only_one_fold_has():
    text = ("a" * 20 + "b" * 20) * 10 + "c"
    found = select(HMM(F.Categorical(), random_state=0), text, [1, 2], criterion="held_out", cv=2)
    assert found.best_.n_states == 2


@pytest.mark.filterwarnings("ignore::emcore.FitWarning")
@pytest.mark.parametrize("kinds", ["all", ["full", "tied"]])
def test_more_candidates_do_no_worse_beside_a_stray_row(kinds):
    X = np.random.default_rng(0).normal(size=(300, 3)) + np.repeat([[0], [6], [12]], 100, 0)
    X = np.vstack([X, [100, -100, 100]])
    alone = GaussianMixture(3, random_state=0).fit(X)
    assert not alone.degenerate_.any()
    assert winner(select(GAUSSIAN, X, range(1, 6), covariance_type=kinds))["bic"] < alone.bic(X) + 1


@pytest.mark.parametrize(("scale", "ridge"), [(1, 0.01), (0.01, 1e-6)])
def test_a_variance_below_reg_covar_is_no_collapse(scale, ridge):
    model = GaussianMixture(reg_covar=ridge, random_state=0)
    assert select(model, load_iris().data * scale, range(1, 5)).best_.n_components == 2


@pytest.mark.parametrize("family", [F.Gamma(), F.LogNormal(), F.StudentT()], ids=repr)
def test_rounded_values_in_other_families(family):
    X = np.random.default_rng(0).normal(10, 1, (1000, 1)).round()
    found = select(Mixture(family, random_state=0), X, range(1, 6))
    assert found.best_.n_components <= 2
    assert winner(found)["bic"] > 2800


def test_weights_that_are_no_counts_tell_only_their_proportions():
    X = blobs(300)[0]
    plain, shares = (
        select(GAUSSIAN, X, [1, 2, 3], sample_weight=w) for w in (None, [1 / 300] * 300)
    )
    assert winner(shares)["bic"] == pytest.approx(winner(plain)["bic"])


def test_to_hmmlearns_classes_a_list_holds_rows():
    X = drawn(levels(2), 200)[0]
    listed, plain = (select(hmm.GaussianHMM(random_state=0), Y, 2) for Y in (list(X), X))
    assert listed.table_ == plain.table_
