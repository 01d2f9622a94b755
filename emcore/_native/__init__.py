"""The compiled code: which build runs on this processor, and on how many threads."""

import os
from functools import cache
from importlib import import_module
from math import ceil
from pathlib import Path
from types import ModuleType

try:
    cpu = import_module("emcore._native.cpu")
except ModuleNotFoundError as error:
    raise ImportError(
        f"emcore was imported from {Path(__file__).parents[1]}, which holds no compiled modules. "
        "If that is the source folder, run Python from another directory, or run `make setup` "
        "and use .venv/bin/python."
    ) from error

LEVELS: list[str] = cpu.levels()
level: str = os.environ.get("EMCORE_CPU_LEVEL") or LEVELS[-1]
if level not in LEVELS:
    raise ImportError(f"EMCORE_CPU_LEVEL is {level!r}, but this processor runs only {LEVELS}.")

_load = cache(import_module)
_forked = False


def kernels(single: bool = False) -> ModuleType:
    """The E-step, computing in float32 if `single` and otherwise in float64."""
    return _load(f"emcore._native.kernels_{level}_{'float32' if single else 'float64'}")


def updates() -> ModuleType:
    """The M-step."""
    return _load(f"emcore._native.updates_{level}")


@cache
def _cgroup_cores() -> float:
    """A container's CPU quota, which OpenMP does not see."""
    for names in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        try:
            text = " ".join(Path("/sys/fs/cgroup", name).read_text() for name in names)
            quota, period = map(int, text.split())
        except (OSError, ValueError):
            continue
        if quota > 0:
            return ceil(quota / period)
    return float("inf")


def thread_count(requested: int | None = None) -> int:
    """How many threads to run: as requested, or else as many as this process may use."""
    if _forked or not cpu.has_openmp():
        return 1
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    if requested is not None:
        # OpenMP ends the process if it cannot start a thread.
        return min(requested, max(64, cores or 1))
    return int(min(cpu.openmp_threads(), cores or 1, _cgroup_cores()))


def _after_fork() -> None:
    # The child inherits OpenMP's record of threads that it does not have, and would wait for them.
    global _forked
    _forked = True


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
