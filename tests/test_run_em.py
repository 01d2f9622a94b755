"""`run_em` on models that users write."""

import re
import runpy
from collections import namedtuple
from dataclasses import make_dataclass
from itertools import count
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import ROOT
from hypothesis import given
from hypothesis import strategies as st
from own_models import (
    COUNTS,
    DEATHS,
    STARTS,
    THETA,
    Linkage,
    SymmetricMixture,
    TwoPoissons,
    Weights,
    after_expect,
    after_maximize,
    altered,
    both_ways,
    densities,
    simulate,
)
from scipy.optimize import minimize, minimize_scalar
from scipy.stats import norm
from sklearn.exceptions import ConvergenceWarning

from emcore import run_em


def test_the_linkage_trace_is_the_published_one():
    seen = []
    result = run_em(Linkage(), COUNTS, 0.5, accelerate=False, callback=seen.append)
    published = [0.608247423, 0.62432105, 0.626488879, 0.626777322, 0.626815632, 0.626820719]
    assert [step.params for step in seen[:6]] == pytest.approx(published, abs=1e-9)
    assert [step.log_likelihood for step in seen] == result.history_[1:].tolist()
    assert result.params_ == pytest.approx(THETA, abs=1e-9)
    assert result.log_likelihood_ == pytest.approx(-7.5486575163319, abs=1e-10)
    assert (result.converged_, result.stop_reason_) == (True, "maximum")


@pytest.mark.parametrize("start", STARTS)
def test_hasselblads_maximum_takes_at_most_72_e_steps(start):
    calls = count()
    result = run_em(after_expect(TwoPoissons, lambda *r: (next(calls), r)[1]), DEATHS, start)
    assert result.n_e_steps_ == next(calls) == result.restarts_[0].n_e_steps <= 72
    assert result.log_likelihood_ == pytest.approx(-1989.9458598829644, abs=1e-10)
    w, a, b = result.params_
    ordered = (w, a, b) if a < b else (1 - w, b, a)
    assert ordered == pytest.approx((0.35988539, 1.25609508, 2.66340435), abs=1e-6)


def test_plain_em_takes_the_recorded_2909_steps():
    path = [STARTS[0]]

    def settled(step):
        path.append(step.params)
        return np.linalg.norm(path[-1] - path[-2]) < 1e-8

    result = run_em(TwoPoissons(), DEATHS, path[0], accelerate=False, tol=0, callback=settled)
    assert (result.n_iter_, result.stop_reason_) == (2909, "callback")


class ThreeCoins:
    def expect(self, params, y):
        pi, p, q = params
        first, second = pi * np.where(y, p, 1 - p), (1 - pi) * np.where(y, q, 1 - q)
        return np.log(first + second).sum(), (first / (first + second), y)

    def maximize(self, statistics, params):
        r, y = statistics
        return r.mean(), r @ y / r.sum(), (1 - r) @ y / (1 - r).sum()


@both_ways
@pytest.mark.parametrize(
    ("start", "end"),
    [((0.5, 0.5, 0.5), (0.5, 0.6, 0.6)), ((0.4, 0.6, 0.7), (0.406417, 0.536842, 0.643243))],
)
def test_three_coins(start, end, accelerate):
    tosses = np.array([1, 1, 0, 1, 0, 0, 1, 0, 1, 1])
    result = run_em(ThreeCoins(), tosses, start, accelerate=accelerate)
    assert result.params_ == pytest.approx(end, abs=1e-6)


@given(st.lists(st.integers(1, 10**9), min_size=4, max_size=4), st.floats(0.01, 0.99))
def test_any_linkage_table_climbs_to_the_root_of_its_score(counts, start):
    n, b = sum(counts), counts[0] - 2 * (counts[1] + counts[2]) - counts[3]
    result = run_em(Linkage(), np.array(counts), start)
    assert result.converged_
    root = (b + np.sqrt(b**2 + 8.0 * n * counts[3])) / (2 * n)
    assert result.log_likelihood_ > Linkage().expect(root, np.array(counts))[0] - 1e-6 - 1e-13 * n
    assert np.diff(result.history_).min() > -1e-13 * n


