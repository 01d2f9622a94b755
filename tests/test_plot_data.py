"""Pictures of a model beside its rows, against SciPy's distributions."""

import subprocess
import sys

import matplotlib
import numpy as np
import pandas as pd
import polars as pl
import pytest
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from matplotlib.path import Path
from numpy.testing import assert_allclose
from plotting import GEYSER, blank, curve, marked, note, svg
from scipy import sparse, stats
from sklearn.exceptions import NotFittedError

from emcore import HMM, BayesianGaussianMixture, GaussianMixture, Mixture, hmm, plot
from emcore import families as F

W, MEANS = [0.3, 0.7], np.array([[0.0, 1], [3, 2]])
COVS = np.array([[[1, 0.6], [0.6, 0.8]], [[0.5, -0.2], [-0.2, 0.3]]])
NORMAL = {"means": MEANS, "covariances": COVS}
SD = 0.3**0.5
#: The family, its parameters, and the law of column 1 in component 1.
LAWS = {
    "normal": (F.Gaussian(), NORMAL, stats.norm(2, SD).pdf),
    "t": (F.StudentT(), {"means": MEANS, "scales": COVS, "dofs": [3, 5]}, stats.t(5, 2, SD).pdf),
    "log": (F.LogNormal(), NORMAL, stats.lognorm(SD, 0, np.exp(2)).pdf),
    "gamma": (F.Gamma(), {"shapes": MEANS + 1, "rates": MEANS + 2}, stats.gamma(3, 0, 0.25).pdf),
    "poisson": (F.Poisson(), {"rates": MEANS + 1}, stats.poisson(3).pmf),
    "many counts": (F.Poisson(), {"rates": 200 * MEANS + 1}, stats.poisson(401).pmf),
    "binomial": (F.Binomial(9), {"probs": MEANS / 5 + 0.1}, stats.binom(9, 0.5).pmf),
    "mixed": (
        F.Mixed(F.Gaussian("tied"), 2),
        {"mix_weights": [W, W], "means": [MEANS + 9, MEANS], "covariances": COVS},
        lambda x: 0.3 * stats.norm(1, SD).pdf(x) + 0.7 * stats.norm(2, SD).pdf(x),
    ),
}


def simulated(name, n=400):
    family, params, _ = LAWS[name]
    model = Mixture.from_parameters(family, W, **params).set_params(random_state=0)
    return model, *model.sample(n)


@pytest.fixture(scope="module")
def model():
    return GaussianMixture(2, random_state=0).fit(GEYSER)


@pytest.mark.parametrize("name", LAWS)
def test_a_component_is_its_weight_times_its_marginal(name):
    model, X, _ = simulated(name)
    ax = plot.density(model, X, 1, ax=blank())
    x, y = curve(ax, "component 1")
    assert_allclose(y, 0.7 * LAWS[name][2](x), atol=1e-10)
    assert_allclose(curve(ax, "total")[1], y + curve(ax, "component 0")[1])


def test_bars_heed_weights_gaps_and_rounding(model):
    X, weights = GEYSER.astype(float), np.arange(272) % 3
    X.loc[:8, "waiting"] = np.nan
    ax = plot.density(model, X, "waiting", sample_weight=weights, ax=blank())
    heights, edges, _ = marked(ax, "data")[0].get_data()
    assert_allclose(
        heights, np.histogram(X.waiting[9:].repeat(weights[9:]), edges, density=True)[0]
    )
    assert_allclose(edges % 1, 0.5)
    assert "6 rows with missing values" in note(ax)


def test_the_kernel_density_and_limits():
    model, X, _ = simulated("normal", 100_000)
    ax = plot.density(model, X, 0, kind="kde", ax=blank())
    x, y = marked(ax, "data")[0].get_paths()[0].vertices.T
    assert_allclose(y[y > 0], np.interp(x[y > 0], *curve(ax, "total")), atol=0.015)
    ax = plot.density(model, X, 0, limits=(2, 4), ax=blank())
    heights, edges, _ = marked(ax, "data")[0].get_data()
    assert heights @ np.diff(edges) == pytest.approx(np.mean(abs(X[:, 0] - 3) < 1), abs=0.01)


def test_trials_are_averaged_over():
    trials = np.resize([4, 12], 200)
    X = np.random.default_rng(0).binomial(trials, 0.4)
    model = Mixture.from_parameters(F.Binomial(), [1], probs=[0.4])
    x, y = curve(plot.density(model, X, trials=trials, ax=blank()), "total")
    assert_allclose(y, (stats.binom.pmf(x, 4, 0.4) + stats.binom.pmf(x, 12, 0.4)) / 2)
    model = Mixture.from_parameters(F.Multinomial(), [1], probs=[[0.4, 0.6]])
    counts = sparse.coo_array(np.column_stack([X, trials - X]))
    assert_allclose(curve(plot.density(model, counts, 0, ax=blank()), "total")[1], y)


