"""Users' data in the form it came in: an array, lists, a data frame or a sparse matrix."""

from collections.abc import Mapping, Sequence
from copy import copy
from functools import cached_property
from numbers import Integral
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from narwhals.exceptions import DuplicateError
from scipy.sparse import issparse
from sklearn.utils import check_array

from emcore.checks import DTYPES, column_names, name_column


class Table:
    """Columns that a family can pick from, and read as numbers or as labels.

    `extras` are the arrays that came with the rows, such as `y` and `trials`.
    """

    def __init__(
        self, X: Any, title: str = "X", n_threads: int = 1, extras: Mapping[str, Any] | None = None
    ) -> None:
        series = False
        #: If it is one column of ASCII symbols that came as a string: those.
        self.letters: bytes | None = None
        if isinstance(X, str | bytes) and X.isascii():
            self.letters = X.encode() if isinstance(X, str) else X
            X = np.frombuffer(self.letters, "S1")
        elif isinstance(X, str | bytes):
            X = np.array(list(X), object)
        elif isinstance(X, list | tuple | range):
            X = _from_lists(X, title)
        elif not isinstance(X, np.ndarray) and not issparse(X):
            X = _wrapped(X, title)
            if series := isinstance(X, nw.Series):
                X = (X.alias(title) if X.name is None else X).to_frame()
            elif not isinstance(X, nw.DataFrame) and not (X := np.asarray(X)).ndim:
                raise ValueError(
                    f"{title} must be an array, a list, a series or a data frame in memory, not "
                    f"{type(X.item()).__name__}."
                )
        #: Whether it came as one column with no second axis.
        self.flat = series or len(X.shape) == 1
        self.source: Any = X.reshape(-1, 1) if len(X.shape) == 1 else X
        if len(self.source.shape) != 2:
            raise ValueError(f"{title} must have rows and columns, but its shape is {X.shape}.")
        self.n_rows: int = self.source.shape[0]
        self.named = isinstance(X, nw.DataFrame)
        #: What errors and `select` call each column: its name, or else its position.
        self.labels: list[Any] = list(X.columns if self.named else range(self.source.shape[1]))
        self.title, self.n_threads, self.sparse = title, n_threads, issparse(X)
        self.whole = self
        #: Columns that have been drawn, and stand in for the table's own.
        self.drawn: dict[Any, np.ndarray] = {}
        self.weights: np.ndarray | None = None
        self.extras = {name: value for name, value in (extras or {}).items() if value is not None}

    def select(self, keys: Sequence[Any]) -> "Table":
        """Columns of the whole table, by label or else by position."""
        whole = self.whole
        if whole.drawn and not whole.drawn.keys().isdisjoint(keys):
            each = [
                whole.drawn[k] if k in whole.drawn else whole.select([k]).numbers() for k in keys
            ]
            return Table(np.column_stack(each), whole.title)
        at = find_columns(keys, whole.labels, whole.title)
        if at == list(range(len(whole.labels))):
            return whole
        if whole.sparse:
            raise ValueError("Columns cannot be picked from a sparse matrix. Use X.toarray().")
        part = copy(whole)
        adjacent = at and not self.named and at == list(range(at[0], at[-1] + 1))
        part.source = whole.source[:, slice(at[0], at[-1] + 1) if adjacent else at]
        part.labels = [whole.labels[j] for j in at]
        return part

    def take(self, rows: np.ndarray) -> "Table":
        """Some rows of a whole table, with their extras."""
        part = copy(self)
        part.source, part.n_rows, part.whole = self.source[rows, :], len(rows), part
        vars(part).pop("_extra_arrays", None)
        if self.letters is not None:
            part.letters = part.source.tobytes()
        part.extras = {
            name: value if np.isscalar(value) else value[rows]
            for name, value in self._extra_arrays.items()
        }
        return part

    @cached_property
    def _extra_arrays(self) -> dict[str, Any]:
        arrays = {name: self.extra(name) for name, v in self.extras.items() if not np.isscalar(v)}
        return self.extras | {name: table.numbers() for name, table in arrays.items() if table}

    def with_drawn(self, columns: Mapping[Any, np.ndarray]) -> "Table":
        table = copy(self.whole)
        table.whole, table.drawn = table, {**self.drawn, **columns}
        return table

    def without(self, *references: Any) -> "Table":
        """Without the columns that a family's settings name."""
        named = [name for reference in references for name in column_names(reference)]
        kept = [label for label in self.labels if label not in named]
        return self if len(kept) == len(self.labels) else self.select(kept)

    def extra(self, name: str, reference: Any = None) -> "Table | None":
        """The array that was passed as `name`, or else the columns that `reference` names."""
        if name not in self.extras:
            return self.select(column_names(reference)) if column_names(reference) else None
        if column_names(reference):
            raise ValueError(f"{name}= was passed, but the family reads it from {reference!r}.")
        extra = Table(self.extras[name], name, self.n_threads)
        if extra.n_rows != self.n_rows:
            raise ValueError(f"{name} has {extra.n_rows} rows, but X has {self.n_rows}.")
        return extra

    def numbers(self) -> np.ndarray:
        """A matrix that the kernels can read, with NaN for whatever is missing."""
        if not self.labels:
            raise ValueError(f"{self.title} has no column left for the family to read.")
        if self.sparse:
            raise TypeError(
                f"{self.title} is sparse, and only the Multinomial family reads sparse data. Use "
                f"{self.title}.toarray()."
            )
        return as_matrix(self.source, 1, self.title, self.labels)[0]

    def is_numeric(self) -> bool:
        if self.named:
            return all(dtype.is_numeric() for dtype in self.source.schema.values())
        return self.source.dtype.kind in "iuf"

    def factorize(self, j: int) -> tuple[list[Any], np.ndarray]:
        """The distinct values of a column, sorted, and each row's index in them, or -1."""
        column = self.source[:, j]
        found, codes = _distinct(column if self.letters is None else column.astype("U1"))
        seen = [i for i, value in enumerate(found) if not _is_missing(value)]
        try:
            seen.sort(key=found.__getitem__)
        except TypeError:
            seen.sort(key=lambda i: repr(found[i]))
        # The last is for the code -1.
        ranks = np.full(len(found) + 1, -1)
        ranks[seen] = np.arange(len(seen))
        return [found[i] for i in seen], ranks[codes]

    def place(self, i: int, j: int) -> str:
        return f"row {i}, {name_column(self.labels, j)}"


