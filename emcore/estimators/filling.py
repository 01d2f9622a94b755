"""Imputed and sampled values, in the form that the user's data has."""

from collections.abc import Mapping
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from emcore.families.base import Family
from emcore.table import Table, find_columns

#: Imputed at a time, so that the work stays in cache.
CHUNK_CELLS = 1 << 16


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
    filled = np.zeros(Y.shape) if what == "variance" else Y.copy()
    needy = np.flatnonzero(np.einsum("ij->i", gaps))
    step = max(256, CHUNK_CELLS // Y.shape[1])
    for start in range(0, len(needy), step):
        rows = needy[start : start + step]
        part, own, shares = table.take(rows), Y[rows], posterior[rows]
        if what == "draw":
            running = shares.cumsum(axis=1)
            labels = (running[:, :-1] < rng.random((len(rows), 1)) * running[:, -1:]).sum(axis=1)
            values = family.draw(part, own, components, labels, rng)
        else:
            values = family.expected(part, own, components, shares)[what == "variance"]
        filled[rows] = np.where(gaps[rows], values, 0 if what == "variance" else own)

    target = (table.extra("y") if family.models_y else None) or table
    at = find_columns(family.columns or [], target.labels, target.title)
    if what == "variance":
        if not target.named:
            ordered = filled[:, np.argsort(at)]
            return ordered[:, 0] if target.flat else ordered
        target = target.select([target.labels[j] for j in sorted(at)])
        return replaced(target, dict(zip(np.argsort(np.argsort(at)), filled.T, strict=True)))
    labelled = [] if family.numeric.all() else family.decode(np.nan_to_num(filled))
    columns = {
        at[j]: filled[:, j] if family.numeric[j] else labelled[j]
        for j in np.flatnonzero(gaps.any(axis=0))
    }
    return replaced(target, columns, [at[j] for j in np.flatnonzero(~family.numeric)])


def replaced(table: Table, columns: Mapping[int, np.ndarray], labels: Any = ()) -> Any:
    """A copy of the source with some columns replaced. Those of `labels` keep their type."""
    source = table.source
    if not table.named:
        numbers = all(values.dtype.kind != "O" for values in columns.values())
        if source.dtype.kind in "biuf" and numbers:
            result = np.array(source, dtype=source.dtype if source.dtype.kind == "f" else float)
        else:
            result = np.array(source, dtype=object)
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
    """If that type can hold the new labels."""
    labels = set(new.unique().to_list())
    if old.implementation.is_pandas_like():
        # Its own type holds the order of the categories.
        dtype = old.to_native().dtype
        if labels <= set(getattr(dtype, "categories", old.drop_nulls().unique().to_list())):
            return nw.from_native(new.to_native().astype(dtype), series_only=True)
        return new
    known = getattr(old.dtype, "categories", None) or old.drop_nulls().unique().to_list()
    return new.cast(old.dtype) if labels <= set(known) else new


def _plain(values: np.ndarray) -> Any:
    return values.tolist() if values.dtype.kind == "O" else values


def one_row(family: Family, cells: list[Any], beside: Mapping[str, Any]) -> Table:
    """A table of the family's columns and those `beside` them. Unless told, none is censored."""
    columns = dict(zip(family.columns or (), cells, strict=True))
    columns |= dict.fromkeys(family.references("censored"), 0) | dict(beside)
    table = Table(np.fromiter(columns.values(), object)[None], "values")
    table.labels = list(columns)
    return table


def with_columns(X: Any, names: list[str]) -> Any:
    """A frame that lacks some of these columns gets them, with every value missing."""
    table = Table(X) if names else None
    if table is None or not table.named:
        return X
    blanks = [nw.lit(np.nan).alias(name) for name in names if name not in table.labels]
    return table.source.with_columns(*blanks).to_native() if blanks else X


def as_output(columns: Mapping[Any, np.ndarray], backend: str | None) -> Any:
    """A data frame of that library, or else an array."""
    if backend is not None:
        values = {name: _plain(column) for name, column in columns.items()}
        return nw.from_dict(values, backend=backend).to_native()  # type: ignore[arg-type]
    return np.column_stack(list(columns.values()))