def test_censored_values_make_no_bar():
    times = np.random.default_rng(0).exponential(size=2000)
    model = Mixture.from_parameters(F.Exponential(), [1], rates=[1])
    ax = plot.density(model, np.minimum(times, 1), censored=times > 1, ax=blank())
    heights, edges, _ = marked(ax, "data")[0].get_data()
    assert heights @ np.diff(edges) == pytest.approx(np.mean(times <= 1))
    assert f"{np.sum(times > 1)} rows with censored" in note(ax)


def test_noise_is_level():
    X = np.append(GEYSER.waiting, [5, 20, 130, 160])
    model = Mixture(F.Gaussian(), 2, noise=True, random_state=0).fit(X)
    y = curve(plot.density(model, X, ax=blank()), "noise")[1]
    assert y.max() == pytest.approx(model.weights_[2] / 155)


@pytest.mark.parametrize("name", ["normal", "t", "log"])
def test_an_outline_holds_95_percent(name):
    model, X, labels = simulated(name, 30_000)
    ax = plot.scatter(model, X[:200], [1, 0], ax=blank())
    for k in 0, 1:
        inside = Path(curve(ax, f"component {k}").T).contains_points(X[labels == k, ::-1])
        assert inside.mean() == pytest.approx(0.95, abs=0.007)


def test_regressions():
    model = Mixture.from_parameters(
        F.LinearRegression(), W, intercepts=[0, 1], coefficients=[[3, 1], [-1, 2]], covariances=0.04
    )
    X = np.random.default_rng(0).uniform(size=(200, 2))
    y = model.set_params(random_state=1).sample(X=X)[0]
    x, line = curve(plot.scatter(model, X, y=y, ax=blank()), "component 1")
    assert_allclose(line, 1 - x + 2 * np.median(X[model.predict(X, y) == 1, 1]))
    x, height = curve(plot.density(model, X, y=y, ax=blank()), "component 0")
    assert_allclose(height, 0.3 * stats.norm.pdf(x[:, None], X @ [3, 1], 0.2).mean(1), atol=1e-12)


def test_one_of_several_responses():
    values = {"intercepts": [[0, 5]], "coefficients": np.zeros((1, 2, 1)), "covariances": COVS[:1]}
    model = Mixture.from_parameters(F.LinearRegression(), [1], **values)
    x, y = curve(plot.density(model, [0, 1], "y1", y=MEANS, ax=blank()), "total")
    assert_allclose(y, stats.norm.pdf(x, 5, 0.8**0.5))


def test_predictors_that_are_modelled_differ_by_component():
    rng = np.random.default_rng(0)
    x = rng.normal(np.repeat([0, 10], 100))
    X = pd.DataFrame({"x": x, "y": rng.normal(x)})
    family = F.Product(a=(F.Gaussian(), "x"), b=(F.LinearRegression(response="y"), ["x", "y"]))
    model = Mixture(family, 2, random_state=0).fit(X)
    y, height = curve(plot.density(model, X, "y", ax=blank()), f"component {model.predict(X)[0]}")
    assert_allclose(height, 0.5 * stats.norm.pdf(y, 0, 2**0.5), atol=0.02)


def test_uncertainty():
    model, X, _ = simulated("normal")
    doubt, labels = 1 - model.predict_proba(X).max(axis=1), model.predict(X)
    x, y = marked(plot.uncertainty(model, X, 0, ax=blank()), "rows")[0].get_offsets().T
    assert_allclose(y[x.argsort()], doubt[X[:, 0].argsort()], atol=1e-12)
    (points,) = marked(plot.uncertainty(model, X, ax=blank()), "rows")
    assert_allclose(points.get_offsets()[points.get_sizes().argmax()], X[doubt.argmax()])
    x, y = curve(plot.uncertainty(model, X, kind="shares", ax=blank()), "component 1")
    assert_allclose(y, (doubt[labels == 1] >= x[:, None]).mean(axis=1))


def test_a_sample_is_fair_and_keeps_a_rare_component_but_no_outlier():
    # Labels from the commonest seed, which a sample must not share.
    rng, means = np.random.default_rng(0), np.array([[0.0, 0], [8, 0], [30, 30]])
    labels = rng.choice(3, 400_000, p=[0.6, 0.3999, 0.0001])
    X = rng.normal(means[labels])
    X[7] = 1e7
    model = GaussianMixture.from_parameters([0.6, 0.3999, 0.0001], means, 1, "spherical")
    ax = plot.scatter(model, X, ax=blank())
    (points,) = marked(ax, "rows")
    x = points.get_offsets()[:, 0]
    assert len(x) < 13_000
    assert np.mean(x < 4) == pytest.approx(0.6, abs=0.02)
    assert np.sum(abs(x - 30) < 6) == np.sum(labels == 2)
    assert 31 < ax.get_xlim()[1] < 40
    assert f"a sample of {len(x):,} of 400,000 rows" in note(ax)
    assert "1 row beyond" in note(ax)
    assert_allclose(marked(plot.scatter(model, X, ax=blank()), "rows")[0].get_offsets()[:, 0], x)


