"""Sequences in the form they came in: rows with their lengths, a list of sequences, or text."""

from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
from scipy.sparse import issparse, vstack

from emcore.checks import as_bounds

#: A list of strings this short, each of which occurs this often on average, may well be labels.
LABEL_LENGTH, LABEL_REPEATS = 24, 3
#: The rows of a matrix this narrow may well be rows, and not sequences.
FEW_COLUMNS = 8


class Series(NamedTuple):
    """All the rows, one sequence after another."""

    rows: Any
    lengths: Any
    #: Whether they came as a list of sequences, as the results then do.
    listed: bool

    def bounds(self, n_rows: int) -> np.ndarray:
        return as_bounds(self.lengths, n_rows)

    def beside(self, name: str, values: Any) -> Any:
        """A value for each row, which may be listed as the sequences are."""
        if not (self.listed and isinstance(values, list | tuple) and values):
            return values
        if len(values) != len(self.lengths) or np.ndim(values[0]) == 0:
            return values
        for s in np.flatnonzero(_lengths(name, values) != self.lengths)[:1]:
            raise ValueError(
                f"{name}[{s}] has {len(values[s])} rows, but that sequence has {self.lengths[s]}."
            )
        return _joined(name, values)

    def split(self, values: Any) -> Any:
        """A result for each row, in the form of the input."""
        if not self.listed:
            return values
        stops = np.cumsum(self.lengths).tolist()
        pick = values.iloc if hasattr(values, "iloc") else values
        return list(map(pick.__getitem__, map(slice, [0, *stops], stops)))


def as_series(X: Any, lengths: Any, n_columns: int | None) -> Series:
    """`n_columns`: those of a row, if the model knows."""
    if not (isinstance(X, list | tuple) and X and _holds_sequences(X, lengths, n_columns)):
        return Series(X, lengths, False)
    if lengths is not None:
        raise ValueError("X is a list of sequences, which have their own lengths. Drop lengths=.")
    lengths = _lengths("X", X)
    if not lengths.all():
        raise ValueError(f"Sequence {lengths.argmin()} of X is empty. Drop it.")
    return Series(_joined("X", X), lengths, True)


def _holds_sequences(X: Any, lengths: Any, n_columns: int | None) -> bool:
    first = X[0]
    if isinstance(first, str | bytes):
        if lengths is not None or set(map(type, X)) - {str, bytes, np.str_}:
            return False
        longest = max(map(len, X))
        if 1 < longest <= LABEL_LENGTH and len(X) >= LABEL_REPEATS * len(set(X)):
            raise ValueError(
                f"X is a list of short strings that repeat, such as {first!r}. If each is one "
                "label, pass np.array(X). If each is a sequence of letters, pass ''.join(X) "
                "with lengths=."
            )
        return longest > 1
    if not isinstance(first, list | tuple | range):
        shape = getattr(first, "shape", ())
        if len(shape) == 1 and lengths is None and isinstance(first, np.ndarray):
            return not _are_rows(X, n_columns)
        return len(shape) > 1 or (len(shape) == 1 and lengths is None)
    if len(first) and np.ndim(first[0]):
        return True
    if lengths is not None:
        return False
    if (_lengths("X", X) != len(first)).any():
        return True
    if len(first) == 1 or n_columns is not None:
        return len(first) != 1 and n_columns == 1
    raise ValueError(
        f"X may be {len(X)} sequences of {len(first)} values, or one sequence of {len(X)} rows. "
        "For sequences, pass a list of arrays; for rows, pass np.array(X)."
    )


def _are_rows(arrays: Any, n_columns: int | None) -> bool:
    """Flat arrays are sequences of one column, unless the model has as many as they are long."""
    size, base = len(arrays[0]), arrays[0].base
    if (_lengths("X", arrays) != size).any():
        return False
    if n_columns is not None and n_columns > 1:
        return size == n_columns
    if size <= FEW_COLUMNS < len(arrays) and getattr(base, "shape", ()) == (len(arrays), size):
        raise ValueError(
            f"X lists the {len(arrays)} rows of one matrix. If they are one sequence, pass that "
            f"matrix. If each is a sequence, pass matrix.ravel() with lengths=."
        )
    return False


def _lengths(name: str, parts: Any) -> np.ndarray:
    try:
        if issparse(parts[0]):
            return np.array([part.shape[0] for part in parts])
        return np.fromiter(map(len, parts), np.intp, len(parts))
    except (TypeError, AttributeError):
        raise ValueError(f"{name} mixes sequences with other things.") from None


def _joined(name: str, parts: Any) -> Any:
    first = parts[0]
    if len(parts) == 1:
        return first
    try:
        if isinstance(first, str | bytes):
            return first[:0].join(parts)
        if issparse(first):
            return vstack(parts, "csr")
        if isinstance(first, list | tuple | range):
            return [row for part in parts for row in part]
        if isinstance(first, np.ndarray):
            masked = np.ma.MaskedArray in set(map(type, parts))
            return (np.ma if masked else np).concatenate(parts)
        return _joined_frames(parts)
    except (TypeError, ValueError) as error:
        raise ValueError(f"The sequences in {name} differ in kind or in columns: {error}") from None


def _joined_frames(parts: Any) -> Any:
    first = nw.from_native(parts[0], eager_only=True, allow_series=True, pass_through=True)
    if not isinstance(first, nw.DataFrame | nw.Series):
        return np.concatenate(parts)
    names = list(getattr(parts[0], "columns", ()))
    for s, part in enumerate(parts):
        if type(part) is not type(parts[0]) or list(getattr(part, "columns", ())) != names:
            raise ValueError(f"sequence {s} is not like the first.")
    library = nw.get_native_namespace(first)
    if first.implementation.is_polars() and names:
        return library.concat(parts, how="vertical_relaxed")
    return getattr(library, "concat", getattr(library, "concat_tables", np.concatenate))(parts)
