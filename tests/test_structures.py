"""mclust's covariance structures: against its values, and against their definitions."""

import numpy as np
import pytest
from helpers import blobs, random_mixture, same_partition, unconverged
from hypothesis import given
from hypothesis import strategies as st
from sklearn.datasets import load_iris

from emcore import HMM, BayesianGaussianMixture, FitWarning, GaussianMixture, Mixture
from emcore import families as F
from emcore.families.patterns import EVERY_STRUCTURE, MCLUST

#: mclust 6.0.0: me(iris[, 1:4], name, unmap(iris$Species)) at tol = 1e-14, and nMclustParams.
IRIS = {
    "EII": (-401.802176, 15),
    "VII": (-384.314095, 17),
    "EEI": (-361.425522, 18),
    "VEI": (-339.468727, 20),
    "EVI": (-340.085581, 24),
    "VVI": (-306.860461, 26),
    "EEE": (-256.354043, 24),
    "VEE": (-237.560163, 26),
    "EVE": (-234.140235, 30),
    "VVE": (-215.240870, 32),
    "EEV": (-214.850379, 36),
    "VEV": (-186.073283, 38),
    "EVV": (-205.535881, 42),
    "VVV": (-180.185477, 44),
}
TIED = [name for name in MCLUST if EVERY_STRUCTURE[name].name == name]
each_tied = pytest.mark.parametrize("name", TIED)


def matrices(covariances, name, K, d):
    each = EVERY_STRUCTURE[name].each(covariances, K, d)
    return each if each.ndim == 3 else each[:, :, None] * np.eye(d)


def assert_has_structure(full, name):
    volumes = np.linalg.det(full) ** (1 / full.shape[1])
    units = full / volumes[:, None, None]
    if name[0] == "E":
        np.testing.assert_allclose(volumes, volumes[0], 1e-8)
    if name[1] != "V":
        shapes = np.linalg.eigvalsh(units) if name[2] == "V" else units
        expected = shapes[0] if name[1] == "E" else np.eye(full.shape[1])
        np.testing.assert_allclose(shapes, np.broadcast_to(expected, shapes.shape), 1e-7, 1e-8)
    if name[2] != "V":
        np.testing.assert_allclose(units @ units[0], units[0] @ units, 1e-7, 1e-8)


@pytest.mark.parametrize("name", MCLUST)
@pytest.mark.parametrize("accelerate", [False, True])
def test_iris_matches_mclust(level, name, accelerate):
    X, species = load_iris(return_X_y=True)
    known = GaussianMixture(3, covariance_type=name).fit(X, labels=species)
    model = known.set_params(warm_start=True, accelerate=accelerate).fit(X)
    expected, size = IRIS[name]
    assert model.n_parameters_ == size
    assert_has_structure(matrices(model.covariances_, name, 3, 4), name)
    if name == "VVE":
        # mclust's search for the common axes stops short of their maximum.
        assert model.log_likelihood_ > expected + 1
    else:
        assert model.log_likelihood_ == pytest.approx(expected, abs=2e-5)


@each_tied
@given(st.integers(0, 2**32), st.integers(1, 4), st.sampled_from([1, 2, 3, 9]))
def test_no_nearby_covariances_of_the_structure_are_likelier(name, seed, K, d):
    rng, structure = np.random.default_rng(seed), EVERY_STRUCTURE[name]
    counts = rng.uniform(1, 9, K)

    def stored(full):
        return structure.pool(full) / (d if name == "EII" else 1)

    def draw():
        roots = rng.normal(size=(K, d, d + 5)) * rng.uniform(0.3, 3, (K, d, 1))
        return roots @ roots.swapaxes(1, 2)

    def tied(full, near):
        return matrices(structure.tie(stored(full), counts, stored(near), None), name, K, d)

    def loss(full):
        return counts @ (np.linalg.slogdet(full)[1] + np.linalg.solve(full, free).trace(0, 1, 2))

    free = draw()
    best = tied(free, free)
    for _ in range(20):
        best = tied(free, best)
    assert_has_structure(best, name)
    assert loss(best) <= loss(tied(best + 1e-3 * draw(), best)) + 1e-9


@unconverged
@each_tied
@pytest.mark.parametrize("make", [GaussianMixture, F.StudentT, F.Gaussian])
def test_the_objective_never_falls_with_gaps_weights_and_a_prior(name, make):
    rng = np.random.default_rng(0)
    X = random_mixture(200, 3, 3, "full")[0]
    X[rng.random(X.shape) < 0.1] = np.nan
    settings = {"accelerate": False, "max_iter": 15, "n_init": 1, "random_state": 0}
    if make is GaussianMixture:
        model = make(3, covariance_type=name, **settings).fit(X, sample_weight=rng.random(200))
    elif make is F.StudentT:
        model = Mixture(make(name), 3, prior="auto", **settings).fit(X)
    else:
        model = HMM(make(name), 3, **settings).fit(X)
    assert model.stop_reason_ != "stalled"
    assert np.diff(model.history_).min() > -1e-9
    spreads = model.scales_ if make is F.StudentT else model.covariances_
    assert_has_structure(matrices(spreads, name, 3, 3), name)


@pytest.mark.parametrize("name", TIED[1:])
def test_a_constant_column_changes_nothing(name):
    X = random_mixture(300, 2, 2, "full", distance=8.0)[0]
    plain = GaussianMixture(2, covariance_type=name, random_state=0).fit(X)
    wider = np.column_stack([X, np.full(300, 7.0)])
    with pytest.warns(FitWarning, match="constant in column 2"):
        model = GaussianMixture(2, covariance_type=name, random_state=0).fit(wider)
    assert same_partition(model.predict(wider), plain.predict(X))
    assert model.log_likelihood_ == pytest.approx(plain.log_likelihood_, abs=1e-3)


@pytest.mark.parametrize("name", ["EVI", "EVV"])
def test_a_flat_component_of_equal_volume_is_degenerate(name):
    X = np.random.default_rng(0).normal(size=(200, 2))
    X[:100] = X[:100] * [1, 0] + 9
    model = GaussianMixture(2, covariance_type=name)
    with pytest.warns(FitWarning, match="degenerate"):
        model.fit(X, labels=np.repeat([0, 1], 100))
    assert model.degenerate_.tolist() == [True, False]


def test_what_the_ties_rule_out_and_what_they_leave():
    X = load_iris().data
    model = GaussianMixture(2, covariance_type="VEV", random_state=0).fit(X)
    assert model.to_sklearn().score(X) == pytest.approx(model.score(X))
    assert model.marginal([0, 1]).covariance_type == "full"
    held = GaussianMixture(2, covariance_type="EII", fixed={"covariances": 0.3}).fit(X)
    assert held.n_parameters_ == 9
    with pytest.raises(ValueError, match="hold all or none"):
        held.set_params(fixed={"covariances": {0: 0.3}}).fit(X)
    with pytest.raises(ValueError, match="covariance_type must be"):
        BayesianGaussianMixture(covariance_type="VEV").fit(X)


@each_tied
@pytest.mark.parametrize("family", [F.Gaussian, F.StudentT])
@pytest.mark.filterwarnings("ignore:.*linear combination")
def test_a_column_that_is_the_sum_of_two_others(name, family):
    X = blobs(200)[0]
    plain = GaussianMixture(2, random_state=0).fit(X)
    X = np.column_stack([X, X.sum(axis=1)])
    model = Mixture(family(name), 2, n_init=2, random_state=0).fit(X)
    assert model.converged_
    assert not model.degenerate_.any()
    assert abs(np.mean(model.predict(X) == plain.predict(X[:, :2])) - 0.5) > 0.47