def find_columns(keys: Sequence[Any], labels: Sequence[Any], title: str) -> list[int]:
    index = dict(zip(labels, range(len(labels)), strict=True))
    for key in keys:
        if isinstance(key, bool | np.bool_):
            raise ValueError("Columns are picked by name or position, not by a mask.")
        if key not in index and not (isinstance(key, Integral) and 0 <= int(key) < len(labels)):
            shown = ", ".join(map(repr, labels[:12])) + (", ..." if len(labels) > 12 else "")
            raise ValueError(f"{title} has no column {key!r}. It has {shown or 'none'}.")
    return [int(index.get(key, key)) for key in keys]


def as_matrix(
    X: Any, min_rows: int, title: str = "X", labels: Sequence[object] | None = None
) -> tuple[np.ndarray, Sequence[object] | None]:
    """Numbers and column names. `X` is not copied if the kernels can read it as it is."""
    names = None
    if not isinstance(X, np.ndarray):
        frame = _wrapped(X, title)
        if isinstance(frame, nw.DataFrame):
            names, X = frame.columns, _checked_frame(frame, title)
        elif isinstance(X, list | tuple):
            X = _from_lists(X, title)
    if isinstance(X, np.ndarray):
        X = _checked_cells(X, title, labels)
    if not (
        type(X) is np.ndarray
        and X.dtype in DTYPES
        and X.ndim == 2
        and X.shape[0] >= min_rows
        and X.shape[1] >= 1
    ):
        X = check_array(
            X,
            dtype=list(DTYPES),
            ensure_all_finite=False,
            ensure_min_samples=min_rows,
            input_name=title,
        )
    if not (X.flags.aligned and X.dtype.isnative):
        X = X.astype(X.dtype.newbyteorder("="))
    # An explicit byte order, as some file readers give, would hide the type from the kernels.
    return X.view(X.dtype.type), names


