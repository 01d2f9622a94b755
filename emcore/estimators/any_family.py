"""What models of any family share: its parameters as attributes, and the tables that it reads."""

from collections.abc import Iterable, Mapping
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.exceptions import NotFittedError

from emcore import _native
from emcore.checks import check_setting
from emcore.estimators import filling
from emcore.estimators.schema import Schema
from emcore.execute.memory import MemoryRows
from emcore.families.base import Family
from emcore.families.contract import Values
from emcore.table import Table

#: Attributes of a fit, which no parameter may hide.
TAKEN_NAMES = {
    "converged", "degenerate", "family", "feature_names_in", "history", "log_likelihood",
    "lower_bound", "lower_bounds", "n_e_steps", "n_features_in", "n_iter", "n_observations",
    "restarts", "stop_reason",
}  # fmt: skip


class AnyFamily:
    family: Family
    n_threads: int | None
    #: The model's parameters beside the family's.
    _own_names: tuple[str, ...]
    _schema: Schema | None = None

    @property
    def params_(self) -> Values:
        self._check_fitted()
        names = (*self._own_names, *self.family_.shapes(1))
        return {name: getattr(self, f"{name}_") for name in names}

    @property
    def categories_(self) -> dict[Any, list[Any]]:
        """Of each categorical column, in the order of its probabilities."""
        self._check_fitted()
        return self.family_.categories_by_column()

    def __sklearn_is_fitted__(self) -> bool:
        return "family_" in vars(self)

    def _editable(self) -> Iterable[Any]:
        return self.params_.values()

    def _check_fitted(self) -> None:
        if not self.__sklearn_is_fitted__():
            name = type(self).__name__
            raise NotFittedError(
                f"This {name} instance is not fitted yet. Call 'fit' first, or use "
                f"{name}.from_parameters."
            )

    def _check_family(self) -> None:
        if not isinstance(self.family, Family):
            raise ValueError(
                f"family must be an instance, such as emcore.families.Poisson(), but is "
                f"{self.family!r}."
            )
        self.family.check_declarations()

    def _check_names(self, family: Family) -> None:
        for name in family.shapes(1):
            if name in TAKEN_NAMES or name in self._own_names or hasattr(type(self), f"{name}_"):
                raise ValueError(
                    f"{type(self).__name__} has its own {name}_. Rename that parameter of "
                    f"{family!r}."
                )

    def _inferred(self, params: Mapping[str, Any]) -> tuple[Family, Schema | None]:
        """The family that has these parameters, and its columns if it names them."""
        self._check_family()
        if not params:
            raise ValueError("Give the family's parameters by name, such as rates=[1, 5].")
        family = self.family.infer(params)
        self._check_names(family)
        for name in family.shapes(1).keys() - params.keys():
            raise ValueError(f"The parameter {name!r} is missing.")
        labels = list(dict.fromkeys(family.inputs() + (family.columns or []) + family.references()))
        named = family.picks_columns and any(isinstance(label, str) for label in labels)
        return family, Schema(labels, True) if named else None

    def _publish(self, family: Family, values: Values, schema: Schema | None) -> None:
        for name in self.params_ if self.__sklearn_is_fitted__() else ():
            delattr(self, f"{name}_")
        self.family_ = family
        for name, value in values.items():
            setattr(self, f"{name}_", np.array(value))
        self._schema = schema
        self.__dict__.pop("feature_names_in_", None)
        if schema is not None:
            self.n_features_in_ = len(schema.labels)
            if all(isinstance(label, str) for label in schema.labels):
                self.feature_names_in_ = np.array(schema.labels, object)

    def _matched(self, X: Any, y: Any, per_row: Mapping[str, Any]) -> Table:
        self._check_fitted()
        table = self._table(self.family_, X, y, per_row)
        if self._schema is not None:
            self._schema.match(table, self.family_)
        return table

    def _table(self, family: Family, X: Any, y: Any, per_row: Mapping[str, Any]) -> Table:
        check_setting("n_threads", self.n_threads, Integral, 1, also=[None])
        for name, value in per_row.items():
            if name not in family.extras and value is not None:
                hint = " Name the column in its part." if family.picks_columns else ""
                raise TypeError(f"{family!r} takes no {name}=.{hint}")
        extras = {"y": y if family.models_y else None, **per_row}
        return Table(X, "X", _native.thread_count(self.n_threads), extras)

    def _read(self, family: Family, table: Table) -> tuple[Family, MemoryRows]:
        if not (table.n_rows and table.labels):
            raise ValueError(f"X has {table.n_rows} rows and {len(table.labels)} columns.")
        family, values, base = family.read(table)
        names = family.columns if values.shape[1] == family.d else None
        return family, MemoryRows(values, table.weights, names, table.n_threads, base=base)

    def _inputs(self, n_samples: int | None, X: Any, per_row: Mapping[str, Any]) -> Table:
        """What the rows of a sample need before they are drawn: predictors and trials."""
        self._check_fitted()
        family = self.family_
        check_setting("n_samples", n_samples, Integral, 1, also=[None])
        n = n_samples or (np.shape(per_row.get("trials", 1)) or (1,))[0]
        table = self._table(family, np.empty((n, 0)) if X is None else X, None, per_row)
        self._layout.match_inputs(table, family)
        if n_samples not in (None, table.n_rows):
            raise ValueError(f"n_samples is {n_samples}, but X has {table.n_rows} rows.")
        return table

    def _drawn(
        self, table: Table, components: Any, labels: np.ndarray, rng: np.random.Generator
    ) -> Any:
        family = self.family_
        blank = np.full((table.n_rows, family.d), np.nan)
        drawn = family.draw(table, blank, components, labels, rng)
        if np.isnan(drawn).any():
            row = np.isnan(drawn).any(axis=1).argmax()
            raise ValueError(f"Row {row} cannot be drawn: a predictor or its trials are missing.")
        return self._as_rows(family.decode(drawn))

    def _as_rows(self, values: list[np.ndarray]) -> Any:
        """The family's columns, in the form of the fitted rows."""
        family, schema = self.family_, self._layout
        names = family.columns or list(range(len(values)))
        columns = dict(zip(names, values, strict=True))
        if family.models_y:
            return filling.as_output(columns, None)[:, 0 if family.d == 1 else slice(None)]
        order = [name for name in schema.labels if name in columns] or names
        return filling.as_output({name: columns[name] for name in order}, schema.backend)

    @property
    def _layout(self) -> Schema:
        return self._schema or Schema(self.family_.columns or [], self.family_.picks_columns)
