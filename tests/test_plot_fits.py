"""Pictures of states, climbs, selections and bounds."""

import runpy
from copy import deepcopy

import numpy as np
import pytest
from helpers import ROOT
from numpy.testing import assert_allclose, assert_array_equal
from plotting import GEYSER, blank, curve, marked, note

import emcore
from emcore import HMM, GaussianMixture, Mixture, plot
from emcore import families as F

X = GEYSER.to_numpy(float)
MOVES = [[0.9, 0.1], [0.2, 0.8]]


def chain():
    return HMM.from_parameters(F.Gaussian(), [0.5, 0.5], MOVES, means=[0, 2], covariances=1)


def lanes(ax):
    return np.asarray(marked(ax, "lanes")[0].get_array())[:, :, 3]


def test_the_lanes_are_the_path_of_each_sequence():
    model = chain()
    rows = model.sample(300, random_state=0)[0]
    path = model.predict(rows, [100, 200])
    for given in (rows, [100, 200]), ([rows[:100], rows[100:]],):
        ax = plot.states(model, *given, ax=blank())
        assert_array_equal(lanes(ax), [path == 0, path == 1])
        assert [line[0, 0] for line in marked(ax, "borders")[0].get_segments()] == [99.5]
    ax = plot.states(model, rows, [100, 200], window=(150, 999), ax=blank())
    assert_array_equal(lanes(ax)[1], path[150:])
    ax = plot.states(model, rows, [100, 200], sample_weight=[0, 2], ax=blank())
    assert_array_equal(lanes(ax)[1], path[100:])
    x, y = marked(ax, "rows")[0].get_offsets().T
    assert_array_equal(y[x.argsort()], rows[100:, 0])
    with pytest.raises(ValueError, match="within the 300 rows"):
        plot.states(model, rows, window=(300, 400))


def test_one_visit_shows_in_a_long_string():
    probs = [[0.5, 0.5, 0], [0, 0, 1]]
    model = HMM.from_parameters(F.Categorical([list("abc")]), [1, 0], MOVES, probs=probs)
    ax = plot.states(model, "ab" * 100_000 + "c" + "a" * 299_999, ax=blank())
    assert np.flatnonzero(lanes(ax)[1] >= 0.2).tolist() == [200]
    assert_allclose(marked(ax, "symbols")[0].get_array()[:, [0, -1]].T, [probs[0], [1, 0, 0]])
    assert "pools 1,000 rows" in note(ax)


def test_states_are_weighted_by_their_rows_and_not_by_the_long_run():
    moves = [[0.99, 0.01], [0, 1]]
    model = HMM.from_parameters(F.Poisson(), [1, 0], moves, rates=[0.001, 20])
    ax = plot.density(model, [0] * 30 + [20] * 10, ax=blank())
    assert curve(ax, "state 0")[1].sum() == pytest.approx(0.75, abs=1e-6)


def test_each_climb_keeps_its_history():
    model = GaussianMixture(3, random_state=0).fit(X)
    assert tuple(model.history_) in [restart.history for restart in model.restarts_]
    for restart in model.restarts_:
        assert len(restart.history) == restart.n_iter + 1
        assert restart.history[-1] == restart.log_likelihood
        assert "history" not in repr(restart)
    assert deepcopy(model.restarts_) == model.restarts_


def test_convergence_shows_every_climb_by_fate_and_rows():
    rng = np.random.default_rng(1)
    rows = rng.normal(4 * rng.integers(3, size=(30_000, 1)))
    model = GaussianMixture(3, random_state=0).fit(rows)
    ax = plot.convergence(model, ax=blank())
    drawn = {lines.get_gid(): lines.get_segments() for lines in ax.collections}
    names = [r.fate + " on a sample" * (r.n_rows < len(rows)) for r in model.restarts_]
    assert {name: len(drawn[name]) for name in drawn} == {n: names.count(n) for n in names}
    assert "best on a sample" in drawn
    assert_allclose(drawn["best"][0][:, 1], model.history_ - model.log_likelihood_)


