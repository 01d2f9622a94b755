"""The M-step of a shape parameter, which is the root of a score."""

from collections.abc import Callable

import numpy as np

MAX_STEPS = 80
TOLERANCE = 1e-9


def falling_root(
    score: Callable[[np.ndarray], np.ndarray], near: np.ndarray, low: float, high: float
) -> np.ndarray:
    """For each entry, where `score` goes from above 0 to below, or else the nearer bound.

    The secant method on logarithms, with bisection wherever it would leave the bracket.
    """
    at_low, at_high = score(np.full(near.shape, low)) <= 0, score(np.full(near.shape, high)) >= 0
    left, right = np.full(near.shape, np.log(low)), np.full(near.shape, np.log(high))
    x = np.log(np.clip(near, low * 1.01, high / 1.01))
    before, value_before = x - 1e-3, score(np.exp(x - 1e-3))
    open_ = ~(at_low | at_high)
    for _ in range(MAX_STEPS):
        if not open_.any():
            break
        value = score(np.exp(x))
        left, right = np.where(value > 0, x, left), np.where(value > 0, right, x)
        with np.errstate(all="ignore"):
            ahead = x - value * (x - before) / (value - value_before)
        ahead = np.where((ahead >= left) & (ahead <= right), ahead, (left + right) / 2)
        before, value_before, x = x, value, np.where(open_, ahead, x)
        open_ &= np.abs(x - before) > TOLERANCE
    return np.where(at_low, low, np.where(at_high, high, np.exp(x)))
