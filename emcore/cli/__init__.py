"""The `emcore` command.

A command is an entry in `arguments.COMMANDS`, and a module of the same name here with a function
`run(args)`. That module is imported only to run it, so that `--help` answers at once.
"""

import gc
import os
import sys
from collections.abc import Sequence
from importlib import import_module

from emcore.cli import arguments, console, interrupts

#: As a shell reports a program that SIGINT or SIGPIPE has ended.
INTERRUPTED, PIPE_CLOSED = 130, 141
EXTRAS = {"duckdb": "cli", "pyarrow": "cli", "matplotlib": "plot"}


def script() -> None:
    """The program."""
    interrupts.listen()
    # The collector would spend a fifth of a short run on what the imports create.
    gc.set_threshold(200_000)
    if (status := main()) == INTERRUPTED:
        interrupts.die()
    gc.freeze()
    sys.exit(status)


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status."""
    try:
        status = _run(argv)
        sys.stdout.flush()
    except KeyboardInterrupt:
        return INTERRUPTED
    except BrokenPipeError:
        # Python would otherwise flush again as it exits, and complain.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return PIPE_CLOSED
    except ModuleNotFoundError as error:
        package = (error.name or "").partition(".")[0]
        install = f"""Run pip install ".[{EXTRAS.get(package)}]" in emcore's folder."""
        return _failed(f"This needs {package}. {install}" if package in EXTRAS else str(error))
    except OSError as error:
        return _failed(f"{error.filename}: {error.strerror}." if error.filename else str(error))
    except MemoryError:
        return _failed("There is not enough memory for this.")
    except (ValueError, ImportError) as error:
        return _failed(str(error))
    return status


def _run(argv: Sequence[str] | None) -> int:
    try:
        args = arguments.parser().parse_args(argv)
    except SystemExit as stop:
        return int(stop.code or 0)
    import_module(f"{__name__}.{args.command}").run(args)
    return 0


def _failed(message: str) -> int:
    console.say(f"emcore: error: {message}")
    return 1
