"""A user's own E-step and M-step, as the driver wants them."""

from collections.abc import Callable
from copy import deepcopy
from math import isfinite
from numbers import Number
from typing import Any

import numpy as np

from emcore.em.protocols import Collapse, Model
from emcore.em.stats import Stats
from emcore.models import trees

#: What code raises at parameters that make no sense. LinAlgError is a ValueError.
NUMERICAL = (ArithmeticError, ValueError, AssertionError, RuntimeWarning)
#: Where weights, variances, probabilities and correlations end.
EDGES = (0.0, 1.0, -1.0)
#: A move this short across an edge is rounding. It is left out, so that it blocks no other.
ON_EDGE = 1e-12
SIGNATURES = {
    "expect": "expect(params, data) -> (log_likelihood, statistics)",
    "maximize": "maximize(statistics, params) -> params",
}


class Whole:
    """The executor for data that only the user's model understands: one batch, of weight 1."""

    total_weight = 1.0
    rounding = 1e-15

    def __init__(self, data: Any) -> None:
        self.data = data
        try:
            self.n_rows = len(data)
        except TypeError:
            self.n_rows = 1

    def total(self, expect: Callable[[Any, Any], Stats], params: Any) -> Stats:
        return expect(params, self.data)


class OwnModel(Model):
    """Checks what the user's methods return, and turns numerical failures into Collapse."""

    def __init__(self, model: Any) -> None:
        if isinstance(model, type):
            raise TypeError(f"The model is a class. Pass an instance: {model.__name__}().")
        for name, signature in SIGNATURES.items():
            if not callable(getattr(model, name, None)):
                raise TypeError(f"{type(model).__name__} needs a method {signature}.")
        self.model = model
        self.n_e_steps = 0
        self.has_vector = True
        self._first: dict[str, np.ndarray] = {}

    def begin(self, start: Any, data: Any, rng: np.random.Generator) -> Any:
        """A copy of `start`, or else the model's own choice."""
        if start is None:
            if not self.can_start:
                raise TypeError(
                    "There is nowhere to start. Pass start=..., or give "
                    f"{type(self.model).__name__} a method start(data, rng) -> params."
                )
            start = self._call("start", data, rng)
            if start is None:
                raise TypeError("start returned None. It must return the parameters.")
        self.has_vector = trees.is_flat(start)
        self._first = trees.arrays(start)
        if not self._is_valid(start):
            raise Collapse("is_valid refuses the start")
        return _copy(start)

    @property
    def can_start(self) -> bool:
        return callable(getattr(self.model, "start", None))

    def expect(self, params: Any, batch: Any) -> Stats:
        self.n_e_steps += 1
        result = self._call("expect", _copy(params), batch)
        if not (isinstance(result, tuple | list) and len(result) == 2):
            raise TypeError(
                f"expect returned {_describe(result)}, not a pair: {SIGNATURES['expect']}. "
                "Put several statistics in a tuple."
            )
        if not _is_scalar(result[0]) and _is_scalar(result[1]):
            raise TypeError(
                f"expect returned {_describe(result[0])} and then a number. The total "
                f"log-likelihood comes first: {SIGNATURES['expect']}."
            )
        return Stats(_total("the log-likelihood from expect", result[0]), 1.0, (result[1],))

    def maximize(self, stats: Stats, params: Any) -> Any:
        # The result is copied too, since it may be a buffer that the model fills again.
        updated = _copy(self._call("maximize", stats.arrays[0], _copy(params)))
        if updated is None:
            raise TypeError("maximize returned None. It must return the new parameters.")
        for path, values in trees.arrays(updated).items():
            if np.isnan(values).any():
                raise Collapse(f"maximize returned NaN in {path}")
        self.has_vector = self.has_vector and trees.is_flat(updated)
        if self.has_vector and (difference := trees.mismatch(params, updated)):
            raise TypeError(f"maximize must keep the shape of the parameters, but {difference}.")
        if not self._is_valid(updated):
            raise Collapse("is_valid refuses what maximize returned")
        return updated

    def log_prior(self, params: Any) -> float:
        if not hasattr(self.model, "log_prior"):
            return 0.0
        return _total("log_prior", self._call("log_prior", _copy(params)))

    def flatten(self, params: Any) -> np.ndarray:
        return trees.flatten(params)

    def unflatten(self, vector: np.ndarray, near: Any) -> Any | None:
        """The likelihood may be finite, and higher, beyond a constraint that nobody declared.

        So the common ones are assumed wherever `near` meets them. Only EM itself may break them.
        """
        if not np.isfinite(vector).all():
            return None
        old = trees.flatten(near)
        for edge in EDGES:
            crossed = np.sign(vector - edge) != np.sign(old - edge)
            if (np.abs(vector - old)[crossed] > ON_EDGE).any():
                return None
            vector = np.where(crossed, old, vector)
        params = trees.unflatten(vector, near)
        before = trees.arrays(near)
        for path, new in trees.arrays(params).items():
            if _leaves_simplex(before[path], new, self._first.get(path, new)):
                return None
            if _leaves_cone(before[path], new):
                return None
        try:
            return params if self._is_valid(params) else None
        except Collapse:
            return None

    def change(self, before: Any, after: Any) -> float:
        """In the parameters' own units, since no others are known."""
        if not self.has_vector:
            raise TypeError("param_tol needs parameters that are made of numbers and arrays.")
        return super().change(before, after)

    def _is_valid(self, params: Any) -> bool:
        if not hasattr(self.model, "is_valid"):
            return True
        return bool(np.all(self._call("is_valid", _copy(params))))

    def _call(self, name: str, *arguments: Any) -> Any:
        try:
            # Results are checked, which says more than NumPy's warnings would.
            with np.errstate(all="ignore"):
                return getattr(self.model, name)(*arguments)
        except NUMERICAL as error:
            raise Collapse(f"{name} raised {type(error).__name__}: {error}") from error


