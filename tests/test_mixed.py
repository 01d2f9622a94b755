"""States that are mixtures, against SciPy's densities and a flat mixture of their components."""

import pickle

import numpy as np
import pandas as pd
import pytest
from family_cases import NAMES, make
from helpers import unconverged
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.special import logsumexp, softmax
from sklearn.base import clone

from emcore import Mixture, _native
from emcore import families as F
from emcore.models.survey import Survey
from emcore.testing import check_family

pytestmark = [pytest.mark.filterwarnings("ignore::emcore.FitWarning"), unconverged]
UNSHARED = [name for name in NAMES if "tied" not in name]


class Counts(F.Family):
    """Poisson, in NumPy."""

    domains = {"rates": F.POSITIVE}
    columnwise = True

    def log_density(self, X, params):
        return stats.poisson.logpmf(X[:, None], params["rates"]).sum(axis=2)

    def statistics(self, X, resp, params):
        return (resp.T @ X,)

    def maximize(self, counts, stats, params):
        return {"rates": stats[0] / counts[:, None]}

    def sample(self, params, k, n, rng):
        return rng.poisson(params["rates"][k], (n, self.d))


def steps(family, K, n_steps, **settings):
    return Mixture(
        family, K, n_init=1, max_iter=n_steps, accelerate=False, random_state=0, **settings
    )


def flattened(params):
    flat = {n: v.reshape(-1, *v.shape[2:]) for n, v in params.items() if "weights" not in n}
    return flat | {"weights": (params["weights"][:, None] * params["mix_weights"]).ravel()}


def state(params, k):
    own = {name: value[k] for name, value in params.items()}
    return own | {"weights": own.pop("mix_weights")}


def prepared(family, X, K):
    model = Mixture(family, K)
    family, data = model._weighted(family, model._table(family, X, None, {}), None)
    return family.adapt(Survey(data), K), data


def corners(n=400):
    """Two classes, each at two opposite corners of a square."""
    rng = np.random.default_rng(0)
    at = rng.integers(2, size=(n, 2))
    return rng.normal(6 * at), at.sum(axis=1) % 2


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize(("d", "K", "n_mix", "gaps"), [(3, 2, 3, 0.2), (17, 3, 2, 0)])
def test_densities_match_scipy(level, name, d, K, n_mix, gaps):
    case = make(name, 430, d, 4, gaps)
    model = case.fit(steps(F.Mixed(case.family, n_mix), K, 1))
    each = [state(model.params_, k) for k in range(K)]
    logs = [logsumexp(case.log_density(case, p), 1, p["weights"]) for p in each]
    joint = np.transpose(logs) + np.log(model.weights_)
    slack = 1e-4 if "nbinom" in name else 1e-7
    assert_allclose(case.call(model.score_samples), logsumexp(joint, 1), rtol=1e-8, atol=slack)
    assert_allclose(case.call(model.predict_proba), softmax(joint, 1), atol=slack)


@pytest.mark.parametrize("name", UNSHARED)
@pytest.mark.parametrize(("d", "gaps"), [(3, 0.2), (17, 0)])
def test_steps_are_those_of_a_flat_mixture(level, name, d, gaps):
    case, weights = make(name, 1000, d, 4, gaps), np.random.default_rng(0).random(1000)
    family = F.Mixed(case.family, 3)
    start = case.fit(steps(family, 2, 0)).params_
    model = case.fit(steps(family, 2, 2, init=start), sample_weight=weights)
    flat = case.fit(steps(case.family, 6, 2, init=flattened(start)), sample_weight=weights)
    for key, value in flattened(model.params_).items():
        assert_allclose(value, flat.params_[key], rtol=1e-5, atol=1e-8)
    # The weights of the states and those within them have as much freedom as the flat ones.
    assert model.n_parameters_ == flat.n_parameters_


@pytest.mark.parametrize("name", ["gaussian-tied", "student-tied", "regression-tied", "product"])
@pytest.mark.parametrize("gaps", [0, 0.2])
def test_with_labels_each_state_is_a_mixture_of_its_own_rows(level, name, gaps):
    case = make(name, 600, 3, 4, gaps)
    inner, labels = case.family, case.labels % 3
    if case.y is not None:
        # A step on rows without predictors depends on the centre, and that on the weights.
        case.X = np.nan_to_num(case.X)
    if name == "product":
        inner = F.Product(size=(F.Gaussian("tied"), [0, 1]), kind=(F.Categorical(), 2))
    start = case.fit(steps(F.Mixed(inner, 2), 3, 0), labels=labels).params_
    model = case.fit(steps(F.Mixed(inner, 2), 3, 2, init=start), labels=labels)
    for k in range(3):
        alone = case.fit(
            steps(inner, 2, 2, init=state(start, k)), sample_weight=1.0 * (labels == k)
        )
        for key, value in state(model.params_, k).items():
            assert_allclose(value, alone.params_[key], rtol=1e-6, atol=1e-9)


