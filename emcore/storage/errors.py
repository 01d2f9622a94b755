"""What can go wrong with a model's file, and the checks of what it holds."""

from collections.abc import Collection
from typing import Any

import numpy as np


class ModelFileError(ValueError):
    """The file is damaged, foreign or too new, or needs something that `load` was not given."""


class Unstorable(TypeError):
    """The format has no form for a value."""


def unknown(what: str, name: Any) -> ModelFileError:
    return ModelFileError(
        f"it has the {what} {repr(name)[:80]}, which this release of emcore does not know. It may "
        "come from a newer one"
    )


def expect(value: Any, kind: Any, title: str) -> Any:
    if not isinstance(value, kind):
        raise ValueError(f"{title} cannot be of type {type(value).__name__}")
    return value


def entries(section: Any, known: Collection[str], title: str) -> dict[str, Any]:
    """An entry that is not understood could change results, so none is passed over."""
    for name in expect(section, dict, title):
        if name not in known:
            raise unknown(f"{title} entry", name)
    return section


def array(value: Any, shape: tuple[int, ...], title: str, kinds: str = "f") -> np.ndarray:
    """The kernels trust the arrays that they get, so nothing is converted or broadcast."""
    if not (
        isinstance(value, np.ndarray)
        and value.dtype.kind in kinds
        and (value.dtype.kind != "f" or (value.itemsize == 8 and np.isfinite(value).all()))
        and value.shape == shape
    ):
        raise ValueError(f"{title} is not an array of finite values with the shape {shape}")
    return np.ascontiguousarray(value)


def labels(value: Any, title: str) -> list[Any]:
    """Names of columns, or categories."""
    if len(set(expect(value, list, title))) < len(value):
        raise ValueError(f"{title} has the same name twice")
    return value
