"""What has no standard error is said to have none; the bootstrap; and the result's form."""

import numpy as np
import pandas as pd
import pytest
from coverage_cases import CASES
from family_cases import make
from numpy.testing import assert_allclose
from sklearn.exceptions import NotFittedError
from test_own_family import OwnPoisson

from emcore import HMM, BayesianGaussianMixture, FitWarning, GaussianMixture, Mixture
from emcore import families as F
from emcore import standard_errors as errors
from emcore.report.posed import pose
from emcore.report.uncertainty.bootstrap import aligned
from emcore.report.uncertainty.chart import Chart

METHODS = pytest.mark.parametrize("method", ["information", "bootstrap"])
BLOBS = make("gaussian", d=2).X


def kinds(found, name, at=...):
    return set(np.ravel(found.status[name][at]).tolist())


@METHODS
@pytest.mark.parametrize("times", [1, 10**6])
@pytest.mark.parametrize("probs", [[0.5, 0.5], [0.6, 0.7]])
def test_the_three_coins_are_unidentified(method, times, probs):
    data = {"sample_weight": [4 * times, 6 * times]}
    model = Mixture(F.Bernoulli(), 2, init={"weights": [0.4, 0.6], "probs": probs})
    found = errors(model.fit([0, 1], **data), [0, 1], method, n_resamples=9, **data)
    for name in "weights", "probs":
        assert kinds(found, name) == {"unidentified"}
        assert np.isnan([found.standard_errors[name], found.lower[name], found.upper[name]]).all()
    assert found.covariance.shape == (0, 0)
    assert "unidentified" in str(found)


def test_two_items_cannot_identify_two_classes_but_three_can():
    X = make("bernoulli", n=2000).X
    for d, expected in (2, "unidentified"), (3, "ok"):
        found = errors(Mixture(F.Bernoulli(), 2, random_state=0).fit(X[:, :d]), X[:, :d])
        assert kinds(found, "probs") == kinds(found, "weights") == {expected}


def test_a_ridge_that_ends_on_a_bound_is_still_unidentified():
    # Both classes can give the first item, but these parameters happen to let only one.
    probs = [[1e-6, 0.3], [0.6, 0.8]]
    X, model = [[0, 0], [0, 1], [1, 0], [1, 1]], Mixture(F.Bernoulli(), 2)
    truth = Mixture.from_parameters(F.Bernoulli(), [0.5, 0.5], probs=probs)
    data = {"sample_weight": np.rint(1e3 * np.exp(truth.score_samples(X)))}
    found = errors(model.set_params(init=truth.params_).fit(X, **data), X, **data)
    assert "ok" not in kinds(found, "probs") | kinds(found, "weights")


def test_coinciding_components_are_unidentified_and_another_keeps_its_errors():
    rng = np.random.default_rng(0)
    X = np.append(rng.binomial(6, 0.5, 300), rng.poisson(50, 200))
    found = errors(Mixture(F.Poisson(), 3, init={"rates": [2, 4, 50]}).fit(X), X)
    assert found.status["rates"][:, 0].tolist() == ["unidentified", "unidentified", "ok"]
    assert found.status["weights"].tolist() == ["unidentified", "unidentified", "ok"]
    assert found.standard_errors["rates"][2, 0] == pytest.approx(np.sqrt(X[300:].mean() / 200))
    assert found.standard_errors["weights"][2] == pytest.approx(np.sqrt(0.24 / 500))


def test_columns_that_are_never_seen_together_have_no_covariance():
    X = np.random.default_rng(0).normal(size=(400, 2))
    X[:200, 0] = X[200:, 1] = np.nan
    found = errors(GaussianMixture().fit(X), X)
    assert found.status["covariances"][0, 0].tolist() == ["ok", "unidentified"]
    assert_allclose(found.standard_errors["means"][0], np.nanstd(X, axis=0) / np.sqrt(200), 1e-4)


def test_collinear_predictors_are_unidentified_and_another_is_as_in_least_squares():
    x, z, noise = np.random.default_rng(0).normal(size=(3, 300))
    X, y = np.column_stack([x, 2 * x, z + 1e6]), x + z + noise
    with pytest.warns(FitWarning):
        model = Mixture(F.LinearRegression()).fit(X, y)
    found, design = errors(model, X, y=y), np.column_stack([x, z, np.ones(300)])
    assert found.status["coefficients"].ravel().tolist() == ["unidentified", "unidentified", "ok"]
    expected = model.covariances_.item() * np.linalg.inv(design.T @ design)[1, 1]
    assert found.standard_errors["coefficients"][0, 0, 2] ** 2 == pytest.approx(expected, 1e-4)


