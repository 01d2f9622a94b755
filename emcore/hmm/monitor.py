"""The record of a fit, in the form of hmmlearn's `monitor_`."""

from collections import deque
from typing import Any

from emcore.em.stopping import MAX_ITER

#: What `tol="auto"` is shown as: about how near the maximum a small fit stops.
AUTO_TOL = 1e-5


class ConvergenceMonitor:
    """To stop by a rule of your own, override `converged` and assign an instance to `monitor_`.

    Attributes
    ----------
    history : deque of float
        The log-likelihood before each iteration, without any prior.
    iter : int
    tol, n_iter, verbose
        The model's settings, as numbers.
    """

    def __init__(self, tol: Any, n_iter: Any, verbose: Any) -> None:
        self._show(tol, n_iter, verbose)
        self._reset()

    def __repr__(self) -> str:
        names = "converged", "iter", "n_iter", "tol", "verbose"
        return f"{type(self).__name__}({', '.join(f'{n}={getattr(self, n)}' for n in names)})"

    def report(self, log_prob: float) -> None:
        """Note one iteration."""
        self.history.append(log_prob)
        self.iter += 1

    @property
    def converged(self) -> bool:
        """Running out of iterations does not count."""
        if self._verdict is not None:
            return self._verdict
        return self.iter > 1 and self.history[-1] - self.history[-2] < self.tol

    def _show(self, tol: Any, n_iter: Any, verbose: Any) -> None:
        self.tol = AUTO_TOL if tol == "auto" else tol
        self.n_iter = MAX_ITER if n_iter == "auto" else n_iter
        self.verbose = verbose
        self._shown = self.tol, self.n_iter, verbose

    @property
    def _is_edited(self) -> bool:
        return self._shown != (self.tol, self.n_iter, self.verbose)

    def _reset(self) -> None:
        self._record([], None)

    def _record(self, history: list[float], verdict: bool | None) -> None:
        """`verdict`: that of the driver, whose rule needs more than the history."""
        self.history, self.iter, self._verdict = deque(history), len(history), verdict