def test_a_prior_counts_in_the_objective_alone():
    model = altered(
        Linkage,
        log_prior=lambda self, theta: 9 * np.log(1 - theta),
        maximize=lambda self, s, theta: s[0] / (s[0] + s[1] + 9),
    )
    result = run_em(model, COUNTS, 0.5)
    mode = minimize_scalar(
        lambda t: -model.expect(t, COUNTS)[0] - model.log_prior(t), bounds=(0, 1)
    )
    assert result.params_ == pytest.approx(mode.x, abs=1e-5)
    assert result.history_[-1] == pytest.approx(-mode.fun)
    assert result.log_likelihood_ == model.expect(result.params_, COUNTS)[0]
    assert "with log prior" in result.summary()


Pair = namedtuple("Pair", "weight rates")
Frozen = make_dataclass("Frozen", ["weight", "rates", "name"], frozen=True, slots=True)
FORMS = {
    "list": (list, np.array),
    "named": (lambda v: Pair(v[0], v[1:]), lambda p: np.r_[p.weight, p.rates]),
    "dict": (lambda v: {"w": v[0], "r": (v[1], v[2]), "k": 2}, lambda p: np.r_[p["w"], p["r"]]),
    "frozen": (lambda v: Frozen(v[0], v[1:], "a"), lambda p: np.r_[p.weight, p.rates]),
    "infinite": (lambda v: np.r_[v, -np.inf], lambda p: p[:3]),
    "units": (lambda v: v * [1, 1e9, 1e-9], lambda p: p / [1, 1e9, 1e-9]),
    "opaque": (lambda v: SimpleNamespace(v=v), lambda p: p.v),
}


@pytest.mark.parametrize("form", FORMS)
def test_parameters_come_back_in_their_form(form):
    wrap, unwrap = FORMS[form]
    plain = TwoPoissons()
    model = SimpleNamespace(
        expect=lambda params, data: plain.expect(unwrap(params), data),
        maximize=lambda shares, params: wrap(plain.maximize(shares, None)),
    )
    start = wrap(np.array(STARTS[1]))
    result = run_em(model, DEATHS, start)
    assert type(result.params_) is type(start)
    assert unwrap(result.params_) == pytest.approx([0.359885, 1.256095, 2.663404], abs=1e-4)
    assert (result.n_e_steps_ <= 72) == (form != "opaque")


@both_ways
def test_parameters_may_be_changed_in_place(accelerate):
    def maximize(self, shares, params):
        params[:] = shares
        return params

    start, data = np.full(2, 0.5), densities([-1, 1])
    result = run_em(altered(Weights, maximize=maximize), data, start, accelerate=accelerate)
    assert start.tolist() == [0.5, 0.5]
    expected = run_em(Weights(), data, start, accelerate=accelerate)
    assert result.history_.tolist() == expected.history_.tolist()


@pytest.mark.parametrize(
    ("model", "start", "error", "words"),
    [
        (after_expect(Linkage, lambda ll, s: (s, ll)), 0.5, TypeError, "comes first"),
        (after_expect(Linkage, lambda ll, s: (np.full(4, ll), s)), 0.5, TypeError, "the sum"),
        (after_expect(Linkage, lambda ll, s: (ll, *s)), 0.5, TypeError, "3 values, not a pair"),
        (after_expect(Linkage, lambda ll, s: (np.nan, s)), 0.5, ValueError, "expect is nan"),
        (after_maximize(Linkage, lambda t: np.nan), 0.5, ValueError, "NaN in params"),
        (after_maximize(Linkage, lambda t: None), 0.5, TypeError, "returned None"),
        (after_maximize(Linkage, lambda t: np.full(2, t)), 0.5, TypeError, "had the shape"),
        (altered(Linkage, is_valid=lambda self, t: t < 1), 2.0, ValueError, "refuses the start"),
        (altered(Linkage, maximize=None), 0.5, TypeError, "needs a method maximize"),
        (Linkage, 0.5, TypeError, "instance"),
        (Linkage(), None, TypeError, "nowhere to start"),
    ],
)
def test_mistakes_are_named(model, start, error, words):
    with pytest.raises(error, match=words):
        run_em(model, COUNTS, start)


