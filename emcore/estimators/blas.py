"""Keeps BLAS to one thread during a fit.

A fit's few BLAS calls are small. Threads woken for them would go on spinning, and take the cores
from the next E-step.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from threading import Lock

from threadpoolctl import ThreadpoolController

# The limit is the whole process's, so of concurrent fits the first sets it and the last lifts it.
_lock = Lock()
_limit = ExitStack()
_n_fits = 0


@cache
def _libraries() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


@contextmanager
def one_blas_thread() -> Iterator[None]:
    global _n_fits
    with _lock:
        if not _n_fits:
            _limit.enter_context(_libraries().limit(limits=1))
        _n_fits += 1
    try:
        yield
    finally:
        with _lock:
            _n_fits -= 1
            if not _n_fits:
                _limit.close()
