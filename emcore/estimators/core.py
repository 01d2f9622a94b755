"""What every mixture estimator has: its settings, its predictions and its record of a fit."""

import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from math import inf
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, DensityMixin
from sklearn.exceptions import ConvergenceWarning

from emcore.checks import check_flag, check_setting
from emcore.em.climb import Climb
from emcore.em.driver import Restart
from emcore.em.progress import Progress
from emcore.em.protocols import Collapse
from emcore.em.stopping import CONVERGED, INTERRUPTED, Iteration, Stopping
from emcore.estimators import settings
from emcore.estimators.diagnostics import FitWarning, concerns
from emcore.execute.rows import Output, Rows
from emcore.families.base import Family
from emcore.models.fitting import Fit
from emcore.models.mixture import MixtureParams
from emcore.models.survey import Survey


class MixtureCore(DensityMixin, BaseEstimator):
    """In each method, `y` is for regression families, and `per_row` is `trials=` or `censored=`."""

    n_components: int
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

    def _prepare(
        self, X: Any, y: Any, per_row: Mapping[str, Any], sample_weight: Any = None
    ) -> tuple[Rows, MixtureParams]:
        """New rows, and the parameters that the attributes now describe."""
        raise NotImplementedError

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def predict(self, X: Any, y: Any = None, **per_row: Any) -> np.ndarray:
        """The most likely component of each row."""
        return self._evaluate(X, y, per_row, "labels")

    def predict_proba(self, X: Any, y: Any = None, **per_row: Any) -> np.ndarray:
        """The posterior probability of each component for each row."""
        return self._evaluate(X, y, per_row, "posterior")

    def score_samples(self, X: Any, y: Any = None, **per_row: Any) -> np.ndarray:
        """The log-density of what is seen of each row."""
        return self._evaluate(X, y, per_row, "scores")

    def score(self, X: Any, y: Any = None, *, sample_weight: Any = None, **per_row: Any) -> float:
        """The mean log-density of the rows."""
        log_likelihood, weight = self._total(X, y, per_row, sample_weight)
        return log_likelihood / weight

    def _evaluate(self, X: Any, y: Any, per_row: Mapping[str, Any], what: Output) -> np.ndarray:
        data, params = self._prepare(X, y, per_row)
        return data.answer(*params, what)

    def _total(
        self, X: Any, y: Any, per_row: Mapping[str, Any], sample_weight: Any
    ) -> tuple[float, float]:
        data, params = self._prepare(X, y, per_row, sample_weight)
        return total_log_likelihood(data, params), data.total_weight

    def _check_settings(self) -> Stopping:
        check_setting("n_components", self.n_components, Integral, 1)
        check_flag("warm_start", self.warm_start)
        settings.check_effort(self.n_init, self.accelerate, self.verbose)
        return settings.read_stopping(
            self.tol, self.param_tol, self.max_iter, self.max_time, self.callback
        )

    def _check_size(self, data: Rows) -> int:
        K = int(self.n_components)
        if data.n_rows < K:
            raise ValueError(
                f"Expected n_samples >= n_components, but got n_components = {K} and "
                f"n_samples = {data.n_rows}."
            )
        return K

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

    def _warn(self, fit: Fit, stopping: Stopping, look_for_strays: bool) -> None:
        """For a method that `fit` calls: the warnings point to the user's line."""
        best = fit.climb
        settings.warn_if_unfinished(best, stopping, stacklevel=5, message=self._unfinished)
        if best.stop_reason == "stalled":
            warnings.warn(_why_stalled(fit.judge.model.family), ConvergenceWarning, stacklevel=5)
        if stopping.max_iter > 0:
            for concern in concerns(fit, look_for_strays and best.stop_reason not in INTERRUPTED):
                warnings.warn(concern, FitWarning, stacklevel=5)

    def _record_climb(self, best: Climb, restarts: list[Restart]) -> None:
        self.restarts_ = restarts
        self.history_ = np.array(best.history)
        self.n_iter_ = best.n_iter
        self.n_e_steps_ = sum(restart.n_e_steps for restart in restarts)
        self.stop_reason_ = best.stop_reason
        self.converged_ = best.stop_reason in CONVERGED


def total_log_likelihood(data: Rows, params: MixtureParams) -> float:
    stats = data.total(lambda params, batch: batch.accumulate(*params, moments=False), params)
    return stats.log_likelihood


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
