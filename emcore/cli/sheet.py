"""A table in a file: the names of its columns, and their cells as numbers, labels or text."""

import re
from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from emcore.cli.console import counted, listing, quoted, say
from emcore.cli.interrupts import scratch
from emcore.cli.layout import Cell, Layout, find_layout
from emcore.cli.source import Source
from emcore.cli.spelling import Spelling

#: The rows that tell where the table begins, and which of its columns are ids.
HEAD = 200
#: What may be odd about a row.
EMPTY, SHORT, LONG, FOLDED = 1, 2, 3, 4

Columns = dict[int, pa.ChunkedArray]


class Cells(NamedTuple):
    """Columns by their position, each with all the rows below the header."""

    #: NaN is missing, and null is text.
    numbers: Columns
    #: Null is missing.
    labels: Columns
    #: As the file has them.
    originals: Columns
    #: Whether each row has nothing in any column.
    empty: np.ndarray


@contextmanager
def open_sheet(name: str, args: Namespace, flags: bool = False) -> Iterator["Sheet"]:
    """With `flags`, true and false are read as 1 and 0."""
    decimal = args.decimal or ("," if args.thousands == "." else ".")
    spelling = Spelling(tuple(args.na), decimal, args.thousands, flags)
    with scratch() as folder:
        yield Sheet(Source(name, folder, args), spelling, args.header)


