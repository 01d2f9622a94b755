"""The settings of the driver, which every model has."""

import warnings
from collections.abc import Callable
from math import inf
from numbers import Integral, Real
from time import monotonic
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from emcore.checks import check_flag, check_setting
from emcore.em.climb import Climb
from emcore.em.stopping import MAX_ITER, Iteration, Stopping

AUTO = ("auto",)
UNFINISHED = "The fit did not converge in {n_iter} iterations. Increase max_iter or tol."


def check_effort(n_init: Any, accelerate: Any, verbose: Any) -> None:
    check_setting("n_init", n_init, Integral, 1, also=AUTO)
    check_flag("accelerate", accelerate)
    if not isinstance(verbose, np.bool_):
        check_setting("verbose", verbose, Integral)


def read_stopping(
    tol: Any,
    param_tol: Any,
    max_iter: Any,
    max_time: Any,
    callback: Callable[[Iteration], object] | None,
) -> Stopping:
    """Starts the clock. If neither `tol` nor `param_tol` is set in it, the caller adds a rule."""
    check_setting("tol", tol, Real, also=AUTO)
    check_setting("param_tol", param_tol, Real, also=[None])
    check_setting("max_iter", max_iter, Integral, also=AUTO)
    check_setting("max_time", max_time, Real, also=[None])
    if not (callback is None or callable(callback)):
        raise ValueError(f"callback must be a function or None, but is {callback!r}.")
    return Stopping(
        MAX_ITER if max_iter == "auto" else int(max_iter),
        tol=None if tol == "auto" else float(tol),
        param_tol=param_tol,
        deadline=inf if max_time is None else monotonic() + max_time,
        callback=callback,
    )


def warn_if_unfinished(
    best: Climb, stopping: Stopping, stacklevel: int, message: str = UNFINISHED
) -> None:
    # Without an iteration, the user asked only for the start.
    if best.stop_reason == "max_iter" and stopping.max_iter > 0:
        warnings.warn(
            message.format(n_iter=best.n_iter), ConvergenceWarning, stacklevel=stacklevel + 1
        )