def test_one_colour_for_a_component(model):
    assert len({plot.color(k) for k in range(30)}) == 30
    axes = plot.pairs(model, GEYSER, axes=Figure().subplots(2, 2))
    (points,) = marked(axes[1, 0], "rows")
    labels = model.predict(pd.DataFrame(np.array(points.get_offsets()), columns=GEYSER.columns))
    assert [to_hex(colour) for colour in points.get_facecolors()] == list(map(plot.color, labels))
    for ax in axes[0, 1], axes[0, 0].child_axes[0]:
        assert marked(ax, "component 1")[0].get_color() == plot.color(1)


def test_text_stays_text_and_settings_stay():
    names, levels = ["$a$", r"$\x{$"], ["$^$", "_b"]
    X = pl.DataFrame({names[0]: GEYSER.waiting.tolist(), names[1]: levels * 136})
    family = F.Product(a=(F.Gaussian(), names[0]), b=(F.Categorical(), names[1]))
    model = Mixture(family, 2, random_state=0).fit(X)
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        before = dict(dict.items(matplotlib.rcParams))
        figure = plot.overview(model, X)
        text = svg(figure)
        assert dict(dict.items(matplotlib.rcParams)) == before
    assert all(f">{name}</text>" in text for name in names + levels)
    (ax,) = [ax for ax in figure.axes if ax.get_xlabel() == names[1]]
    heights = [bar.get_height() for bar in ax.containers[1]]
    assert_allclose(heights, model.weights_[0] * model.b_probs_[0, 0])


@pytest.mark.parametrize(
    ("estimator", "X", "title"),
    [
        (BayesianGaussianMixture(5), GEYSER, "2 components, 272 rows"),
        (GaussianMixture(2, covariance_type="VEV"), GEYSER, "2 components, 272 rows"),
        (Mixture(F.Bernoulli(), 2), np.tri(40)[:, 10:30], "3 of 20 columns"),
        (HMM(F.DNA(), 2), "AATT" * 400 + "GCNC" * 400, "2 states, 3,200 rows"),
        (hmm.GaussianHMM(2), GEYSER, "2 states, 272 rows"),
        (hmm.CategoricalHMM(2), np.arange(90)[:, None] // 30, "2 states, 90 rows"),
    ],
    ids=["bayesian", "VEV", "wide", "text", "GaussianHMM", "CategoricalHMM"],
)
def test_the_overview_suits_any_model(estimator, X, title):
    figure = plot.overview(estimator.set_params(random_state=0).fit(X), X)
    assert title in figure.get_suptitle()
    assert all(ax.has_data() for ax in figure.axes)


def test_the_default_columns_tell_the_components_apart():
    means = np.zeros((2, 12))
    means[1, [4, 9]] = 6
    model = GaussianMixture.from_parameters(W, means, 1, "spherical").set_params(random_state=0)
    ax = plot.scatter(model, model.sample(300)[0], ax=blank())
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("column 4", "column 9")


@pytest.mark.parametrize(
    ("name", "settings", "error", "message"),
    [
        ("density", {"column": "wait"}, ValueError, "no column 'wait'. It has 'eruptions'"),
        ("density", {"kind": "bars"}, ValueError, "kind must be"),
        ("density", {"limits": (3, 1)}, ValueError, "limits must be"),
        ("density", {"lengths": [272]}, ValueError, "this is a mixture"),
        ("density", {"ax": [1]}, TypeError, "one matplotlib Axes"),
        ("scatter", {"columns": "waiting"}, ValueError, "two columns"),
        ("pairs", {"columns": [0] * 11}, ValueError, "from 1 to 10"),
        ("pairs", {"axes": [None]}, ValueError, r"shape \(2, 2\)"),
        ("states", {}, TypeError, "needs a hidden Markov model"),
        ("bound", {"parameter": "rates"}, ValueError, "the parameters are"),
        ("bound", {"parameter": ("means", 2)}, ValueError, r"shape \(2, 2\)"),
        ("bound", {"parameter": "weights", "start": 2}, ValueError, "cannot be"),
    ],
)
def test_mistakes(model, name, settings, error, message):
    with pytest.raises(error, match=message):
        getattr(plot, name)(model, GEYSER, **settings)


def test_a_model_must_be_fitted():
    with pytest.raises(NotFittedError):
        plot.overview(GaussianMixture(2), GEYSER)
    with pytest.raises(ValueError, match="no record of a fit"):
        plot.convergence(GaussianMixture(2))


def test_matplotlib_is_optional_and_pyplot_is_only_for_new_figures():
    program = """
import sys
sys.modules["matplotlib"] = None
from emcore import *
try:
    plot.density
except ImportError as error:
    print(error)
del sys.modules["matplotlib"]
X = [[0.0], [1.0], [3.0]]
model = GaussianMixture().fit(X)
assert plot.overview(model, X)._repr_png_() and "matplotlib.pyplot" not in sys.modules
sys.modules["matplotlib"].use("agg")
assert plot.density(model, X).figure.number == 1
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert 'pip install ".[plot]"' in result.stdout
