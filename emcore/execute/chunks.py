"""Passes for a family in NumPy.

It sees a chunk of rows at a time. The tile loop turns its log-densities into responsibilities, so
weights, labels and hard or drawn assignments work as for any family.
"""

from collections.abc import Iterator
from math import isfinite
from typing import TYPE_CHECKING, Any

import numpy as np

from emcore import _native
from emcore.em.protocols import Collapse
from emcore.execute.rows import Output
from emcore.families.contract import Sums
from emcore.families.panels import for_kernels

if TYPE_CHECKING:
    from emcore.execute.memory import MemoryRows

#: Rows × columns × components in a chunk: a family may well make an array of that size.
CHUNK_CELLS = 1 << 18
MIN_ROWS = 512


def accumulate(
    data: "MemoryRows",
    weights: np.ndarray,
    components: Any,
    hard: bool,
    moments: bool,
    seed: int | None,
) -> tuple[float, tuple[np.ndarray, ...]]:
    module = _native.kernels()
    kernel, total, sums = module.Tabulated(weights), 0.0, None
    for rows, X, logs in _chunks(data, len(weights), components):
        own, labels = (None if a is None else a[rows] for a in (data.weights, data.labels))
        weight, resp = len(X) if own is None else own.sum(), np.empty(logs.shape)
        drawn = None if seed is None else seed + rows.start
        part, arrays = module.accumulate(
            kernel, logs, own, 1, weight, hard, moments, 1, labels, drawn, resp
        )
        _check(part, logs, rows, components)
        if moments:
            arrays += _sums(X, resp, components)
        total, sums = total + part, _added(sums, arrays, components)
    return total, sums or ()


def statistics(data: "MemoryRows", resp: np.ndarray, components: Any) -> tuple[np.ndarray, ...]:
    """The family's sums under any weighted responsibilities."""
    module, K, sums = _native.kernels(), resp.shape[1], None
    kernel = components.kernel(module, np.ones(K), data.values, data.gaps)
    if kernel is not None:
        matrix = for_kernels(data.values)
        return module.accumulate_given(kernel, matrix, resp, data.n_threads)[1][1:]
    for rows in _slices(data, K):
        X = data.values[rows].astype(float)
        sums = _added(sums, _sums(X, resp[rows], components), components)
    return sums or ()


def evaluate(
    data: "MemoryRows", weights: np.ndarray, components: Any, what: Output
) -> tuple[float, np.ndarray]:
    module, K = _native.kernels(), len(weights)
    shape = (data.n_rows, K) if what in ("posterior", "log_joint") else (data.n_rows,)
    kernel, out = module.Tabulated(weights), np.empty(shape, np.intp if what == "labels" else float)
    for rows, _, logs in _chunks(data, K, components):
        _check(module.evaluate(kernel, logs, what, 1, out[rows])[0], logs, rows, components)
    return 0.0, out


def _slices(data: "MemoryRows", K: int) -> Iterator[slice]:
    step = max(MIN_ROWS, CHUNK_CELLS // (K * data.n_columns))
    return (slice(start, start + step) for start in range(0, data.n_rows, step))


def _chunks(
    data: "MemoryRows", K: int, components: Any
) -> Iterator[tuple[slice, np.ndarray, np.ndarray]]:
    family = components.family
    for rows in _slices(data, K):
        X = data.values[rows].astype(float)
        with np.errstate(all="ignore"):
            logs = np.asarray(family.log_density(X, components), dtype=float)
        if logs.shape != (len(X), K):
            raise ValueError(
                f"{family!r}.log_density must give one value for each row and component, "
                f"{(len(X), K)}, but gave the shape {logs.shape}."
            )
        yield rows, X, logs


def _added(sums: Sums | None, arrays: Sums, components: Any) -> Sums:
    if sums is not None and list(map(np.shape, sums)) != list(map(np.shape, arrays)):
        raise TypeError(
            f"{components.family!r}.statistics must return sums over the rows, whose shapes "
            "do not depend on their number."
        )
    return arrays if sums is None else tuple(map(np.add, sums, arrays))


def _sums(X: np.ndarray, resp: np.ndarray, components: Any) -> Sums:
    with np.errstate(all="ignore"):
        statistics = components.family.statistics(X, resp, components)
    if not isinstance(statistics, tuple | list):
        raise TypeError(
            f"statistics must return a tuple of arrays, not {type(statistics).__name__}. "
            "For one array, write `return (array,)`."
        )
    return tuple(np.asarray(array, dtype=float) for array in statistics)


def _check(total: float, logs: np.ndarray, rows: slice, components: Any) -> None:
    if not isfinite(total):
        top = logs.max(axis=1)
        i = int(np.argmin(np.isfinite(top)))
        raise Collapse(f"{components.family!r} gives row {rows.start + i} the log-density {top[i]}")
