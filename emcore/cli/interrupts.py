"""Ctrl-C, which ends the program at once and leaves no temporary file.

KeyboardInterrupt would not do: libraries swallow it within their imports, where it can also leave
the import lock held.
"""

import shutil
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

_folders: set[str] = set()
_unwinding: list[object] = []


def listen() -> None:
    """Unless the parent has asked for Ctrl-C to be ignored."""
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, _interrupted)


def die() -> None:
    """By the signal, which tells a shell to stop its loop too."""
    for folder in _folders:
        shutil.rmtree(folder, ignore_errors=True)
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.raise_signal(signal.SIGINT)


@contextmanager
def scratch() -> Iterator[Path]:
    """A temporary folder."""
    with TemporaryDirectory(prefix="emcore-") as folder:
        _folders.add(folder)
        yield Path(folder)
    _folders.discard(folder)


@contextmanager
def unwinding() -> Iterator[None]:
    """For code that tidies up after itself on an exception."""
    _unwinding.append(None)
    try:
        yield
    finally:
        _unwinding.pop()


def _interrupted(*_: object) -> None:
    if _unwinding:
        raise KeyboardInterrupt
    die()
