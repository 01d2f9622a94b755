"""A file as a relation of DuckDB's, whose columns are c0, c1 and so on.

No name from the user or from the file ever becomes part of a query.
"""

import glob
import gzip
import re
import shutil
import sys
import zlib
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedIOBase, TextIOWrapper
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa

from emcore import _native
from emcore.cli.quotes import has_inner_quote, requoted

FORMATS = {".gz": "gz", ".parquet": "parquet", ".pq": "parquet", ".npy": "npy"}
UNREAD = (".xls", ".xlsx", ".ods", ".zip", ".bz2", ".xz", ".npz", ".json", ".jsonl", ".feather")
#: With these DuckDB drops no line as a comment or as a preamble, and converts no cell.
AS_WRITTEN = """header=false, comment='', quote='"', escape='"', strict_mode=false,
    compression=$compression, hive_partitioning=false"""
#: A character that tables do not have.
NOTHING = "\x1f"


def connect(folder: Path, threads: int | None = None) -> duckdb.DuckDBPyConnection:
    connection = duckdb.connect(
        config={
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "python_enable_replacements": False,
            "temp_directory": str(folder / "spill"),
            "threads": _native.thread_count(threads),
        }
    )
    connection.execute("SET enable_progress_bar = false")
    # Its time grows with the square of the number of columns.
    connection.execute("SET disabled_optimizers = 'common_subexpressions'")
    return connection


