"""What a hidden Markov model can tell, once it has parameters."""

import re
from collections.abc import Mapping
from contextlib import suppress
from math import log
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from scipy.special import logsumexp

from emcore import _native
from emcore.checks import as_laws, check_setting
from emcore.estimators import chain_settings, constraints, filling, inputs
from emcore.estimators.any_family import AnyFamily
from emcore.estimators.chain_reading import Reading, naming_the_row, place_of, sequence_weights
from emcore.estimators.series import as_series
from emcore.execute.sequences import ChainOutput, Evaluation, Impossible, Sequences
from emcore.families.base import Family
from emcore.families.compiled import log_of
from emcore.models.hmm.dynamics import long_run
from emcore.models.hmm.model import ChainParams
from emcore.report.view import View
from emcore.table import Table


class Filtered(NamedTuple):
    """What `filter` returns. Pass it as `after=` to go on from its last row."""

    #: Of each state at each row, given the rows up to that one.
    probabilities: Any
    #: Of these rows, given any earlier ones.
    log_likelihood: float
    #: The logarithm of the law of the state that follows the last row.
    log_next: np.ndarray


class Forecast(NamedTuple):
    """What `forecast` returns, with a row for each step ahead."""

    #: The probability of each state.
    states: np.ndarray
    #: Of each column; of labels, the likeliest and the chance that it is wrong. None if the
    #: family needs predictors or trials, or has no `moments`.
    mean: Any
    variance: Any