def _copy(params: Any) -> Any:
    """Lets the user's code change parameters in place."""
    try:
        return deepcopy(params)
    except (TypeError, RuntimeError):
        return params


def _is_scalar(value: Any) -> bool:
    return isinstance(value, Number) or getattr(value, "shape", None) in ((), (1,), (1, 1))


def _describe(value: Any) -> str:
    if getattr(value, "shape", ()):
        return f"an array of shape {tuple(value.shape)}"
    if isinstance(value, tuple | list):
        return f"{len(value)} values"
    return "None" if value is None else f"a {type(value).__name__}"


def _total(name: str, value: Any) -> float:
    if not _is_scalar(value):
        raise TypeError(
            f"Expected one number as {name}, but got {_describe(value)}. Return the sum."
        )
    number = np.asarray(value).item()
    if isinstance(number, complex) or not isfinite(number):
        raise Collapse(f"{name} is {number}")
    return float(number)


def _leaves_simplex(old: np.ndarray, new: np.ndarray, first: np.ndarray) -> bool:
    """Whether shares that left room for an implied last one, now or at `first`, exceed 1."""
    if old.ndim == 0 or (old < 0).any():
        return False
    had_room = np.minimum(old.sum(-1), first.sum(-1)) < 1 - 1e-6
    return bool((had_room & (old.sum(-1) <= 1 + ON_EDGE) & (new.sum(-1) > 1 + ON_EDGE)).any())


def _leaves_cone(old: np.ndarray, new: np.ndarray) -> bool:
    """Whether symmetric positive definite matrices no longer are."""
    if old.ndim < 2 or old.shape[-1] != old.shape[-2] or old.dtype.char not in "fd":
        return False
    symmetric = np.allclose(old, old.swapaxes(-1, -2), atol=1e-12 * np.abs(old).max(initial=0))
    return symmetric and _is_definite(old) and not _is_definite(new)


def _is_definite(matrices: np.ndarray) -> bool:
    try:
        np.linalg.cholesky(matrices)
    except np.linalg.LinAlgError:
        return False
    return True