class Sheet:
    def __init__(self, source: Source, spelling: Spelling, header: bool | None) -> None:
        self.source, self.spelling, self.title = source, spelling, source.title
        every = range(len(source.types))
        wanted = [f"c{j}::VARCHAR" for j in every] + [self._number(j) for j in every]
        top = [c.to_pylist() for c in source.select(wanted, spelling.parameters, HEAD).columns]
        columns = [list(map(Cell, top[j], top[len(every) + j])) for j in every]
        layout = Layout([], source.names, 0, len(every))
        if source.separator:
            rows = list(zip(*columns, strict=True))
            layout = find_layout(rows, header, source.separator, self.title)
        if layout.titles:
            say(f"Skipped above the header: {listing(map(quoted, layout.titles))}.")
        if source.separator and layout.names is None and header is None:
            say(f"{self.title} has no header, so its first row is data. If not, add --header.")
        self._start = layout.start
        if layout.start and not source.may_have_underscores():
            self.spelling = replace(spelling, underscores=False)
        self.named = layout.names is not None
        #: As the file has them, and as messages and models do.
        self.headings = layout.names or [f"column{j + 1}" for j in range(layout.width)]
        self.names = [name.strip() or f"column{j + 1}" for j, name in enumerate(self.headings)]
        #: The first cells of each column.
        self.head = [column[layout.start :] for column in columns[: layout.width]]

    def find(self, key: str, option: str) -> int:
        """A column, by its name or else by its position from 1."""
        if (j := self.lookup(key)) is not None:
            return j
        if key.strip().isdecimal() and 1 <= int(key) <= len(self.names):
            return int(key) - 1
        raise ValueError(
            f"{self.title} has no column {key!r} for {option}. It has {listing(self.names)}."
        )

    def find_all(self, keys: str, option: str) -> list[int]:
        """Columns with commas between them. A name that has a comma itself stays whole."""
        parts, found = keys.split(","), []
        while parts:
            known = (n for n in range(len(parts), 1, -1) if self._matches(",".join(parts[:n])))
            n = next(known, 1) if any("," in name for name in self.names) else 1
            found.append(self.find(",".join(parts[:n]), option))
            del parts[:n]
        if len(set(found)) < len(found):
            raise ValueError(f"{option} names a column twice.")
        return found

    def lookup(self, name: str) -> int | None:
        """A column by its name, in any letter case unless two differ by that alone."""
        found = self._matches(name)
        if len(found) > 1:
            raise ValueError(
                f"{self.title} has several columns called {name!r}. Rename them, or give their "
                f"positions: {listing(j + 1 for j in found)}."
            )
        return found[0] if found else None

    def _matches(self, name: str) -> list[int]:
        if name in self.names:
            return [j for j, own in enumerate(self.names) if own == name]
        return [j for j, own in enumerate(self.names) if _folded(own) == _folded(name)]

    def read(
        self, numbers: Sequence[int], labels: Sequence[int] = (), originals: Sequence[int] = ()
    ) -> Cells:
        """In one pass through the file."""
        table = self._select(
            [self._oddity()]
            + [self._number(j) for j in numbers]
            + [self.spelling.label(f"c{j}::VARCHAR") for j in labels]
            + [f"c{j}" for j in originals]
        )
        columns = iter(table.columns)
        oddities = next(columns).to_numpy()
        if (oddities == EMPTY).all():
            raise ValueError(f"{self.title} has no rows of data.")
        if oddities.any():
            self._report(oddities)
        parts = [{j: next(columns) for j in group} for group in (numbers, labels, originals)]
        stored = {j: self.source.as_stored(j, column) for j, column in parts[2].items()}
        return Cells(parts[0], parts[1], stored, oddities == EMPTY)

    def texts(self, j: int, rows: Sequence[int]) -> list[str]:
        """Some cells of a column, for a message. The rows are in rising order."""
        if near := [self.head[j][i].stripped for i in rows if i < len(self.head[j])]:
            return near
        return self._select([f"c{j}::VARCHAR"], rows[-1] + 1)[0].take(rows).to_pylist()

    def _select(self, columns: list[str], n_rows: int = 0) -> pa.Table:
        limit = n_rows and self._start + n_rows
        return self.source.select(columns, self.spelling.parameters, limit).slice(self._start)

    def _number(self, j: int) -> str:
        if self.source.types[j] == "number":
            return self.spelling.number(f"c{j}", is_text=False)
        return self.spelling.number(f"c{j}::VARCHAR")

    def _oddity(self) -> str:
        if not self.source.separator:
            return "0::TINYINT"
        width, every = len(self.names), [f"c{j}" for j in range(len(self.source.types))]
        # What lies beyond the spare column is unseen, so there even an empty cell is one too many.
        long = " OR ".join(
            [f"{self.source.spare} IS NOT NULL", *(f"trim({c}) <> ''" for c in every[width:])]
        )
        # The first comparison is quick, and settles nearly every row.
        cells = ", ".join([*every, self.source.spare])
        blank = f"coalesce(c0, '') < '!' AND trim(concat({cells})) = ''"
        # A quote that is never closed draws the rest of the file into its row's last cell.
        folded = f"contains(coalesce({', '.join(every[width - 1 :: -1])}), chr(10))"
        return f"""CASE WHEN {blank} THEN {EMPTY} WHEN {long} THEN {LONG}
            WHEN {folded} THEN {FOLDED} WHEN {every[width - 1]} IS NULL THEN {SHORT}
            ELSE 0 END::TINYINT"""

    def _report(self, oddities: np.ndarray) -> None:
        width = len(self.names)
        if len(rows := np.flatnonzero(oddities == LONG)):
            raise ValueError(self._too_long(int(rows[0])))
        if len(rows := np.flatnonzero(oddities == FOLDED)):
            say(
                f"emcore: warning: Row {rows[0] + 1} of {self.title} has a cell of several lines. "
                "If a quote is not closed there, the rows after it are lost in that cell."
            )
        if len(rows := np.flatnonzero(oddities == SHORT)):
            say(
                f"emcore: warning: {self.title} has {counted(len(rows), 'row')} of fewer than "
                f"{width} cells, from row {rows[0] + 1}. The absent cells count as missing."
            )

    def _too_long(self, row: int) -> str:
        cells = ", ".join(f"c{j}" for j in range(len(self.source.types)))
        parts = self._select([f"list_value({cells})"], row + 1)[0][row].as_py()
        line = (self.source.separator or "").join(part for part in parts if part is not None)
        commas = self.source.separator == "," and re.search(r"\d,\d", line)
        return (
            f"Row {row + 1} of {self.title} ({quoted(line)}) has more cells than the first line "
            f"({listing(map(quoted, self.headings))}). Correct it, or add --skip N if N lines "
            "come before the table."
        ) + " For decimal commas, add --sep ';' --decimal ," * bool(commas)


def _folded(name: str) -> str:
    """The apostrophe is the one that keeps a name from being taken for a formula."""
    return name.strip().removeprefix("'").casefold()
