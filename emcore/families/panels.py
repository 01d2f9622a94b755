"""Matrices side by side, which the kernels read as one without a copy."""

from typing import Any

import numpy as np


class Panels:
    """Picking rows gives a float64 array. Picking columns gives views."""

    dtype = np.dtype(float)

    def __init__(self, arrays: tuple[np.ndarray, ...]) -> None:
        self.arrays = arrays
        self.shape = len(arrays[0]), sum(array.shape[1] for array in arrays)

    def __len__(self) -> int:
        return self.shape[0]

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return self[:]

    def __getitem__(self, key: Any) -> Any:
        if not isinstance(key, tuple):
            return np.concatenate([array[key] for array in self.arrays], axis=1, dtype=float)
        rows, columns = key
        (start, stop, _), picked = columns.indices(self.shape[1]), []
        for array in self.arrays:
            if start < array.shape[1] and stop > 0:
                picked.append(array[rows, max(start, 0) : stop])
            start, stop = start - array.shape[1], stop - array.shape[1]
        return side_by_side(*picked)


def side_by_side(*matrices: Any) -> Any:
    """Of those that are not None."""
    arrays = [array for X in matrices if X is not None for array in _arrays(X)]
    return arrays[0] if len(arrays) == 1 else Panels(tuple(arrays))


def for_kernels(X: Any) -> Any:
    """The kernel of a sparse matrix holds the rows itself, and is given no columns."""
    return X if isinstance(X, np.ndarray) else _arrays(X) or np.empty((X.shape[0], 0))


def has_gaps(X: Any) -> bool:
    return any(array.dtype.kind == "f" and np.isnan(array.min()) for array in _arrays(X))


def _arrays(X: Any) -> tuple[np.ndarray, ...]:
    return (X,) if isinstance(X, np.ndarray) else X.arrays if isinstance(X, Panels) else ()
