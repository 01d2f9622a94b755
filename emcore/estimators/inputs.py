"""The one place where users' data, weights and settings are checked."""

import re
from collections.abc import Collection, Sequence
from importlib import import_module
from math import inf, isfinite
from numbers import Integral, Real
from types import ModuleType
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from sklearn.utils import check_array, check_random_state

from emcore import _native
from emcore.execute.memory import DTYPES, MemoryRows
from emcore.execute.rows import Rows, name_column
from emcore.families.covariance import Structure

DLPACK_CUDA = 2


def as_rows(
    X: Any, sample_weight: Any, n_threads: int | None, device: Any = None, min_rows: int = 1
) -> Rows:
    """An executor over `X`, which is not copied if the kernels can read it as it is."""
    check_setting("n_threads", n_threads, Integral, 1, also=[None])
    if device is not None and not re.fullmatch(r"cpu|cuda(:\d{1,3})?", str(device)):
        raise ValueError(f"device must be None, 'cpu', 'cuda' or 'cuda:N', but is {device!r}.")
    if _on_gpu(sample_weight):
        sample_weight = _gpu().to_host(_gpu().as_tensor(sample_weight))
    if _on_gpu(X):
        X = _as_tensor(X, min_rows)
        if str(device) != "cpu":
            if str(device) not in ("None", "cuda", str(X.device)):
                raise ValueError(f"X is on {X.device}, but device is {device!r}.")
            weights = as_weights(sample_weight, len(X))
            return _gpu().DeviceRows(X, weights, None, X.device, tensors_out=True)
        X = _gpu().to_host(X)
    values, names = _as_matrix(X, min_rows)
    weights = as_weights(sample_weight, len(values))
    if str(device).startswith("cuda"):
        return _gpu().DeviceRows(values, weights, names, _gpu().find_device(str(device)))
    return MemoryRows(values, weights, names, _native.thread_count(n_threads))


def _gpu() -> ModuleType:
    try:
        return import_module("emcore.execute.gpu.rows")
    except ModuleNotFoundError as error:
        raise ImportError(
            f"The GPU path needs torch and triton, and {error.name} is not installed. Install the "
            """gpu extra (pip install ".[gpu]" in emcore's folder), or use the CPU."""
        ) from error


def _on_gpu(array: Any) -> bool:
    if array is None or isinstance(array, np.ndarray) or not hasattr(array, "__dlpack_device__"):
        return False
    return array.__dlpack_device__()[0] == DLPACK_CUDA


def _as_tensor(X: Any, min_rows: int) -> Any:
    X = _gpu().as_tensor(X)
    if X.ndim != 2 or X.shape[0] < min_rows or X.shape[1] < 1:
        raise ValueError(
            f"Expected a 2D array of at least {min_rows} rows and 1 column, but X has the shape "
            f"{tuple(X.shape)}."
        )
    if X.is_complex() or str(X.layout) != "torch.strided":
        raise ValueError(f"X must be dense and real, but is {X.layout} of {X.dtype}.")
    return X


def _as_matrix(X: Any, min_rows: int) -> tuple[np.ndarray, Sequence[object] | None]:
    names = None
    if not isinstance(X, np.ndarray):
        frame = nw.from_native(X, eager_only=True, pass_through=True)
        if isinstance(frame, nw.DataFrame):
            names = frame.columns
            _check_schema(frame)
        elif isinstance(X, list | tuple):
            X = _from_lists(X)
    if isinstance(X, np.ndarray):
        _check_cells(X, None)
        if X.dtype == np.bool_:
            X = X.view(np.uint8)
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
            input_name="X",
        )
    if not (X.flags.aligned and X.dtype.isnative):
        X = X.astype(X.dtype.newbyteorder("="))
    # An explicit byte order, as some file readers give, would hide the type from the kernels.
    return X.view(X.dtype.type), names