@METHODS
def test_a_rate_of_zero_is_on_the_boundary(method):
    X = np.append(np.zeros(300), np.random.default_rng(0).poisson(3, 300))
    X[X == 1] = 2
    model = Mixture(F.Poisson(), 2, init={"rates": [0.5, 3]}).fit(X)
    found = errors(model, X, method, n_resamples=50, random_state=0)
    assert found.status["rates"][:, 0].tolist() == ["boundary", "ok"]
    held = errors(Mixture(F.Poisson(), 2, fixed={"rates": {0: 0}}, random_state=0).fit(X), X)
    assert_allclose(found.covariance.diagonal(), held.covariance.diagonal(), 0.5)


@pytest.mark.parametrize(
    ("family", "name"), [(F.StudentT(), "dofs"), (F.NegativeBinomial(), "dispersions")]
)
def test_light_tails_put_a_parameter_at_its_limit(family, name):
    X = np.random.default_rng(0).integers(10, 15, 500)
    found = errors(Mixture(family).fit(X), X)
    assert kinds(found, name) == {"boundary"}
    variance = X.var() if name == "dofs" else X.mean()
    assert found.standard_errors["means"].item() == pytest.approx(np.sqrt(variance / 500), 1e-2)


@pytest.mark.parametrize("kind", ["full", "diag", "tied"])
def test_a_constant_column_is_at_the_floor_and_the_others_are_as_without_it(kind):
    X, start = np.column_stack([BLOBS, np.full(400, 7)]), np.array([[5, 0, 7], [0, 5, 7]])
    with pytest.warns(FitWarning):
        model = GaussianMixture(2, covariance_type=kind, means_init=start).fit(X)
    found = errors(model, X)
    plain = errors(model.set_params(means_init=start[:, :2]).fit(BLOBS), BLOBS)
    assert kinds(found, "covariances", (..., 2)) == kinds(found, "means", (..., 2)) == {"boundary"}
    assert_allclose(found.covariance, plain.covariance, 1e-3, 1e-7)


def test_a_component_on_one_row_is_marked():
    X = np.vstack([BLOBS, [40, 40]])
    with pytest.warns(FitWarning):
        model = GaussianMixture(3, means_init=[[5, 0], [0, 5], [40, 40]]).fit(X)
    found = errors(model, X)
    assert kinds(found, "covariances", 2) == kinds(found, "means", 2) == {"boundary"}
    assert kinds(found, "covariances", slice(2)) == {"ok"}
    assert "Components [2] are degenerate" in str(found)


def test_degenerate_refits_are_counted_and_left_out():
    X = np.vstack([BLOBS[:60], BLOBS[:5] + 50])
    with pytest.warns(FitWarning, match="may understate"):
        found = errors(GaussianMixture(2, random_state=0).fit(X), X, "bootstrap", n_resamples=50)
    assert found.n_degenerate > 5
    assert len(found.replicates["means"]) + found.n_degenerate + found.n_failed == 50


def test_ruled_out_moves_are_fixed():
    X = np.random.default_rng(0).poisson(np.tile(np.repeat([1, 9], 10), 40))
    init = {"start_probs": [1, 0], "transitions": [[0.5, 0.5], [0, 1]]}
    found = errors(HMM(F.Poisson(), 2, init=init).fit(X, [20] * 40), X, lengths=[20] * 40)
    assert found.status["transitions"].tolist() == [["ok", "ok"], ["fixed", "fixed"]]
    assert kinds(found, "start_probs") == {"fixed"}


def test_a_model_that_is_not_at_a_maximum_is_said_to_be_so():
    model = GaussianMixture(2, random_state=0).fit(BLOBS)
    before = model.means_.copy()
    with pytest.warns(FitWarning, match="not at a maximum"):
        found = errors(model, BLOBS + 0.5)
    assert not found.at_maximum
    assert_allclose(found.estimates["means"], before + 0.5, atol=1e-3)
    assert (model.means_ == before).all()
    saddle = GaussianMixture.from_parameters(
        [0.5, 0.5], [BLOBS.mean(axis=0)] * 2, [BLOBS.var(axis=0).mean()] * 2, "spherical"
    )
    with pytest.warns(FitWarning, match="saddle"):
        assert not errors(saddle, BLOBS).at_maximum


def test_a_constraint_that_only_the_m_step_knows_needs_the_bootstrap():
    class Equal(OwnPoisson):
        def maximize(self, counts, stats, params):
            return {"rates": np.full((1, 2), stats[0].sum() / stats[1].sum())}

    X = np.random.default_rng(0).poisson([3, 4], (200, 2))
    model = Mixture(Equal()).fit(X)
    with pytest.raises(ValueError, match="method='bootstrap'"):
        errors(model, X)
    found = errors(model, X, "bootstrap", n_resamples=200, random_state=0)
    assert_allclose(found.standard_errors["rates"], X.mean(axis=1).std() / np.sqrt(200), 0.15)


