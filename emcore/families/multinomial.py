"""The multinomial family, on dense or sparse counts."""

from math import isfinite
from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.sparse import csr_array, issparse

from emcore import _native
from emcore.families.compiled import TINY, WithShares, hyperparameter, ratio, safe_log
from emcore.families.contract import Encoded, Scales, Sums, Values
from emcore.families.panels import for_kernels
from emcore.families.reading import COUNTS

if TYPE_CHECKING:
    from emcore.table import Table


class Multinomial(WithShares):
    """Each row shares its total among the columns. Parameter: `probs` (K, d).

    A row with gaps has no known total, so it counts as a draw from the columns that are seen.
    Samples have the median total of the fitted rows, or those passed as `trials=`.
    """

    extras = ("trials",)
    usual_total: int | None = None

    def read(self, table: "Table") -> Encoded:
        if table.sparse:
            X, base = self._read_sparse(table)
        else:
            X = table.numbers()
            base = COUNTS.scan(X, table, self, "multinomial")
        usual = self.usual_total
        if usual is None:
            some = X[np.arange(0, table.n_rows, 1 + table.n_rows // 1000)].astype(float)
            usual = int(np.median(some.sum(axis=1) if table.sparse else np.nansum(some, axis=1)))
        return Encoded(self.seeing(table, usual_total=usual), X, base)

    def _read_sparse(self, table: "Table") -> tuple[csr_array, np.ndarray]:
        X, module = csr_array(table.source, dtype=float), _native.kernels()
        if max(*X.shape, X.nnz) < 2**31 - 1:
            X.indices, X.indptr = (a.astype(np.int32, copy=False) for a in (X.indices, X.indptr))
        elif X.shape[1] >= 2**31 - 1:
            raise ValueError(f"X has {X.shape[1]:,} columns, and the limit is 2**31 - 2.")

        def scan() -> tuple[float, np.ndarray]:
            kernel = module.SparseSupport(np.ones(1), X.shape[1], COUNTS.high, *_compressed(X))
            return module.evaluate(kernel, for_kernels(X), "scores", table.n_threads)

        total, base = scan()
        if not isfinite(total):
            # Perhaps the entries of a row are only out of order, or repeated.
            X.check_format(full_check=True)
            X = X.copy()
            X.has_canonical_format = X.has_sorted_indices = False
            X.sum_duplicates()
            total, base = scan()
        if not isfinite(total):
            at = int(np.argmax(COUNTS.excludes(X.data) | np.isnan(X.data)))
            place = table.place(int(X.indptr.searchsorted(at, "right")) - 1, X.indices[at])
            raise ValueError(
                f"X has {X.data[at]:.15g} in {place}, but {self!r} needs {COUNTS.description}, "
                "and a sparse matrix cannot have missing values."
            )
        return X, base

    def kernel(
        self, module: ModuleType, weights: np.ndarray, params: Any, X: Any, gaps: bool
    ) -> Any:
        probs = params["probs"]
        if issparse(X):
            return module.Sparse(weights, safe_log(probs), *_compressed(X))
        terms = np.stack([safe_log(probs), np.zeros_like(probs)], axis=1)
        return module.Shares(weights, terms, gaps, probs)

    def guess(self, K: int) -> Values:
        return {"probs": np.full((K, self.d), 1 / self.d)}

    def _totals(self, stats: Sums) -> tuple[np.ndarray, np.ndarray]:
        sums, pseudo = stats[0], self.prior.get("probs", np.zeros((1, 1)))
        sparse = sums.ndim == 2
        each, trials = (sums, sums.sum(axis=1, keepdims=True)) if sparse else sums.swapaxes(0, 1)
        return each + pseudo, trials + pseudo.sum(axis=1, keepdims=True)

    def maximize(self, counts: np.ndarray, stats: Sums, params: Any) -> Values:
        """With gaps this is a minorise-maximise step, which gains but does not reach the top."""
        odds = ratio(*self._totals(stats), params["probs"])
        return {"probs": ratio(odds, odds.sum(axis=1, keepdims=True), params["probs"])}

    def weak_prior(self, scales: Scales, K: int) -> dict[str, Any]:
        return {"probs": 1 + max(0.1, 1 / self.d)}

    def features(self, X: Any) -> Any:
        X = csr_array(np.nan_to_num(X.astype(float))) if isinstance(X, np.ndarray) else X
        return csr_array(X.multiply(1 / np.maximum(X.sum(axis=1), 1)[:, None])).sqrt()

    def outcomes(self, table: "Table") -> np.ndarray:
        if table.sparse:
            raise ValueError("A sparse matrix has no missing values, and takes no noise component.")
        return super().outcomes(table)

    def moments(self, table: "Table", Y: np.ndarray, params: Any, k: int) -> tuple[Any, Any]:
        """The unseen counts are negative multinomial."""
        probs = params["probs"][k]
        total, share = np.nansum(Y, axis=1), np.maximum(~np.isnan(Y) @ probs, TINY)
        odds = probs / share[:, None]
        mean = total[:, None] * odds
        variance, blank = mean * (1 + odds), np.isnan(Y).all(axis=1)
        if blank.any():
            mean[blank] = self._trials(table)[blank, None] * probs
            variance[blank] = mean[blank] * (1 - probs)
        return mean, variance

    def _trials(self, table: "Table") -> np.ndarray:
        given = table.extras.get("trials", self.usual_total)
        if given is None:
            raise ValueError("This model has seen no rows, so pass the totals as trials=.")
        trials = hyperparameter("trials", np.squeeze(given), (table.n_rows,), 0)
        if COUNTS.excludes(trials).any():
            raise ValueError(f"trials must be {COUNTS.description}.")
        return trials.astype(np.int64)

    def draw(
        self, table: "Table", Y: np.ndarray, params: Any, labels: np.ndarray, rng: Any
    ) -> np.ndarray:
        probs, blank = params["probs"][labels], np.isnan(Y).all(axis=1)
        share = np.maximum((probs * ~np.isnan(Y)).sum(axis=1), 1e-9)
        drawn = rng.poisson(probs * (rng.gamma(np.nansum(Y, axis=1)) / share)[:, None])
        if blank.any():
            probs = probs[blank] / probs[blank].sum(axis=1, keepdims=True)
            drawn[blank] = rng.multinomial(self._trials(table)[blank], probs)
        return drawn

    def reduce(self, params: Any, kept: list[int], row: np.ndarray) -> tuple[Any, Values]:
        probs = np.maximum(params["probs"][:, kept], TINY)
        return self.keeping(kept, usual_total=None), {"probs": probs / probs.sum(1, keepdims=True)}

    def ranges(self, Y: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        raise ValueError("Multinomial rows have no uniform noise. Hold one component's probs.")


def _compressed(X: csr_array) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    return (
        X.indptr.astype(np.intp),
        np.ascontiguousarray(X.indices, np.int32),
        np.ascontiguousarray(X.data),
    )