class Source:
    """`folder` is for its temporary files, and `args` has the options for reading."""

    def __init__(self, name: str, folder: Path, args: Namespace) -> None:
        self.title = "standard input" if name == "-" else name
        suffix = Path(name).suffix.lower()
        if suffix in UNREAD and not args.format:
            raise ValueError(f"{name} is a {suffix} file. Save it as CSV, Parquet or .npy.")
        kind = args.format or FORMATS.get(suffix, "csv")
        #: Between the cells of a text file. Other files have none.
        self.separator: str | None = None
        #: Of the columns, if the format has a place for them.
        self.names: list[str] | None = None
        #: Whether each column is text, a number or something else.
        self.types: list[str] = []
        #: A column of the relation that no row should reach.
        self.spare = "NULL"
        #: The types that DuckDB changes, by position.
        self._stored: dict[int, pa.DataType] = {}
        self._connection = connect(folder, getattr(args, "threads", None))
        # Under this name it is no pattern and no URL, whatever it was called.
        self._path = path = folder / "table"
        encoding = args.encoding if kind in ("csv", "gz") else None
        self._place(name, path, encoding, kind == "gz")
        if not path.stat().st_size:
            raise ValueError(f"{self.title} is empty.")
        self._values: dict[str, Any] = {"path": glob.escape(str(path)), "parallel": True}
        if kind == "npy":
            self._open_array(path)
        elif kind == "parquet":
            self._open_parquet()
        else:
            compression = "gzip" if kind == "gz" and not encoding else "none"
            self._values |= {"skip": args.skip, "compression": compression, "separator": args.sep}
            self._open_text(find_separator=not args.sep, commas=args.decimal == ",")
            self._mend_quotes()

    def select(self, columns: list[str], values: dict[str, Any], limit: int = 0) -> pa.Table:
        """Some expressions of each row, in the file's order. `values` are their parameters."""
        names = ", ".join(f"{column} AS r{j}" for j, column in enumerate(columns))
        end = f" LIMIT {limit:d}" if limit else ""
        return self._query(f"SELECT {names} FROM {self._relation}{end}", values)

    def as_stored(self, j: int, column: pa.ChunkedArray) -> pa.ChunkedArray:
        """A column with the type that the file gives it."""
        return column.cast(self._stored[j]) if j in self._stored else column

    def may_have_underscores(self) -> bool:
        """Below the first line."""
        if self._values.get("compression") != "none":
            return True
        with self._path.open("rb") as file:
            file.seek(len(file.readline(1 << 20).partition(b"\r")[0]))
            return any(b"_" in block for block in iter(lambda: file.read(1 << 20), b""))

    def _place(self, name: str, path: Path, encoding: str | None, zipped: bool) -> None:
        """A link to a plain file, and a copy of what can be read only once or is not UTF-8."""
        if name == "-" and sys.stdin.isatty():
            raise ValueError("- stands for standard input, but nothing is piped in.")
        with open(sys.stdin.fileno() if name == "-" else name, "rb", closefd=name != "-") as raw:
            if encoding:
                self._recode(gzip.open(raw) if zipped else raw, path, encoding)  # noqa: SIM115
            elif name != "-" and Path(name).is_file():
                path.symlink_to(Path(name).resolve())
            else:
                with path.open("wb") as copy:
                    shutil.copyfileobj(raw, copy)

    def _recode(self, raw: Any, path: Path, encoding: str) -> None:
        try:
            with (
                TextIOWrapper(raw, encoding, newline="") as text,
                path.open("w", encoding="utf-8", newline="") as copy,
            ):
                shutil.copyfileobj(text, copy)
        except (UnicodeError, EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise ValueError(f"{self.title} cannot be read as {encoding}: {error}.") from None

    def _open_text(self, find_separator: bool, commas: bool) -> None:
        """`commas` is whether numbers have decimal commas."""
        # The widest row gives the number of columns. It must not choose the separator, as decimal
        # commas would win, unless the first line has none to show.
        separator, width = self._sniffed("ignore_errors=true")
        if width > 1:
            self._values["separator"] = separator
        if find_separator and commas and separator == ",":
            self._values["separator"] = self._beside_decimal_commas() or self._values["separator"]
        separator, width = self._sniffed("null_padding=true")
        # Two more columns show a later row's trailing separator, and its surplus cells. Only a
        # cell that is absent is NULL. With one column, a blank line must count as an empty cell.
        single = width == 1
        self.separator, self.types = separator, ["text"] * (1 if single else width + 1)
        self.spare = "NULL" if single else f"c{width + 1}"
        self._values |= {
            "separator": NOTHING if single else separator,
            "absent": "" if single else NOTHING,
            "columns": {f"c{j}": "VARCHAR" for j in range(1 if single else width + 2)},
        }
        self._relation = f"""read_csv($path, auto_detect=false, columns=$columns, delim=$separator,
            skip=$skip, null_padding=true, nullstr=$absent, parallel=$parallel, {AS_WRITTEN})"""

    def _beside_decimal_commas(self) -> str | None:
        """The separator, if the first line is numbers and so has no names to show it."""
        with self._bytes() as file:
            lines = file.read(1 << 20).decode("utf-8-sig", "replace").strip().splitlines()
        first = "".join(lines[self._values["skip"] or 0 :][:1]).strip()
        if mark := re.search(r"[;\t|]", first):
            return mark[0] if re.search(r"\d,\d", first) and '"' not in first else None
        return ";" if re.fullmatch(r"[-+]?\d+,\d+", first) else None

    def _mend_quotes(self) -> None:
        separator = self._values["separator"]
        with self._bytes() as file:
            if not has_inner_quote(file, separator):
                return
            file.seek(0)
            text = requoted(file.read(), separator, self.title)
        # It may be a link to the user's file, which must not be written through.
        self._path.unlink()
        self._path.write_bytes(text)
        self._values["compression"] = "none"

    @contextmanager
    def _bytes(self) -> Iterator[BufferedIOBase]:
        zipped = self._values["compression"] == "gzip"
        try:
            with gzip.open(self._path) if zipped else self._path.open("rb") as file:
                yield file
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise ValueError(f"{self.title} cannot be read: {error}.") from None

    def _sniffed(self, tolerance: str) -> tuple[str, int]:
        """The separator and the number of columns."""
        given = ", delim=$separator" * bool(self._values["separator"])
        given += ", skip=$skip" * bool(self._values["skip"])
        sniffer = f"sniff_csv($path, all_varchar=true, {tolerance}, {AS_WRITTEN}{given})"
        (found,) = self._query(f"SELECT Delimiter, len(Columns) AS n FROM {sniffer}").to_pylist()
        return found["Delimiter"], found["n"]

    def _open_array(self, path: Path) -> None:
        try:
            array = np.lib.format.open_memmap(path, "r")
            fields = array.dtype.names
            if array.ndim not in (1, 2) or not array.size:
                raise ValueError(f"its shape is {array.shape}")
            columns = (
                [array[name] for name in fields] if fields else array.reshape(len(array), -1).T
            )
            native = [pa.array(c.astype(_readable(c.dtype), copy=False)) for c in columns]
        except (ValueError, pa.ArrowException) as error:
            raise ValueError(f"{self.title} is not a table in NumPy's format: {error}") from None
        self._connection.register("cells", pa.table(native, [*map(str, range(len(native)))]))
        self._open_typed("cells")
        self.names = list(fields) if fields else None

    def _open_parquet(self) -> None:
        from pyarrow.parquet import read_schema

        self._open_typed("read_parquet($path, hive_partitioning=false)")
        # DuckDB renames an x beside an X, forgets time zones, and takes durations for integers.
        schema = read_schema(self._path)
        self.names = schema.names
        self._stored = {
            j: own
            for j, own in enumerate(schema.types)
            if pa.types.is_duration(own) or (pa.types.is_timestamp(own) and own.tz)
        }

    def _open_typed(self, relation: str) -> None:
        schema = self._query(f"SELECT * FROM {relation} LIMIT 0").schema
        self.names, self.types = schema.names, [_kind(own) for own in schema.types]
        self._relation = f"{relation} AS t({', '.join(f'c{j}' for j in range(len(schema)))})"

    def _query(self, sql: str, values: dict[str, Any] | None = None) -> pa.Table:
        known = self._values | (values or {})
        try:
            used = {name: known[name] for name in set(re.findall(r"\$(\w+)", sql))}
            return self._connection.sql(sql, params=used).to_arrow_table()
        except duckdb.OutOfMemoryException:
            raise MemoryError from None
        except (duckdb.Error, OSError) as error:
            # DuckDB asks for this on meeting a cell of several lines.
            if "parallel=false" in str(error) and self._values["parallel"]:
                self._values["parallel"] = False
                return self._query(sql, values)
            raise ValueError(self._explained(str(error))) from None

    def _explained(self, error: str) -> str:
        if "Invalid unicode" in error:
            return (
                f"{self.title} is not UTF-8 text. Name its encoding, as in --encoding cp1252 or "
                "--encoding utf-16; or its format, with --format."
            )
        if "Error when sniffing" in error:
            return (
                f"{self.title} cannot be split into rows and cells. Look for a quote that is not "
                "closed, or give --sep, --skip or --encoding."
            )
        cause = error.partition("\n")[0].partition("Error: ")[2] or error.partition("\n")[0]
        return f"{self.title} cannot be read: {cause.replace(self._values['path'], self.title)}"


def _readable(own: np.dtype) -> np.dtype:
    """DuckDB has no half precision."""
    return np.dtype(np.float32) if own.type is np.float16 else own.newbyteorder("=")


def _kind(own: pa.DataType) -> str:
    is_a = pa.types
    if is_a.is_integer(own) or is_a.is_floating(own) or is_a.is_decimal(own):
        return "number"
    return "text" if is_a.is_string(own) else "other"
