"""A summary as text and as HTML, from one list of tables."""

from collections.abc import Iterator, Sequence
from html import escape
from textwrap import fill
from typing import Any, NamedTuple

WIDTH = 100
#: Of a user's name for a column or a category.
LONGEST_LABEL = 36


class Section(NamedTuple):
    title: str
    #: The first cell of each names it.
    rows: Sequence[Sequence[str]]
    #: Above the other cells. Without these, each row is a name and a phrase.
    heads: Sequence[str] = ()
    note: str = ""


class Summary(str):
    """Text that shows itself without quotes at a prompt, and as tables in a notebook."""

    _html: str

    @classmethod
    def of(cls, title: str, sections: Sequence[Section]) -> "Summary":
        blocks = ["\n".join(_lines(section)) for section in sections]
        summary = cls("\n\n".join([title, *blocks]))
        tables = "".join(map(_table, sections))
        # Notebooks would typeset whatever lies between two dollar signs.
        classes = "emcore-summary tex2jax_ignore mathjax_ignore"
        summary._html = f'<div class="{classes}"><p><b>{escape(title)}</b></p>{tables}</div>'
        return summary

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        return self._html


def label(value: Any, longest: int = LONGEST_LABEL) -> str:
    """A user's text on one line, with nothing in it that a terminal would obey."""
    text = str(value)
    if len(text) > longest:
        text = f"{text[: longest // 2 - 1]}...{text[2 - longest // 2 :]}"
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text) or "''"


def counted(n: float, noun: str) -> str:
    return f"{n:,} {noun}{'' if n == 1 else 's'}"


def _lines(section: Section) -> Iterator[str]:
    title, rows, heads, note = section
    if heads:
        yield from _grid([[title, *heads], *([f"  {name}", *cells] for name, *cells in rows)])
    else:
        yield title
        indent = max((len(name) for name, _ in rows), default=0) + 4
        for name, phrase in rows:
            first = f"  {name}".ljust(indent)
            for line in phrase.split("\n"):
                yield fill(line, WIDTH, initial_indent=first, subsequent_indent=" " * indent)
                first = " " * indent
    if note:
        yield fill(note, WIDTH, initial_indent="  ", subsequent_indent="  ")


def _grid(rows: list[list[str]]) -> Iterator[str]:
    """Columns that do not fit go on below."""
    first, *widths = (max(map(len, column)) + 2 for column in zip(*rows, strict=True))
    blocks: list[list[int]] = [[]]
    for j, width in enumerate(widths):
        if blocks[-1] and first + sum(widths[i] for i in blocks[-1]) + width > WIDTH:
            blocks.append([])
        blocks[-1].append(j)
    for block in blocks:
        for name, *cells in rows:
            yield (name.ljust(first) + "".join(cells[j].rjust(widths[j]) for j in block)).rstrip()


def _table(section: Section) -> str:
    title, rows, heads, note = section
    left = ' style="text-align:left;white-space:pre-wrap"'
    own = ' style="text-align:right"' if heads else left
    top = "".join(f"<th{own}>{escape(head)}</th>" for head in heads or [""])
    body = "".join(
        f"<tr><td{left}>{escape(name)}</td>"
        + "".join(f"<td{own}>{escape(cell)}</td>" for cell in cells)
        + "</tr>"
        for name, *cells in rows
    )
    head = f"<thead><tr><th{left}>{escape(title)}</th>{top}</tr></thead>"
    below = f"<p><small>{escape(note)}</small></p>" if note else ""
    return f"<table>{head}<tbody>{body}</tbody></table>{below}"
