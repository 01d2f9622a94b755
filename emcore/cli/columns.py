"""Which columns a model gets, and their values."""

import re
from collections.abc import Mapping, Sequence
from math import isclose
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from emcore.cli.console import counted, listing, quoted
from emcore.cli.layout import counts_up
from emcore.cli.sheet import HEAD, Cells, Sheet
from emcore.cli.spelling import resembles_number

#: What pandas calls an index that had no name.
INDEX_NAME = re.compile(r"Unnamed: 0(\.\d+)?|__index_level_\d+__")
ID_NAME = re.compile(r"(?i:(.*[ _.])?id)|.*[a-z]I[dD]")
#: A column with at least this share of numbers is meant to be one of numbers.
NUMBER_SHARE = 0.1
#: Fewer rows may count up or add up by chance.
LEAST_COUNTED = 8


def why_an_id(sheet: Sheet, j: int) -> str | None:
    heading = sheet.headings[j].strip()
    if INDEX_NAME.fullmatch(heading) or (j == 0 and not heading):
        return "row names"
    return "an id, by its name" if ID_NAME.fullmatch(heading) else None


def counts_rows(column: pa.ChunkedArray, empty: np.ndarray) -> bool:
    """Whether it goes up by one from each row to the next, as years do too."""
    top = column[:HEAD].to_numpy()[~empty[:HEAD]].tolist()
    if len(top) < LEAST_COUNTED or not counts_up(top):
        return False
    return bool((np.diff(column.to_numpy()[~empty]) == 1).all())


def ends_in_total(column: pa.ChunkedArray) -> bool:
    last, rest = column[-1].as_py(), sum(np.nansum(part) for part in column[:-1].chunks)
    return len(column) >= LEAST_COUNTED and last != 0 and isclose(last, rest, rel_tol=1e-4)


def count_missing(column: pa.ChunkedArray) -> int:
    return pc.sum(column.is_null(nan_is_null=True)).as_py()


def code_in(sheet: Sheet, j: int) -> str | None:
    """A cell such as 007, in a column of nothing but digits."""
    cells = [cell.stripped for cell in sheet.head[j] if cell.is_number]
    padded = (cell for cell in cells if len(cell) > 1 and cell[0] == "0")
    return next(padded, None) if all(cell.isdecimal() for cell in cells) else None


def why_not_numbers(sheet: Sheet, cells: Cells, j: int) -> str | None:
    """For a column that the user has not named. Raises if it is numbers, some of them misspelt."""
    column = cells.numbers[j]
    n_numbers = len(column) - count_missing(column)
    if not column.null_count:
        return None if n_numbers else "empty"
    rows, texts = _texts(sheet, column, j)
    dressed = column.null_count * np.mean([resembles_number(text) for text in texts])
    if n_numbers + dressed >= NUMBER_SHARE * (n_numbers + column.null_count):
        other = " To go without the column, use --exclude or --columns."
        raise ValueError(_misspelt(sheet, column, j, rows[0], texts[0]) + other)
    return f"text such as {quoted(texts[0])}"


def as_numbers(sheet: Sheet, cells: Cells, j: int) -> pa.ChunkedArray:
    column = cells.numbers[j]
    if column.null_count:
        rows, texts = _texts(sheet, column, j)
        raise ValueError(_misspelt(sheet, column, j, rows[0], texts[0]))
    return column


def as_labels(sheet: Sheet, cells: Cells, j: int, known: Sequence[Any] | None = None) -> Any:
    """Numbers if all are, so that 1 and 1.0 are one label. `known` are a model's categories."""
    numbers, labels = cells.numbers[j], cells.labels[j]
    inexact = (pc.max(pc.abs(numbers)).as_py() or 0) >= 2**53
    if known is None and (numbers.null_count or inexact or code_in(sheet, j)):
        return labels
    if known is None or all(type(category) in (int, float) for category in known):
        values = as_numbers(sheet, cells, j).to_numpy()
        gaps = np.isnan(values)
        whole = (gaps | ((np.abs(values) < 2**53) & (values == np.rint(values)))).all()
        return pa.array(np.where(gaps, 0, values).astype(np.int64) if whole else values, mask=gaps)
    spelt = {
        text: k
        for form in (lambda c: str(c).lower() if type(c) is bool else c, lambda c: f"'{c}", str)
        for k, text in enumerate(map(str, map(form, known)))
    }
    at = pc.index_in(labels, pa.array(list(spelt), pa.string()))
    if at.null_count > labels.null_count:
        row = pc.index(pc.and_(at.is_null(), labels.is_valid()), True).as_py()
        raise ValueError(
            f"{sheet.title} has {quoted(labels[row].as_py())} in row {row + 1}, column "
            f"{sheet.names[j]!r}, but the model knows only {listing(map(repr, known))}. If it "
            f"should count as missing, add --na={quoted(labels[row].as_py())}."
        )
    return pa.array([known[k] for k in spelt.values()]).take(at)


def matched(sheet: Sheet, wanted: Sequence[Any], given: str | None) -> Mapping[Any, int | None]:
    """Where a model's columns are. `given` is the value of --columns."""
    if given is not None:
        places: Sequence[int | None] = sheet.find_all(given, "--columns")
    elif all(isinstance(name, str) for name in wanted) and (
        (sheet.named and not _unnamed(wanted, sheet)) or set(wanted) <= set(sheet.names)
    ):
        places = [sheet.lookup(name) for name in wanted]
    else:
        places = range(len(sheet.names))
    if len(places) != len(wanted):
        raise ValueError(
            f"The model has {counted(len(wanted), 'column')} ({listing(wanted)}), and "
            f"{sheet.title if given is None else '--columns'} has {len(places)}. List those that "
            "stand for the model's with --columns, in that order."
        )
    return dict(zip(wanted, places, strict=True))


def _unnamed(wanted: Sequence[str], sheet: Sheet) -> bool:
    """Whether they are only what `fit` calls the columns of a file that has no names."""
    return all(
        name == f"column{j + 1}" and sheet.lookup(name) is None for j, name in enumerate(wanted)
    )


def _texts(sheet: Sheet, column: pa.ChunkedArray, j: int) -> tuple[list[int], list[str]]:
    """The first rows that are no numbers, and the text of at least the first."""
    rows = np.flatnonzero(column.is_null().to_numpy())[:HEAD].tolist()
    return rows, sheet.texts(j, rows)


def _misspelt(sheet: Sheet, column: pa.ChunkedArray, j: int, row: int, text: str) -> str:
    others = f" ({column.null_count:,} cells are not)" * (column.null_count > 1)
    remedy = sheet.spelling.remedy(text)
    if row == 0 and not resembles_number(text):
        remedy += "; if it is the header, add --skip 1; if the row holds units, delete it"
    return (
        f"Column {sheet.names[j]!r} of {sheet.title} has {quoted(text)} in row {row + 1}, which "
        f"is not a number{others}. {remedy}."
    )
