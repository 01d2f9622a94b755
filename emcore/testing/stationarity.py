"""Whether the objective is level at a point, along the ways that its constraints leave open.

Nobody declares those constraints. But every M-step meets them, so the way from one of its results
to another close by is open, whether weights sum to one, a matrix is symmetric or values are tied.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from emcore.em.acceleration import try_visit
from emcore.em.point import Point
from emcore.models import trees

MAX_COORDINATES = 24
#: Lengths, relative to the parameters: of a push before an M-step, and of the trial steps.
PUSH = 1e-3
LENGTHS = (1e-3, 1e-4, 1e-5, 1e-6)
#: A gain below this may be left by the stopping rule.
LEAST_GAIN = 1e-6


class Ascent(NamedTuple):
    gain: float
    #: The place in the vector of the parameter that moves most.
    entry: int


def find_ascent(
    end: Point, earlier: Sequence[Point], visit: Callable[[Any], Point], rng: np.random.Generator
) -> Ascent | None:
    """A short step from `end` that gains in proportion to its length, if there is one."""
    kinds = [a.dtype for a in trees.arrays(end.params).values() if a.dtype.kind == "f"]
    eps = float(max(np.finfo(kind).eps for kind in [np.dtype(float), *kinds]))
    least = LEAST_GAIN + max(1e-11, 100 * eps) * end.size
    scale = np.maximum(np.abs(end.vector), np.abs(end.vector - earlier[0].vector)) + 1e-300

    def at(move: np.ndarray) -> Point | None:
        return try_visit(end.model.unflatten(end.vector + move, end.params), visit)

    def differences(move: np.ndarray) -> tuple[float, float]:
        """The first and the second, or zeros at the edge of what is valid."""
        ahead, behind = at(move), at(-move)
        if ahead is None or behind is None:
            return 0.0, 0.0
        up, down = ahead.objective - end.objective, behind.objective - end.objective
        return (up - down) / 2, (up + down) / 2

    for way in _open_ways(end, earlier, at, rng):
        relative = np.abs(way) / scale
        # The direction of a way as short as this is rounding error.
        if relative.max() < 1e7 * eps:
            continue
        for length in LENGTHS:
            move = way * (length / relative.max())
            slope, bend = differences(move)
            # Half the step must gain half as much, which rules out noise and higher orders.
            if abs(slope) - abs(bend) > least and 0.45 < differences(move / 2)[0] / slope < 0.55:
                return Ascent(abs(slope) + bend, int(relative.argmax()))
    return None


def _open_ways(
    end: Point,
    earlier: Sequence[Point],
    at: Callable[[np.ndarray], Point | None],
    rng: np.random.Generator,
) -> Iterator[np.ndarray]:
    for index in rng.permutation(len(end.vector))[:MAX_COORDINATES]:
        push = np.zeros_like(end.vector)
        push[index] = PUSH * end.vector[index]
        ahead, behind = at(push), at(-push)
        if ahead is not None and behind is not None:
            yield end.model.flatten(ahead.updated) - end.model.flatten(behind.updated)
    # These reach parameters that no push affects. They are long, so they would leave a sphere.
    if not any(map(_has_unit_vectors, trees.arrays(end.params).values())):
        yield from (point.vector - end.vector for point in earlier)


def _has_unit_vectors(values: np.ndarray) -> bool:
    return any(np.allclose((values**2).sum(axis), 1) for axis in range(values.ndim))
