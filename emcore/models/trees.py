"""Parameters as users write them: numbers and arrays in tuples, lists, dicts and dataclasses."""

from collections.abc import Callable, Iterator
from copy import copy
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np


def _children(tree: Any) -> dict[Any, Any] | None:
    if isinstance(tree, dict):
        # The order in which a dict was written must not matter.
        return {key: tree[key] for key in sorted(tree, key=str)}
    if isinstance(tree, tuple | list):
        return dict(zip(getattr(tree, "_fields", range(len(tree))), tree, strict=True))
    if is_dataclass(tree) and not isinstance(tree, type):
        return {field.name: getattr(tree, field.name) for field in fields(tree)}
    return None


def leaves(tree: Any, path: str = "params") -> Iterator[tuple[str, Any]]:
    """Everything that is not a container, each with the expression that names it."""
    children = _children(tree)
    if children is None:
        yield path, tree
        return
    for key, child in children.items():
        indexed = isinstance(tree, dict) or isinstance(key, int)
        yield from leaves(child, f"{path}[{key!r}]" if indexed else f"{path}.{key}")


def _map(function: Callable[[Any], Any], tree: Any) -> Any:
    children = _children(tree)
    if children is None:
        return function(tree)
    mapped = {key: _map(function, child) for key, child in children.items()}
    if isinstance(tree, tuple | list):
        return getattr(tree, "_make", type(tree))(mapped.values())
    twin = copy(tree)
    for key, child in mapped.items():
        if isinstance(tree, dict):
            twin[key] = child
        else:
            # The dataclass may be frozen.
            object.__setattr__(twin, key, child)
    return twin


def is_numeric(leaf: Any) -> bool:
    plain = type(leaf) is np.ndarray or isinstance(leaf, int | float | np.generic)
    return plain and np.asarray(leaf).dtype.kind in "biuf"


def arrays(tree: Any) -> dict[str, np.ndarray]:
    """The numeric leaves, by name."""
    return {path: np.asarray(leaf) for path, leaf in leaves(tree) if is_numeric(leaf)}


def is_flat(tree: Any) -> bool:
    """Whether `flatten` captures all that can be estimated. Text and None are only labels."""
    kinds = {is_numeric(x) for _, x in leaves(tree) if not (x is None or isinstance(x, str))}
    return kinds == {True}


def flatten(tree: Any) -> np.ndarray:
    """An infinite entry, such as the log of a structural zero, counts as a constant 0."""
    vector = np.concatenate([a.ravel() for a in arrays(tree).values()], dtype=np.float64)
    vector[np.isinf(vector)] = 0
    return vector


def unflatten(vector: np.ndarray, like: Any) -> Any:
    """`like` with the entries of `vector`. Its integers and infinities stay as they are."""
    used = 0

    def fill(leaf: Any) -> Any:
        nonlocal used
        if not is_numeric(leaf):
            return leaf
        old = np.asarray(leaf)
        used += old.size
        if old.dtype.kind != "f":
            return leaf
        new = np.where(np.isinf(old), old, vector[used - old.size : used].reshape(old.shape))
        return new.astype(old.dtype) if isinstance(leaf, np.ndarray) else type(leaf)(new)

    return _map(fill, like)


def name_entry(tree: Any, index: int) -> str:
    """The expression for one entry of `flatten(tree)`."""
    for path, values in arrays(tree).items():
        if index < values.size:
            place = [int(i) for i in np.unravel_index(index, values.shape)]
            return f"{path}{place or ''}"
        index -= values.size
    raise IndexError(index)


def mismatch(before: Any, after: Any) -> str | None:
    """How the shapes of two trees differ, if they do. A list of numbers may become an array."""
    old, new = arrays(before), arrays(after)
    for path in old:
        if path in new and old[path].shape != new[path].shape:
            return f"{path} had the shape {old[path].shape}, and now has {new[path].shape}"
    n_old, n_new = (sum(a.size for a in side.values()) for side in (old, new))
    return None if n_old == n_new else f"they held {n_old} numbers, and now hold {n_new}"
