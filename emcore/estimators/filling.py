"""Imputed and sampled values, in the form that the user's data has."""

from collections.abc import Mapping
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from emcore.families.base import Family
from emcore.table import Table, find_columns


def impute(
    family: Family,
    components: Any,
    table: Table,
    posterior: np.ndarray,
    what: str,
    rng: np.random.Generator,
) -> Any:
    Y = family.outcomes(table)
    gaps = np.isnan(Y)
    if not gaps.any():
        filled = Y
    elif what == "draw":
        marks = rng.random((len(Y), 1))
        running = posterior.cumsum(axis=1)
        labels = (running[:, :-1] < marks * running[:, -1:]).sum(axis=1)
        filled = family.draw(table, Y, components, labels, rng)
    else:
        filled = family.expected(table, Y, components, posterior)[what == "variance"]
    filled = np.where(gaps, filled, 0 if what == "variance" else Y)

    target = (table.extra("y") if family.models_y else None) or table
    at = find_columns(family.columns or [], target.labels, target.title)
    if what == "variance":
        target = target.select([target.labels[j] for j in sorted(at)])
        return _replaced(target, dict(zip(np.argsort(np.argsort(at)), filled.T, strict=True)))
    labelled = [] if family.numeric.all() else family.decode(np.nan_to_num(filled))
    columns = {
        at[j]: filled[:, j] if family.numeric[j] else labelled[j]
        for j in np.flatnonzero(gaps.any(axis=0))
    }
    return _replaced(target, columns, [at[j] for j in np.flatnonzero(~family.numeric)])


def _replaced(table: Table, columns: Mapping[int, np.ndarray], labels: Any = ()) -> Any:
    """A copy of the source with some columns replaced. Those of `labels` keep their type."""
    source = table.source
    if not table.named:
        result = np.array(source, dtype=source.dtype if source.dtype.kind in "fOSUT" else float)
        for j, values in columns.items():
            result[:, j] = values
        return result[:, 0] if table.flat else result
    replacements = []
    for j, values in columns.items():
        old = source[:, int(j)]
        new = nw.new_series(old.name, _plain(values), backend=source.implementation)
        keeps_type = j in labels and old.dtype not in (nw.Object, nw.Unknown)
        replacements.append(_in_type_of(old, new) if keeps_type else new)
    result = source.with_columns(*replacements) if replacements else source.clone()
    return (result[:, 0] if table.flat else result).to_native()


def _in_type_of(old: nw.Series[Any], new: nw.Series[Any]) -> nw.Series[Any]:
    if old.implementation.is_pandas_like():
        # Its own type holds the order of the categories.
        native = new.to_native().astype(old.to_native().dtype)
        return nw.from_native(native, series_only=True) if not native.hasnans else new
    return new.cast(old.dtype)


def _plain(values: np.ndarray) -> Any:
    return values.tolist() if values.dtype.kind == "O" else values


def one_row(family: Family, cells: Mapping[int, Any]) -> Table:
    """A table of the family's columns, in which all but `cells` are missing."""
    row = np.full((1, family.d), None, object)
    for j, value in cells.items():
        row[0, j] = value
    table = Table(row, "values")
    table.labels = list(family.columns or ())
    return table


def as_output(columns: Mapping[Any, np.ndarray], backend: str | None) -> Any:
    """A data frame of that library, or else an array."""
    if backend is not None:
        values = {name: _plain(column) for name, column in columns.items()}
        return nw.from_dict(values, backend=backend).to_native()  # type: ignore[arg-type]
    return np.column_stack(list(columns.values()))