def _distinct(column: Any) -> tuple[list[Any], np.ndarray]:
    """The values of an array or a series, and each row's index in them, or -1 for a null."""
    if isinstance(column, nw.Series) and column.dtype not in (nw.Object, nw.Unknown):
        if column.implementation.is_pandas_like():
            codes, found = column.to_native().factorize()
            return found.tolist(), codes
        if column.dtype in (nw.String, nw.Categorical, nw.Enum) and column.null_count() < len(
            column
        ):
            found = column.drop_nulls().unique().cast(nw.String).to_list()
            codes = column.cast(nw.String).replace_strict(
                found, list(range(len(found))), return_dtype=nw.Int32
            )
            return found, codes.fill_null(-1).to_numpy()
        if column.dtype.is_numeric() and not column.null_count():
            column = column.to_numpy()
    if type(column) is np.ndarray and column.dtype.kind in "biufU":
        found, codes = np.unique(column, return_inverse=True)
        return found.tolist(), codes
    cells = column.to_list() if isinstance(column, nw.Series) else column.tolist()
    index = {cell: i for i, cell in enumerate(dict.fromkeys(cells))}
    return list(index), np.fromiter(map(index.__getitem__, cells), np.intp, len(cells))


def _wrapped(X: Any, title: str) -> Any:
    """As a frame or series of narwhals, if it is one."""
    try:
        return nw.from_native(X, eager_only=True, allow_series=True, pass_through=True)
    except DuplicateError as error:
        raise ValueError(f"{title} has columns of the same name. {error}") from None


def _is_missing(cell: Any) -> bool:
    # pandas' NA is neither equal nor unequal to itself.
    differs = cell != cell
    return cell is None or (
        bool(differs) if isinstance(differs, bool | np.bool_) else differs is cell
    )


def _from_lists(X: Sequence[Any], title: str) -> np.ndarray:
    try:
        values = np.asarray(X)
    except ValueError:
        lengths = [np.size(row) for row in X]
        i = next((i for i, n in enumerate(lengths) if n != lengths[0]), None)
        if i is None:
            raise
        raise ValueError(
            f"The rows of {title} differ in length: row 0 has {lengths[0]} values, "
            f"and row {i} has {lengths[i]}."
        ) from None
    # NumPy turns all cells into text if one is.
    return np.asarray(X, dtype=object) if values.dtype.kind in "SU" else values


def _checked_frame(frame: nw.DataFrame[Any], title: str) -> Any:
    loose = False
    for name, dtype in frame.schema.items():
        if dtype in (nw.Object, nw.Unknown):
            loose = True
        elif not (dtype.is_numeric() or dtype == nw.Boolean):
            kind = "text" if dtype == nw.String else f"{dtype.base_type().__name__} values"
            raise ValueError(
                f"{title} has {kind} in column {name!r}. Drop the column or convert it to numbers."
            )
    if not loose:
        return (
            _from_arrow(frame.to_native())
            if frame.implementation.is_pyarrow()
            else frame.to_native()
        )
    columns = [frame.get_column(name) for name in frame.columns]
    return np.hstack([_checked_cells(c.to_numpy()[:, None], title, [c.name]) for c in columns])


def _from_arrow(table: Any) -> Any:
    """In one copy. Its own conversion takes three, and ten times as long."""
    columns = [[part.to_numpy(zero_copy_only=False) for part in c.chunks] for c in table.columns]
    dtypes = {part.dtype for parts in columns for part in parts}
    if not dtypes or any(dtype.kind not in "iuf" for dtype in dtypes):
        return table
    X = np.empty(table.shape, np.result_type(*dtypes), order="F")
    for j, parts in enumerate(columns):
        np.concatenate(parts, out=X[:, j])
    return X


def _checked_cells(X: np.ndarray, title: str, names: Sequence[object] | None) -> np.ndarray:
    """Refuse what a plain conversion to float would accept, or report without its place."""
    if X.ndim != 2:
        return X
    if X.dtype.kind in "SUTMm":
        kind = "dates or durations" if X.dtype.kind in "Mm" else "text"
        raise ValueError(f"{title} holds {kind} (dtype {X.dtype}). Convert it to numbers.")
    if np.ma.is_masked(X):
        X = np.where(np.ma.getmaskarray(X), np.nan, np.ma.getdata(X))
    if X.dtype.kind == "O":
        X = X.copy()
        for (i, j), cell in np.ndenumerate(X):
            if isinstance(cell, str | bytes):
                raise ValueError(
                    f"{title} has text ({cell[:40]!r}) in row {i}, {name_column(names, j)}. "
                    "Drop the column or convert it to numbers."
                )
            if _is_missing(cell):
                X[i, j] = np.nan
    return X.view(np.uint8) if X.dtype == np.bool_ else X
