"""Rows in this process's memory, or mapped into it, summed by the threaded CPU kernels."""

from collections.abc import Callable, Sequence
from functools import cached_property
from math import isfinite
from typing import Any, Literal

import numpy as np

from emcore import _native
from emcore.em.stats import Stats
from emcore.execute import chunks
from emcore.execute.rows import Output, Rows, check_finite
from emcore.families.conditioning import pattern_keys
from emcore.families.contract import Evaluable
from emcore.families.panels import Panels, for_kernels, has_gaps

# With fewer cells than this, deciding whether float32 is safe takes longer than it saves.
MIN_FLOAT32_CELLS = 4096


class MemoryRows(Rows):
    """An executor that is its own single batch: the kernels cut it into blocks.

    `values` is an array, Panels or a CSR matrix. `base` is added to each row's log-density. Without
    `float32`, the arithmetic is float64 for any values.
    """

    def __init__(
        self,
        values: Any,
        weights: np.ndarray | None = None,
        names: Sequence[object] | None = None,
        n_threads: int = 1,
        labels: np.ndarray | None = None,
        base: np.ndarray | None = None,
        float32: bool = True,
    ) -> None:
        super().__init__(values.shape, float32 and values.dtype == np.float32, weights, names)
        self.values, self.matrix = values, for_kernels(values)
        self.n_threads = n_threads
        self.labels = labels
        self.base = base
        #: Whether a pass has come upon a missing value.
        self.gaps = False
        self._single = self.dtype == np.float32 and values.size >= MIN_FLOAT32_CELLS

    def total(self, expect: Callable[[Any, Any], Stats], params: Any) -> Stats:
        return expect(params, self)

    def accumulate(
        self,
        weights: np.ndarray,
        components: Evaluable,
        hard: bool = False,
        moments: bool = True,
        seed: int | None = None,
    ) -> Stats:
        single = self._single and not self.gaps and components.fits_float32()
        while True:
            module = _native.kernels(single)
            kernel = components.kernel(module, weights, self.values, self.gaps)
            if kernel is None:
                total, arrays = chunks.accumulate(self, weights, components, hard, moments, seed)
            else:
                rows = self._by_pattern if self.gaps and moments and kernel.likes_runs else self
                total, arrays = module.accumulate(
                    kernel,
                    rows.matrix,
                    rows.weights,
                    self.weight_scale,
                    self.total_weight,
                    hard,
                    moments,
                    self.n_threads,
                    rows.labels,
                    seed,
                )
            if isfinite(total) and (not single or np.isfinite(arrays[-1]).all()):
                return Stats(total + self.base_total, self.total_weight, arrays)
            single = self._fall_back(single)

    def evaluate(
        self,
        weights: np.ndarray,
        components: Evaluable,
        what: Output,
        out: np.ndarray | None = None,
    ) -> np.ndarray:
        single = self._single and not self.gaps and components.fits_float32()
        while True:
            module = _native.kernels(single)
            kernel = components.kernel(module, weights, self.values, self.gaps)
            if kernel is None:
                total, values = chunks.evaluate(self, weights, components, what)
            else:
                total, values = module.evaluate(kernel, self.matrix, what, self.n_threads, out)
            if isfinite(total):
                if self.base is not None and what in ("scores", "log_joint"):
                    values += self.base if what == "scores" else self.base[:, None]
                return values
            single = self._fall_back(single)

    def take(self, rows: np.ndarray) -> np.ndarray:
        values = self.values[rows].astype(np.float64, copy=False)
        if np.isinf(values).any():
            self._refuse()
        return values

    def subset(self, rows: np.ndarray | slice, weights: np.ndarray | None) -> "MemoryRows":
        labels, base = (None if a is None else a[rows] for a in (self.labels, self.base))
        whole = isinstance(rows, slice) and rows == slice(None)
        values = self.values if whole else self.values[rows]
        return self._derived(values, weights, labels, base)

    def bare(self) -> "MemoryRows":
        if self.labels is None and self.base is None:
            return self
        return self._derived(self.values, self.weights)

    def points(self) -> "MemoryRows":
        return self._filled or self.bare()

    @cached_property
    def _filled(self) -> "MemoryRows | None":
        if not has_gaps(self.values):
            return None
        gaps, values = np.isnan(self.values), self.take(np.arange(self.n_rows))
        means = np.nansum(values, axis=0) / np.maximum(self.n_rows - gaps.sum(axis=0), 1)
        return MemoryRows(np.where(gaps, means, values), self.weights, self.names, self.n_threads)

    def _derived(self, values: Any, weights: np.ndarray | None, *attached: Any) -> "MemoryRows":
        part = MemoryRows(values, weights, self.names, self.n_threads, *attached)
        part.whole, part.gaps = self, self.gaps
        return part

    @cached_property
    def base_total(self) -> float:
        if self.base is None:
            return 0.0
        return float((self.base if self.weights is None else self.base * self.weights).sum())

    @cached_property
    def _by_pattern(self) -> "MemoryRows":
        """A copy in which rows with the same gaps are adjacent. Sums do not heed the order."""
        values = np.asarray(self.values)
        order = np.argsort(pattern_keys(np.isnan(values)), kind="stable")
        weights, labels = (None if a is None else a[order] for a in (self.weights, self.labels))
        return MemoryRows(values.take(order, axis=0), weights, labels=labels)

    def _fall_back(self, single: bool) -> Literal[False]:
        """After a result that is not finite: on to float64, or to the kernels for gaps."""
        knew = self.gaps
        self.gaps = knew or has_gaps(self.values)
        if not single and self.gaps == knew:
            self._refuse()
        return False

    def check_values(self) -> None:
        if isinstance(self.values, np.ndarray | Panels):
            check_finite(self.values, self.names, gaps=True)
