"""Sequences of rows in memory, summed along a hidden Markov chain by the threaded kernels."""

from collections.abc import Callable
from math import isclose, isfinite
from typing import Any, Literal, NamedTuple, NoReturn

import numpy as np

from emcore import _native
from emcore.em.protocols import Collapse
from emcore.em.stats import Stats
from emcore.execute import chunks
from emcore.execute.memory import MemoryRows
from emcore.execute.rows import ROUNDING
from emcore.families.panels import Panels, has_gaps

#: For each row: its log-density given earlier rows; its state on the likeliest path; and the
#: probability of each state, given its whole sequence or only the rows so far.
ChainOutput = Literal["scores", "path", "posterior", "filtered"]


class Impossible(Collapse):
    """No path of states can produce the data up to `row`."""

    def __init__(self, row: int) -> None:
        self.row = row
        super().__init__(f"row {row} is impossible in every state that the chain can be in there")

    @staticmethod
    def first(scores: np.ndarray) -> Collapse:
        """From the rows' scores, when their total is not finite."""
        if np.isfinite(scores).all():
            return Collapse("the log-likelihood is too far from 0 for float64")
        return Impossible(int(np.isfinite(scores).argmin()))


class Evaluation(NamedTuple):
    #: The log-likelihood; of a "path", its joint log-probability with the data.
    total: float
    values: np.ndarray
    #: The logarithm of the last state's law given the rows before the last, up to a constant.
    arrival: np.ndarray


class Sequences:
    """Sequence s has the rows from `bounds[s]` up to `bounds[s + 1]`, and the weight `weights[s]`.

    `rows` are the same rows without their order, each with its sequence's weight.
    """

    rounding = ROUNDING[False]
    #: Of a part: each row's place among the user's.
    _places: np.ndarray | None = None

    def __init__(
        self, rows: MemoryRows, bounds: np.ndarray, weights: np.ndarray | None = None
    ) -> None:
        self.rows, self.bounds, self.weights = rows, bounds, weights
        self.n_rows, self.total_weight = rows.n_rows, rows.total_weight
        rows.gaps = rows.gaps or has_gaps(rows.values)

    def total(self, expect: Callable[[Any, Any], Stats], params: Any) -> Stats:
        return expect(params, self)

    def accumulate(self, chain: Any, components: Any, moments: bool = True) -> Stats:
        """The arrays are the counts, the family's sums, and the counts of starts and moves."""
        rows, (kernel, matrix) = self.rows, self._emissions(chain, components)
        apart = moments and matrix is not rows.matrix
        resp = np.empty(matrix.shape) if apart else None
        total, arrays = _native.kernels().chain_accumulate(
            kernel,
            matrix,
            chain,
            self.bounds,
            self.weights,
            rows.weight_scale,
            self.total_weight,
            moments,
            rows.n_threads,
            rows.labels,
            resp,
        )
        if not isfinite(total):
            self._refuse(chain, components)
        if resp is not None:
            resp *= rows.weight_scale
            arrays = (arrays[0], *chunks.statistics(rows, resp, components), arrays[-1])
        return Stats(total + rows.base_total, self.total_weight, arrays)

    def evaluate(self, chain: Any, components: Any, what: ChainOutput) -> Evaluation:
        """Weights play no part."""
        total, values, arrival = self._run(chain, components, what)
        if not isfinite(total):
            self._refuse(chain, components)
        if (base := self.rows.base) is not None:
            total += float(base.sum())
            values = values + base if what == "scores" else values
        return Evaluation(total, values, arrival)

    def labelled(self, labels: np.ndarray | None) -> "Sequences":
        rows = self.rows.subset(slice(None), self.rows.weights)
        rows.labels = labels
        return Sequences(rows, self.bounds, self.weights)

    def counted(self) -> "Sequences":
        """Without the sequences that weigh 0, which might be impossible."""
        if self.rows.weights is None or self.rows.weights.all():
            return self
        return self._part(np.flatnonzero(self.rows.weights))

    def windows(self, size: int, width: int, rng: np.random.Generator) -> "Sequences":
        """About `size` rows, in runs of about `width`, weighted to stand for all.

        A run reaches out to a near end of its sequence. Runs from one sequence are joined in their
        order, so that a chain that only goes one way still can.
        """
        bounds, count = self.bounds, max(1, min(size, self.n_rows) // width)
        edges = np.arange(count + 1) * max(self.n_rows - width, count) // count
        starts = rng.integers(edges[:-1], edges[1:]) * (edges[:-1] > 0)
        if (labels := self.rows.labels) is not None:
            # However few the labelled rows are, they name the states.
            known = rng.permutation(np.flatnonzero(labels >= 0))
            named = known[np.unique(labels[known], return_index=True)[1]]
            starts = np.sort(np.append(starts, np.maximum(named - width // 2, 0)))
        stops = np.minimum(starts + width, self.n_rows)
        begins = bounds[bounds.searchsorted(starts, "right") - 1]
        ends = bounds[bounds.searchsorted(stops)]
        starts = np.where(starts - begins < width, begins, starts)
        stops = np.where(ends - stops < width, ends, stops)
        starts[1:] = np.maximum(starts[1:], stops[:-1])
        lengths = stops - starts
        skipped = np.repeat(starts - (lengths.cumsum() - lengths), lengths)
        return self._part(np.arange(len(skipped)) + skipped)

    def _part(self, rows: np.ndarray) -> "Sequences":
        """Some rows, in order, with the same total weight."""
        lengths = np.diff(rows.searchsorted(self.bounds))
        weights = np.ones(len(lengths)) if self.weights is None else self.weights
        weights, lengths = weights[lengths > 0], lengths[lengths > 0]
        if not isclose(total := weights @ lengths, self.total_weight):
            weights *= self.total_weight / total
        part = self.rows.subset(rows, weights.repeat(lengths))
        result = Sequences(part, np.append(0, lengths.cumsum()), weights)
        result._places = rows if self._places is None else self._places[rows]
        return result

    def _emissions(self, chain: Any, components: Any) -> tuple[Any, Any]:
        """A kernel and its matrix. For sparse rows or a family in NumPy, that of log-densities."""
        module, rows, ones = _native.kernels(), self.rows, np.ones(chain.n_states)
        if isinstance(rows.values, np.ndarray | Panels):
            kernel = components.kernel(module, ones, rows.values, rows.gaps)
            if kernel is not None:
                return kernel, rows.matrix
        return module.Tabulated(ones), rows.bare().evaluate(ones, components, "log_joint")

    def _run(self, chain: Any, components: Any, what: ChainOutput) -> tuple[float, Any, Any]:
        rows = self.rows
        return _native.kernels().chain_evaluate(
            *self._emissions(chain, components),
            chain,
            self.bounds,
            what,
            rows.n_threads,
            rows.labels,
        )

    def _refuse(self, chain: Any, components: Any) -> NoReturn:
        whole = self.rows
        while isinstance(whole.whole, MemoryRows):
            whole = whole.whole
        whole.check_values()
        error = Impossible.first(self._run(chain, components, "scores")[1])
        if isinstance(error, Impossible) and self._places is not None:
            error = Impossible(int(self._places[error.row]))
        raise error
