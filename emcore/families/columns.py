"""A family's side that faces the user's table: its columns, and values for their gaps."""

from collections.abc import Mapping
from copy import copy, deepcopy
from inspect import signature
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from emcore.checks import column_names, name_column
from emcore.families.contract import EMPTY, Values
from emcore.families.reading import Support

if TYPE_CHECKING:
    from emcore.table import Table

#: For each array that may come beside X, the setting that names its columns instead.
SETTINGS = {"y": "response", "trials": "trials", "censored": "censored"}


class Columns:
    """The base of `Family`, which declares the first two of these."""

    support: Support
    columnwise: bool
    #: The columns that it models, once it has read a table.
    columns: list[Any] | None = None
    #: Whether it finds them by name, so that their order does not matter.
    picks_columns = False
    #: The arrays that it reads beside X.
    extras: tuple[str, ...] = ()
    #: Whether the columns that it models are those of `y`.
    models_y = False
    #: Whether the table that it has read has censored values.
    is_censored = False

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Its settings, as scikit-learn asks for them."""
        settings = signature(type(self)).parameters.values()
        names = [setting.name for setting in settings if setting.kind != setting.VAR_KEYWORD]
        return {name: getattr(self, name) for name in names if hasattr(self, name)}

    def set_params(self, **settings: Any) -> Self:
        self.__dict__ = vars(type(self)(**self.get_params() | settings))
        return self

    def __sklearn_clone__(self) -> Self:
        return deepcopy(self)

    def __repr__(self) -> str:
        defaults = signature(type(self)).parameters
        # By their text, since a copy that was loaded or unpickled has other objects.
        shown = {name: repr(value) for name, value in self.get_params().items()}
        given = [f"{n}={text}" for n, text in shown.items() if text != repr(defaults[n].default)]
        return f"{type(self).__name__}({', '.join(given)})"

    def using(self, **attributes: Any) -> Self:
        """A copy with other attributes."""
        changed = copy(self)
        vars(changed).update(attributes)
        return changed

    @property
    def d(self) -> int:
        return len(self.columns or ())

    def seeing(self, table: "Table", **attributes: Any) -> Self:
        """A copy that models the columns of `table`."""
        if self.columns is not None and len(table.labels) != self.d:
            raise ValueError(
                f"{table.title} has {len(table.labels)} columns for {self!r}, which has "
                f"parameters for {self.d}."
            )
        return self.using(columns=table.labels, **attributes)

    def sample(self, params: Any, k: int, n: int, rng: np.random.Generator) -> np.ndarray:
        """`n` rows from component `k`."""
        raise self._lacks("sample")

    def outcomes(self, table: "Table") -> np.ndarray:
        """The columns that it models, as numbers. `table` is a whole one that it has read."""
        return table.select(self.columns or ()).numbers().astype(float, copy=False)

    def decode(self, Y: np.ndarray) -> list[np.ndarray]:
        """From numbers as in `outcomes`, with no gaps, to the user's columns."""
        return list((Y.astype(np.int64) if self.support.whole else Y).T)

    def moments(
        self, table: "Table", Y: np.ndarray, params: Any, k: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """The mean and variance of each gap in `Y` under component `k`, given its row."""
        raise self._lacks("moments")

    def expected(
        self, table: "Table", Y: np.ndarray, params: Any, posterior: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The same under the mixture, by pooling one component after another."""
        mean, scatter, total = np.zeros(Y.shape), np.zeros(Y.shape), np.full((len(Y), 1), EMPTY)
        for k, weights in enumerate(posterior.T[:, :, None]):
            own, variance = self.moments(table, Y, params, k)
            with np.errstate(invalid="ignore"):
                gap, share = own - mean, weights / (total + weights)
                scatter += np.where(weights > 0, weights * variance + share * total * gap * gap, 0)
                mean += np.where(weights > 0, share * gap, 0)
            total += weights
        return mean, scatter / total

    def draw(
        self, table: "Table", Y: np.ndarray, params: Any, labels: np.ndarray, rng: Any
    ) -> np.ndarray:
        """A value for each gap in `Y`, from its row's component and given its row."""
        if not self.columnwise and self.d > 1 and not np.isnan(Y).all():
            raise self._lacks("draw")
        counts = np.bincount(labels)
        groups = [self.sample(params, k, n, rng) for k, n in enumerate(counts.tolist()) if n]
        drawn = np.empty((len(Y), np.size(groups[0]) // len(groups[0])))
        # A stable sort of small integers takes linear time.
        order = np.argsort(labels.astype(np.min_scalar_type(len(counts))), kind="stable")
        drawn[order] = np.concatenate(groups).reshape(drawn.shape)
        return drawn

    def reduce(self, params: Any, kept: list[int], row: np.ndarray) -> tuple[Any, Values]:
        """The family and parameters of some columns, given the cells of `row` that are not NaN."""
        if not self.columnwise:
            raise ValueError(f"{self!r} has no marginal or conditional distributions.")
        return self.keeping(kept), {name: value[:, kept] for name, value in params.items()}

    def keeping(self, kept: list[int], **attributes: Any) -> Self:
        columns = [(self.columns or [])[j] for j in kept]
        for setting in ("trials", "censored"):
            names = getattr(self, setting, None)
            if isinstance(names, list | tuple) and len(names) == self.d:
                attributes[setting] = [names[j] for j in kept]
        return self.using(columns=columns, held={}, prior={}, **attributes)

    def renamed(self, names: Mapping[Any, Any]) -> Self:
        return self.using(columns=[names[column] for column in self.columns or ()])

    def with_keys(self, keys: list[Any]) -> Self:
        """A copy for the columns that a Product gives it, before it has read any."""
        return self.using(columns=[key for key in keys if key not in self.references()])

    def references(self, *extras: str) -> list[str]:
        """The columns that its settings name, to stand for these extras or for any."""
        settings = [SETTINGS[name] for name in extras or SETTINGS if name in self.extras]
        return [name for own in settings for name in column_names(getattr(self, own, None))]

    def inputs(self) -> list[Any]:
        """The columns that a row needs before it can be drawn."""
        return self.references("trials")

    def categories_by_column(self) -> dict[Any, list[Any]]:
        return {}

    @property
    def numeric(self) -> np.ndarray:
        """For each column, whether it holds quantities, and not labels."""
        return np.ones(self.d, bool)

    def counted(self, table: "Table", Y: np.ndarray) -> np.ndarray:
        """The cells of `Y` that enter the likelihood."""
        return ~np.isnan(Y)

    def ranges(self, Y: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For uniform noise: each column's least and largest value, and whether it is whole."""
        low, high = np.fmin.reduce(Y), np.fmax.reduce(Y)
        if not self.support.whole and not (high > low).all():
            column = name_column(self.columns, int(np.argmin(high > low)))
            raise ValueError(f"X is constant in {column}, so noise has no range there.")
        return low, high, np.full(len(low), self.support.whole)

    def _lacks(self, method: str) -> NotImplementedError:
        return NotImplementedError(f"{type(self).__name__} needs a method {method!r} for this.")
