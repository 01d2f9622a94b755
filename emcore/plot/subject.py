"""A fitted model together with its rows: whose each row is, and which rows to draw."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from matplotlib.colors import to_rgba_array
from matplotlib.lines import Line2D

from emcore.estimators.bayesian_mixture import BayesianGaussianMixture
from emcore.estimators.mixture import Mixture
from emcore.execute.sequences import Sequences
from emcore.hmm.prediction import Prediction
from emcore.plot import style
from emcore.report.view import view_of
from emcore.table import Table

#: Points in one picture, and the least that a component gets, if it has as many rows.
POINTS, LEAST_POINTS = 12_000, 150
#: Of the posterior probabilities that are held at a time.
CHUNK_CELLS = 1 << 20


class Sample(NamedTuple):
    rows: np.ndarray
    #: The weight of all the rows that each one stands for.
    weights: np.ndarray
    #: What a reader must be told of it.
    note: str


class Subject:
    """`keywords` are those of the model's `fit`: `sample_weight`, `lengths`, `y` and so on."""

    #: Of a chain, its rows in their order.
    sequences: Sequences | None = None

    def __init__(self, model: Any, X: Any, keywords: Mapping[str, Any]) -> None:
        view, per_row = view_of(model), dict(keywords)
        lengths, weights = per_row.pop("lengths", None), per_row.pop("sample_weight", None)
        if isinstance(model, Prediction):
            model, X = model._ready(X)
        self.model, self.weights, self.moves = model, view.weights, view.moves
        if view.moves is not None:
            self._reading, self._params = model._prepare(X, lengths, per_row, weights)
            self.table, self.family = self._reading.table, self._reading.family
            self.sequences = self._reading.data
            self.data: Any = self._reading.data.rows
            if self.data.n_rows < self.table.n_rows:
                # The chain has dropped the sequences of no weight.
                self.table = self.table.take(np.flatnonzero(self.table.weights))
        elif lengths is not None:
            raise ValueError("lengths= is for hidden Markov models, and this is a mixture.")
        elif isinstance(model, Mixture):
            self.table = model._matched(X, per_row.pop("y", None), per_row)
            self.family, self.data = model._weighted(model.family_, self.table, weights)
            self._params = model._params(self.family)
        else:
            self.data, self._params = model._prepare(X, per_row.pop("y", None), per_row, weights)
            self.table = Table(X)
            self.family = view.family.using(columns=self.table.labels)
        self.components = self._params.components
        if isinstance(model, BayesianGaussianMixture):
            # Its predictions allow for what is not known of the parameters.
            self._params = model._for_kernel(self._params)[0]
        self.n_rows: int = self.table.n_rows
        #: The components, with any noise; and without.
        self.size = len(self.weights)
        self.K = self.size - self.family.n_noise
        self.noun = "component" if self.sequences is None else "state"
        self._samples: dict[int, Sample] = {}

    @cached_property
    def labels(self) -> np.ndarray:
        """Each row's likeliest component, or the likeliest path."""
        if self.sequences is None:
            return self.data.evaluate(*self._params, "labels")
        return self.model._evaluate(self._reading, self._params, "path").values

    @cached_property
    def counted(self) -> Any:
        """Which rows have any weight."""
        return True if self.data.weights is None else self.data.weights > 0

    @cached_property
    def totals(self) -> np.ndarray:
        """The weight of the rows that have each label."""
        return np.bincount(self.labels, self.data.weights, self.size)

    @cached_property
    def shares(self) -> np.ndarray:
        """The weights; of a chain, the states' shares of these rows, which need not be those of
        the long run."""
        if self.sequences is None:
            return self.weights
        self.labels  # noqa: B018  It names a row that no state can produce.
        counts = self.sequences.accumulate(self._params.chain, self.components).arrays[0]
        return counts / counts.sum()

    @cached_property
    def shown(self) -> list[int]:
        """All but the components that a Bayesian fit has emptied."""
        spare = isinstance(self.model, BayesianGaussianMixture) & (self.weights < 0.01)
        return np.flatnonzero(~spare | (self.totals > 0)).tolist()

    def doubt(self, rows: np.ndarray | None = None) -> np.ndarray:
        """The probability that the label is wrong, for some rows or all."""
        if self.sequences is not None:
            return self._chain_doubt[slice(None) if rows is None else rows]
        step = max(1, CHUNK_CELLS // self.size)
        chunks = (slice(start, start + step) for start in range(0, self.n_rows, step))
        parts = []
        for at in chunks if rows is None else [rows]:
            posterior = self.data.subset(at, None).evaluate(*self._params, "posterior")
            parts.append(_against(posterior, self.labels[at]))
        return np.concatenate(parts)

    @cached_property
    def _chain_doubt(self) -> np.ndarray:
        posterior = self.model._evaluate(self._reading, self._params, "posterior").values
        return _against(posterior, self.labels)

    def sample(self, size: int = POINTS) -> Sample:
        """About `size` rows, always the same, among which no component is lost."""
        if size not in self._samples:
            self._samples[size] = draw_sample(self.labels, self.data.weights, size, self.noun)
        return self._samples[size]

    def color(self, k: int) -> str:
        return style.color(k) if k < self.K else style.MUTED

    def colors(self, rows: np.ndarray) -> np.ndarray:
        return to_rgba_array([self.color(k) for k in range(self.size)])[self.labels[rows]]

    def name(self, k: int) -> str:
        return f"{self.noun} {k}" if k < self.K else "noise"

    def handles(self, most: int = style.MAX_LEGEND) -> list[Any]:
        """For a legend of the components, unless there are more than `most`."""
        names = {k: f"{self.name(k)} ({style.share_text(self.shares[k])})" for k in self.shown}
        each = [Line2D([], [], color=self.color(k), lw=3, label=names[k]) for k in names]
        return each if len(each) <= most else []


def draw_sample(labels: np.ndarray, weights: np.ndarray | None, size: int, noun: str) -> Sample:
    """A row's chance is in proportion to its weight, and higher in a small component."""
    n = len(labels)
    if (n if weights is None else np.count_nonzero(weights)) <= size:
        rows = np.arange(n) if weights is None else np.flatnonzero(weights)
        return Sample(rows, np.ones(n) if weights is None else weights[rows], "")
    totals = np.bincount(labels, weights)
    totals = np.where(totals > 0, totals, np.inf)
    usual, least = size / (n if weights is None else weights.sum()), min(LEAST_POINTS, size / 40)
    chances = np.maximum(usual, least / totals)[labels]
    if weights is not None:
        chances *= weights
    rows = np.flatnonzero(style.generator(0).random(n) < chances)
    note = f"a sample of {len(rows):,} of {n:,} rows"
    if (least / totals > 1.5 * usual).any():
        note += f", with more of small {noun}s"
    own = 1.0 if weights is None else weights[rows]
    return Sample(rows, own / np.minimum(chances[rows], 1), note)


def _against(posterior: np.ndarray, labels: np.ndarray) -> np.ndarray:
    return np.maximum(1 - np.take_along_axis(posterior, labels[:, None], 1)[:, 0], 0)
