"""`emcore.HMM`, with hmmlearn's rule for stopping and no warnings of its own."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from math import inf
from typing import Any, Self
from weakref import WeakKeyDictionary

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from emcore.em.climb import Climb
from emcore.em.driver import Restart
from emcore.em.progress import Progress
from emcore.em.stopping import Iteration, Stopping
from emcore.estimators.diagnostics import FitWarning
from emcore.estimators.hmm import HMM
from emcore.families.base import Family
from emcore.families.contract import Values
from emcore.hmm.monitor import ConvergenceMonitor
from emcore.models.hmm.model import ChainParams
from emcore.models.survey import Survey

#: A gain below this for each row is rounding error, at which even `tol=0` stops.
LEAST_GAIN = 1e-14


class Predictor(HMM):
    """For one call, with parameters that have been checked under hmmlearn's names."""

    @classmethod
    def of(cls, family: Family, values: Values, n_threads: int | None) -> Self:
        model = cls(family, len(values["start_probs"]), n_threads=n_threads)
        model.family_ = family
        model.__dict__.update({f"{name}_": value for name, value in values.items()})
        return model

    def score_and_smooth(self, X: Any, lengths: Any) -> tuple[float, np.ndarray]:
        """Both from one pass."""
        result = self._evaluate(*self._prepare(X, lengths, {}), "posterior")
        return result.total, result.values

    def _params(self, family: Family) -> ChainParams:
        values = self.params_
        moves = np.vstack([values.pop("start_probs"), values.pop("transitions")])
        return ChainParams(moves, family.build(values))


class Fitter(HMM):
    """For one fit. It keeps its warnings for the caller, which knows where the user's line is."""

    _least_concentration = 0.0
    _remedy = "Lower n_components."
    #: On the total log-likelihood, or None for the automatic rule.
    total_tol: float | None = None
    #: If there is one, it is told of each iteration, and alone decides. There must be one climb.
    monitor: Any = None
    #: Of the best climb: the log-likelihood before each iteration, without the prior.
    trail: list[float]
    concerns: list[str]

    def warnings(self) -> Iterator[tuple[str, type[Warning]]]:
        # A negative tol asks for a number of steps, and not for convergence.
        counted = self.max_iter == 0 or (self.total_tol or 0) < 0
        if self.stop_reason_ == "max_iter" and not counted:
            text = f"The fit did not converge in {self.n_iter_} iterations. Increase n_iter or tol."
            yield text, ConvergenceWarning
        if self.stop_reason_ == "stalled":
            text = "The fit stalled: a state is too ill-conditioned for float64."
            yield (
                f"{text} Transform heavy-tailed columns, or lower n_components.",
                ConvergenceWarning,
            )
        for concern in self.concerns:
            yield concern, FitWarning

    def _completed(self, stopping: Stopping, survey: Survey, resumed: bool) -> Stopping:
        if self.monitor is not None:
            return replace(stopping, tol=0.0, callback=self._ask_monitor)
        if self.total_tol is None:
            return super()._completed(stopping, survey, resumed)
        each = max(self.total_tol / survey.data.total_weight, LEAST_GAIN)
        return replace(stopping, tol=0.0 if self.total_tol < 0 else each)

    @contextmanager
    def _running(self) -> Iterator[Progress]:
        self._trails: WeakKeyDictionary[Climb, list[float]] = WeakKeyDictionary()
        with super()._running() as progress:
            show = progress.report

            def report(climb: Climb) -> None:
                self._note(climb)
                if show:
                    show(climb)

            if self.prior or self.monitor is not None:
                progress.report = report
            yield progress

    def _note(self, climb: Climb) -> None:
        """A climb's own history includes the prior, and hmmlearn's does not."""
        if climb not in self._trails:
            self._trails[climb] = [climb.first_log_likelihood]
        self.trail = self._trails[climb]
        self.trail.append(climb.point.stats.log_likelihood)

    def _ask_monitor(self, iteration: Iteration) -> bool:
        self.monitor.report(self.trail[-2])
        return bool(self.monitor.converged)

    def _warn(
        self, best: Climb, family: Family, stopping: Stopping, concerns: Iterable[str]
    ) -> None:
        self.concerns = list(concerns) if stopping.max_iter > 0 else []

    def _record_climb(self, best: Climb, restarts: list[Restart]) -> None:
        super()._record_climb(best, restarts)
        self.trail = self._trails.pop(best, best.history)[:-1]
        if best.stop_reason != "callback":
            return
        if type(self.monitor) is ConvergenceMonitor:
            self.stop_reason_ = "tol"
        else:
            # hmmlearn's monitors also say that they have converged when the iterations run out.
            ran_out = best.n_iter >= getattr(self.monitor, "n_iter", inf)
            self.stop_reason_ = "max_iter" if ran_out else "monitor"
        self.converged_ = self.stop_reason_ != "max_iter"
