"""Standard errors as the user gets them, and the names of the entries."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from emcore.families.base import Family
from emcore.families.categorical import Categorical
from emcore.families.contract import Values
from emcore.families.regression import Regression
from emcore.report.nesting import leaves
from emcore.report.uncertainty.bootstrap import Refits
from emcore.report.uncertainty.chart import Chart
from emcore.report.uncertainty.directions import Directions, normal_of
from emcore.report.uncertainty.information import FIXED, OK

#: Of one parameter, `str` shows no more entries than this.
MAX_SHOWN = 60


@dataclass(frozen=True, eq=False, repr=False)
class StandardErrors:
    """What `standard_errors` returns. Each dict is by parameter, in that parameter's shape."""

    estimates: Values
    #: 0 where an entry is fixed, and NaN where it is on a boundary or unidentified.
    standard_errors: Values
    #: The ends of the intervals: the estimate where it is fixed, and NaN as above.
    lower: Values
    upper: Values
    #: "ok", "fixed", "boundary" or "unidentified".
    status: Values
    #: Each entry's name, such as "means[0, waiting]". One that repeats another or pads has "".
    labels: Values
    #: Of the entries that are "ok" and have a label, in the order of `covariance_labels`.
    covariance: np.ndarray
    covariance_labels: list[str]
    method: str
    level: float
    #: Whether the model's own parameters are a maximum for this data.
    at_maximum: bool
    notes: list[str]
    #: Of a bootstrap: "rows", "sequences" or "parametric"; the sound refits, along a first axis;
    #: and the numbers of refits that were left out.
    resampling: str | None = None
    replicates: Values | None = None
    n_failed: int = 0
    n_degenerate: int = 0

    def __str__(self) -> str:
        source = "the observed information"
        if self.replicates is not None:
            count = len(next(iter(self.replicates.values())))
            source = f"{count} bootstrap refits ({self.resampling})"
        rows = [["", "estimate", "std. error", "lower", "upper", ""]]
        for name, labels in self.labels.items():
            places = np.argwhere(labels != "")
            rows += [self._row(name, tuple(place)) for place in places[:MAX_SHOWN]]
            if len(places) > MAX_SHOWN:
                rows.append([f"... and {len(places) - MAX_SHOWN:,} more", *[""] * 5])
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = [
            "  ".join([label.ljust(widths[0]), *map(str.rjust, cells, widths[1:]), status]).rstrip()
            for label, *cells, status in rows
        ]
        title = f"Standard errors and {100 * self.level:g}% intervals, from {source}"
        return "\n".join([title, *lines, *self.notes])

    __repr__ = __str__

    def _row(self, name: str, place: tuple[int, ...]) -> list[str]:
        label, status = str(self.labels[name][place]), str(self.status[name][place])
        estimate, error = self.estimates[name][place], self.standard_errors[name][place]
        if status != OK:
            return [label, f"{estimate if abs(estimate) > 1e-90 else 0:.4g}", "", "", "", status]
        # Enough digits to show the interval, however far the estimate is from 0.
        digits = int(np.clip(np.log10(abs(estimate) / error + 1) + 3, 4, 16)) if error else 4
        ends = (f"{side[name][place]:.{digits}g}" for side in (self.lower, self.upper))
        return [label, f"{estimate:.{digits}g}", f"{error:.3g}", *ends, ""]


def by_parameter(
    model: Any,
    chart: Chart,
    theta: np.ndarray,
    status: np.ndarray,
    root: np.ndarray,
    ends: np.ndarray,
    refits: Refits | None,
) -> dict[str, Any]:
    """From vectors of all entries to the fields that have the model's own names and shapes."""
    index = chart.entries.index
    index = model._as_attributes(index) if hasattr(model, "_as_attributes") else index

    def shaped(values: np.ndarray, padding: Any = 0.0) -> Values:
        return {name: np.where(at < 0, padding, values[..., at]) for name, at in index.items()}

    def known(values: np.ndarray, if_fixed: Any) -> Values:
        return shaped(np.select([status == OK, status == FIXED], [values, if_fixed], np.nan))

    labels = _labels(_places(chart.posed.family, chart.entries), index)
    words, at = (np.concatenate(list(each.values()), axis=None) for each in (labels, index))
    listed = (words != "") & (status[at] == OK)
    fields: dict[str, Any] = {
        "estimates": shaped(theta),
        "standard_errors": known(np.linalg.norm(root, axis=1), 0.0),
        "lower": known(ends[0], theta),
        "upper": known(ends[1], theta),
        "status": shaped(status, FIXED),
        "labels": labels,
        "covariance": root[at[listed]] @ root[at[listed]].T,
        "covariance_labels": words[listed].tolist(),
    }
    if refits is not None:
        fields["replicates"] = shaped(refits.thetas)
        fields["n_failed"], fields["n_degenerate"] = refits.n_failed, refits.n_degenerate
    return fields


def _labels(places: np.ndarray, index: Values) -> Values:
    labels = {}
    for name, at in index.items():
        entries, firsts = np.unique(at, return_index=True)
        words = np.full(at.size, "", object)
        for entry, first in zip(entries, firsts, strict=True):
            if entry >= 0 and places[entry] is not None:
                words[first] = f"{name}[{places[entry]}]"
        labels[name] = words.reshape(at.shape)
    return labels


def _places(family: Family, entries: Directions) -> np.ndarray:
    """For each entry, what goes between the brackets of its name; None if it needs no name."""
    owners = {
        prefix + name: (leaf, name) for prefix, leaf in leaves(family) for name in leaf.shapes(1)
    }
    places = np.full(len(entries.theta), None)
    for name, index in entries.index.items():
        leaf, own = owners.get(name, (None, ""))
        axes = [] if leaf is None else _last_axes(leaf, own)
        lead = index.ndim - len(axes)
        for place in np.ndindex(index.shape):
            words = [*place[:lead], *(axis[i] for axis, i in zip(axes, place[lead:], strict=True))]
            if isinstance(leaf, Categorical):
                if not leaf.real[place[-2:]]:
                    continue
                words[-1] = (leaf.categories or [])[place[-2]][place[-1]]
                words = words if leaf.d > 1 or words[-2] != 0 else [*words[:-2], words[-1]]
            if entries.original[index[place]] == index[place]:
                places[index[place]] = ", ".join(map(_printable, words))
    return places


def _last_axes(family: Family, name: str) -> list[Any]:
    """The names along the axes of a parameter that follow the component's."""
    tail, columns = family.shapes(1)[name][not family.is_shared(name) :], family.columns
    if isinstance(family, Regression) and name == "coefficients":
        return [columns, family.predictors]
    if normal_of(family) is not None or isinstance(family, Regression):
        return [columns] * len(tail)
    axes: list[Any] = [range(size) for size in tail]
    return [columns, *axes[1:]] if family.columnwise and columns else axes


def _printable(word: Any) -> str:
    return str(word) if str(word).isprintable() else repr(word)
