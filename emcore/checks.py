"""Checks of the numbers and settings that users give. It needs only NumPy."""

from collections.abc import Collection, Sequence
from math import inf, isfinite
from numbers import Integral, Real
from typing import Any

import numpy as np

#: What the kernels read in place, in any layout.
DTYPES = tuple(np.dtype(code) for code in ("f8", "f4", "i8", "i4", "i2", "u2", "u1"))
#: Of a hidden Markov chain. Each thread sums the square of this many vectors.
MAX_STATES = 2048


def name_column(names: Sequence[object] | None, j: int) -> str:
    return f"column {j}" if names is None else f"column {names[j]!r}"


def column_names(reference: Any) -> list[str]:
    """Those in a family's setting, which may also be None or a number."""
    if isinstance(reference, str):
        return [reference]
    return list(reference) if isinstance(reference, list | tuple) else []


def check_reference(name: str, reference: Any, keyword: str) -> Any:
    """A setting that names columns, whose values could instead be passed as `keyword`."""
    names = column_names(reference)
    if reference is not None and not (names and all(isinstance(one, str) for one in names)):
        raise ValueError(
            f"{name} must be the name of a column, or a list of names. To give the values "
            f"themselves, pass them as {keyword}= along with X."
        )
    return reference


def as_floats(name: str, value: Any, shape: tuple[int, ...], copy: bool = True) -> np.ndarray:
    """A finite, contiguous float64 array of the given shape."""
    try:
        array = np.asarray(value)
        if array.dtype.kind not in "biufO" or np.ma.is_masked(value):
            raise ValueError(
                f"it holds {'masked' if array.dtype.kind in 'biuf' else array.dtype} values"
            )
        array = array.astype(np.float64, order="C", copy=copy or not array.flags.aligned)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be an array of real numbers: {error}.") from None
    if array.shape != shape:
        raise ValueError(f"{name} should have the shape {shape}, but has {array.shape}.")
    if not (isfinite(array.min()) and isfinite(array.max())):
        place = np.argwhere(~np.isfinite(array))[0].tolist()
        raise ValueError(f"{name}{place} is {array[tuple(place)]}; it must be finite.")
    return array.view(np.float64)


def as_shaped(name: str, value: Any, shape: tuple[int, ...]) -> np.ndarray:
    """`as_floats`, where axes of length 1 may be left out, and one number stands for all."""
    try:
        given = np.shape(value)
    except ValueError:
        given = shape
    if not given:
        return np.full(shape, as_floats(name, value, ()))
    if [n for n in given if n != 1] == [n for n in shape if n != 1]:
        return as_floats(name, value, given).reshape(shape)
    return as_floats(name, value, shape)


def _check_not_negative(name: str, values: np.ndarray) -> None:
    if values.min() < 0:
        i = np.argmax(values < 0)
        raise ValueError(f"{name}[{i}] is negative ({values[i]:g}).")


def as_weights(sample_weight: Any, n_rows: int, all_zero: bool = False) -> np.ndarray | None:
    if sample_weight is None:
        return None
    if isinstance(sample_weight, Real):
        sample_weight = np.full(n_rows, sample_weight)
    weights = as_floats("sample_weight", sample_weight, (n_rows,), copy=False)
    _check_not_negative("sample_weight", weights)
    largest = weights.max()
    if largest == 0:
        if all_zero:
            return weights
        raise ValueError("sample_weight is zero for every row; at least one must be non-zero.")
    if not 1e-100 < largest < 1e100:
        raise ValueError(f"The largest sample_weight is {largest:g}; scale it to 1e-100..1e100.")
    return weights


def as_proportions(name: str, value: Any, n_components: int) -> np.ndarray:
    weights = as_floats(name, value, (n_components,))
    _check_not_negative(name, weights)
    if abs(weights.sum() - 1) > 1e-6:
        raise ValueError(f"{name} should be normalized, but sums to {weights.sum():.7g}.")
    return weights / weights.sum()


def as_laws(name: str, value: Any, shape: tuple[int, ...]) -> np.ndarray:
    """Probabilities that sum to 1 along the last axis."""
    laws = as_floats(name, value, shape)
    if laws.min() < 0:
        place = np.argwhere(laws < 0)[0].tolist()
        raise ValueError(f"{name}{place} is negative ({laws[tuple(place)]:g}).")
    totals = laws.sum(axis=-1, keepdims=True)
    if (errors := np.abs(totals - 1)).max() > 1e-5:
        i = int(errors.argmax())
        own = name if laws.ndim == 1 else f"Row {i} of {name}"
        raise ValueError(f"{own} must sum to 1, but sums to {totals.flat[i]:.7g}.")
    return laws / totals


def as_bounds(lengths: Any, n_rows: int) -> np.ndarray:
    """Where each sequence begins, and where the last one ends."""
    if lengths is None:
        return np.array([0, n_rows], np.intp)
    if np.ndim(lengths) != 1 or not len(lengths):
        raise ValueError(
            f"lengths must list each sequence's rows, but has the shape {np.shape(lengths)}."
        )
    sizes = as_floats("lengths", lengths, (len(lengths),))
    if (bad := (sizes < 1) | (sizes != np.rint(sizes))).any():
        s = bad.argmax()
        hint = " Responses go in y=." if len(sizes) == n_rows else ""
        raise ValueError(f"lengths[{s}] is {sizes[s]:g}, but must be a whole number above 0.{hint}")
    if sizes.sum() != n_rows:
        raise ValueError(f"lengths add up to {sizes.sum():.0f}, but there are {n_rows} rows.")
    return np.append(0, sizes.cumsum()).astype(np.intp)


def check_setting(
    name: str, value: Any, kind: type | None = None, least: float = 0, also: Collection[Any] = ()
) -> None:
    """`value` must be a finite number of type `kind`, at least `least`, or one of `also`."""
    if value is None or isinstance(value, str):
        if value in also:
            return
    elif kind is not None and isinstance(value, kind) and least <= value < inf:  # type: ignore[operator]
        return
    allowed = [repr(choice) for choice in also]
    if kind is not None:
        allowed.insert(0, f"{'an integer' if kind is Integral else 'a number'} of at least {least}")
    raise ValueError(f"{name} must be {' or '.join(allowed)}, but is {value!r}.")


def check_flag(name: str, value: Any) -> None:
    if not isinstance(value, bool | np.bool_):
        raise ValueError(f"{name} must be True or False, but is {value!r}.")
