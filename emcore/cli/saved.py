"""A saved model, and the columns that it needs of a file."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

import emcore
from emcore.cli import columns
from emcore.cli.sheet import Cells, Sheet
from emcore.families.base import Family
from emcore.report.view import view_of
from emcore.table import Table


class Saved(NamedTuple):
    model: Any
    family: Family
    is_chain: bool

    @property
    def unit(self) -> str:
        return "state" if self.is_chain else "component"

    @property
    def labels(self) -> list[Any]:
        """The columns that it reads, in the fitted order. They are positions if it has no names."""
        family = self.family
        read = list(dict.fromkeys(family.inputs() + (family.columns or []) + family.references()))
        schema = getattr(self.model, "_schema", None)
        return [label for label in schema.labels if label in read] if schema else read

    @property
    def takes_flags(self) -> bool:
        """Whether true and false are values of its."""
        return type(self.family) is emcore.families.Bernoulli

    def check_self_contained(self) -> None:
        if self.family.models_y:
            raise ValueError(
                "This regression was fitted with y beside X, so a file cannot hold its rows. Fit "
                "it to a frame with response=, or with emcore fit --response."
            )

    def values(self, sheet: Sheet, cells: Cells, places: Mapping[Any, int]) -> dict[Any, Any]:
        """The file's columns, by the model's labels."""
        known = self.family.categories_by_column()
        return {
            label: columns.as_labels(sheet, cells, j, known[label])
            if label in known
            else columns.as_numbers(sheet, cells, j)
            for label, j in places.items()
        }

    def as_input(self, table: pa.Table) -> Any:
        """A table with a column for each of some `labels`, as the model takes it."""
        if all(isinstance(label, str) for label in self.labels):
            return table
        plain = all(pa.types.is_floating(own) for own in table.schema.types)
        cells = [c.to_numpy() if plain else np.array(c.to_pylist(), object) for c in table.columns]
        return np.column_stack(cells)


def load(path: str, threads: int | None = None) -> Saved:
    model = emcore.load(path)
    view = view_of(model)
    if hasattr(model, "n_threads"):
        model.n_threads = threads
    return Saved(model, view.family, view.moves is not None)


def columns_of(rows: Any) -> dict[Any, Any]:
    """What a model has returned, as Arrow's arrays by label."""
    table = Table(rows)
    return {
        label: _as_array(table.source[:, j].to_numpy() if table.named else table.source[:, j])
        for j, label in enumerate(table.labels)
    }


def _as_array(values: np.ndarray) -> pa.Array:
    return pa.array(values.tolist() if values.dtype.kind in "OU" else values, from_pandas=True)
