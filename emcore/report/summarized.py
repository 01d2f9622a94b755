"""The base of every model that has a record of its fit."""

import zlib
from collections.abc import Iterable
from typing import Any

import numpy as np


class Summarized:
    """Parameters may be edited in place, so only their values tell whether the record is theirs."""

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
