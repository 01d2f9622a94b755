"""A loaded model is the saved one, to the bit."""

import datetime as dt
from collections import namedtuple
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from uuid import UUID
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import polars as pl
import pytest
from family_cases import NAMES, make
from own_models import DEATHS, TwoPoissons
from saving_cases import assert_alike, assert_same, reloaded, saved
from sklearn import mixture
from test_own_family import OwnPoisson

import emcore
from emcore import HMM, BayesianGaussianMixture, GaussianMixture, Mixture, ModelFileError, hmm
from emcore import families as F
from emcore.families.patterns import MCLUST
from emcore.storage import families as stored_families

pytestmark = pytest.mark.filterwarnings("ignore::emcore.FitWarning")
QUICK = {"random_state": 0, "n_init": 1, "tol": 1e-3}
X = make("gaussian", n=200).X
COUNTS = make("poisson", n=200, d=2).X


def uses(X, *y, **per_row):
    """Every method of a mixture, ending with a warm start."""
    methods = "predict", "predict_proba", "score_samples", "bic", "impute"
    trials = {name: value for name, value in per_row.items() if name == "trials"}
    return [
        *(lambda m, name=name: getattr(m, name)(X, *y, **per_row) for name in methods),
        lambda m: m.impute(X, *y, what="draw", random_state=0, **per_row),
        lambda m: m.sample(None, np.nan_to_num(X), **trials) if y or trials else m.sample(20),
        lambda m: m.marginal([0]).sample(5, **dict.fromkeys(trials, 7)),
        lambda m: m.condition({0: 1}).weights_,
        lambda m: m.set_params(warm_start=True).fit(X, *y, **per_row).history_,
    ]


def chain_uses(X, **per_row):
    methods = "decode", "predict_proba", "score_samples", "bic", "impute", "forecast"
    return [
        *(lambda m, name=name: getattr(m, name)(X, **per_row) for name in methods),
        lambda m: m.sample(20),
        lambda m: m.set_params(warm_start=True).fit(X, **per_row).history_,
    ]


@pytest.mark.parametrize("name", NAMES)
def test_every_family_in_a_mixture_and_in_a_chain(name):
    case = make(name, n=150, gaps=0.05)
    model = case.fit(Mixture(case.family, 2, **QUICK))
    y = () if case.y is None else (case.y,)
    assert_alike(model, reloaded(model), *uses(case.X, *y, **case.per_row))
    per_row = case.per_row | ({"y": case.y} if y else {})
    chain = HMM(F.Mixed(case.family, 2) if "-" not in name else case.family, 2, **QUICK)
    chain.fit(case.X, **per_row)
    assert_alike(chain, reloaded(chain), *chain_uses(case.X, **per_row))


def test_no_family_is_left_out():
    public = [getattr(F, name) for name in F.__all__]
    classes = {cls for cls in public if isinstance(cls, type) and issubclass(cls, F.Family)}
    assert classes - set(stored_families.CLASSES.values()) == {F.Family}


@pytest.mark.parametrize(
    "family", [F.Gaussian(), F.StudentT(), F.Gaussian("VEI"), F.StudentT("tied"), F.Gamma()]
)
def test_columns_at_the_floor(family):
    flat = np.column_stack([X + 9, np.full(len(X), 3.0), X[:, 0] + X[:, 1] + 18])
    model = Mixture(family, 2, **QUICK).fit(flat)
    assert_alike(model, reloaded(model), *uses(flat))


@pytest.mark.parametrize("library", [pd, pl])
def test_a_frame_with_noise_censoring_and_derived_models(library):
    frame = library.DataFrame(
        {"a": X[:, 0], "kind": np.where(X[:, 1] > 2, "é<", "$b"), "y": X[:, 2], "c": X[:, 2] > 6}
    )
    parts = {"size": (F.StudentT(), "a"), "kind": (F.Categorical(), "kind")}
    line = F.LinearRegression(response="y", censored="c"), ["a", "y", "c"]
    for family, noise in (F.Product(**parts), True), (F.Product(**parts, line=line), False):
        model = Mixture(family, 2, noise=noise, **QUICK).fit(frame)
        for one in model.condition({"a": 1.0}) if noise else model, model.marginal("kind"):
            assert_alike(
                one, reloaded(one), lambda m: m.score_samples(frame), lambda m: m.sample(9)
            )
        assert_alike(model, reloaded(model), *uses(frame))


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("kind", MCLUST)
def test_gaussian_mixtures(kind, dtype):
    frame = pd.DataFrame((X + 1e3).astype(dtype), columns=["a", "b", "c"]).assign(d=dtype(1))
    model = GaussianMixture(2, covariance_type=kind, **QUICK).fit(frame)
    assert_alike(model, reloaded(model), lambda m: m.predict(frame.iloc[:, ::-1]), *uses(frame))


