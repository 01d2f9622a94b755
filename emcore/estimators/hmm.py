"""A hidden Markov model of any family."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from numbers import Integral
from typing import Any, Self

import numpy as np

from emcore.checks import MAX_STATES, check_setting
from emcore.em.stopping import Iteration, Stopping
from emcore.estimators import chain_settings, constraints, inputs
from emcore.estimators.blas import one_blas_thread
from emcore.estimators.chain_core import ChainCore
from emcore.estimators.chain_reading import Reading, naming_the_row
from emcore.estimators.diagnostics import chain_concerns
from emcore.estimators.driven import Driven
from emcore.estimators.schema import Schema
from emcore.estimators.uncertain import Uncertain
from emcore.families.base import Family
from emcore.families.categorical import Categorical
from emcore.models.fitting import Problem
from emcore.models.hmm.fitting import ChainFit, ChainProblem, fit_chain
from emcore.models.mixture import Mixture
from emcore.models.survey import Survey


class HMM(Uncertain, ChainCore, Driven):
    """A hidden Markov model whose states emit from one of `emcore.families`, or from your own.

    Parameters
    ----------
    family : Family
    n_states : int, default=1
    init : dict, optional
        Starting values by name: "start_probs", "transitions" and the family's. A 0 in the first
        two stays 0. With any of the family's there is no search.
    fixed : dict or list, optional
        Values to hold, or the names of those in `init`. `{"transitions": {0: row}}` holds the
        row of one state, as `{"means": {0: value}}` does its mean.
    prior : "auto" or dict, optional
        Dirichlet concentrations for "start_probs" and "transitions", and the family's priors.
    tol, param_tol, max_iter, max_time, n_init, accelerate, callback, warm_start, random_state,
    verbose, n_threads
        As in `GaussianMixture`.

    Attributes
    ----------
    start_probs_ : ndarray of shape (n_states,)
    transitions_ : ndarray of shape (n_states, n_states)
        Row i is the law of the state after i.
    rates_, probs_, means_, ... : ndarray
        One for each of the family's parameters. All parameters may be edited or assigned.
    params_, family_, categories_, log_likelihood_, history_, converged_, stop_reason_, restarts_,
    degenerate_, n_iter_, n_e_steps_, n_parameters_, n_features_in_, feature_names_in_
        As in `Mixture`.

    Examples
    --------
    >>> from emcore import HMM, families
    >>> counts = [1, 0, 2, 1, 9, 12, 8, 11, 0, 1, 2, 10, 9]
    >>> model = HMM(families.Poisson(), 2, random_state=0).fit(counts)
    >>> model.rates_[model.predict(counts), 0].round().tolist()
    [1.0, 1.0, 1.0, 1.0, 10.0, 10.0, 10.0, 10.0, 1.0, 1.0, 1.0, 10.0, 10.0]
    """

    _remedy = "Use fewer states."
    #: The least concentration in a prior on the moves. Below 1 there is no maximum.
    _least_concentration = 1.0
    #: The family that `family_` came from.
    _origin: str | None = None

    def __init__(
        self,
        family: Family,
        n_states: int = 1,
        *,
        init: Mapping[str, Any] | None = None,
        prior: Any = None,
        fixed: Any = None,
        tol: float | str = "auto",
        param_tol: float | None = None,
        max_iter: int | str = "auto",
        max_time: float | None = None,
        n_init: int | str = "auto",
        accelerate: bool = True,
        callback: Callable[[Iteration], object] | None = None,
        warm_start: bool = False,
        random_state: Any = None,
        verbose: int = 0,
        n_threads: int | None = None,
    ) -> None:
        self.family = family
        self.n_states = n_states
        self.init = init
        self.prior = prior
        self.fixed = fixed
        self.tol = tol
        self.param_tol = param_tol
        self.max_iter = max_iter
        self.max_time = max_time
        self.n_init = n_init
        self.accelerate = accelerate
        self.callback = callback
        self.warm_start = warm_start
        self.random_state = random_state
        self.verbose = verbose
        self.n_threads = n_threads

    @classmethod
    def from_parameters(
        cls, family: Family, start_probs: Any, transitions: Any, **params: Any
    ) -> Self:
        """A model that is ready for use, such as `from_parameters(Poisson(), p, A, rates=r)`."""
        model = cls(family, np.size(start_probs))
        K = model._check_states()
        family, schema = model._inferred(params)
        constraints.check_names("A keyword", params, family, ())
        given = {"start_probs": start_probs, "transitions": transitions}
        moves = chain_settings.read_moves(given, K, "{}")
        values = constraints.read_values(family, params, K, "")
        model._publish(family, {"start_probs": moves[0], "transitions": moves[1:]} | values, schema)
        return model

    @one_blas_thread()
    def fit(
        self, X: Any, lengths: Any = None, *, sample_weight: Any = None, **per_row: Any
    ) -> Self:
        """Fit the model to sequences. If this fails, the model stays as it was.

        Parameters
        ----------
        X : array, data frame, string, or a list of these
            One sequence; or several, as a list or one after another. Each letter of a string is
            one symbol. NaN is a missing value.
        lengths : array of int, optional
            Of the sequences that follow one another in `X`.
        sample_weight : array, optional
            One for each sequence.
        labels : array of int, optional
            Each row's state, or -1 if it is unknown.
        y, trials, censored : array, optional
            For each row, as in `Mixture.fit`.
        """
        stopping, K = self._check_settings(), self._check_states()
        self._check_family()
        resumed = self.warm_start and self.__sklearn_is_fitted__()
        # The fitted family knows the categories.
        same = resumed and self._origin in (repr(self.family), None)
        family = self.family_ if same else self.family
        reading = self._reading(family, X, lengths, per_row, sample_weight, K, resumed)
        init = self.params_ if resumed else {} if self.init is None else self.init
        if wider := self._widened(reading.family, init):
            reading = self._reading(wider, X, lengths, per_row, sample_weight, K, resumed)
        if resumed and np.size(init["start_probs"]) != K:
            raise ValueError(
                f"warm_start cannot go from {np.size(init['start_probs'])} states to {K}."
            )
        model, fit = self._solve(reading, K, init, stopping)

        best = fit.climb
        moves, components = best.point.params
        self.log_likelihood_ = best.point.stats.log_likelihood
        self.degenerate_ = fit.degenerate
        self._record_climb(best, fit.restarts)
        self._held_rows = np.count_nonzero(model.dynamics.free, axis=1) == 0
        self._n_held = constraints.count_held(model.family, model.mixture.proportions)
        values = {"start_probs": moves[0], "transitions": moves[1:]}
        schema = self._schema if resumed and self._schema else Schema.of(reading.table)
        family = model.family.constrain({}, {}, K)
        self._publish(family, values | model.family.named(components), schema)
        self._origin = repr(self.family)
        self._is_text = isinstance(reading.series.rows, str | bytes)
        self._mark_as_fitted()
        return self

    def _check_states(self) -> int:
        check_setting("n_states", self.n_states, Integral, 1)
        if self.n_states > MAX_STATES:
            raise ValueError(f"n_states is {self.n_states}, and the limit is {MAX_STATES}.")
        return int(self.n_states)

    def _widened(self, family: Family, init: Any) -> Family | None:
        """Given probabilities may be for more codes than the data has."""
        if isinstance(family, Categorical) and getattr(self.family, "categories", ()) is None:
            for values in (init, self.fixed):
                probs = values.get("probs", ()) if isinstance(values, Mapping) else ()
                with suppress(ValueError, IndexError):
                    return family.widened(np.shape(probs)[-1])
        return None

    def _solve(self, reading: Reading, K: int, init: Any, stopping: Stopping) -> ChainFit:
        """Fit and warn, and leave the estimator as it is."""
        data, survey = reading.data, Survey(reading.data.rows)
        family = reading.family.adapt(survey, K)
        self._check_names(family)
        family, dynamics, moves, given = chain_settings.read_settings(
            family, survey, K, init, self.fixed, self.prior, self._least_concentration
        )
        if data.n_rows < K and given.keys() < family.shapes(1).keys():
            raise ValueError(f"X has {data.n_rows} rows, which is too few for {K} states.")
        rng = inputs.as_generator(self.random_state)
        problem = ChainProblem(
            Problem(Mixture(family), survey, K, rng, given), data, dynamics, moves
        )
        stopping = self._completed(stopping, survey, resumed=False)
        n_init = None if self.n_init == "auto" else int(self.n_init)
        with self._running() as progress, naming_the_row(reading):
            fit = fit_chain(problem, n_init, stopping, self.accelerate, progress)
        found = chain_concerns(fit.unordered, look_for_strays="means" not in given)
        self._warn(fit.unordered.climb, fit.model.family, stopping, found)
        return fit
