"""A model's parameters under hmmlearn's names and letters, and in its shapes."""

from collections.abc import Iterable
from math import inf, prod
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError

from emcore.checks import MAX_STATES, as_floats, as_laws, check_setting
from emcore.families.base import Family
from emcore.families.contract import Values
from emcore.report.summarized import Summarized


class Slot(NamedTuple):
    #: What hmmlearn calls the parameter, and what `emcore.HMM` does.
    attribute: str
    name: str
    #: Whether each row sums to 1.
    is_law: bool = False


MOVES = {"s": Slot("startprob_", "start_probs", True), "t": Slot("transmat_", "transitions", True)}


class Derived:
    """A setting that, while it is None, reads as the model's `_derived_<name>()`.

    hmmlearn's `fit` overwrites such settings, which binds a refit or a clone to the old data.
    """

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, model: Any, owner: type | None = None) -> Any:
        if model is None:
            return self
        given = vars(model).get(self.name)
        return getattr(model, f"_derived_{self.name}")() if given is None else given

    def __set__(self, model: Any, value: Any) -> None:
        vars(model)[self.name] = value


class Parameters(Summarized, BaseEstimator):
    n_components: int
    n_features = Derived()
    #: By letter.
    _slots: dict[str, Slot]
    #: The letter of the parameter that tells the states apart. Its last axis has `n_features`.
    _main: str

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The settings, as they were given."""
        settings = super().get_params(deep)
        return settings | {name: value for name, value in vars(self).items() if name in settings}

    def __sklearn_is_fitted__(self) -> bool:
        return all(self._stored(letter) is not None for letter in self._slots)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _family(self, n_features: int) -> Family:
        raise NotImplementedError

    def _stored(self, letter: str) -> Any:
        """As it was assigned or fitted, or None."""
        return getattr(self, self._slots[letter].attribute, None)

    def _editable(self) -> Iterable[Any]:
        return map(self._stored, self._slots)

    def _store(self, letter: str, value: np.ndarray) -> None:
        slot = self._slots[letter]
        shape = self._law_shape(letter, value.shape[-1]) if slot.is_law else value.shape
        setattr(self, slot.attribute, value.reshape(shape))

    def _states(self) -> int:
        check_setting("n_components", self.n_components, Integral, 1)
        if self.n_components > MAX_STATES:
            raise ValueError(f"n_components is {self.n_components}, and the limit is {MAX_STATES}.")
        return int(self.n_components)

    def _leading_shape(self) -> tuple[int, ...]:
        """Of the main parameter, before the axis of features."""
        return (self._states(),)

    def _law_shape(self, letter: str, width: int) -> tuple[int, ...]:
        return (width,) if letter == "s" else (self._states(), width)

    def _derived_n_features(self) -> int | None:
        if (value := self._stored(self._main)) is None:
            return None
        try:
            shape, leading = np.shape(value), self._leading_shape()
        except ValueError:
            return 1  # The check of the parameter tells what is wrong.
        return max(1, shape[-1] if len(shape) > len(leading) else prod(shape) // prod(leading))

    def _given_n_features(self) -> int | None:
        given = vars(self).get("n_features")
        check_setting("n_features", given, Integral, 1, also=[None])
        return given

    def _require(self, letters: Iterable[str]) -> None:
        if missing := [self._slots[c].attribute for c in letters if self._stored(c) is None]:
            raise NotFittedError(
                f"This {type(self).__name__} instance is not fitted yet. Call 'fit' first, or "
                f"assign {', '.join(missing)}."
            )

    def _check(self) -> tuple[Family, Values]:
        """The family and all parameters, as `emcore.HMM` takes them."""
        self._require(self._slots)
        family = self._family(self._given_n_features() or self.n_features)
        return family, {slot.name: self._read(c, family) for c, slot in self._slots.items()}

    def _read(self, letter: str, family: Family) -> np.ndarray:
        (attribute, name, is_law), K = self._slots[letter], self._states()
        value = self._stored(letter)
        if not is_law:
            return family.check(name, value, K, attribute)
        if letter in MOVES:
            return as_laws(attribute, value, self._law_shape(letter, K))
        shape = family.shapes(K)[name]
        value = np.atleast_2d(value) if K == 1 else value
        return as_laws(attribute, value, (K, shape[-1])).reshape(shape)

    def _setting(self, name: str, shape: tuple[int, ...], least: float = -inf) -> np.ndarray:
        """One that NumPy broadcasts to `shape`, or else that has a value for each state."""
        given = getattr(self, name)
        value = as_floats(name, given, np.shape(given))
        if value.min() < least:
            raise ValueError(f"{name} must be at least {least:g}, but is {value.min():g}.")
        trials = [value]
        if value.ndim == 1 and shape:
            trials.append(value.reshape(-1, *[1] * (len(shape) - 1)))
        for trial in trials:
            try:
                return np.broadcast_to(trial, shape)
            except ValueError:
                continue
        raise ValueError(f"{name} has the shape {value.shape}, which does not fit {shape}.")
