"""Files and tables that a command writes."""

import csv
import gzip
import io
import os
import shutil
import sys
from argparse import Namespace
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

import duckdb
import pyarrow as pa
import pyarrow.compute as pc

from emcore.cli.console import counted, say
from emcore.cli.interrupts import scratch, unwinding
from emcore.cli.source import FORMATS, UNREAD, connect

#: What a spreadsheet would compute, unless it is a number in some spelling or signs alone.
FORMULA = r"^\s*[-+=@]"
HARMLESS = r"(?i)^\s*([-+][$€£]?([0-9.,' ]*(e[-+]?[0-9]+)?%?|inf|infinity|nan)|-+|[=@])\s*$"


def check_outputs(outputs: Mapping[str, str | None], *inputs: str | None) -> None:
    """Refuse, before any work, a path that cannot be written or that has another use."""
    taken = [name for name in inputs if name]
    for option, name in outputs.items():
        if name is None:
            continue
        if name in ("", "-") or name.endswith(os.sep) or os.path.isdir(name):
            raise ValueError(f"{option} needs the name of a file, not {name!r}.")
        if any(_same(name, other) for other in taken):
            raise ValueError(
                f"{option} would overwrite {name}, which is in use. Name another file."
            )
        taken.append(name)
        try:
            if os.path.exists(name) and not os.access(name, os.W_OK):
                raise ValueError(f"{option} cannot write {name}: it is read-only.")
            if not _is_stream(name):
                TemporaryFile(dir=Path(name).resolve().parent).close()
                Path(name).is_symlink()  # Raises if the name is too long.
        except OSError as error:
            raise ValueError(f"{option} cannot write {name}: {error.strerror}.") from None


def check_table_output(args: Namespace, *inputs: str | None) -> None:
    args.output = None if args.output == "-" else args.output
    check_outputs({"-o": args.output}, *inputs)
    if (suffix := Path(args.output or "").suffix.lower()) in (*UNREAD, ".npy"):
        raise ValueError(f"-o cannot write {suffix} files. Use .csv, .tsv, .csv.gz or .parquet.")


def _same(name: str, other: str) -> bool:
    try:
        return os.path.samestat(os.stat(name), os.stat(0 if other == "-" else other))
    except OSError:
        return os.path.realpath(name) == os.path.realpath(other)


def _is_stream(name: str) -> bool:
    """Such as /dev/null or a named pipe, which must be written to and not replaced."""
    return os.path.exists(name) and not os.path.isfile(name)


@contextmanager
def writing(name: str | None) -> Iterator[Any]:
    """A binary file that appears only once it is whole. Without a name, standard output."""
    if name is None:
        yield sys.stdout.buffer
        return
    # That package loads scikit-learn, which `fit` leaves until it reads.
    from emcore.storage.atomic import replacing

    with unwinding(), open(name, "wb") if _is_stream(name) else replacing(name) as file:
        yield file


def unused(name: str, taken: Sequence[str]) -> str:
    """A name for a new column."""
    folded = {other.strip().casefold() for other in taken}
    choices = (name + f"_{n}" * (n > 1) for n in range(1, len(taken) + 2))
    return next(choice for choice in choices if choice.casefold() not in folded)


def as_text(values: Any, decimal: str | None) -> Any:
    """With as many digits as it takes to read the same number back."""
    text = pc.cast(values, pa.string())
    comma = decimal == "," and pa.types.is_floating(values.type)
    return pc.replace_substring(text, ".", ",") if comma else text


def write_table(
    names: Sequence[str], columns: Sequence[Any], args: Namespace, separator: str | None = None
) -> None:
    """To where -o says, in the format of that name. `separator` is the input's."""
    suffixes = [suffix.lower() for suffix in Path(args.output or "").suffixes]
    kind = FORMATS.get(suffixes[-1] if suffixes else "")
    if kind == "parquet":
        import pyarrow.parquet

        with writing(args.output) as file:
            pyarrow.parquet.write_table(pa.table(list(columns), list(names)), file)
        return
    if ".tsv" in suffixes[-2:]:
        separator = "\t"
    elif separator is None or (".csv" in suffixes[-2:] and separator != ";"):
        separator = ";" if args.decimal == "," else ","
    columns = [as_text(c, args.decimal) if pa.types.is_floating(c.type) else c for c in columns]
    heading = pa.array(names, pa.string())
    if not args.verbatim:
        heading, *columns = _defused([heading, *columns])
    header = io.StringIO()
    csv.writer(header, delimiter=separator, lineterminator="\n").writerow(heading.to_pylist())
    with scratch() as folder:
        body = _write_rows(columns, folder, separator, getattr(args, "threads", None))
        with body.open("rb") as rows, writing(args.output) as file, _packing(file, kind) as out:
            out.write(header.getvalue().encode())
            shutil.copyfileobj(rows, out)


@contextmanager
def _packing(file: Any, kind: str | None) -> Iterator[Any]:
    if kind != "gz":
        yield file
        return
    with gzip.GzipFile("", "wb", 6, file, mtime=0) as packed:
        yield packed


def _write_rows(columns: Sequence[Any], folder: Path, separator: str, threads: int | None) -> Path:
    """Without the header, since DuckDB would change names that are blank or repeated."""
    table = pa.table(list(columns), [f"c{j}" for j in range(len(columns))])
    # It writes empty text as "", and null as nothing.
    cells = ", ".join(f"nullif({name}::VARCHAR, '')" for name in table.column_names)
    with connect(folder, threads) as connection:
        rows = connection.from_arrow(table).project(cells)
        try:
            rows.write_csv(str(folder / "rows"), sep=separator, header=False)
        except duckdb.IOException as error:
            raise OSError(str(error)) from None
    return folder / "rows"


def _defused(columns: Sequence[Any]) -> list[Any]:
    """With an apostrophe before each text that a spreadsheet would take for a formula."""
    result, count = [], 0
    for column in columns:
        if pa.types.is_string(column.type) or pa.types.is_binary(column.type):
            risky = pc.and_not(
                pc.match_substring_regex(column, FORMULA),
                pc.match_substring_regex(column, HARMLESS),
            )
            if found := pc.sum(risky).as_py():
                marked = pc.binary_replace_slice(column, 0, 0, "'")
                column, count = pc.if_else(risky, marked, column), count + found
        result.append(column)
    if count:
        say(
            f"Put ' before {counted(count, 'cell')} that a spreadsheet would run as a formula. "
            "--verbatim leaves them as they are."
        )
    return result