class ChainCore(AnyFamily):
    """In each method, `X` and `lengths` are as in `fit`, and so are the keywords `labels`, `y`,
    `trials` and `censored`. For a list of sequences, results for each row come as a list."""

    random_state: Any
    _own_names = chain_settings.NAMES
    #: The rows of moves that the fit held, and the numbers that it held in the family.
    _held_rows: np.ndarray | None = None
    _n_held = 0
    _is_text = False

    def score(
        self, X: Any, lengths: Any = None, *, sample_weight: Any = None, **per_row: Any
    ) -> float:
        """The total log-likelihood."""
        return self._total(X, lengths, sample_weight, per_row)[0]

    def score_samples(self, X: Any, lengths: Any = None, **per_row: Any) -> Any:
        """The log-density of each row, given the earlier ones of its sequence."""
        return self._each_row(X, lengths, per_row, "scores")

    def predict(self, X: Any, lengths: Any = None, **per_row: Any) -> Any:
        """The likeliest path of states (Viterbi)."""
        return self._each_row(X, lengths, per_row, "path")

    def predict_proba(self, X: Any, lengths: Any = None, **per_row: Any) -> Any:
        """Smoothing: the probability of each state at each row, given its whole sequence."""
        return self._each_row(X, lengths, per_row, "posterior")

    smooth = predict_proba

    def decode(
        self, X: Any, lengths: Any = None, algorithm: str = "viterbi", **per_row: Any
    ) -> tuple[float, Any]:
        """A path of states, after the logarithm of its joint probability with the data.

        "viterbi" gives the likeliest path. "map" gives each row's likeliest state; where some
        moves are ruled out, that path may make one, and then has the logarithm -inf.
        """
        check_setting("algorithm", algorithm, also=("viterbi", "map"))
        reading, params = self._prepare(X, lengths, per_row)
        if algorithm == "viterbi":
            total, path, _ = self._evaluate(reading, params, "path")
            return total, reading.series.split(path)
        path, total = self._evaluate(reading, params, "posterior").values.argmax(axis=1), -np.inf
        with suppress(Impossible):
            known = reading.data.labelled(path)
            total = known.accumulate(params.chain, params.components, False).log_likelihood
        return total, reading.series.split(path)

    def filter(self, X: Any, lengths: Any = None, *, after: Any = None, **per_row: Any) -> Filtered:
        """The probability of each state at each row, given only the rows up to that one.

        One sequence can go on `after` an earlier result, or after the probabilities of the states
        at the row before.
        """
        reading, params = self._prepare(X, lengths, per_row)
        data, log_start = reading.data, log_of(params.start_probs)
        if after is not None:
            if len(data.bounds) > 2:
                raise ValueError("after= continues one sequence, but X holds several.")
            log_start = self._log_next(after, params)
        chain = _native.kernels().Chain(params.moves, log_start)
        total, values, arrival = self._evaluate(reading, params, "filtered", chain)
        # In logarithms, since a state that is all but ruled out may yet be needed.
        last = data.rows.subset(np.array([data.n_rows - 1]), None)
        joint = last.evaluate(np.ones(len(arrival)), params.components, "log_joint")[0]
        joint += log_start if data.bounds[-2] == data.n_rows - 1 else arrival
        if last.labels is not None and last.labels[0] >= 0:
            joint = log_of(values[-1])
        ahead = np.logaddexp.reduce((joint - joint.max())[:, None] + log_of(params.transitions))
        return Filtered(reading.series.split(values), total, ahead - np.logaddexp.reduce(ahead))

    def forecast(
        self, X: Any = None, n_steps: int = 1, *, after: Any = None, **per_row: Any
    ) -> Forecast:
        """The `n_steps` rows that follow one sequence, or follow `after` as in `filter`."""
        check_setting("n_steps", n_steps, Integral, 1)
        self._check_fitted()
        family, params = self.family_, self._params(self.family_)
        if X is not None:
            after = self.filter(X, None, after=after, **per_row)
        shown = after.probabilities if isinstance(after, Filtered) else None
        if isinstance(shown, list) and len(shown) > 1:
            raise ValueError("forecast follows one sequence, but was given several.")
        states = np.empty((n_steps, len(params.start_probs)))
        states[0] = params.start_probs if after is None else np.exp(self._log_next(after, params))
        for step in range(1, n_steps):
            states[step] = states[step - 1] @ params.transitions
        blank, table = np.full((n_steps, family.d), np.nan), Table(np.empty((n_steps, 0)))
        if family.inputs() or family.models_y:
            return Forecast(states, None, None)
        try:
            mean, variance = family.expected(table, blank, params.components, states)
        except (NotImplementedError, ValueError):
            return Forecast(states, None, None)
        labels = family.decode(mean * ~family.numeric)
        means = [mean[:, j] if own else labels[j] for j, own in enumerate(family.numeric)]
        return Forecast(states, self._as_rows(means), self._as_rows(list(variance.T)))

    def sample(
        self,
        n_samples: int | None = None,
        X: Any = None,
        *,
        after: Any = None,
        random_state: Any = None,
        **per_row: Any,
    ) -> tuple[Any, np.ndarray]:
        """One random sequence, and its states. It may follow `after`, as in `filter`.

        `X` and `trials` are as in `Mixture.sample`. `random_state` is the model's unless given.
        """
        table, params = self._inputs(n_samples, X, per_row), self._params(self.family_)
        rng = inputs.as_generator(self.random_state if random_state is None else random_state)
        moves = params.moves.copy()
        if after is not None:
            moves[0] = np.exp(self._log_next(after, params))
        states = _native.kernels().draw_path(moves.cumsum(axis=1), rng.random(table.n_rows))
        rows = self._drawn(table, params.components, states, rng)
        return "".join(rows[:, 0].tolist()) if self._is_text else rows, states

    def impute(
        self,
        X: Any,
        lengths: Any = None,
        *,
        what: str = "mean",
        **per_row: Any,
    ) -> Any:
        """A copy of `X` with each gap filled by its mean, given the whole sequence.

        Labels get the likeliest. With `what="variance"`, the result is as in `Mixture.impute`.
        """
        check_setting("what", what, also=("mean", "variance"))
        reading, params = self._prepare(X, lengths, per_row)
        posterior = self._evaluate(reading, params, "posterior").values
        table, rng = reading.table, np.random.default_rng(0)
        if table.letters is not None:
            table = Table(np.array(list(table.letters.decode())))
        filled = filling.impute(reading.family, params.components, table, posterior, what, rng)
        if what == "mean" and isinstance(reading.series.rows, str | bytes):
            filled = "".join(filled.tolist())
        return reading.series.split(filled)

    def stationary_distribution(self) -> np.ndarray:
        """The share of an endless sequence that each state is expected to hold.

        It depends on `start_probs_` only where some states cannot reach others. A move of less
        than about 1e-22, as a fit gives those that were never made, counts as none.
        """
        self._check_fitted()
        return long_run(self._moves())

    def bic(
        self, X: Any, lengths: Any = None, *, sample_weight: Any = None, **per_row: Any
    ) -> float:
        """The Bayesian information criterion, with each row as one observation. Lower is better."""
        log_likelihood, weight = self._total(X, lengths, sample_weight, per_row)
        return -2 * log_likelihood + self.n_parameters_ * log(weight)

    def aic(
        self, X: Any, lengths: Any = None, *, sample_weight: Any = None, **per_row: Any
    ) -> float:
        """Akaike's information criterion. Lower is better."""
        return -2 * self._total(X, lengths, sample_weight, per_row)[0] + 2 * self.n_parameters_

    @property
    def n_parameters_(self) -> int:
        """The free parameters: those that were held, and moves that are 0, are not counted."""
        self._check_fitted()
        moves = self._moves()
        emissions = constraints.count_family(self.family_, moves.shape[1]) - self._n_held
        return chain_settings.count_free(moves, self._held_rows) + emissions

    def _view(self) -> View:
        self._check_fitted()
        moves, components = self._params(self.family_)
        return View(self.family_, components, long_run(moves), moves)

    def _moves(self) -> np.ndarray:
        values = self.params_
        return chain_settings.read_moves(values, np.size(values["start_probs"]), "{}_")

    def _params(self, family: Family) -> ChainParams:
        moves, values = self._moves(), self.params_
        K = moves.shape[1]
        own = {name: family.check(name, values[name], K, f"{name}_") for name in family.shapes(1)}
        return ChainParams(moves, family.build(own))

    def _log_next(self, after: Any, params: ChainParams) -> np.ndarray:
        K = len(params.start_probs)
        if not isinstance(after, Filtered):
            return log_of(as_laws("after", after, (K,)) @ params.transitions)
        if np.shape(after.log_next) != (K,) or not abs(logsumexp(after.log_next)) < 1e-6:
            raise ValueError(f"after is not the result of a model with {K} states.")
        return np.array(after.log_next, float)

    def _reading(
        self,
        family: Family,
        X: Any,
        lengths: Any,
        per_row: Mapping[str, Any],
        sample_weight: Any,
        K: int,
        matched: bool,
    ) -> Reading:
        """If `matched`, the rows must have the fitted columns."""
        series = as_series(X, lengths, len(self._layout.labels) if matched else None)
        beside = {name: series.beside(name, values) for name, values in per_row.items()}
        labels, y = beside.pop("labels", None), beside.pop("y", None)
        if y is not None and not family.models_y:
            raise TypeError(f"{family!r} takes no y=. Known states go in labels=.")
        table = self._table(family, series.rows, y, beside)
        if matched and self._schema is not None:
            self._schema.match(table, family)
        bounds = series.bounds(table.n_rows)
        weights = sequence_weights(sample_weight, len(bounds) - 1)
        table.weights = None if weights is None else weights.repeat(np.diff(bounds))
        try:
            family, rows = self._read(family, table)
        except ValueError as error:
            if len(bounds) > 2 and (row := re.search(r" in row (\d+)", str(error))):
                raise ValueError(f"{error} That row is {place_of(int(row[1]), bounds)}.") from None
            raise
        rows.labels = inputs.as_labels(labels, rows.n_rows, K)
        data = Sequences(rows, bounds, weights).counted()
        return Reading(series, table, family.strictly(), data, bounds, rows.labels)

    def _prepare(
        self, X: Any, lengths: Any, per_row: Mapping[str, Any], sample_weight: Any = None
    ) -> tuple[Reading, ChainParams]:
        self._check_fitted()
        K = np.size(vars(self)["start_probs_"])
        reading = self._reading(self.family_, X, lengths, per_row, sample_weight, K, True)
        return reading, self._params(reading.family)

    def _evaluate(
        self, reading: Reading, params: ChainParams, what: ChainOutput, chain: Any = None
    ) -> Evaluation:
        with naming_the_row(reading):
            return reading.data.evaluate(chain or params.chain, params.components, what)

    def _each_row(self, X: Any, lengths: Any, per_row: Mapping[str, Any], what: ChainOutput) -> Any:
        reading, params = self._prepare(X, lengths, per_row)
        return reading.series.split(self._evaluate(reading, params, what).values)

    def _total(
        self, X: Any, lengths: Any, sample_weight: Any, per_row: Mapping[str, Any]
    ) -> tuple[float, float]:
        reading, params = self._prepare(X, lengths, per_row, sample_weight)
        with naming_the_row(reading):
            stats = reading.data.accumulate(params.chain, params.components, moments=False)
        return stats.log_likelihood, stats.weight
