"""The values that a parameter may take, and coordinates in which no long step can leave them.

A parameter whose maximum may lie at 0 moves by its square root. In logarithms that maximum would
be infinitely far off, and a step that overshot towards it would leave no gradient to come back by.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

Map = Callable[[np.ndarray], np.ndarray]


class Domain(NamedTuple):
    description: str
    contains: Map
    #: To the free coordinates, and back.
    free: Map
    bound: Map
    #: Given values, their components' weights and the rows behind each: values off the bounds.
    loosen: Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray] | None = None

    def check(self, name: str, values: np.ndarray) -> np.ndarray:
        good = self.contains(values)
        if not good.all():
            place = np.argwhere(~good)[0].tolist()
            shown = np.array2string(values[tuple(place)], threshold=12, separator=", ")
            raise ValueError(f"{name}{place} is {shown}, but must be {self.description}.")
        return values

    def __reduce__(self) -> str:
        return next(name for name, value in globals().items() if value is self)


def _normalized(values: np.ndarray) -> np.ndarray:
    return values / values.sum(axis=-1, keepdims=True)


def _off_zero(values: np.ndarray, weights: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """A probability or rate of 0 turns away every row that would raise it, so EM cannot."""
    usual = np.einsum("k,k...->...", weights, values)
    chance = (np.ones_like(values).T / (rows + 1)).T
    return np.where(values < 1e-9 * usual, np.minimum(0.05 * usual, chance), values)


def _off_both_ends(p: np.ndarray, weights: np.ndarray, rows: np.ndarray) -> np.ndarray:
    return np.where(p < 0.5, _off_zero(p, weights, rows), 1 - _off_zero(1 - p, weights, rows))


#: Any number.
REAL = Domain("a number", np.isfinite, np.asarray, np.asarray)
#: A scale or a rate, above 0.
POSITIVE = Domain("above 0", lambda x: x > 0, np.log, np.exp)
#: A quantity that may be 0.
NONNEGATIVE = Domain("at least 0", lambda x: x >= 0, np.sqrt, np.square, _off_zero)
#: From 0 to 1.
PROBABILITY = Domain(
    "from 0 to 1",
    lambda p: (p >= 0) & (p <= 1),
    lambda p: np.arcsin(np.sqrt(p)),
    lambda angle: np.sin(angle) ** 2,
    _off_both_ends,
)
#: Probabilities that sum to 1 along the last axis.
SIMPLEX = Domain(
    "probabilities that sum to 1",
    lambda p: (p >= 0).all(axis=-1) & (np.abs(p.sum(axis=-1) - 1) < 1e-6),
    np.sqrt,
    lambda roots: _normalized(roots * roots),
    lambda *arguments: _normalized(_off_zero(*arguments)),
)
