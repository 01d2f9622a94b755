"""The columns that a model was fitted to, and how those of new rows are matched with them."""

from typing import Any, NamedTuple

from emcore.families.base import Family
from emcore.table import Table


class Schema(NamedTuple):
    labels: list[Any]
    #: Whether the labels are names, and not positions.
    named: bool
    #: The library of the data frame, if it was one.
    backend: str | None = None

    @staticmethod
    def of(table: Table) -> "Schema":
        backend = str(table.source.implementation) if table.named else None
        return Schema(table.labels, table.named, backend)

    def match(self, table: Table, family: Family) -> None:
        """Columns without names take the fitted ones. Named ones must be in the fitted order,
        unless the family picks them by name."""
        optional = family.references()
        needed = [label for label in self.labels if label not in optional]
        if not (table.named and self.named) or table.flat:
            _relabel(table, self.labels, needed)
        elif not family.picks_columns:
            given = [label for label in table.labels if label not in optional]
            if given != needed:
                raise ValueError(
                    f"X has the columns {given}, but the model was fitted to {needed}."
                )

    def match_inputs(self, table: Table, family: Family) -> None:
        """The same for the rows of a sample, which need only their predictors and trials."""
        inputs = family.inputs()
        by_name = table.named and self.named and not table.flat
        if inputs and table.labels and not (by_name or _relabel(table, inputs, self.labels)):
            raise ValueError(f"X has {len(table.labels)} columns, but should have {inputs}.")

    def reduced(self, family: Family) -> tuple["Schema", Family]:
        """For a family of fewer columns. Positions are counted afresh."""
        kept = {*(family.columns or ()), *family.references()}
        labels = [label for label in self.labels if label in kept]
        if self.named:
            return self._replace(labels=labels), family
        places = {label: j for j, label in enumerate(labels)}
        return self._replace(labels=list(places.values())), family.renamed(places)


def _relabel(table: Table, *choices: list[Any]) -> bool:
    for labels in choices:
        if len(labels) == len(table.labels):
            table.labels = list(labels)
            return True
    return False
