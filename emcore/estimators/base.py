"""What mixtures with point estimates share: the course of a fit, and what one can tell."""

from collections.abc import Mapping
from math import log
from typing import Any, NamedTuple, Self

import numpy as np

from emcore.checks import as_floats, check_setting
from emcore.em.stopping import Stopping
from emcore.estimators import constraints, filling, inputs
from emcore.estimators.core import MixtureCore, total_log_likelihood
from emcore.estimators.diagnostics import concerns
from emcore.estimators.uncertain import Uncertain
from emcore.execute.memory import MemoryRows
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


class BaseMixture(Uncertain, MixtureCore):
    """In each method, `y` is for regression families, and `per_row` is `trials=` or `censored=`."""

    algorithm: str
    prior: Any
    fixed: Any
    #: The numbers that the fit held fixed.
    _n_held = 0

    def _like(self, family: Family, weights: np.ndarray, values: Values) -> Self:
        """A model of this class with other parameters."""
        raise NotImplementedError

    def _matched(self, X: Any, y: Any, per_row: Mapping[str, Any]) -> Table:
        """New rows, with the model's names for their columns."""
        return Table(X)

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
        counted = data.each_weight()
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
        X = filling.with_columns(X, family.references("y"))
        if family.models_y and y is None:
            y = np.full((Table(X).n_rows, family.d), np.nan)[:, 0 if family.d == 1 else slice(None)]
        data, params = self._prepare(X, y, per_row)
        table = self._matched(X, y, per_row)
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
        beside = {key: values[key] for key in family.references() if key in values}
        cells = {key: value for key, value in values.items() if key not in beside}
        places = find_columns(list(cells), family.columns or [], "The model")
        given, row = dict(zip(places, cells.values(), strict=True)), np.full(family.d, np.nan)
        if at := sorted(given):
            known, reduced = family.reduce(components, at, row)
            table = filling.one_row(known, [given[j] for j in at], beside)
            known, matrix, base = known.read(table)
            rows = MemoryRows(matrix, base=base)
            own = known.build({name: value.copy() for name, value in reduced.items()})
            weights, row[at] = rows.evaluate(weights, own, "posterior")[0], known.outcomes(table)[0]
        kept = [j for j in range(family.d) if j not in given]
        return self._reduced(family, MixtureParams(weights, components), kept, row)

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
        return len(params.weights) - 1 + constraints.count_family(family, K) - self._n_held

    def _check_settings(self) -> Stopping:
        check_setting("algorithm", self.algorithm, also=ALGORITHMS)
        return super()._check_settings()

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
        stopping = self._completed(stopping, problem.survey, resumed)
        n_init = None if self.n_init == "auto" else int(self.n_init)
        with self._running() as progress:
            fit = fit_mixture(problem, n_init, stopping, self.accelerate, progress)
        found = concerns(fit, look_for_strays="means" not in problem.given)
        self._warn(fit.climb, problem.model.family, stopping, found)
        return fit

    def _record(self, fit: Fit) -> None:
        best, model, data = fit.climb, fit.judge.model, fit.judge.survey.data
        hard = isinstance(model, HardMixture)
        self.log_likelihood_ = (
            total_log_likelihood(data, fit.params) if hard else best.point.stats.log_likelihood
        )
        self._n_held = constraints.count_held(model.family, model.proportions)
        self.degenerate_ = fit.degenerate
        self._record_climb(best, fit.restarts)
        # scikit-learn reports the mean before each M-step.
        self.lower_bounds_ = (self.history_[:-1] / data.total_weight).tolist()
        self.lower_bound_ = best.history[max(best.n_iter - 1, 0)] / data.total_weight
