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

    def gain(self, start: Point, end: Point) -> float: ...


class Accelerator(Protocol):
    #: Its estimate of what is left to gain, before the last step. 0 if it makes none.
    promise: float

    def advance(self, start: Point, ground: Ground) -> Point:
        """A point no lower than `start`, or else the plain EM step from it."""

    def inherit(self) -> "Accelerator":
        """One that knows what this one has learnt, for other rows of the same total weight."""


def _try(vector: np.ndarray, near: Point, visit: Callable[[Any], Point]) -> Point | None:
    """The point at `vector`, unless it is invalid or no EM step could follow it."""
    params = near.model.unflatten(vector, near.params)
    if params is None:
        return None
    point = visit(params)
    try:
        return point if point.updated is not None else None
    except Collapse:
        return None


class Squarem:
    """Squared extrapolation (Varadhan & Roland 2008), which needs nothing but EM steps.

    From two successive steps r and r + v, it moves by 2a r + a² v with a = |r| / |v|, and takes
    one more EM step there to damp what the extrapolation stirred up.
    """

    promise = 0.0

    def __init__(self) -> None:
        self._longest = 4.0

    def inherit(self) -> "Squarem":
        return Squarem()

    def advance(self, start: Point, ground: Ground) -> Point:
        plain = ground.visit(start.updated)
        model, r = start.model, start.em_step
        v = plain.em_step - r
        # The model's own measure keeps the step length free of units. It is asked about a
        # short way along each direction, where both are sure to be valid.
        ends = [model.unflatten(start.vector + 1e-3 * way, start.params) for way in (r, v)]
        if ends[0] is None or ends[1] is None:
            return plain
        along, bend = (model.change(start.params, end) for end in ends)
        length = min(along / bend if bend else 1.0, self._longest)
        if length <= 1:
            return plain
        far = _try(start.vector + 2 * length * r + length**2 * v, start, ground.visit)
        if far is not None:
            far = ground.visit(far.updated)
            if far.objective >= plain.objective:
                if length == self._longest:
                    self._longest *= 4
                return far
        self._longest = max(4.0, length / 4)
        return plain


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
            end = ground.visit(start.updated)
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
            end = _try(start.vector + length * direction, start, ground.visit)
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