@pytest.mark.parametrize("kind", ["full", "tied", "diag", "spherical"])
@pytest.mark.parametrize("weights", ["dirichlet_process", "dirichlet_distribution"])
def test_bayesian_mixtures_with_a_narrowed_prior(kind, weights):
    far = X + 1e3 * (X[:, :1] > 2.5)
    model = BayesianGaussianMixture(
        3, covariance_type=kind, weight_concentration_prior_type=weights, random_state=0
    ).fit(far)
    assert model._narrowed is not None
    calls = uses(far)
    assert_alike(model, reloaded(model), *calls[:3], calls[6], calls[-1])


def test_parameters_that_were_edited_or_assigned():
    model = GaussianMixture(2, **QUICK).fit(X.astype(np.float32))
    model.means_[0] += 1
    model.precisions_ = 2 * model.precisions_
    model.covariances_ = (3 * model.covariances_).tolist()
    bare = GaussianMixture(2, covariance_type="spherical", **QUICK)
    bare.weights_, bare.means_, bare.precisions_ = [0.3, 0.7], X[:2], [1, 2]
    later = GaussianMixture(2, **QUICK).fit(X).set_params(covariance_type="diag")
    given = GaussianMixture.from_parameters([0.5, 0.5], X[:2], 1.0).set_params(**QUICK)
    foreign = GaussianMixture.from_sklearn(mixture.GaussianMixture(2, random_state=0).fit(X))
    for one in model, bare, later, given, foreign:
        assert_alike(one, reloaded(one), *uses(X))
    counts = Mixture.from_parameters(F.Gaussian(), [0.1, 0.9], means=[1, 5], covariances=[1, 2])
    counts.means_, counts.covariances_ = [2, 3], 4
    assert_same(reloaded(counts).score_samples([1, 2]), counts.score_samples([1, 2]))


def test_a_model_that_is_not_valid_is_refused():
    for model in GaussianMixture(2, **QUICK).fit(X), Mixture(F.Gaussian(), 2, **QUICK).fit(X):
        model.weights_[0] = 5
        with pytest.raises(ValueError, match="weights_ should be normalized"):
            saved(model)


@pytest.mark.parametrize(
    "seed", [np.random.RandomState(3), np.random.default_rng(3), np.int64(3)], ids=type
)
def test_settings_of_an_unfitted_model(seed):
    models = [
        Mixture(F.Poisson(), 2, fixed={"rates": {1: (2, 9)}}, prior={"rates": (2, np.ones(2))}),
        Mixture(F.Poisson(), 2, init={"rates": pd.DataFrame([[1, 9], [9, 1]])}, fixed={"rates"}),
        HMM(F.Poisson(), 2, fixed={"transitions": {0: [0.5, 0.5]}}),
    ]
    for model in models:
        twin = reloaded(model.set_params(random_state=seed, n_init=1))
        assert_same(twin.fit(COUNTS).history_, model.fit(COUNTS).history_)
        assert_same(reloaded(model).sample(5), model.sample(5))
        assert reloaded(model).n_parameters_ == model.n_parameters_


def test_a_warm_start_knows_that_the_family_was_changed():
    model = Mixture(F.Gaussian(), 2, **QUICK).fit(X + 9).set_params(family=F.LogNormal())
    twin = reloaded(model).set_params(warm_start=True).fit(X + 9)
    assert type(twin.family_) is F.LogNormal


NOON = dt.datetime(2024, 10, 27, 2, 30)
PARIS = NOON.replace(tzinfo=ZoneInfo("Europe/Paris"), fold=1)
LABELS = {
    "mixed": [True, 2, 2.5, "2", b"2", (1, "a"), (1,), float("inf"), 2**70, frozenset({1}), 1j],
    "times": [NOON, NOON.date(), NOON.time(), dt.timedelta(1, 2, 3), PARIS],
    "exact": [Decimal("1.10"), Fraction(1, 3), UUID(int=5)],
    "numpy": [np.float32(0.1), np.int8(3), np.str_("a"), np.datetime64("2024-01")],
    "stamps": list(pd.date_range("2024-03-31", periods=3, tz="Europe/Paris")),
    "spans": [pd.Timedelta(1), pd.Timedelta(days=2)],
    "periods": list(pd.period_range("2024", periods=2, freq="Q")),
    "bins": list(pd.cut([1, 5, 9], 3)),
}


@pytest.mark.parametrize("name", LABELS)
def test_labels_keep_their_type(name):
    column = pd.Series(LABELS[name] * 3, dtype=object)
    frame = pd.DataFrame({("a", 1): column, NOON: column[::-1].to_numpy()})
    model = Mixture(F.Categorical(), 1).fit(frame)
    twin = reloaded(model)
    assert_same(twin.categories_, model.categories_)
    assert repr(twin.categories_) == repr(model.categories_)
    assert_same(twin.score_samples(frame), model.score_samples(frame))


def test_text():
    text = "ACGTTTGNAcgtgggcccgcgcATATATTTAAT" * 5
    model = HMM(F.DNA(), 2, **QUICK).fit(text)
    assert_alike(model, reloaded(model), *chain_uses(text))


