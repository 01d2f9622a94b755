"""What all mixture estimators share: the course of a fit, and what a fitted one can tell."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import replace
from math import inf, log
from numbers import Integral
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.base import BaseEstimator, DensityMixin
from sklearn.exceptions import ConvergenceWarning

from emcore.checks import as_floats, check_flag, check_setting
from emcore.em.progress import Progress
from emcore.em.protocols import Collapse
from emcore.em.stopping import CONVERGED, INTERRUPTED, Iteration, Stopping
from emcore.estimators import constraints, filling, inputs, settings
from emcore.estimators.diagnostics import FitWarning, concerns
from emcore.execute.memory import MemoryRows
from emcore.execute.rows import Output, Rows
from emcore.families.base import Family
from emcore.families.contract import Values
from emcore.models.fitting import Fit, Problem, fit_mixture
from emcore.models.mixture import HardMixture, Mixture, MixtureParams, StochasticMixture
from emcore.models.survey import Survey
from emcore.table import Table, find_columns

ALGORITHMS = ("soft", "hard", "stochastic")


class Bound(NamedTuple):
    """What `lower_bound` returns. The two add up to the log-likelihood."""

    #: F(q, θ) = Σ q log(p(x, z) / q)
    bound: float
    #: KL(q ‖ posterior), which is 0 after an E-step.
    gap: float


class BaseMixture(DensityMixin, BaseEstimator):
    """In each method, `y` is for regression families, and `per_row` is `trials=` or `censored=`."""

    n_components: int
    tol: float | str
    param_tol: float | None
    max_iter: int | str
    max_time: float | None
    n_init: int | str
    callback: Callable[[Iteration], object] | None
    accelerate: bool
    algorithm: str
    prior: Any
    fixed: Any
    warm_start: bool
    verbose: int
    verbose_interval = 10
    random_state: Any
    n_threads: int | None
    #: The numbers that the fit held fixed.
    _n_held = 0
    #: What to try when every start collapses.
    _remedy = "Use fewer components."

    def _prepare(
        self, X: Any, y: Any, per_row: Mapping[str, Any], sample_weight: Any = None
    ) -> tuple[Rows, MixtureParams]:
        """New rows, and the parameters that the attributes now describe."""
        raise NotImplementedError

    def _described(self) -> tuple[Family, MixtureParams]:
        """The same parameters, with a family that knows the model's columns."""
        raise NotImplementedError

    def _like(self, family: Family, weights: np.ndarray, values: Values) -> Self:
        """A model of this class with other parameters."""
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

    def bic(self, X: Any, y: Any = None, *, sample_weight: Any = None, **per_row: Any) -> float:
        """The Bayesian information criterion. Lower is better."""
        log_likelihood, weight = self._total(X, y, per_row, sample_weight)
        return -2 * log_likelihood + self._n_parameters() * log(weight)

    def aic(self, X: Any, y: Any = None, *, sample_weight: Any = None, **per_row: Any) -> float:
        """Akaike's information criterion. Lower is better."""
        return -2 * self._total(X, y, per_row, sample_weight)[0] + 2 * self._n_parameters()

    @property
    def n_parameters_(self) -> int:
        """The free parameters: those that were held are not counted."""
        return self._n_parameters()

    def lower_bound(
        self, X: Any, q: Any, y: Any = None, *, sample_weight: Any = None, **per_row: Any
    ) -> Bound:
        """EM's bound on the log-likelihood, and its gap, under any responsibilities `q` (n, K)."""
        data, params = self._prepare(X, y, per_row, sample_weight)
        q = as_floats("q", q, (data.n_rows, len(params.weights)))
        bad = (q < 0).any(axis=1) | (np.abs(q.sum(axis=1) - 1) > 1e-5)
        if bad.any():
            raise ValueError(f"Row {bad.argmax()} of q must be probabilities that sum to 1.")
        q /= q.sum(axis=1, keepdims=True)
        joint, scores = data.evaluate(*params, "log_joint"), data.evaluate(*params, "scores")
        with np.errstate(divide="ignore", invalid="ignore"):
            bounds = np.where(q > 0, q * (joint - np.log(q)), 0).sum(axis=1)
        counted = np.ones(len(q)) if data.weights is None else data.weights
        bounds, scores = np.where(counted > 0, bounds, 0), np.where(counted > 0, scores, 0)
        return Bound(float(counted @ bounds), float(counted @ np.maximum(scores - bounds, 0)))

    def impute(
        self, X: Any, y: Any = None, *, what: str = "mean", random_state: Any = None, **per_row: Any
    ) -> Any:
        """A copy of `X` with each gap filled, given the rest of its row; for a regression, of `y`.

        `what` is "mean" (for labels, the likeliest), "draw", or "variance", which gives only the
        modelled columns, with 0 for what is seen. Draws differ unless `random_state` is set.
        """
        check_setting("what", what, also=("mean", "variance", "draw"))
        family, _ = self._described()
        if family.models_y and y is None:
            y = np.full((Table(X).n_rows, family.d), np.nan)[:, 0 if family.d == 1 else slice(None)]
        data, params = self._prepare(X, y, per_row)
        table = Table(X, extras={"y": y if family.models_y else None, **per_row})
        # That of the components has read this table. Gaussians carry none, and need only its names.
        family = getattr(params.components, "family", None) or family.seeing(
            table.without(family.references())
        )
        posterior = data.evaluate(*params, "posterior").astype(float, copy=False)
        rng = inputs.as_generator(random_state)
        return filling.impute(family, params.components, table, posterior, what, rng)

    def marginal(self, columns: Any) -> Self:
        """The mixture of some columns alone, by name or position, in the model's order."""
        family, params = self._described()
        keys = [columns] if np.isscalar(columns) else list(columns)
        kept = sorted(set(find_columns(keys, family.columns or [], "The model")))
        return self._reduced(family, params, kept, np.full(family.d, np.nan))

    def condition(self, values: Mapping[Any, Any]) -> Self:
        """The mixture of the other columns, given `values` by column name or position."""
        if not isinstance(values, Mapping):
            raise ValueError(
                f"values must be a dict by column, such as {{0: 1.5}}, not {values!r}."
            )
        family, (weights, components) = self._described()
        at = find_columns(list(values), family.columns or [], "The model")
        table = filling.one_row(family, dict(zip(at, values.values(), strict=True)))
        reader, matrix, base = family.read(table)
        components = reader.build(family.named(components))
        weights = MemoryRows(matrix, base=base).evaluate(weights, components, "posterior")[0]
        kept = [j for j in range(family.d) if j not in at]
        params = MixtureParams(weights, components)
        return self._reduced(reader, params, kept, reader.outcomes(table)[0])

    def _reduced(
        self, family: Family, params: MixtureParams, kept: list[int], row: np.ndarray
    ) -> Self:
        if not kept:
            raise ValueError("That leaves the mixture no column.")
        family, values = family.reduce(params.components, kept, row)
        return self._like(family, params.weights, values)

    def _n_parameters(self) -> int:
        family, params = self._described()
        K = len(params.weights) - family.n_noise
        return constraints.count_parameters(family, K) - self._n_held

    def _evaluate(self, X: Any, y: Any, per_row: Mapping[str, Any], what: Output) -> np.ndarray:
        data, params = self._prepare(X, y, per_row)
        return data.answer(*params, what)

    def _total(
        self, X: Any, y: Any, per_row: Mapping[str, Any], sample_weight: Any
    ) -> tuple[float, float]:
        data, params = self._prepare(X, y, per_row, sample_weight)
        return _log_likelihood(data, params), data.total_weight

    def _check_settings(self) -> Stopping:
        check_setting("n_components", self.n_components, Integral, 1)
        check_setting("algorithm", self.algorithm, also=ALGORITHMS)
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

    def _problem(self, family: Family, survey: Survey, given: Values, method: str) -> Problem:
        K, rng = int(self.n_components), inputs.as_generator(self.random_state)
        family, proportions = constraints.constrained(
            family, survey, K, self.fixed, self.prior, given
        )
        if self.algorithm == "stochastic":
            model: Mixture = StochasticMixture(family, proportions, rng)
        else:
            model = (HardMixture if self.algorithm == "hard" else Mixture)(family, proportions)
        if survey.data.labels is not None:
            weights = given.get("weights", np.ones(K + family.n_noise))
            for k in np.flatnonzero(proportions.hold(weights) == 0):
                if k in survey.data.labels:
                    raise ValueError(f"labels names component {k}, but its weight is 0.")
        return Problem(model, survey, K, rng, given, method)

    def _solve(self, problem: Problem, stopping: Stopping, resumed: bool) -> Fit:
        """Fit and warn, and leave the estimator as it is."""
        survey = problem.survey
        if stopping.tol is not None and resumed:
            stopping = replace(stopping, resumed_from=getattr(self, "lower_bound_", -inf))
        elif stopping.tol is stopping.param_tol is None:
            stopping = stopping.automatic(survey.n_observations, survey.row_weight)
        n_init = None if self.n_init == "auto" else int(self.n_init)
        with Progress(self.verbose, self.verbose_interval) as progress:
            try:
                fit = fit_mixture(problem, n_init, stopping, self.accelerate, progress)
            except Collapse as error:
                raise ValueError(f"Every start collapsed: {error}. {self._remedy}") from None
        best = fit.climb
        settings.warn_if_unfinished(best, stopping, stacklevel=4)
        if best.stop_reason == "stalled":
            warnings.warn(_why_stalled(problem.model.family), ConvergenceWarning, stacklevel=4)
        if stopping.max_iter > 0:
            in_haste = "means" in problem.given or best.stop_reason in INTERRUPTED
            for concern in concerns(fit, look_for_strays=not in_haste):
                warnings.warn(concern, FitWarning, stacklevel=4)
        return fit

    def _record(self, fit: Fit) -> None:
        best, model, data = fit.climb, fit.judge.model, fit.judge.survey.data
        hard = isinstance(model, HardMixture)
        self.log_likelihood_ = (
            _log_likelihood(data, fit.params) if hard else best.point.stats.log_likelihood
        )
        self._n_held = constraints.count_held(model.family, model.proportions)
        self.restarts_ = fit.restarts
        self.degenerate_ = fit.degenerate
        self.history_ = np.array(best.history)
        self.n_iter_ = best.n_iter
        self.n_e_steps_ = sum(restart.n_e_steps for restart in fit.restarts)
        self.stop_reason_ = best.stop_reason
        self.converged_ = best.stop_reason in CONVERGED
        # scikit-learn reports the mean before each M-step.
        self.lower_bounds_ = (self.history_[:-1] / data.total_weight).tolist()
        self.lower_bound_ = best.history[max(best.n_iter - 1, 0)] / data.total_weight


def _log_likelihood(data: Rows, params: MixtureParams) -> float:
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
