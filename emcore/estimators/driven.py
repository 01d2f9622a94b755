"""What every estimator has from the driver: its settings, and the record of a fit."""

import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from math import inf
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning

from emcore.checks import check_flag
from emcore.em.climb import Climb
from emcore.em.driver import Restart
from emcore.em.progress import Progress
from emcore.em.protocols import Collapse
from emcore.em.stopping import CONVERGED, Iteration, Stopping
from emcore.estimators import settings
from emcore.estimators.diagnostics import FitWarning
from emcore.families.base import Family
from emcore.models.survey import Survey
from emcore.report.summarized import Summarized


class Driven(Summarized, BaseEstimator):
    tol: float | str
    param_tol: float | None
    max_iter: int | str
    max_time: float | None
    n_init: int | str
    callback: Callable[[Iteration], object] | None
    accelerate: bool
    warm_start: bool
    verbose: int
    verbose_interval = 10
    random_state: Any
    n_threads: int | None
    #: What to try when every start collapses.
    _remedy = "Use fewer components."
    _unfinished = settings.UNFINISHED

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _check_settings(self) -> Stopping:
        check_flag("warm_start", self.warm_start)
        settings.check_effort(self.n_init, self.accelerate, self.verbose)
        return settings.read_stopping(
            self.tol, self.param_tol, self.max_iter, self.max_time, self.callback
        )

    def _completed(self, stopping: Stopping, survey: Survey, resumed: bool) -> Stopping:
        """With the parts of the rule that depend on the data, or on an earlier fit."""
        if stopping.tol is not None and resumed:
            return replace(stopping, resumed_from=getattr(self, "lower_bound_", -inf))
        if stopping.tol is stopping.param_tol is None:
            return stopping.automatic(survey.n_observations, survey.row_weight)
        return stopping

    @contextmanager
    def _running(self) -> Iterator[Progress]:
        with Progress(self.verbose, self.verbose_interval) as progress:
            try:
                yield progress
            except Collapse as error:
                raise ValueError(f"Every start collapsed: {error}. {self._remedy}") from None

    def _warn(
        self, best: Climb, family: Family, stopping: Stopping, concerns: Iterable[str]
    ) -> None:
        """For a method that `fit` calls: the warnings point to the user's line."""
        settings.warn_if_unfinished(best, stopping, stacklevel=5, message=self._unfinished)
        if best.stop_reason == "stalled":
            warnings.warn(_why_stalled(family), ConvergenceWarning, stacklevel=5)
        for concern in concerns if stopping.max_iter > 0 else ():
            warnings.warn(concern, FitWarning, stacklevel=5)

    def _record_climb(self, best: Climb, restarts: list[Restart]) -> None:
        self.restarts_ = restarts
        self.history_ = np.array(best.history)
        self.n_observations_ = float(best.point.stats.weight)
        self.n_iter_ = best.n_iter
        self.n_e_steps_ = sum(restart.n_e_steps for restart in restarts)
        self.stop_reason_ = best.stop_reason
        self.converged_ = best.stop_reason in CONVERGED


def _why_stalled(family: Family) -> str:
    if not family.has_gradient:
        return (
            f"The fit stalled: an M-step of {family!r} lowered the objective, which a correct one "
            "never does. emcore.testing.check_family can tell more."
        )
    return (
        "The fit stalled: a component is too ill-conditioned for float64. Transform heavy-tailed "
        "columns, or use fewer components or a simpler covariance_type."
    )