@pytest.mark.parametrize(
    ("model", "rows"),
    [
        *((hmm.GaussianHMM(2, kind), X) for kind in ("full", "tied", "diag", "spherical")),
        (hmm.GMMHMM(2, 2, covariance_type="tied"), X),
        (hmm.CategoricalHMM(2), COUNTS[:, :1]),
        (hmm.MultinomialHMM(2), np.column_stack([COUNTS[:, 0], 40 - COUNTS[:, 0]])),
        (hmm.PoissonHMM(2, lambdas_prior=np.ones(2)), COUNTS),
    ],
)
def test_hmmlearns_classes(model, rows, caplog):
    model.set_params(random_state=0, tol=0.1)
    assert_alike(model, reloaded(model))
    model.fit(rows)
    assert_alike(
        model,
        reloaded(model),
        lambda m: (m.score_samples(rows), m.decode(rows), m.bic(rows), m.sample(9), m.n_features),
        lambda m: (list(m.monitor_.history), repr(m.monitor_), getattr(m, "covars_", None)),
        lambda m: m._overwritten(),
        lambda m: m.set_params(init_params="").fit(rows).history_,
    )


def test_some_parameters_assigned_before_a_fit():
    model = hmm.GaussianHMM(2, init_params="sm", random_state=0)
    model.transmat_, model.covars_ = [[0.9, 0.1], [0, 1]], np.ones((2, 3))
    assert_alike(model, reloaded(model), lambda m: m.fit(X).history_)


def test_the_result_of_run_em():
    result = emcore.run_em(TwoPoissons(), DEATHS, random_state=0, n_init=2)
    assert_alike(result, reloaded(result))
    tree = {"a": (1.5, [np.arange(3), None]), 2: np.float32(1), "$c": np.eye(2, order="F")}
    vars(result)["params_"] = tree
    assert_same(reloaded(result).params_, tree)
    vars(result)["params_"] = {"pair": namedtuple("Pair", "a b")(1, 2)}
    with pytest.raises(TypeError, match=r"model\.parameters\.pair is of type Pair"):
        saved(result)


class Shifted(OwnPoisson):
    """It has a setting, one that is code, and something that it learns."""

    def __init__(self, shift=0, link=None):
        self.shift, self.link = shift, link

    def adapt(self, scales, n_components):
        return super().adapt(scales, n_components).using(bonus=float(scales.centre[0]))

    def log_density(self, X, params):
        logs = super().log_density(X, params) + self.shift + getattr(self, "bonus", 0)
        return logs + (self.link(1) if self.link else 0)


def test_a_family_of_your_own():
    model = Mixture(Shifted(2), 2, **QUICK).fit(COUNTS)
    for family in None, OwnPoisson():
        with pytest.raises(ModelFileError, match=r"load\(path, family=Shifted\(shift=2, link=None"):
            reloaded(model, family=family)
    passed = Shifted(5)
    assert_alike(model, reloaded(model, family=passed), lambda m: m.score(COUNTS))
    assert vars(passed) == vars(Shifted(5))
    assert_alike(model, reloaded(model, family=Shifted), *uses(COUNTS))


def test_families_of_your_own_that_hold_code():
    first, second = Shifted(1, np.exp), Shifted(1, np.sin)
    model = HMM(F.Product(a=(first, 0), b=(F.Mixed(second, 2), 1)), 2, **QUICK).fit(COUNTS)
    for family in [first, second], model.family:
        assert_alike(model, reloaded(model, family=family), lambda m: m.score(COUNTS))
    for family, message in [
        (first, "at least 2 of them"),
        (Shifted, r"does not hold \['link'\]"),
        ([Shifted(3, np.exp), second], "saved with shift=1"),
    ]:
        with pytest.raises(ModelFileError, match=message):
            reloaded(model, family=family)
    model.family_.parts[0].family.bonus = lambda: 0
    with pytest.raises((TypeError, ValueError), match="bonus"):
        saved(model)


def test_code_is_dropped_with_a_warning_or_refused():
    model = GaussianMixture(2, callback=lambda step: False, **QUICK).fit(X)
    with pytest.warns(UserWarning, match="callback is not saved") as caught:
        assert reloaded(model).callback is None
    assert caught[0].filename.endswith("saving_cases.py")
    assert model.callback is not None
    chain = hmm.PoissonHMM()
    chain.monitor_ = hmm.ConvergenceMonitor(1, 1, False)
    with pytest.warns(UserWarning, match="monitor_ is not saved"):
        saved(chain)
    chain = hmm.PoissonHMM()
    chain.monitor_.tol = 5
    with pytest.warns(UserWarning, match="monitor_ is not saved"):
        saved(chain)
    with pytest.raises(TypeError, match="would come back as GaussianMixture"):
        saved(type("Mine", (GaussianMixture,), {})())
    with pytest.raises(TypeError, match=r"not a sklearn\.mixture"):
        saved(mixture.GaussianMixture())
    with pytest.raises(TypeError, match=r"categories\[0\]\[0\] is of type Colour"):
        saved(Mixture(F.Categorical([list(Enum("Colour", "red green"))])))
