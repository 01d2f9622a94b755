"""Rows in this process's memory, or mapped into it, summed by the threaded CPU kernels."""

from collections.abc import Callable, Iterator, Sequence
from math import isfinite
from types import ModuleType
from typing import Any

import numpy as np

from emcore import _native
from emcore.em.stats import Stats
from emcore.execute.rows import Output, Rows, check_finite
from emcore.families.gaussian import Gaussians

#: What the kernels read in place, in any layout.
DTYPES = tuple(np.dtype(code) for code in ("f8", "f4", "i8", "i4", "i2", "u2", "u1"))

# With fewer cells than this, deciding whether float32 is safe takes longer than it saves.
MIN_FLOAT32_CELLS = 4096


class MemoryRows(Rows):
    """An executor that is its own single batch: the kernels cut it into blocks."""

    def __init__(
        self,
        values: np.ndarray,
        weights: np.ndarray | None = None,
        names: Sequence[object] | None = None,
        n_threads: int = 1,
    ) -> None:
        super().__init__(values.shape, values.dtype == np.float32, weights, names)
        self.values = values
        self.n_threads = n_threads
        self._single = self.dtype == np.float32 and values.size >= MIN_FLOAT32_CELLS

    def total(self, expect: Callable[[Any, Any], Stats], params: Any) -> Stats:
        return expect(params, self)

    def accumulate(
        self, weights: np.ndarray, components: Gaussians, hard: bool = False, moments: bool = True
    ) -> Stats:
        for module in self._builds(components):
            log_likelihood, arrays = module.accumulate(
                components.kernel(module, weights),
                self.values,
                self.weights,
                self._scale,
                self.total_weight,
                hard,
                moments,
                self.n_threads,
            )
            if isfinite(log_likelihood) and (module.ITEMSIZE == 8 or np.isfinite(arrays[-1]).all()):
                return Stats(log_likelihood, self.total_weight, arrays)
        self._refuse()

    def evaluate(self, weights: np.ndarray, components: Gaussians, what: Output) -> np.ndarray:
        for module in self._builds(components):
            kernel = components.kernel(module, weights)
            total, values = module.evaluate(kernel, self.values, what, self.n_threads)
            if isfinite(total):
                return values
        self._refuse()

    def take(self, rows: np.ndarray) -> np.ndarray:
        values = self.values[rows].astype(np.float64, copy=False)
        if not np.isfinite(values).all():
            self._refuse()
        return values

    def subset(self, rows: np.ndarray | slice, weights: np.ndarray | None) -> "MemoryRows":
        part = MemoryRows(self.values[rows], weights, self.names, self.n_threads)
        part.whole = self
        return part

    def _builds(self, components: Gaussians) -> Iterator[ModuleType]:
        """float32 arithmetic where it is safe, and float64 if not or if that overflows."""
        if self._single and components.fits_float32():
            yield _native.kernels(single=True)
        yield _native.kernels()

    def _check_values(self) -> None:
        check_finite(self.values, self.names)