@pytest.mark.parametrize(
    "name", ["gaussian", "gaussian-tied", "multinomial-sparse", "regression-tied", "product"]
)
def test_the_contract(name):
    case = make(name, 600, 4, 4)
    check_family(F.Mixed(case.family, 2), case.X, case.y, **case.per_row)


def test_a_family_in_numpy_agrees_with_the_compiled_one():
    X = make("poisson", 600, 4, 4).X
    check_family(F.Mixed(Counts(), 2), X)
    start = steps(F.Mixed(Counts(), 2), 2, 0).fit(X).params_
    own, compiled = (steps(F.Mixed(f, 2), 2, 3, init=start).fit(X) for f in (Counts(), F.Poisson()))
    assert_allclose(own.history_, compiled.history_)
    assert_allclose(own.rates_, compiled.rates_)


def test_discriminant_analysis(kind):
    X, classes = corners()
    model = clone(Mixture(F.Mixed(F.Gaussian(kind), 2), 2)).fit(X, labels=classes)
    model = pickle.loads(pickle.dumps(model))
    assert model.converged_
    assert not model.degenerate_.any()
    assert np.mean(model.predict(X) == classes) > 0.98
    shapes = {"full": (2, 2, 2, 2), "tied": (2, 2, 2), "diag": (2, 2, 2), "spherical": (2, 2)}
    assert model.covariances_.shape == shapes[kind]
    copy = Mixture.from_parameters(model.family, **model.params_)
    assert_allclose(copy.score_samples(X), model.score_samples(X))


@pytest.mark.parametrize("noise", [False, True])
def test_the_search_reaches_the_flat_maximum(noise):
    X, _ = corners()
    model = Mixture(F.Mixed(F.Gaussian(), 2), 2, noise=noise, random_state=0).fit(X)
    flat = Mixture(F.Gaussian(), 4, noise=noise, random_state=0).fit(X)
    assert model.log_likelihood_ == pytest.approx(flat.log_likelihood_, abs=0.05)


@pytest.mark.parametrize(
    "X", [np.arange(90.0), np.r_[np.zeros(80), np.arange(10)], np.arange(90) % 2]
)
def test_a_start_has_no_copies_and_no_chance(X):
    family, data = prepared(F.Mixed(F.Poisson(), 4), X, 3)
    # One state has the lower rows, one the upper, and one none.
    resp = np.eye(3)[1 * (np.median(X) < X)]
    params = family.begin(data.values * 1.0, resp)
    assert np.diff(np.sort(params["rates"][:, :, 0])).min() > 1e-4
    assert params["mix_weights"].min() > 0
    assert_array_equal(params["rates"], family.begin(data.values * 1.0, resp)["rates"])


def test_exact_zeros_stop_at_the_floor(kind):
    rng = np.random.default_rng(0)
    X = rng.normal(5, 1, 500) * (rng.random(500) > 0.3)
    model = Mixture(F.Mixed(F.Gaussian(kind), 2), 1).fit(X)
    assert model.covariances_.min() > 1e-12
    assert model.degenerate_.tolist() == [kind != "tied"]


def test_what_has_no_weight_keeps_its_parameters(kind):
    X, _ = corners()
    family, data = prepared(F.Mixed(F.Gaussian(kind), 2), X, 2)
    values = dict(family.begin(X, np.ones((len(X), 2))))
    old = family.build(values | {"mix_weights": np.array([[1, 0], [0.3, 0.7]])})
    counts, *sums = data.accumulate(np.array([1.0, 0]), old).arrays
    new = family.update(counts, tuple(sums), old)
    for name in old:
        assert_array_equal(new[name][1], old[name][1])
    assert_allclose(new["means"][0], [X.mean(axis=0), old["means"][0, 1]])
    assert family.degenerate(new, counts).tolist() == [False, True]
    assert family.loosened(new, counts)["mix_weights"][0, 1] > 0
    assert family.loosened(loose := family.build(values), counts) is loose


def test_nan_reaches_every_state(level):
    X, _ = corners()
    family, _ = prepared(F.Mixed(F.Gaussian("tied"), 2), X, 3)
    params, module = family.begin(X, np.ones((len(X), 3))), _native.kernels()
    X[7, 1] = np.nan
    logs = module.evaluate(params.kernel(module, np.ones(3), X, False), X, "log_joint", 1)[1]
    assert_array_equal(np.isnan(logs), np.isnan(X[:, [1, 1, 1]]))


