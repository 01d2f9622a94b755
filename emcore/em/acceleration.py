"""Longer steps than EM's own. Each is kept only if its parameters are valid and it gains."""

from collections.abc import Callable
from math import inf
from typing import Any, Protocol

import numpy as np

from emcore import _native
from emcore.em.point import Point
from emcore.em.protocols import Collapse


class Ground(Protocol):
    """The objective, as an accelerator sees it."""

    def visit(self, params: Any) -> Point: ...

    def step(self, start: Point) -> Point: ...

    def gain(self, start: Point, end: Point) -> float: ...


class Accelerator(Protocol):
    #: Its estimate of what is left to gain, before the last step. 0 if it makes none.
    promise: float

    def advance(self, start: Point, ground: Ground) -> Point:
        """A point no lower than `start`, or else the plain EM step from it."""

    def inherit(self) -> "Accelerator":
        """One that knows what this one has learnt, for other rows of the same total weight."""


def try_visit(params: Any | None, visit: Callable[[Any], Point]) -> Point | None:
    """The point at `params`, unless they are invalid or no EM step could follow."""
    if params is None:
        return None
    try:
        point = visit(params)
        return point if point.updated is not None else None
    except Collapse:
        return None


class Anderson:
    """Anderson mixing, which needs nothing but EM steps.

    It fits a linear map to the last few and heads for its fixed point. One more EM step there
    damps what the extrapolation stirred up, and restores every constraint that an M-step keeps.
    """

    MAX_STEPS = 8
    MAX_BYTES = 24e6
    MAX_HALVINGS = 12
    #: Steps that are independent by less than this tell only of rounding.
    RCOND = 1e-7

    promise = 0.0

    def __init__(self) -> None:
        #: Where recent EM steps began, and the steps.
        self._steps: list[tuple[np.ndarray, np.ndarray]] = []
        #: How far to extrapolate at most, in EM steps.
        self._reach = 4.0

    def inherit(self) -> "Anderson":
        return Anderson()

    def advance(self, start: Point, ground: Ground) -> Point:
        end = None
        # A model may find out only from an M-step that its parameters make no vector.
        if start.updated is not None and start.model.has_vector:
            self._remember(start)
            if len(self._steps) > 1:
                end = self._leap(start, ground)
        return end or ground.step(start)

    def _remember(self, point: Point) -> None:
        self._steps.append((point.vector, point.em_step))
        room = max(3, min(self.MAX_STEPS, int(self.MAX_BYTES / (2 * point.vector.nbytes))))
        del self._steps[:-room]

    def _leap(self, start: Point, ground: Ground) -> Point | None:
        way, length = self._extrapolate()
        if not 0 < length < inf:
            return None
        share, base = min(1.0, self._reach / length), start.vector + start.em_step
        for _ in range(self.MAX_HALVINGS):
            params = start.model.unflatten(base + share * way, start.updated)
            if params is not None:
                break
            share /= 2
        far = try_visit(params, ground.visit)
        end = None
        if far is not None:
            self._remember(far)
            end = try_visit(far.updated, ground.visit)
        if end is not None and end.objective >= start.objective:
            self._reach = max(self._reach, 4 * share * length)
            return end
        self._reach = max(1.0, share * length / 4)
        return None

    def _extrapolate(self) -> tuple[np.ndarray, float]:
        """The way on from where the last EM step ends, and its length in such steps."""
        places, steps = (np.array(side) for side in zip(*self._steps, strict=True))
        # Each coordinate is measured against its own recent steps, so that units do not matter.
        unit = np.abs(steps).max(axis=0) + 1e-12 * np.abs(places[-1]) + 1e-300
        step, changes = steps[-1] / unit, np.diff(steps, axis=0) / unit
        norms = np.linalg.norm(changes, axis=1) + 1e-300
        mix = np.linalg.lstsq(changes.T / norms, step, rcond=self.RCOND)[0] / norms
        way = -mix @ (np.diff(places, axis=0) / unit + changes)
        # A fixed point that lies behind is a saddle, and the way up leads away from it.
        if (way + step) @ step < 0:
            way = -way
        return way * unit, float(np.linalg.norm(way) / (np.linalg.norm(step) + 1e-300))


class QuasiNewton:
    """EM's step, corrected by the curvature that the last moves revealed.

    This is limited-memory BFGS with EM as its preconditioner. It takes one E-step for each
    move, and its line search stretches along the convex ground near a saddle, where
    extrapolation towards a fixed point would head for the saddle itself.
    """

    MAX_MOVES = 30
    MAX_BYTES = 24e6
    MAX_TRIALS = 4

    def __init__(self) -> None:
        self.promise = inf
        self._moves: list[tuple[np.ndarray, np.ndarray, np.ndarray, float]] = []
        self._length = 1.0

    def inherit(self) -> "QuasiNewton":
        heir = QuasiNewton()
        heir._moves = self._moves.copy()
        return heir

    def advance(self, start: Point, ground: Ground) -> Point:
        end = None
        if self._moves or self._length > 1:
            end = self._search(start, ground)
        if end is None:
            self._moves.clear()
            self.promise = inf
            self._length = 1.0
            end = ground.step(start)
        self._remember(start, end)
        return end

    def _search(self, start: Point, ground: Ground) -> Point | None:
        direction = _native.updates().secant_step(self._moves, start.em_step, start.gradient)
        slope = start.slope(direction)
        if not 0 < slope < inf:
            return None
        self.promise = 0.5 * slope * self._length
        for _ in range(self.MAX_TRIALS):
            length = self._length
            params = start.model.unflatten(start.vector + length * direction, start.params)
            end = try_visit(params, ground.visit)
            if end is None:
                self._length *= 0.3
                continue
            gain = ground.gain(start, end)
            if gain >= 0:
                return end
            # The top of the parabola through what is known, within bounds.
            self._length *= min(0.5, max(0.1, 0.5 * slope * length / (slope * length - gain)))
        return None

    def _remember(self, start: Point, end: Point) -> None:
        move = end.vector - start.vector
        slope = start.slope(move)
        curvature = slope - end.slope(move)
        if curvature > 0.02 * min(self._length, 1) * abs(slope) > 0:
            self._moves.append(
                (move, start.gradient - end.gradient, start.em_step - end.em_step, curvature)
            )
            room = max(3, min(self.MAX_MOVES, int(self.MAX_BYTES / (3 * move.nbytes))))
            del self._moves[:-room]
            self._length = 1.0
        else:
            # Flat or convex: BFGS has nothing to learn here, but a longer step will gain more.
            self._length = min(3 * max(self._length, 0.5), 1e8)
