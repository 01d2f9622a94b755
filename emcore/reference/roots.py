"""The M-step of a shape parameter, which has no closed form."""

from collections.abc import Callable

import numpy as np


def bisect(score: Callable[[np.ndarray], np.ndarray], low: float, high: float) -> np.ndarray:
    """For each entry, where a falling `score` crosses 0, or else the nearer bound."""
    left, right = np.array(low), np.array(high)
    for _ in range(50):
        middle = np.sqrt(left * right)
        rising = score(middle) > 0
        left, right = np.where(rising, middle, left), np.where(rising, right, middle)
    return np.sqrt(left * right)
