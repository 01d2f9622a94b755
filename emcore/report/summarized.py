"""The base of every model that has a record of its fit."""

import zlib
from collections.abc import Iterable
from typing import Any

import numpy as np

from emcore.report import summary
from emcore.report.summary_layout import Summary
from emcore.report.summary_parameters import Limits


class Summarized:
    """Parameters may be edited in place, so only their values tell whether the record is theirs."""

    def summary(self, *, max_components: int | None = 10, max_rows: int | None = 20) -> Summary:
        """The fit, the components and the parameters: as text, or in a notebook as tables.

        It shows the largest `max_components`, and `max_rows` of each parameter. None shows all.
        """
        return self._summary(summary.read_limits(max_components, max_rows))

    def _summary(self, limits: Limits) -> Summary:
        return summary.of_model(self, limits)

    def _count_parameters(self) -> int | None:
        """As `bic` counts them, if the model has one."""
        return getattr(self, "n_parameters_", None)

    def _in_use(self) -> np.ndarray | None:
        """For a variational model: the components that it has not emptied."""
        return None

    def _attribute_names(self) -> dict[str, str]:
        """Of the parameters whose attributes are not named after them."""
        return {}

    def _editable(self) -> Iterable[Any]:
        """The parameters, as users see them."""
        raise NotImplementedError

    def _mark_as_fitted(self) -> None:
        vars(self)["_fingerprint"] = _checksum(self._editable())

    def _is_as_fitted(self) -> bool:
        return "_fingerprint" in vars(self) and vars(self)["_fingerprint"] == _checksum(
            self._editable()
        )


def _checksum(values: Iterable[Any]) -> int:
    total = 0
    for value in values:
        try:
            total = zlib.crc32(np.ascontiguousarray(value, float).ravel().data, total)
        except (TypeError, ValueError):
            total = zlib.crc32(type(value).__name__.encode(), total)
    return total