@pytest.mark.parametrize("kind", ["full", "tied"])
def test_fixed_states_and_priors(kind):
    X, classes = corners()
    means, inner = np.array([[0.5, 0], [6, 5.5]]), F.Gaussian(kind)
    prior = {"covariances": (2 * np.eye(2), 5)}
    model = Mixture(
        F.Mixed(inner, 2),
        2,
        fixed={"means": {0: means}, "mix_weights": {1: [0.4, 0.6]}},
        prior=prior | {"mix_weights": [[50, 1], [1, 1]]},
        param_tol=1e-9,
    ).fit(X, labels=classes)
    assert_array_equal(model.means_[0], means)
    assert_array_equal(model.mix_weights_[1], [0.4, 0.6])
    assert model.n_parameters_ == 1 + 1 + 4 + (12 if kind == "full" else 6)
    for k, (fixed, own) in enumerate([("means", {"weights": [50, 1]}), ("weights", {})]):
        init = state(model.params_, k)
        alone = steps(inner, 2, 5, init=init, fixed=fixed, prior=prior | own).fit(X[classes == k])
        for key, value in init.items():
            assert_allclose(value, alone.params_[key], atol=1e-6)


def test_a_prior_for_each_component():
    X, shapes = make("poisson").X, 1 + 9 * np.random.default_rng(0).random((2, 2, 3))
    start = steps(F.Mixed(F.Poisson(), 2), 2, 0, prior="auto").fit(X).params_
    model = steps(F.Mixed(F.Poisson(), 2), 2, 2, init=start, prior={"rates": (shapes, 2)}).fit(X)
    prior = {"rates": (shapes.reshape(4, 3), 2)}
    flat = steps(F.Poisson(), 4, 2, init=flattened(start), prior=prior).fit(X)
    assert_allclose(model.history_, flat.history_)


def test_a_gaussian_with_another_m_step(kind):
    class Rounded(F.Gaussian):
        has_gradient = False

        def update(self, counts, stats, params):
            new = super().update(counts, stats, params)
            return self.components(new.means.round(), new.covariances)

    X, classes = corners()
    model = steps(F.Mixed(Rounded(kind), 2), 2, 3).fit(X, labels=classes)
    assert set(model.means_.ravel()) == {0, 6}


@pytest.mark.parametrize("kind", ["full", "tied"])
def test_gaps_and_conditionals_are_those_of_a_flat_mixture(kind):
    def product(kind):
        return F.Product(size=(F.Gaussian(kind), ["a", "b"]), kind=(F.Categorical(), "c"))

    X = pd.DataFrame(make("product", 300, 3, 4, 0.2).X[:, :3], columns=list("abc"))
    model = steps(F.Mixed(product(kind), 2), 2, 5).fit(X)
    params = model.params_
    if kind == "tied":
        params["size_covariances"] = params["size_covariances"][:, None].repeat(2, axis=1)
    flat = steps(product("full"), 4, 0, init=flattened(params)).fit(X)
    for what in "mean", "variance":
        assert_allclose(model.impute(X, what=what), flat.impute(X, what=what), atol=1e-9)
    for reduce in (lambda m: m.marginal(["b"]), lambda m: m.condition({"a": 1.0, "c": 3.0})):
        assert_allclose(*(reduce(m).score_samples(X[["b"]]) for m in (model, flat)), atol=1e-9)
    row = pd.DataFrame({"a": [3.0] * 20_000, "b": np.nan, "c": 3.0})
    drawn = [m.impute(row, what="draw", random_state=i)["b"] for i, m in enumerate([model, flat])]
    assert stats.ks_2samp(*drawn).pvalue > 1e-3


def test_as_a_part_of_a_product():
    X = make("product", 600, 3, 4, 0.1).X
    mixed = F.Mixed(F.Gaussian("tied"), 2)
    family = F.Product(visits=(F.Poisson(), 3), size=(mixed, [0, 1]), kind=(F.Categorical(), 2))
    check_family(family, X, stationary=False)
    assert np.isfinite(steps(family, 2, 3).fit(X).impute(X)).all()


def test_refusals():
    with pytest.raises(ValueError, match="cannot hold another Mixed"):
        F.Mixed(F.Mixed(F.Poisson(), 2), 2)
    with pytest.raises(ValueError, match="needs an instance"):
        F.Mixed(F.Poisson, 2)
    with pytest.raises(ValueError, match="n_mix"):
        F.Mixed(F.Poisson(), 0)
    family, rates = F.Mixed(F.Poisson(), 2), [[1, 2], [3, 4]]
    with pytest.raises(ValueError, match=r"mix_weights\[1\] is"):
        Mixture.from_parameters(family, [0.5, 0.5], rates=rates, mix_weights=[[1, 0], [1, 1]])
    with pytest.raises(ValueError, match=r"rates\[1\]\[0, 0\] is -3"):
        Mixture.from_parameters(family, [0.5, 0.5], rates=[[1, 2], [-3, 4]], mix_weights=0.5)
