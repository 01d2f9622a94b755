"""How the checks report a broken rule, and see whether a method changed its arguments."""

import pickle
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

import numpy as np

from emcore.em.protocols import Collapse
from emcore.models import trees


def fail(rule: str, detail: str) -> NoReturn:
    raise AssertionError(f"The model breaks the rule {rule!r}: {detail.rstrip('.')}.")


@contextmanager
def blame(rule: str) -> Iterator[None]:
    """Numerical failures break `rule`."""
    try:
        with np.errstate(all="ignore"):
            yield
    except TypeError as error:
        fail("interface", str(error))
    except Collapse as error:
        fail("valid" if str(error).startswith("is_valid") else rule, str(error))


def call(name: str, method: Callable[..., Any], **arguments: Any) -> Any:
    """Calls `method`, and checks that it leaves its arguments alone."""
    before = {key: take_snapshot(value, key) for key, value in arguments.items()}
    result = method(*arguments.values())
    for key, value in arguments.items():
        if place := difference(before[key], take_snapshot(value, key)):
            fail("no mutation", f"{name} changed {place} in place")
    return result


def take_snapshot(tree: Any, name: str = "params") -> dict[str, Any]:
    snapshot: dict[str, Any] = {}
    for path, leaf in trees.leaves(tree, name):
        if trees.is_numeric(leaf):
            snapshot[path] = np.array(leaf, dtype=np.float64)
            continue
        try:
            snapshot[path] = pickle.dumps(leaf)
        except (pickle.PicklingError, TypeError, AttributeError):
            snapshot[path] = b""
    return snapshot


def difference(first: dict[str, Any], second: dict[str, Any]) -> str | None:
    """The first place where two snapshots differ by more than the order of a sum explains."""
    for path in first | second:
        a, b = first.get(path), second.get(path)
        if isinstance(a, np.ndarray) and isinstance(b, np.ndarray):
            slack = 1e-13 * np.abs(a[np.isfinite(a)]).max(initial=0)
            if a.shape != b.shape or not np.allclose(a, b, 0, slack, equal_nan=True):
                return path
        elif type(a) is not type(b) or a != b:
            return path
    return None
