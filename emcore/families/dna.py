"""Nucleotides."""

from typing import Any

from emcore.families.categorical import Categorical

#: IUPAC's codes for a base that is not known exactly, and the marks of an alignment's gaps.
UNKNOWN = "NRYSWKMBDHV-."


class DNA(Categorical):
    """A `Categorical` of the letters A, C, G and T, in that order, in one column.

    Either case is read, and U as T. N and the other ambiguity codes are missing values.
    """

    aliases: dict[Any, Any] = dict(zip("acgtUu", "ACGTTT", strict=True)) | dict.fromkeys(
        UNKNOWN + UNKNOWN.lower()
    )

    def __init__(self) -> None:
        super().__init__([list("ACGT")])

    def __repr__(self) -> str:
        return "DNA()"
