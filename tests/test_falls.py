"""`run_em` reports a wrong M-step, and acceleration neither hides one nor imitates one."""

import numpy as np
import pytest
from own_models import (
    COUNTS,
    DEATHS,
    STARTS,
    ImpliedWeight,
    Linkage,
    TwoPoissons,
    Weights,
    after_maximize,
    altered,
    both_ways,
    densities,
)
from sklearn.exceptions import ConvergenceWarning

from emcore import FitWarning, run_em


@both_ways
@pytest.mark.parametrize("error", [0.1, 1e-3, 1e-5])
def test_a_fall_is_reported_at_the_last_good_point(error, accelerate):
    model = after_maximize(Linkage, lambda theta: theta + error)
    with pytest.warns(ConvergenceWarning, match="Likely causes") as caught:
        result = run_em(model, COUNTS, 0.5, accelerate=accelerate)
    assert (result.converged_, result.stop_reason_) == (False, "stalled")
    before, statistics = model.expect(result.params_, COUNTS)
    after = model.expect(model.maximize(statistics, None), COUNTS)[0]
    assert after < before == result.history_.max()
    words = f"iteration {result.n_iter_ + 1}, from {before:.15g} to {after:.15g}"
    assert words in str(caught[0].message)


@both_ways
@pytest.mark.parametrize("error", [1e-3, 1e-4, 1e-5])
def test_a_slow_fall_does_not_pass_for_convergence(error, accelerate):
    model = after_maximize(TwoPoissons, lambda params: params * [1, 1 + error, 1])
    with pytest.warns(ConvergenceWarning, match="objective fell"):
        assert not run_em(model, DEATHS, STARTS[1], accelerate=accelerate).converged_


def test_a_fall_in_a_start_that_loses_is_reported_too():
    starts = iter([0.5, 0.1])
    model = altered(
        Linkage,
        start=lambda *_: next(starts),
        maximize=lambda self, s, theta: Linkage.maximize(self, s, theta) if theta > 0.2 else 0.05,
    )
    with pytest.warns(ConvergenceWarning, match="iteration 1 of start 2"):
        run_em(model, COUNTS, n_init=2)


def test_a_fall_that_only_a_long_step_finds_is_mentioned():
    with pytest.warns(FitWarning, match="maximize is not exact"):
        run_em(after_maximize(Linkage, lambda theta: theta - 1e-3), COUNTS, 0.5)


@both_ways
@pytest.mark.parametrize("seed", range(3))
def test_float32_rounding_is_no_fall(seed, accelerate):
    data = densities([-1, 0.5, 1], seed).astype(np.float32)
    start = np.full(3, 1 / 3, np.float32)
    result = run_em(Weights(), data, start, accelerate=accelerate)
    assert result.converged_
    assert result.params_.dtype == np.float32


@pytest.mark.filterwarnings("ignore::emcore.FitWarning")
@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    ("model", "start", "means"),
    [
        (ImpliedWeight(), np.array([0.5]), [0, 0.6]),
        (ImpliedWeight(), np.array([0.3, 0.3]), [-0.3, 0.3, 0.9]),
        (ImpliedWeight(), (0.3, 0.3), [-0.3, 0.3, 0.9]),
        (Weights(), np.full(3, 1 / 3), [-0.3, 0.3, 0.9]),
    ],
)
def test_acceleration_stays_valid_where_the_likelihood_is_higher_outside(model, start, means, seed):
    data = densities(means, seed)
    result = run_em(model, data, start)
    weights = np.r_[result.params_, 1 - np.sum(result.params_)][: len(means)]
    assert result.converged_
    assert weights.min() > -1e-12
    # The conditions for the maximum over all valid weights.
    assert (data / (data @ weights)[:, None]).mean(0).max() < 1 + 1e-6


@pytest.mark.parametrize("failure", [lambda: (np.log(-1.0), None), lambda: 1 / 0])
def test_extrapolated_points_that_fail_are_passed_over(failure):
    made = {STARTS[1]}
    model = altered(
        TwoPoissons,
        expect=lambda s, p, d: TwoPoissons.expect(s, p, d) if tuple(p) in made else failure(),
        maximize=lambda *args: made.add(tuple(new := TwoPoissons.maximize(*args))) or new,
    )
    fast, plain = (run_em(model, DEATHS, STARTS[1], tol=1e-2, accelerate=a) for a in (True, False))
    assert fast.history_.tolist() == plain.history_.tolist()
