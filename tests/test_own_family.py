"""A family in NumPy works wherever a built-in one does, and `check_family` finds its mistakes."""

import numpy as np
import pytest
from family_cases import make
from helpers import same_partition
from scipy.special import gammaln

from emcore import Mixture
from emcore import families as F
from emcore.testing import check_family


class OwnPoisson(F.Family):
    domains = {"rates": F.NONNEGATIVE}
    handles_missing = columnwise = True

    def log_density(self, X, params):
        rates, x = params["rates"], X[:, None]
        return np.nansum(x * np.log(rates) - rates - gammaln(x + 1), axis=2)

    def statistics(self, X, resp, params):
        return resp.T @ np.nan_to_num(X), resp.T @ ~np.isnan(X)

    def maximize(self, counts, stats, params):
        return {"rates": stats[0] / stats[1]}

    def sample(self, params, k, n, rng):
        return rng.poisson(params["rates"][k], (n, params["rates"].shape[1]))


CASE = make("poisson", n=300, d=2, gaps=0.1)


@pytest.mark.parametrize(
    ("settings", "keywords"),
    [
        ({}, {}),
        ({}, {"sample_weight": np.arange(300) % 3}),
        ({}, {"labels": np.where(np.arange(300) < 20, CASE.labels, -1)}),
        ({"algorithm": "hard"}, {}),
        ({"fixed": {"rates": {1: [2, 9]}}}, {}),
        ({"prior": {"weights": [9, 1]}}, {}),
        ({"algorithm": "stochastic", "init": {"rates": [[1, 9], [9, 1]]}}, {}),
    ],
)
def test_it_fits_as_the_compiled_family_does(settings, keywords):
    own, compiled = (
        Mixture(family, 2, random_state=0, **settings).fit(CASE.X, **keywords)
        for family in (OwnPoisson(), F.Poisson())
    )
    slack = 0.5 if settings.get("algorithm") == "stochastic" else 1e-3
    assert own.log_likelihood_ == pytest.approx(compiled.log_likelihood_, abs=slack)
    assert own.bic(CASE.X) == pytest.approx(compiled.bic(CASE.X), abs=20 * slack)


def test_it_joins_a_product_with_noise_on_many_rows():
    case = make("product", n=15_000, gaps=0.1)
    own, compiled = (
        Mixture(
            F.Product(a=(F.Gaussian(), [0, 1]), b=(F.Categorical(), 2), c=(last, 3)),
            2,
            n_init=1,
            random_state=0,
        ).fit(case.X)
        for last in (OwnPoisson(), F.Poisson())
    )
    assert own.log_likelihood_ == pytest.approx(compiled.log_likelihood_, abs=1e-2)
    noisy = Mixture(own.family, 2, noise=True, n_init=1, random_state=0).fit(case.X[:500])
    assert noisy.log_likelihood_ == pytest.approx(noisy.score_samples(case.X[:500]).sum())


def test_it_samples_imputes_and_conditions():
    own, compiled = (
        Mixture.from_parameters(family, [0.3, 0.7], rates=[[1, 9], [8, 2]])
        for family in (OwnPoisson(), F.Poisson())
    )
    rows, labels = own.sample(4000)
    np.testing.assert_allclose(rows[labels == 1].mean(axis=0), [8, 2], rtol=0.06)
    np.testing.assert_allclose(own.condition({0: 3}).weights_, compiled.condition({0: 3}).weights_)
    assert not np.isnan(own.impute(CASE.X, what="draw")).any()
    with pytest.raises(NotImplementedError, match="'moments'"):
        own.impute(CASE.X)


def test_the_four_required_methods_are_enough():
    class Bare(OwnPoisson):
        domains, handles_missing, columnwise = {}, False, False

    case = make("poisson", n=200)
    model = Mixture(Bare(), 2, random_state=0).fit(case.X)
    assert same_partition(model.predict(case.X), case.labels) > 0.95
    assert model.sample(5)[0].shape == (5, 3)
    check_family(Bare(), case.X)
    with pytest.raises(ValueError, match=r"nan in row \d+, column \d.*does not handle missing"):
        Mixture(Bare(), 2).fit(CASE.X)


def broken(**methods):
    return type("Broken", (OwnPoisson,), methods)()


def scribble(self, X, params):
    X += 0.5
    return OwnPoisson.log_density(self, X - 0.5, params)


@pytest.mark.parametrize(
    ("rule", "family"),
    [
        ("interface", broken(sample=F.Family.sample)),
        ("shapes", broken(log_density=lambda s, X, p: OwnPoisson.log_density(s, X, p).T)),
        ("no mutation", broken(log_density=scribble)),
        (
            "rows apart",
            broken(log_density=lambda s, X, p: OwnPoisson.log_density(s, X, p) / len(X)),
        ),
        (
            "additive",
            broken(statistics=lambda s, X, r, p: OwnPoisson.statistics(s, X, r / len(X), p)),
        ),
        ("missing", broken(log_density=lambda s, X, p: OwnPoisson.log_density(s, X, p) - 1)),
        ("finite", broken(maximize=lambda s, c, stats, p: {"rates": -stats[0]})),
        (
            "monotone|stationary",
            broken(maximize=lambda s, c, stats, p: {"rates": stats[0] / c[:, None]}),
        ),
        ("sampling|monotone", broken(log_density=lambda *a: OwnPoisson.log_density(*a) / 2)),
        ("interface", broken(domains={"rates": "positive"})),
        ("interface", broken(domains={"rate": F.POSITIVE})),
        ("interface", broken(statistics=lambda s, X, resp, params: (params["rates"],))),
        ("sampling", broken(sample=lambda s, p, k, n, r: r.poisson(1.1 * p["rates"][k], (n, 2)))),
    ],
)
def test_each_rule_catches_a_mistake(rule, family):
    with pytest.raises(AssertionError, match=f"rule '({rule})'"):
        check_family(family, CASE.X)


def test_a_sound_family_passes():
    assert check_family(OwnPoisson(), CASE.X) is None


@pytest.mark.parametrize("name", ["weights", "history", "params"])
def test_a_parameter_cannot_hide_an_attribute(name):
    family = broken(domains={}, maximize=lambda s, c, stats, p: {name: stats[0] / stats[1]})
    with pytest.raises(ValueError, match=f"has its own {name}_"):
        Mixture(family, 2).fit(CASE.X)


def test_conditioning_needs_no_missing_values():
    strict, compiled = (
        Mixture.from_parameters(family, [0.3, 0.7], rates=[[1, 9], [8, 2]]).condition({1: 3})
        for family in (broken(handles_missing=False), F.Poisson())
    )
    np.testing.assert_allclose(strict.weights_, compiled.weights_)