@pytest.mark.parametrize(
    "name", ["n_init", "tol", "param_tol", "max_iter", "max_time", "accelerate", "callback"]
)
def test_bad_settings_are_named(name):
    with pytest.raises(ValueError, match=name):
        run_em(Linkage(), COUNTS, 0.5, **{name: -1})


def test_stopping_rules():
    def fit(**settings):
        return run_em(Linkage(), COUNTS, 0.5, accelerate=False, **settings)

    assert (fit(tol=1e-3).stop_reason_, fit(tol=1e-3).n_iter_) == ("tol", 5)
    assert (fit(param_tol=1e-3).stop_reason_, fit(param_tol=1e-3).n_iter_) == ("param_tol", 4)
    assert (fit(max_time=0).stop_reason_, fit(max_iter=0).params_) == ("max_time", 0.5)
    with pytest.warns(ConvergenceWarning, match="in 2 iterations"):
        assert not fit(max_iter=2).converged_


def test_a_start_that_fails_ends_only_itself(capsys):
    starts = iter([(0.5, -1, 2), (0.5, 2, 2), (0.0, 1, 2), STARTS[1]])
    model = altered(TwoPoissons, start=lambda *_: next(starts))
    result = run_em(model, DEATHS, n_init=4, verbose=2)
    assert [r.fate for r in result.restarts_] == ["collapsed", "lower", "collapsed", "best"]
    assert result.n_e_steps_ >= sum(r.n_e_steps for r in result.restarts_)
    assert "stopped by maximum" in capsys.readouterr().err


def test_a_seed_gives_one_result():
    first, again, other = (run_em(TwoPoissons(), DEATHS, random_state=s) for s in (1, 1, 2))
    assert first.restarts_ == again.restarts_ != other.restarts_
    assert [r.fate for r in first.restarts_] == ["best"] * 10
    assert max(r.n_e_steps for r in first.restarts_) < 100


def test_the_examples(capsys):
    linkage = runpy.run_path(ROOT / "examples" / "linkage.py", run_name="__main__")
    assert linkage["result"].params_ == pytest.approx(THETA)
    mixture = runpy.run_path(ROOT / "examples" / "symmetric_mixture.py", run_name="__main__")
    x = mixture["x"]
    direct = minimize(
        lambda v: -np.log(v[0] * norm.pdf(x, v[1]) + (1 - v[0]) * norm.pdf(x, -v[1])).sum(),
        [0.3, 1.0],
        bounds=[(0.01, 0.99), (0, 5)],
    )
    assert mixture["result"].params_ == pytest.approx(direct.x, abs=1e-4)
    assert mixture["result"].log_likelihood_ == pytest.approx(-direct.fun, abs=1e-5)
    assert re.search(r"step 1: theta = 0\.608247423.*params\.mu", capsys.readouterr().out, re.S)


def test_a_mean_of_zero_where_em_is_sublinear_is_reached():
    x = 0.9 * simulate(0.5, 0.0, 300)
    x = np.r_[x, -x]
    result = run_em(SymmetricMixture(), x, n_init=3, random_state=0)
    assert result.converged_
    assert result.log_likelihood_ == pytest.approx(norm.logpdf(x).sum(), abs=1e-6)


def test_the_manual():
    names = {}
    page = (ROOT / "docs" / "own-model.md").read_text()
    for sample in re.findall(r"```python\n(.*?)```", page, re.DOTALL):
        exec(sample, names)
    assert sorted(names["result"].params_["rates"]) == pytest.approx([1.256095, 2.663404])