def _from_lists(X: Sequence[Any]) -> np.ndarray:
    try:
        values = np.asarray(X)
    except ValueError:
        lengths = [np.size(row) for row in X]
        i = next((i for i, n in enumerate(lengths) if n != lengths[0]), None)
        if i is None:
            raise
        raise ValueError(
            f"The rows of X differ in length: row 0 has {lengths[0]} values, "
            f"and row {i} has {lengths[i]}."
        ) from None
    # NumPy turns all cells into text if one is.
    return np.asarray(X, dtype=object) if values.dtype.kind in "SU" else values


def _check_schema(frame: nw.DataFrame[Any]) -> None:
    for name, dtype in frame.schema.items():
        if dtype in (nw.Object, nw.Unknown):
            _check_cells(frame.get_column(name).to_numpy()[:, None], [name])
        elif not (dtype.is_numeric() or dtype == nw.Boolean):
            kind = "text" if dtype == nw.String else f"{dtype.base_type().__name__} values"
            raise ValueError(
                f"X has {kind} in column {name!r}. Drop the column or convert it to numbers."
            )


def _check_cells(X: np.ndarray, names: Sequence[object] | None) -> None:
    """Refuse what a plain conversion to float would accept, or report without its place."""
    if X.ndim != 2:
        return
    if X.dtype.kind in "SUTMm":
        kind = "dates or durations" if X.dtype.kind in "Mm" else "text"
        raise ValueError(f"X holds {kind} (dtype {X.dtype}). Convert it to numbers.")
    if np.ma.is_masked(X):
        i, j = np.argwhere(np.ma.getmaskarray(X))[0]
        raise ValueError(
            f"X has a masked (missing) value in row {i}, column {j}. Drop or fill such rows first."
        )
    if X.dtype.kind == "O":
        for (i, j), cell in np.ndenumerate(X):
            if isinstance(cell, str | bytes):
                raise ValueError(
                    f"X has text ({cell[:40]!r}) in row {i}, {name_column(names, j)}. "
                    "Drop the column or convert it to numbers."
                )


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


def _check_not_negative(name: str, values: np.ndarray) -> None:
    if values.min() < 0:
        i = np.argmax(values < 0)
        raise ValueError(f"{name}[{i}] is negative ({values[i]:g}).")


def as_weights(sample_weight: Any, n_rows: int) -> np.ndarray | None:
    if sample_weight is None:
        return None
    if isinstance(sample_weight, Real):
        sample_weight = np.full(n_rows, sample_weight)
    weights = as_floats("sample_weight", sample_weight, (n_rows,), copy=False)
    _check_not_negative("sample_weight", weights)
    largest = weights.max()
    if largest == 0:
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


def as_positive_definite(
    name: str, value: Any, structure: Structure, n_components: int, d: int
) -> np.ndarray:
    """Covariances or precisions in the shape of `structure`."""
    values = as_floats(name, value, structure.shape(n_components, d))
    if structure.matrices:
        scale = np.sqrt(np.abs(structure.diagonals(values)))
        mirrored = values.swapaxes(-1, -2)
        uneven = np.abs(values - mirrored) > 1e-5 * scale[..., None] * scale[..., None, :]
        if uneven.any():
            place = np.argwhere(uneven)[0].tolist()
            raise ValueError(f"{name} should be symmetric, but is not at {place}.")
        values = (values + mirrored) / 2
    try:
        structure.factorize(values)
    except np.linalg.LinAlgError as error:
        raise ValueError(f"{name} is invalid: {error}.") from None
    return values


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


def as_generator(random_state: Any) -> np.random.Generator:
    """As in scikit-learn, an integer repeats, and None or a generator moves on with each use."""
    if isinstance(random_state, np.random.Generator):
        return random_state
    if isinstance(random_state, Integral):
        check_setting("random_state", random_state, Integral)
        return np.random.default_rng(int(random_state))
    if not (random_state is None or isinstance(random_state, np.random.RandomState)):
        raise ValueError(
            "random_state must be None, an integer, a RandomState or a Generator, "
            f"but is {random_state!r}."
        )
    return np.random.default_rng(check_random_state(random_state).randint(2**31 - 1, size=4))
