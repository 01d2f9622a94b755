"""Columns of few distinct values, whose log-densities are looked up in a table."""

import numpy as np

from emcore import _native
from emcore.families.reading import Support


def small_codes(X: np.ndarray, most: int, n_threads: int) -> np.ndarray | None:
    """If `X` holds whole numbers from 0 to `most`, they can serve as codes with no copy.

    Returns whether each occurs in each column, (d, largest + 1); or else None.
    """
    if Support("", 0, most, whole=True).try_scan(X, n_threads) is None:
        return None
    d, size = X.shape[1], int(np.nan_to_num(np.fmax.reduce(X, axis=None))) + 1
    module = _native.kernels()
    kernel = module.Codes(np.ones(1), np.zeros((1, d * size)), np.arange(d + 1) * size)
    _, (_, counts) = module.accumulate(kernel, X, None, 1, len(X), True, True, n_threads)
    return counts.reshape(d, size) > 0


def recoded(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct values of a column of counts, and each row's index in them or NaN."""
    gaps = np.isnan(counts)
    whole = np.where(gaps, 0, counts).astype(np.int64)
    if whole.max() < 8 * len(whole):
        # No sort is needed.
        present = np.zeros(whole.max() + 1, bool)
        present[whole] = True
        levels, codes = np.flatnonzero(present), (present.cumsum() - 1)[whole]
    else:
        levels, codes = np.unique(whole, return_inverse=True)
    return levels.astype(float), np.where(gaps, np.nan, codes)


def starts_of(sizes: list[int]) -> np.ndarray:
    """Where each column's entries begin in the table, and where the last one's end."""
    return np.cumsum([0, *sizes], dtype=np.intp)
