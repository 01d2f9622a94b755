"""What families share in reading a table: the check of its support, and censoring."""

from dataclasses import dataclass
from math import isfinite
from typing import TYPE_CHECKING, Any

import numpy as np

from emcore import _native
from emcore.checks import name_column
from emcore.families.panels import for_kernels, has_gaps

if TYPE_CHECKING:
    from emcore.table import Table

LARGEST = 1e150


@dataclass(frozen=True)
class Support:
    """The values from `low` to `high`, or the whole numbers among them."""

    description: str
    low: float = -LARGEST
    high: float = LARGEST
    whole: bool = False

    def scan(self, X: np.ndarray, table: "Table", family: object, base: str | None = None) -> Any:
        """Refuse a value outside. Returns what `try_scan` does."""
        sums = self.try_scan(X, table.n_threads, base)
        if sums is None:
            refuse_cells(self.excludes(X), X, table, f"{family!r} needs {self.description}")
        return sums

    def try_scan(self, X: Any, n_threads: int, base: str | None = None, n_trials: int = 0) -> Any:
        """None if a value is outside. With `base`, the name of a family of counts, the result is
        the part of each row's log-density that has no parameter in it."""
        module, d = _native.kernels(), X.shape[1] - n_trials
        kernel = module.Support(np.ones(1), d, self.low, self.high, self.whole, base, n_trials)
        X, n = for_kernels(X), X.shape[0]
        if base:
            total, sums = module.evaluate(kernel, X, "scores", n_threads)
        else:
            total, sums = module.accumulate(kernel, X, None, 1, n, False, False, n_threads)
        return sums if isfinite(total) else None

    def excludes(self, X: np.ndarray) -> np.ndarray:
        X = X.astype(float)
        return (self.low > X) | (self.high < X) | (self.whole & (np.floor(X) < X))


ANY = Support(f"finite numbers below {LARGEST:g} in size")
# Beyond this, x log(rate) - log x! keeps fewer than five decimals.
COUNTS = Support("whole numbers from 0 to 1e9", 0, 1e9, whole=True)
ABOVE_ZERO = Support("finite numbers above 0", 1 / LARGEST)
SIDES = Support("1 or True (the true value is above), -1 (below) or 0 (exact)", -1, 1, whole=True)


def refuse_cells(bad: np.ndarray, X: np.ndarray, table: "Table", but: str) -> None:
    if bad.any():
        i, j = divmod(int(bad.argmax()), bad.shape[1])
        raise ValueError(f"{table.title} has {X[i, j]:.15g} in {table.place(i, j)}, but {but}.")


def for_each_cell(extra: "Table", X: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """An extra with one column, or one for each of the data's, in the data's shape."""
    if X.shape[1] not in (1, shape[1]):
        raise ValueError(f"{extra.title} has {X.shape[1]} columns, where {shape[1]} are needed.")
    return np.broadcast_to(X, shape)


def read_sides(table: "Table", reference: Any, Y: np.ndarray, learning: bool) -> np.ndarray | None:
    """For each cell of `Y`: 1 if the true value is above it, -1 if below. None if all are exact."""
    extra = table.extra("censored", reference)
    if extra is None:
        return None
    sides = extra.numbers()
    SIDES.scan(sides, extra, "censored")
    sides = for_each_cell(extra, sides, Y.shape)
    if not sides.any():
        return None
    n_seen: Any = len(Y)
    if has_gaps(Y) or has_gaps(sides):
        seen = ~np.isnan(Y)
        refuse_cells(np.isnan(sides) & seen, sides, extra, "a seen value needs a side")
        sides, n_seen = np.where(seen, sides, 0.0), np.maximum(seen.sum(axis=0), 1)
    if learning and (lost := np.abs(np.einsum("ij->j", sides, dtype=float)) == n_seen).any():
        raise ValueError(
            f"Every value in {name_column(None, int(lost.argmax()))} is censored on the same "
            "side, so the likelihood has no maximum. True means censored, not observed."
        )
    return sides


def centred(X: np.ndarray) -> np.ndarray:
    """Less each column's mean, with 0 in the gaps."""
    seen = ~np.isnan(X)
    X = np.where(seen, X, 0.0).astype(float, copy=False)
    return (X - X.sum(axis=0) / np.maximum(seen.sum(axis=0), 1)) * seen


def standardized(X: np.ndarray) -> np.ndarray:
    offsets = centred(X)
    spread = offsets.std(axis=0)
    return offsets / np.where(spread > 0, spread, np.inf)