@pytest.mark.parametrize("criterion", ["bic", "held_out"])
def test_selection(criterion):
    rows, kinds = np.vstack([X[:40], [[9, 9]] * 3]), ["EII", "VVV"]
    estimator = GaussianMixture(random_state=0)
    found = emcore.select(estimator, rows, [3, 1], covariance_type=kinds, criterion=criterion, cv=2)
    ax = plot.selection(found, ax=blank())
    winner = found.table_[found.best_index_]
    assert curve(ax, "winner").ravel().tolist() == [found.best_.n_components, winner[criterion]]
    for row in found.table_:
        K, values = curve(ax, row["covariance_type"])
        assert_array_equal(
            values[row["n_components"] == K], np.nan if row["degenerate"] else row[criterion]
        )
    crosses = sum(len(line.get_xdata()) for line in marked(ax, "degenerate"))
    assert crosses == sum(row["degenerate"] for row in found.table_) > 0
    assert ax.get_legend().get_texts()[0].get_text() == winner["covariance_type"]


def steps_of(ax):
    """Checks that each bound lies below the curve, and touches it where the last one peaked."""
    grid, top = curve(ax, "log-likelihood")
    steps, valid = [dot.get_xdata()[0] for dot in marked(ax, "touch")], np.isfinite(top)
    for i, step in enumerate(steps):
        own = curve(ax, f"bound {i + 1}")[1]
        assert (own[valid] <= top[valid] + 1e-8).all()
        assert own[grid == step] == pytest.approx(top[grid == step], abs=1e-8)
        assert (own[valid] < top[valid] - 1e-3).any()
        if i + 1 < len(steps):
            assert own[grid == steps[i + 1]] == pytest.approx(np.nanmax(own), abs=1e-6)
    return steps


@pytest.mark.parametrize("parameter", [None, ("weights", 1), ("covariances", 1, 0, 1)])
def test_bounds_touch_from_below(parameter):
    model = GaussianMixture(3, random_state=0).fit(X)
    before = model.score(X)
    assert len(set(steps_of(plot.bound(model, X, parameter, ax=blank())))) == 3
    assert model.score(X) == before


def test_the_bound_is_that_of_lower_bound_and_the_steps_are_those_of_fit():
    deaths, days = range(10), {"sample_weight": [162, 267, 271, 185, 111, 61, 27, 8, 3, 1]}
    fixed = {"weights": [0.4, 0.6], "rates": {0: 1.2}}
    model = Mixture(F.Poisson(), 2, init={"rates": [1.2, 8]}, fixed=fixed, accelerate=False)
    ax = plot.bound(model, deaths, ("rates", 1), ax=blank(), **days)
    assert not hasattr(model, "rates_")
    rates = [8]
    for _ in range(2):
        model.set_params(init={"rates": [1.2, rates[-1]]}, max_iter=1, tol=1e9)
        with pytest.warns(match="converge"):
            rates.append(model.fit(deaths, **days).rates_[1, 0])
    assert_allclose(steps_of(ax), rates, rtol=1e-5)
    model.rates_[1] = 8
    q = model.predict_proba(deaths)
    model.rates_[1], height = curve(ax, "bound 1")[:, 60]
    assert height == pytest.approx(model.lower_bound(deaths, q, **days).bound)


@pytest.mark.parametrize("parameter", [("means", 1), ("transitions", 1, 0)])
def test_bounds_of_a_chain(parameter):
    model = chain()
    rows = model.sample(300, random_state=0)[0]
    ax = plot.bound(model, rows, parameter, lengths=[100, 200], ax=blank())
    steps_of(ax)
    value, height = curve(ax, "log-likelihood")[:, 60]
    getattr(model, f"{parameter[0]}_")[1] = value if parameter[0] == "means" else [value, 1 - value]
    assert height == pytest.approx(model.score(rows, [100, 200]))


def test_the_gallery(monkeypatch, tmp_path):
    monkeypatch.setattr("sys.argv", ["gallery.py", str(tmp_path)])
    runpy.run_path(ROOT / "examples" / "gallery.py")
    drawn = {path.name for path in tmp_path.iterdir()}
    assert drawn == {path.name for path in (ROOT / "docs" / "images").iterdir()}
