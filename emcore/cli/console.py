"""Notes and warnings on standard error, one line each."""

import re
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

#: The most names that a message lists, and that the note of the columns in use does.
LISTED, LISTED_IN_USE = 12, 100


def say(message: str) -> None:
    line = re.sub(r"\s*\n\s*", " ", message.strip())
    # Names come from files, and must not steer the terminal.
    print("".join(c if c.isprintable() else repr(c)[1:-1] for c in line), file=sys.stderr)


def listing(names: Iterable[Any], most: int = LISTED) -> str:
    shown = [str(name) for name in names]
    more = f" and {len(shown) - most:,} more" if len(shown) > most else ""
    return ", ".join(shown[:most]) + more


def quoted(cell: str) -> str:
    return repr(cell if len(cell) <= 40 else f"{cell[:37]}...")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


@contextmanager
def reporting(reword: Callable[[str], str] = str) -> Iterator[list[str]]:
    """Print and collect the library's warnings. They and its refusals pass through `reword`."""
    seen: list[str] = []

    def show(message: Warning | str, *_: Any, **__: Any) -> None:
        if (text := reword(str(message))) not in seen:
            seen.append(text)
            say(f"emcore: warning: {text}")

    with warnings.catch_warnings():
        warnings.simplefilter("always", UserWarning)
        warnings.showwarning = show
        try:
            yield seen
        except (ValueError, TypeError, NotImplementedError) as error:
            raise ValueError(reword(str(error))) from error
