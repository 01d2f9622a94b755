"""From users' data, labels and seeds to executors and generators."""

import re
from importlib import import_module
from numbers import Integral
from types import ModuleType
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from emcore import _native
from emcore.checks import as_weights, check_setting
from emcore.execute.memory import MemoryRows
from emcore.execute.rows import Rows
from emcore.table import Table, as_matrix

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
    values, names = as_matrix(X, min_rows)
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


def as_labels(labels: Any, n_rows: int, n_components: int) -> np.ndarray | None:
    """Each row's component, or -1. None if none is known."""
    if labels is None:
        return None
    try:
        values = Table(labels, "labels").numbers()
    except ValueError as error:
        raise ValueError(f"{error} Labels are component numbers, with -1 for unknown.") from None
    if values.shape != (n_rows, 1):
        raise ValueError(f"labels should have the shape {(n_rows,)}, but has {np.shape(labels)}.")
    values = np.nan_to_num(values[:, 0], nan=-1)
    bad = (values < -1) | (values >= n_components) | (values != np.rint(values))
    if bad.any():
        i = int(bad.argmax())
        raise ValueError(
            f"labels[{i}] is {values[i]:g}, but must be a component from 0 to "
            f"{n_components - 1}, or -1 if unknown."
        )
    return values.astype(np.intp) if values.max() >= 0 else None


def with_known(predicted: np.ndarray, labels: Any) -> np.ndarray:
    known = as_labels(labels, len(predicted), np.iinfo(np.int32).max)
    return predicted if known is None else np.where(known >= 0, known, predicted)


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
