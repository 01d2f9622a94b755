"""The columns that a picture can show: their names, values and ranges, and which to prefer."""

from functools import cached_property
from typing import Any

import numpy as np
from matplotlib.axis import Axis
from matplotlib.ticker import MaxNLocator

from emcore.families.categorical import Categorical
from emcore.families.reading import read_sides
from emcore.families.regression import Regression
from emcore.plot import style
from emcore.plot.marginals import Margin, groups_of
from emcore.plot.subject import Subject
from emcore.table import Table, find_columns

#: Of a wide table, so many columns are looked at, in so many rows, to pick those to show.
MAX_CANDIDATES, RANKING_ROWS = 256, 2000
MAX_TICKS = 30


class Column:
    """`label` is its key in X, or in y if `in_y`. `margin` is None unless it is modelled."""

    def __init__(
        self, subject: Subject, label: Any, name: Any, margin: Margin | None, in_y: bool = False
    ) -> None:
        self.subject, self.label, self.margin, self.in_y = subject, label, margin, in_y
        self.name = style.short(name if isinstance(name, str) else f"column {name}")
        family = margin.family if margin else None
        #: Of a column of labels, whose values are indices into these.
        self.levels: list[Any] | None = None
        if margin and isinstance(family, Categorical):
            self.levels = (family.categories or [])[margin.j]
        self.has_density = bool(margin and margin.has_density)
        self.whole = self.levels is not None or bool(family and family.support.whole)

    def read(self, table: Table) -> np.ndarray:
        """As floats, with NaN for what is missing."""
        if self.margin and self.levels is not None:
            own = self.margin.family.keeping([self.margin.j], categories=[self.levels])
            return own.outcomes(table)[:, 0]
        if self.margin and self.in_y:
            return self.margin.family.outcomes(table)[:, self.margin.j]
        if table.sparse:
            return table.source[:, [self.label]].toarray()[:, 0].astype(float)
        return table.select([self.label]).numbers()[:, 0].astype(float, copy=False)

    @cached_property
    def values(self) -> np.ndarray:
        return np.ascontiguousarray(self.read(self.subject.table))

    @cached_property
    def censored(self) -> np.ndarray | None:
        """Which values are only bounds, if any is."""
        if not (self.margin and self.margin.family.is_censored):
            return None
        family, table = self.margin.family, self.subject.table
        sides = read_sides(table, vars(family)["censored"], family.outcomes(table), False)
        return None if sides is None else sides[:, self.margin.j] != 0

    @cached_property
    def limits(self) -> tuple[float, float]:
        """The range of the values, but for those that lie far from every component's own."""
        if self.levels is not None:
            return 0, len(self.levels) - 1
        rows = self.subject.sample().rows
        rows = rows[np.isfinite(self.values[rows])]
        if not len(rows):
            return 0, 1
        values, labels = self.values[rows], self.subject.labels[rows]
        groups = [values[labels == k] for k in range(self.subject.K)]
        # Quantiles are rounded inwards, so that one far row never sets them.
        cores = np.array(
            [
                [np.quantile(own, 0.02, method="higher"), np.quantile(own, 0.98, method="lower")]
                for own in [values, *(own for own in groups if len(own) >= 5)]
            ]
        )
        low, high = cores.min(), cores.max()
        reach = high - low or np.finfo(float).max / 2
        near = (self.values >= low - reach) & (self.values <= high + reach) & self.subject.counted
        low = float(self.values.min(where=near, initial=low))
        high = float(self.values.max(where=near, initial=high))
        spread = 0 if high > low or self.whole else 0.5 * abs(low) or 0.5
        return low - spread, high + spread

    @property
    def view(self) -> tuple[float, float]:
        low, high = self.limits
        margin = max(0.07 * (high - low), 0.6 * self.whole)
        return low - margin, high + margin

    def jittered(self, rows: np.ndarray, stream: int) -> np.ndarray:
        """Whole values are spread a little, or many rows would be one point."""
        shift = style.generator(stream).uniform(-0.28, 0.28, len(rows)) if self.whole else 0
        return self.values[rows] + shift

    def label_axis(self, axis: Axis, order: np.ndarray | None = None, n_ticks: int = 8) -> None:
        """`order`: the categories at the places 0, 1, ..., unless those are all."""
        axis.set_label_text(self.name, **style.PLAIN)
        if self.levels is not None:
            levels = self.levels if order is None else [self.levels[c] for c in order]
            most = 2 * n_ticks if order is None else MAX_TICKS
            at = range(0, len(levels), -(-len(levels) // most))
            names = [style.short(levels[c], 16) for c in at]
            tight = axis is axis.axes.xaxis and max(map(len, names)) * len(names) > 40
            look: dict[str, Any] = {"rotation": 90, "fontsize": 8} if tight else {}
            axis.set_ticks(at, names, **style.PLAIN, **look)
        else:
            axis.set_major_locator(MaxNLocator(n_ticks, integer=self.whole, steps=[1, 2, 5, 10]))


class Columns:
    def __init__(self, subject: Subject) -> None:
        self.subject, table = subject, subject.table
        if table.sparse:
            table.source = table.source.tocsr()
        self._names = list(table.source.columns) if table.named else table.labels
        self._margins: dict[Any, Margin] = {}
        self._made: dict[int, Column] = {}
        self._responses: dict[Any, Column] = {}
        #: The groups of columns that are regressions.
        self.regressions: list[Margin] = []
        for pieces in groups_of(subject.family, subject.components, subject.K):
            family = pieces[0].family
            margins = {label: Margin(pieces, j) for j, label in enumerate(family.columns or ())}
            self.regressions += [Margin(pieces, 0)] * isinstance(family, Regression)
            if not family.models_y:
                self._margins |= margins
                continue
            for label, margin in margins.items():
                name = label if isinstance(label, str) else "y" if family.d == 1 else f"y{label}"
                self._responses[name] = Column(subject, label, name, margin, in_y=True)

    def find(self, key: Any) -> Column:
        """By name or by position in X."""
        if not np.isscalar(key):
            raise ValueError(f"A column is picked by one name or position, not by {key!r}.")
        if key in self._responses:
            return self._responses[key]
        known = self.subject.table.labels
        return self._at(find_columns([key], known if key in known else self._names, "X")[0])

    def pick(self, keys: Any) -> list[Column]:
        return [self.find(key) for key in ([keys] if np.isscalar(keys) else keys)]

    def _at(self, j: int) -> Column:
        if j not in self._made:
            table = self.subject.table
            label = table.labels[j]
            name = label if isinstance(label, str) else self._names[j]
            if not table.named and table.flat and not isinstance(name, str):
                name = "symbol" if table.letters else "x" if self._responses else "value"
            self._made[j] = Column(self.subject, label, name, self._margins.get(label))
        return self._made[j]

    @property
    def n_modelled(self) -> int:
        return len(self._margins) + len(self._responses)

    def telling(self, count: int) -> list[Column]:
        """At most `count` modelled columns, in their order: those that best tell the components
        apart."""
        table = self.subject.table
        places = [j for j, label in enumerate(table.labels) if label in self._margins]
        if table.sparse and len(places) > MAX_CANDIDATES:
            totals = np.asarray(table.source.sum(axis=0)).ravel()
            places = sorted(np.argsort(-totals)[:MAX_CANDIDATES].tolist())
        found = [*map(self._at, places[:MAX_CANDIDATES]), *self._responses.values()]
        if len(found) <= count:
            return found
        rows = self.subject.sample().rows
        rows = rows[:: 1 + len(rows) // RANKING_ROWS]
        part, labels = table.take(rows), self.subject.labels[rows]
        scores = np.array([_explained(column.read(part), labels) for column in found])
        return [found[i] for i in sorted(np.argsort(-scores, kind="stable")[:count])]

    def plane(self, count: int) -> list[Column]:
        """At most `count` columns to draw against each other. Predictors come first."""
        if not self.regressions:
            return self.telling(count)
        margin = self.regressions[0]
        keys = list(self._responses) or margin.family.columns or []
        responses = self.pick(keys[: max(1, count // 2)])
        return self.pick(margin.family.inputs()[: count - len(responses)]) + responses

    def choice_note(self, count: int) -> str:
        return f"{count} of {self.n_modelled:,} columns" if count < self.n_modelled else ""


def _explained(values: np.ndarray, labels: np.ndarray) -> float:
    """The share of the variance that lies between the labels."""
    seen = np.isfinite(values)
    if not seen.any() or not np.ptp(values[seen]):
        return -1.0
    values, labels = values[seen] - values[seen].mean(), labels[seen]
    between = np.bincount(labels, values) ** 2 / np.maximum(np.bincount(labels), 1)
    return float(between.sum() / (values @ values))


def absence_note(*columns: Column) -> str:
    """Of all the rows that a picture of these columns cannot show."""
    subject = columns[0].subject
    missing, beyond = np.zeros((2, subject.n_rows), bool)
    for column in columns:
        low, high = column.view
        missing |= np.isnan(column.values)
        beyond |= (column.values < low) | (column.values > high)
    counts = {"with missing values": missing, "beyond the axes": beyond & ~missing}
    parts = [
        f"{style.rows_text(count)} {why}"
        for why, rows in counts.items()
        if (count := np.count_nonzero(rows & subject.counted))
    ]
    return "not shown: " + ", ".join(parts) if parts else ""