@pytest.mark.parametrize(
    ("case", "resampling"),
    list(zip(CASES, ["rows", "rows", "parametric", "sequences"], strict=True)),
)
def test_the_bootstrap_agrees_with_the_information_and_repeats(case, resampling):
    model, X, data, _ = CASES[case](np.random.default_rng(0))
    model.set_params(random_state=0, n_init=1).fit(X, **data)
    found = errors(model, X, "bootstrap", n_resamples=100, **data)
    assert (found.resampling, found.n_failed, found.n_degenerate) == (resampling, 0, 0)
    ratios = found.covariance.diagonal() / errors(model, X, **data).covariance.diagonal()
    assert_allclose(np.sqrt(ratios), 1, 0.4)
    assert np.sqrt(ratios.mean()) == pytest.approx(1, abs=0.12)
    again = errors(model, X, "bootstrap", n_resamples=3, **data)
    for name, values in again.replicates.items():
        assert (values == found.replicates[name][:3]).all()


def test_sampling_weights_go_with_their_rows():
    rng = np.random.default_rng(0)
    X, w = rng.normal(size=(300, 1)), rng.exponential(size=300) / 300
    model = GaussianMixture(random_state=0).fit(X, sample_weight=w)
    found = errors(model, X, "bootstrap", sample_weight=w)
    sandwich = np.linalg.norm(w * (X[:, 0] - model.means_.item())) / w.sum()
    assert found.standard_errors["means"].item() == pytest.approx(sandwich, 0.12)
    assert "not counts" in str(errors(model, X, sample_weight=w))


@pytest.mark.parametrize("fixed", [None, {"transitions": {0: [0.5, 0.25, 0.25]}}])
def test_a_refit_is_put_in_the_order_of_the_fit_unless_something_is_held(fixed):
    X = make("poisson", K=3).X
    posed = pose(HMM(F.Poisson(), 3, fixed=fixed, n_init=2, random_state=0).fit(X), X, {})
    chart, order = Chart(posed, posed.visit(posed.build(posed.start))), [1, 2, 0]
    turned = {name: value[order] for name, value in posed.start.items()}
    turned["transitions"] = posed.start["transitions"] if fixed else turned["transitions"][:, order]
    for name, value in aligned(chart, posed, posed.visit(posed.build(turned))).items():
        assert_allclose(value, (turned if fixed else posed.start)[name])


def test_entries_are_named_by_their_columns_and_categories():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"tall": BLOBS[:, 0], "wide": BLOBS[:, 1]})
    frame["smokes"], frame["eyes"] = rng.choice(["no", "yes"], 400), rng.choice(list("abc"), 400)
    family = F.Product(
        size=(F.Gaussian(), ["tall", "wide"]), kind=(F.Categorical(), ["smokes", "eyes"])
    )
    found = errors(Mixture(family, 2, noise=True, n_init=1, random_state=0).fit(frame), frame)
    text = str(found)
    assert "size_covariances[1, tall, wide]" in text
    assert "wide, tall" not in text
    assert found.labels["kind_probs"][0, 0].tolist()[1:] == ["kind_probs[0, smokes, yes]", ""]
    at = found.covariance_labels.index("size_means[1, wide]")
    assert found.covariance[at, at] == pytest.approx(found.standard_errors["size_means"][1, 1] ** 2)


def test_bad_input_is_refused():
    model = GaussianMixture(2, random_state=0).fit(BLOBS)
    wide = np.random.default_rng(0).normal(size=(200, 60))
    for error, match, call in [
        (ValueError, "method", lambda: errors(model, BLOBS, "wald")),
        (ValueError, "level", lambda: errors(model, BLOBS, level=95)),
        (ValueError, "n_resamples", lambda: errors(model, BLOBS, n_resamples=1)),
        (ValueError, "features", lambda: errors(model, wide)),
        (TypeError, "lengths", lambda: errors(model, BLOBS, lengths=[400])),
        (TypeError, "Bayesian", lambda: errors(BayesianGaussianMixture(), BLOBS)),
        (NotFittedError, "not fitted", lambda: errors(GaussianMixture(), BLOBS)),
        (ValueError, "limit .* 3,000", lambda: errors(GaussianMixture().fit(wide), wide)),
        (ValueError, "hard", lambda: errors(model.set_params(algorithm="hard"), BLOBS)),
    ]:
        with pytest.raises(error, match=match):
            call()
