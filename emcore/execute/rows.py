"""What every executor of a matrix offers, and the choice of rows for a sample."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from math import frexp, ldexp
from typing import Any, Literal, NoReturn, Protocol

import numpy as np

from emcore.checks import name_column
from emcore.em.stats import Stats
from emcore.families.contract import Evaluable
from emcore.families.reading import LARGEST

#: For each row: its log-density; its most likely component; and, for each component, its
#: posterior probability or log(weight × density).
Output = Literal["scores", "labels", "posterior", "log_joint"]

#: Rows handled at a time wherever NumPy would otherwise make an array as long as the data.
CHUNK_ROWS = 1 << 18

# The rounding error of a log-likelihood relative to its size, in float32 and float64.
ROUNDING = {True: 2e-8, False: 1e-13}


class Batch(Protocol):
    """Rows that one device can reach. A value that it cannot take raises ValueError."""

    def accumulate(
        self,
        weights: np.ndarray,
        components: Evaluable,
        hard: bool = False,
        moments: bool = True,
        seed: int | None = None,
    ) -> Stats:
        """The fused E-step of a mixture. Without `moments`, only the counts are needed.

        Each row goes whole to its likeliest component if `hard`, or with a `seed` to a drawn one.
        """


class Rows(ABC):
    """An executor over the rows of a matrix. `weights` are float64, or None if all are 1."""

    #: Each row's component, or -1, if any is known. Only `accumulate` heeds them.
    labels: np.ndarray | None = None
    n_threads = 1

    def __init__(
        self,
        shape: Sequence[int],
        single: bool,
        weights: np.ndarray | None,
        names: Sequence[object] | None,
    ) -> None:
        self.n_rows, self.n_columns = shape
        #: The precision of the values.
        self.dtype = np.dtype(np.float32 if single else np.float64)
        self.eps = 2.0 ** (-23 if single else -52)
        self.rounding = ROUNDING[single]
        self.weights = weights
        self.names = names
        self.total_weight = float(self.n_rows if weights is None else weights.sum())
        #: Of a subset, the rows that it came from: errors name a place in those.
        self.whole: Rows | None = None
        # Divides the weights, to keep them in float32's range. A power of two, to be exact.
        self.weight_scale = 1.0 if weights is None else ldexp(1.0, frexp(weights.max())[1])

    def each_weight(self) -> np.ndarray:
        """`weights`, written out even if all are 1."""
        return np.ones(self.n_rows) if self.weights is None else self.weights

    @abstractmethod
    def total(self, expect: Callable[[Any, Any], Stats], params: Any) -> Stats:
        """The sum of `expect(params, batch)` over all batches."""

    @abstractmethod
    def evaluate(self, weights: np.ndarray, components: Any, what: Output) -> np.ndarray:
        """One output for all rows, in order."""

    def answer(self, weights: np.ndarray, components: Any, what: Output) -> Any:
        """`evaluate` for a user: in the precision and kind of array that the rows came in."""
        values = self.evaluate(weights, components, what)
        with np.errstate(over="ignore"):
            return values if what == "labels" else values.astype(self.dtype, copy=False)

    @abstractmethod
    def take(self, rows: np.ndarray) -> np.ndarray:
        """The values of some rows, as a float64 array with no infinities."""

    @abstractmethod
    def subset(self, rows: np.ndarray | slice, weights: np.ndarray | None) -> "Rows":
        """Some rows, with new weights, on the same device."""

    def bare(self) -> "Rows":
        """The same matrix and weights, with nothing else attached to the rows."""
        return self

    def points(self) -> "Rows":
        """`bare`, with each gap filled by its column's mean. For few rows: it may copy them."""
        return self

    @abstractmethod
    def check_values(self) -> None:
        """`check_finite` on all rows."""

    def _refuse(self) -> NoReturn:
        """The kernels carry a bad value into their result, so good data is never scanned."""
        if self.whole is not None:
            self.whole._refuse()
        self.check_values()
        raise ValueError(
            "X holds values so far from every component that their squared distance overflows "
            "float64. Rescale the columns or drop those rows."
        )


def weight_of_one(weights: np.ndarray | None) -> float:
    """The weight of one observation: 1 if weights are counts, or else the mean of those above 0."""
    if weights is None:
        return 1.0
    chunks = (weights[i : i + CHUNK_ROWS] for i in range(0, len(weights), CHUNK_ROWS))
    if all((chunk == np.rint(chunk)).all() for chunk in chunks):
        return 1.0
    return float(weights.sum()) / np.count_nonzero(weights)


def draw_rows(
    data: Rows, size: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray | None]:
    """About `size` rows, in order, and their weights; all that have weight if there are no more.

    The total weight is cut into equal strata and one row drawn from each, so sorted data is
    covered evenly. A row's weight in the sample is the number of times that it was drawn.
    """
    weights = data.weights
    if weights is None:
        if data.n_rows <= size:
            return np.arange(data.n_rows), None
        edges = np.arange(size + 1) * data.n_rows // size
        return rng.integers(edges[:-1], edges[1:]), None
    if np.count_nonzero(weights) <= size:
        rows = np.flatnonzero(weights)
        return rows, weights[rows]
    marks = (np.arange(size) + rng.random(size)) * (data.total_weight / size)
    drawn, before = [], 0.0
    for start in range(0, data.n_rows, CHUNK_ROWS):
        running = before + np.cumsum(weights[start : start + CHUNK_ROWS])
        low, high = np.searchsorted(marks, [before, running[-1]])
        drawn.append(start + np.searchsorted(running, marks[low:high], side="right"))
        before = running[-1]
    rows, times = np.unique(np.concatenate(drawn), return_counts=True)
    return rows, times.astype(float)


def check_finite(
    values: Any, names: Sequence[object] | None, first_row: int = 0, gaps: bool = False
) -> None:
    """Raise a ValueError that names the first value beyond LARGEST, or NaN unless `gaps`."""
    step = max(1, CHUNK_ROWS // values.shape[1])
    for start in range(0, len(values), step):
        sizes = np.abs(values[start : start + step], dtype=np.float64)
        bad = sizes > LARGEST if gaps else ~(sizes <= LARGEST)
        if bad.any():
            i, j = np.argwhere(bad)[0]
            value, place = values[start + i, j], f"row {first_row + start + i}"
            place += f", {name_column(names, j)}"
            if np.isfinite(value):
                raise ValueError(f"X has {value:g} in {place}, and its square overflows. Rescale.")
            if np.isinf(value):
                raise ValueError(f"X contains infinity in {place}. Drop it, or make it NaN.")
            raise ValueError(f"X contains NaN in {place}. Missing values need device='cpu'.")
