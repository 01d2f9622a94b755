"""How a file spells numbers and missing values, as SQL over a column of text."""

import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from unicodedata import normalize

from emcore.cli.console import quoted

MISSING = ("", "na", "nan", "n/a", "null", "#n/a", "<na>")
#: Digits with the marks that people put among them.
DRESSED = re.compile(
    r"[-+\u2212(<>~]?[$€£¥]?\s?[-\u2212]?[.,]?\d+([.,;|'\u2019\s]+-?\d+)*\s?[-%)$€£]?"
)
DATE = re.compile(r"\d{1,2}\.\d{1,2}\.(\d\d|\d{4})")
GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}([.,' ])\d{3}(\1\d{3})*([.,]\d+)?")
#: Some programs group thousands with spaces that do not break, or with a curly apostrophe.
LOOKALIKES = {" ": " \u00a0\u202f", "'": "'\u2019"}


@dataclass(frozen=True)
class Spelling:
    na: tuple[str, ...] = ()
    decimal: str = "."
    thousands: str | None = None
    #: Whether true and false are numbers.
    flags: bool = False
    #: Whether a cell may hold an underscore. Looking for one takes a third of the reading.
    underscores: bool = True

    def __post_init__(self) -> None:
        if self.thousands == self.decimal:
            raise ValueError("--thousands and --decimal must be different marks.")

    @property
    def parameters(self) -> dict[str, Any]:
        """The values of each $name in the SQL."""
        marks = f"[{LOOKALIKES.get(self.thousands or '', self.thousands)}]"
        groups, numbers = rf"\d{{1,3}}({marks}\d{{2,3}})*{marks}\d{{3}}", []
        for word in self.na:
            with suppress(ValueError):
                numbers.append(float(word.replace(self.decimal, ".")))
        return {
            "words": [*MISSING, *(word.strip().lower() for word in self.na)],
            "codes": numbers,
            "marks": marks,
            "grouped": rf"\s*[-+]?{groups}([{self.decimal}]\d*)?\s*",
        }

    def number(self, column: str, is_text: bool = True) -> str:
        """The value of each cell, with NaN if it is missing and NULL if it is text."""
        if not is_text:
            return f"coalesce({self._uncoded(f'{column}::DOUBLE')}, 'nan')"
        digits = column
        if self.thousands:
            digits = (
                f"if(regexp_full_match({column}, $grouped), "
                f"regexp_replace({column}, $marks, '', 'g'), {column})"
            )
        if self.decimal == ",":
            # A point becomes a comma and so spoils the number: 1.234 may well be a thousand.
            digits = f"translate({digits}, ',.', '.,')"
        value = f"try_cast({digits} AS DOUBLE)"
        if self.underscores:
            # DuckDB would read the id 1_2 as twelve.
            value = f"if(contains({column}, '_'), NULL, {value})"
        flags = f"ELSE try_cast(trim({column}) AS BOOLEAN)::DOUBLE" if self.flags else ""
        rest = f"CASE WHEN {self._is_missing(column)} THEN 'nan'::DOUBLE {flags} END"
        return f"coalesce({self._uncoded(value)}, {rest})"

    def label(self, column: str) -> str:
        """The text of each cell, or NULL if it is missing."""
        return f"if({self._is_missing(column)}, NULL, trim({column}))"

    def _is_missing(self, column: str) -> str:
        return f"({column} IS NULL OR list_contains($words, lower(trim({column}))))"

    def _uncoded(self, value: str) -> str:
        """With `--na -999`, -999.0 is missing too."""
        if not self.parameters["codes"]:
            return value
        return f"if(list_contains($codes, {value}), 'nan'::DOUBLE, {value})"

    def remedy(self, cell: str) -> str:
        """What would make sense of a cell that is not a number."""
        cell = cell.strip()
        if not resembles_number(cell):
            return f"If that means missing, add --na={quoted(cell)}"
        ways = []
        if re.fullmatch(r"-?\d*,\d+", cell):
            ways.append("--decimal , for a decimal comma")
        if grouped := GROUPED.fullmatch(re.sub(r"\s", " ", cell).replace("\u2019", "'")):
            mark = grouped[1] if grouped[1] in ",." else f'"{grouped[1]}"'
            comma = grouped[1] == "." or (grouped[3] or "").startswith(",")
            ways.append(f"--thousands {mark}{' --decimal ,' if comma else ''} for thousands")
        if not ways and (mark := re.search(r"(?<=\d)[;|\t ](?=\s*-?\d)", cell)):
            name = {"\t": "tab", " ": "space"}.get(mark[0], repr(mark[0]))
            ways.append(f"--sep {name} if those are several cells")
        return f"Add {', or '.join(ways)}" if ways else "Write it as a plain number"


def resembles_number(cell: str) -> bool:
    cell = normalize("NFKC", cell).strip()
    return bool(DRESSED.fullmatch(cell)) and not DATE.fullmatch(cell)
