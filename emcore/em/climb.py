"""The one EM loop."""

from collections.abc import Callable
from time import monotonic
from typing import Any

from emcore.em.acceleration import Accelerator, Anderson, QuasiNewton
from emcore.em.point import Point
from emcore.em.protocols import Executor, Model
from emcore.em.stopping import (
    FLAT_STEPS,
    LEAST_SHARE,
    STATIONARY_STEPS,
    Iteration,
    Stopping,
    remaining_gain,
)

# The most by which rounding lowers an objective, relative to its size, where it is ill-conditioned.
MAX_NOISE = 1e-6
# An accelerated climb this long is on nearly flat ground, where a pass beside a saddle looks like
# the end until the other directions have settled much further.
SLOW_STEPS, SLOW_SHARE = 12, 1e-4


class Climb:
    """EM from one start. It can be run in stages, each with its own stopping rule."""

    def __init__(
        self, model: Model, data: Executor, params: Any, accelerate: bool, plain_steps: int = 0
    ) -> None:
        """Even if `accelerate`, the first `plain_steps` are EM's own."""
        self._plain_steps = plain_steps
        self.model = model
        self.data = data
        self.n_passes = 0
        self.begin(self.visit(params))
        self.accelerator: Accelerator | None = None
        if accelerate and model.has_vector:
            self.accelerator = QuasiNewton() if model.has_gradient else Anderson()

    def begin(self, point: Point) -> None:
        self.point = point
        self.first_log_likelihood = point.stats.log_likelihood
        #: The objective at the start and after each iteration.
        self.history = [point.objective]
        self.stop_reason = "max_iter"
        self._gains: list[float] = []
        self._highest = (self.point, 0)

    @property
    def n_iter(self) -> int:
        return len(self._gains)

    def visit(self, params: Any) -> Point:
        self.n_passes += 1
        return Point(self.model, params, self.data.total(self.model.expect, params))

    def step(self, start: Point) -> Point:
        """EM's own."""
        end, share = self.visit(start.updated), 1.0
        while (
            self.model.overshoots
            and self.model.monotone
            and end.objective < start.objective - self.data.rounding * start.size
        ):
            share /= 2 if share > 1e-2 else 16
            params = self.model.unflatten(start.vector + share * start.em_step, start.params)
            if params is None or share < 1e-15:
                break
            end = self.visit(params)
        return end

    def gain(self, start: Point, end: Point) -> float:
        """From the objectives, or from the slopes where rounding would drown their difference."""
        gain = end.objective - start.objective
        slopes = self.accelerator and self.model.has_gradient
        if slopes and abs(gain) < self.data.rounding * start.size:
            move = end.vector - start.vector
            return 0.5 * (start.slope(move) + end.slope(move))
        return gain

    def fell(self, start: Point, end: Point) -> bool:
        """Whether an EM step lowered the objective by more than rounding can."""
        return start.objective - end.objective > MAX_NOISE * start.size

    def run(
        self,
        stopping: Stopping,
        report: Callable[["Climb"], None] | None = None,
        final: bool = False,
    ) -> "Climb":
        """Iterate until `stopping` says to stop. Raises Collapse if an M-step does.

        If `final`, no later stage follows, so the last pass may leave out the statistics.
        """
        reason = self._settled(stopping)
        while reason is None:
            start = self.point
            reason, loose = self._last_step(stopping), self.model.loose_start and self.n_passes == 1
            if self.accelerator and len(self._gains) >= self._plain_steps:
                end = self.accelerator.advance(start, self)
            elif reason and final and not (self.accelerator or self.model.overshoots or loose):
                self.n_passes += 1
                stats = self.data.total(self.model.score, start.updated)
                end = Point(self.model, start.updated, stats)
            else:
                end = self.step(start)
            gain = self.gain(start, end)
            if gain < 0 and loose:
                self.begin(end)
                reason = self._settled(stopping)
                continue
            if gain < 0 and self.model.monotone:
                # Only rounding lowers the objective. A little means that nothing more can be
                # resolved; a lot, that the parameters are too ill-conditioned to go on.
                if self.fell(start, end):
                    reason = "stalled"
                    break
                if stopping.gap is not None:
                    reason = "maximum"
                    break
            self.point = end
            self.history.append(end.objective)
            self._gains.append(gain)
            if self.model.stochastic and end.objective > self._highest[0].objective:
                self._highest = (end, self.n_iter)
            if report:
                report(self)
            asked = self._asked(stopping, start)
            if reason is None:
                reason = self._settled(stopping) if asked is None else asked
            elif reason == "max_iter":
                reason = asked or reason
        self.stop_reason = reason
        if self.model.stochastic:
            self.point = self._highest[0]
        return self

    def _last_step(self, stopping: Stopping) -> str | None:
        """The reason, if it is known already that the coming step is the last."""
        if stopping.tol is not None:
            weight = self.point.stats.weight
            gain = (
                self._gains[-1] if self._gains else self.history[0] - stopping.resumed_from * weight
            )
            if abs(gain) < stopping.tol * weight:
                return "tol"
        if stopping.gap is None and len(self._gains) + 1 >= stopping.max_iter:
            return "max_iter"
        return None

    def _asked(self, stopping: Stopping, before: Point) -> str | None:
        point = self.point
        if stopping.callback and stopping.callback(
            Iteration(self.n_iter, point.objective, point.params, self.data.n_rows)
        ):
            return "callback"
        if (
            stopping.param_tol is not None
            and self.model.change(before.params, point.params) < stopping.param_tol
        ):
            return "param_tol"
        return None

    def _settled(self, stopping: Stopping) -> str | None:
        gains = self._gains
        if self.model.stochastic:
            if stopping.gap is not None and len(gains) - self._highest[1] >= STATIONARY_STEPS:
                return "stationary"
        elif stopping.gap is not None and gains:
            if self._within(stopping.gap, stopping.wary and self.accelerator is not None):
                return "maximum"
            if (
                stopping.flat
                and self.accelerator
                and len(gains) >= FLAT_STEPS
                and sum(gains[-FLAT_STEPS:]) < stopping.flat
            ):
                return "flat"
        if len(gains) >= stopping.max_iter:
            return "max_iter"
        return "max_time" if monotonic() >= stopping.deadline else None

    def _within(self, gap: float, wary: bool) -> bool:
        """Whether the maximum is estimated to lie less than `gap` above."""
        point = self.point
        if len(self._gains) < self._plain_steps and self._gains[-1] > gap:
            return False
        next_gain = point.slope(point.em_step) if self.model.has_gradient else abs(self._gains[-1])
        # Newton's steps crawl while one far row makes all the curvature, and then take off.
        if self.model.overshoots or (wary and len(self._gains) > SLOW_STEPS):
            gap *= SLOW_SHARE
        if next_gain < gap * LEAST_SHARE:
            return True
        if next_gain > gap or (self.accelerator and self.accelerator.promise > gap):
            return False
        return remaining_gain(self._gains) < gap
