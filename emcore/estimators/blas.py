"""Keeps BLAS to one thread during a fit.

A fit's few BLAS calls are small. Threads woken for them would go on spinning, and take the cores
from the next E-step.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from threading import current_thread, main_thread

from threadpoolctl import ThreadpoolController


@cache
def _libraries() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


@contextmanager
def one_blas_thread() -> Iterator[None]:
    # The limit may be the whole process's, and concurrent fits would restore each other's.
    if current_thread() is not main_thread():
        yield
        return
    with _libraries().limit(limits=1):
        yield
