"""Where the table begins among a text file's rows, and what its columns are called."""

from collections.abc import Sequence
from math import isnan
from typing import NamedTuple

from emcore.cli.console import listing, quoted
from emcore.cli.spelling import resembles_number


class Cell(NamedTuple):
    #: None if the row ends before it.
    text: str | None
    #: NaN if it is missing, and None if it is text.
    value: float | None

    @property
    def stripped(self) -> str:
        return (self.text or "").strip()

    @property
    def is_number(self) -> bool:
        """In any spelling."""
        return resembles_number(self.stripped) if self.value is None else not isnan(self.value)

    @property
    def is_word(self) -> bool:
        return self.value is None and not self.is_number


Row = Sequence[Cell]


class Layout(NamedTuple):
    #: The rows above the table that have anything in them.
    titles: list[str]
    #: As they are written. None if there is no header.
    names: list[str] | None
    #: The first row of data.
    start: int
    width: int


def find_layout(rows: Sequence[Row], header: bool | None, separator: str, title: str) -> Layout:
    """From the first rows. `header` is None unless the user has said whether there is one."""
    filled = [i for i, row in enumerate(rows) if any(cell.stripped for cell in row)]
    if not filled:
        raise ValueError(f"{title} is empty.")
    top = _below_titles(rows, filled) if header is not False else filled[0]
    first, below = rows[top], [rows[i] for i in filled if i > top]
    titles = [rows[i][0].stripped for i in filled if i < top]
    width = max(1, sum(cell.text is not None for cell in first))
    if not (_is_header(first, below, title) if header is None else header):
        return Layout(titles, None, top, width)
    names = [cell.text or "" for cell in first[:width]]
    # With commas, the surplus cell could as well be the decimals of a number.
    if separator != "," and _has_row_names(below, width):
        names.insert(0, "")
    return Layout(titles, names, top + 1, len(names))


def counts_up(values: Sequence[float | None]) -> bool:
    first = values[0]
    return (
        first is not None and first % 1 == 0 and all(v == first + i for i, v in enumerate(values))
    )


def _below_titles(rows: Sequence[Row], filled: list[int]) -> int:
    """A title is a comment, or a lone cell. Only a row of names can end them, so none is data."""
    for i in filled:
        first, *rest = rows[i]
        if not (first.stripped.startswith("#") or (first.is_word and _all_blank(rest))):
            return filled[0] if any(cell.is_number for cell in rows[i]) else i
    return filled[0]


def _all_blank(cells: Row) -> bool:
    return not any(cell.stripped for cell in cells)


def _is_header(first: Row, below: Sequence[Row], title: str) -> bool:
    columns = list(zip(*below, strict=True)) or [()] * len(first)
    over_numbers = [
        (cell, column)
        for cell, column in zip(first, columns, strict=True)
        if sum(c.is_number for c in column) > sum(c.is_word for c in column)
    ]
    # Where true and false are numbers, so are F and Y. Above digits, though, they are names.
    numbers = [
        (cell, column)
        for cell, column in over_numbers
        if cell.is_number
        and not (cell.stripped.isalpha() and any(c.stripped in ("0", "1") for c in column))
    ]
    words = [cell for cell, _ in over_numbers if cell.is_word]
    if not numbers:
        # A missing value such as NA is no name, but Na is.
        return not over_numbers or any(c.stripped not in ("", "NA", "NaN") for c in first)
    # Such as years, or pandas' 0, 1, 2.
    values = [cell.value for cell, _ in numbers]
    serial = counts_up(values) and (len(values) > 1 or values == [0])
    if serial and values[0] == 0 and not first[0].stripped and _has_index(below):
        return True
    alien = all(cell.value not in [c.value for c in column] for cell, column in numbers)
    if words or (serial and alien and len(over_numbers) >= len(first) - 1):
        raise ValueError(
            f"The first row of {title} ({listing(quoted(c.stripped) for c in first if c.text)}) "
            "may be names or data. Add --header or --no-header, or --skip N if N lines come "
            "before the table."
        )
    return False


def _has_index(rows: Sequence[Row]) -> bool:
    return all(row[0].is_word for row in rows) or counts_up([row[0].value for row in rows])


def _has_row_names(rows: Sequence[Row], width: int) -> bool:
    """R's write.table puts no name at all above them."""
    wider = all(
        len(row) > width and row[width].stripped and _all_blank(row[width + 1 :]) for row in rows
    )
    return bool(rows) and wider and _has_index(rows)
