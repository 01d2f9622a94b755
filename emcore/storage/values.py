"""Python values as JSON. What JSON lacks is an object with one key, which begins with "$"."""

from collections.abc import Mapping
from math import isfinite
from typing import Any

import numpy as np

from emcore.storage import archive, scalars
from emcore.storage.errors import Unstorable, expect, unknown

COLLECTIONS = {"tuple": tuple, "set": set, "frozenset": frozenset}


def pack(value: Any, arrays: dict[str, np.ndarray], place: str) -> Any:
    """Adds to `arrays` those that it names. Errors call the value `place`."""
    kind = type(value)
    if value is None or kind in (bool, int, str) or (kind is float and isfinite(value)):
        return value
    if kind in (list, range):
        return [pack(item, arrays, f"{place}[{i}]") for i, item in enumerate(value)]
    if kind in COLLECTIONS.values():
        items = list(value) if kind is tuple else sorted(value, key=repr)
        return {f"${kind.__name__}": pack(items, arrays, place)}
    if isinstance(value, Mapping):
        if all(type(key) is str and not key.startswith("$") for key in value):
            return {key: pack(item, arrays, f"{place}.{key}") for key, item in value.items()}
        return {"$dict": pack([list(pair) for pair in value.items()], arrays, place)}
    if tag := scalars.tag_of(value):
        try:
            parts = scalars.FORMS[tag].split(value)
        except Unstorable as error:
            raise Unstorable(f"{place} {error}") from None
        return {f"${tag}": pack(parts, arrays, place)}
    # Settings take a series or a frame for its numbers alone.
    if hasattr(kind, "__array__") and not np.ma.is_masked(value):
        cells = np.asarray(value)
        if cells.dtype.kind in archive.KINDS:
            name = f"arrays/{len(arrays)}.npy"
            arrays[name] = cells
            return {"$array": name}
        if cells.dtype.kind in "OT":
            return {"$objects": [list(cells.shape), pack(cells.ravel().tolist(), arrays, place)]}
    raise Unstorable(f"{place} is of type {kind.__name__}")


def unpack(node: Any, arrays: dict[str, np.ndarray]) -> Any:
    """Takes out of `arrays` those that it uses, so that none can stand for many."""
    if isinstance(node, list):
        return [unpack(item, arrays) for item in node]
    if not isinstance(node, dict):
        return node
    if not any(key.startswith("$") for key in node):
        return {key: unpack(item, arrays) for key, item in node.items()}
    ((key, content),) = node.items()
    tag = key[1:]
    if tag == "array":
        return arrays.pop(content)
    parts = unpack(expect(content, list, key), arrays)
    if tag in COLLECTIONS:
        return COLLECTIONS[tag](parts)
    if tag == "dict":
        return dict(parts)
    if tag == "objects":
        shape, cells = parts
        if not cells and np.prod([n or 1 for n in shape], dtype=float) > archive.MAX_EMPTY:
            raise ValueError(f"an array of the shape {shape} has no cells")
        return np.fromiter(expect(cells, list, key), object).reshape(shape)
    if tag not in scalars.FORMS:
        raise unknown("type of value", key)
    return scalars.FORMS[tag].join(*parts)


def is_storable(value: Any) -> bool:
    try:
        pack(value, {}, "")
    except (Unstorable, RecursionError):
        return False
    return True


def same(first: Any, second: Any) -> bool:
    """Whether two values would be stored alike."""

    def stored(value: Any) -> Any:
        arrays: dict[str, np.ndarray] = {}
        return pack(value, arrays, ""), [(a.dtype, a.shape, a.tobytes()) for a in arrays.values()]

    return is_storable(first) and is_storable(second) and stored(first) == stored(second)
