"""hmmlearn's `fit`: from its letters and settings to those of `emcore.HMM`, and back."""

import logging
import warnings
from collections.abc import Collection, Mapping
from math import isnan
from numbers import Integral, Real
from typing import Any, Self

import numpy as np

from emcore.checks import check_setting
from emcore.estimators.uncertain import Uncertain
from emcore.families.base import Family
from emcore.families.contract import Values
from emcore.hmm.engine import Fitter
from emcore.hmm.monitor import ConvergenceMonitor
from emcore.hmm.parameters import MOVES
from emcore.hmm.prediction import Prediction, as_rows
from emcore.table import Table

#: Where there can be no search, the best of this many starts is taken.
N_STARTS = 10
#: A user's monitor can follow only one climb, which begins where a search this short ends.
SCOUTING_STEPS = 10
RECORD = (
    "converged_", "degenerate_", "history_", "log_likelihood_", "n_e_steps_", "n_features_in_",
    "n_iter_", "n_observations_", "restarts_", "stop_reason_",
)  # fmt: skip

log = logging.getLogger("emcore.hmm")


class BaseHMM(Uncertain, Prediction):
    startprob_prior: Any
    transmat_prior: Any
    n_iter: int | str
    tol: float | str
    verbose: bool
    params: str
    init_params: str
    accelerate: bool
    _users_monitor: Any = None
    _monitor: ConvergenceMonitor
    #: The arrays that the last fit stored, by letter, to tell them from assigned ones.
    _estimates: Mapping[str, Any] = {}

    def _keep(self, settings: dict[str, Any]) -> None:
        """Store a constructor's `locals()`."""
        self.__dict__.update({name: value for name, value in settings.items() if value is not self})

    @property
    def monitor_(self) -> Any:
        """The record of the last fit; or an assigned monitor, which decides when fits stop."""
        if self._users_monitor is not None:
            return self._users_monitor
        shown = self.tol, self.n_iter, self.verbose
        monitor = self.__dict__.setdefault("_monitor", ConvergenceMonitor(*shown))
        if not monitor._is_edited:
            monitor._show(*shown)
        return monitor

    @monitor_.setter
    def monitor_(self, monitor: Any) -> None:
        self._users_monitor = monitor

    def fit(self, X: Any, lengths: Any = None) -> Self:
        """Fit the model to sequences. If this fails, the model stays as it was.

        Parameters
        ----------
        X : array or data frame of shape (n_samples, n_features)
            The rows of all sequences, one after another. NaN is a missing value.
        lengths : array of int, optional
            Of each sequence. By default there is one.
        """
        self._check_settings()
        if "_monitor" in vars(self) and self._monitor._is_edited and self._users_monitor is None:
            # As in hmmlearn, it then decides.
            self._users_monitor = self._monitor
        X = as_rows(X)
        table = Table(X)
        if not (table.n_rows and table.labels):
            raise ValueError(f"X has {table.n_rows} rows and {len(table.labels)} columns.")
        n_features = self._features_of(table)
        family = self._family(n_features)
        assigned = {c: self._read(c, family) for c in self._slots if self._continues(c)}
        family, prior = self._whole_prior(family, n_features, assigned)
        facts = self._facts_of(table)
        for attribute in self._overwritten():
            text = "%s was assigned, but will be overwritten: its letter is in init_params."
            log.warning(text, attribute, stacklevel=2)

        start = self._start(family, prior, assigned, X, lengths)
        fitter = self._fitter(family, prior, start, self.n_iter)
        self._set_rule(fitter, searching=self._main not in start)
        fitter.fit(X, lengths)
        for message, category in fitter.warnings():
            warnings.warn(message, category, stacklevel=2)
        self._publish(fitter, assigned)
        self.__dict__.update(facts)
        self._labels = table.labels if table.named else None
        self._mark_as_fitted()
        return self

    def _features_of(self, table: Table) -> int:
        given, d = self._given_n_features(), len(table.labels)
        if given not in (None, d):
            raise ValueError(f"X has {d} columns, but n_features is {given}.")
        return d

    def _facts_of(self, table: Table) -> dict[str, Any]:
        """Attributes that tell of the fitted rows."""
        return {}

    def _prior(self, family: Family, d: int, assigned: Values) -> tuple[Family, dict[str, Any]]:
        """The family to fit, and its part of `prior=`. `assigned` is by letter."""
        raise NotImplementedError

    def _whole_prior(
        self, family: Family, d: int, assigned: Values
    ) -> tuple[Family, dict[str, Any]]:
        family, prior = self._prior(family, d, assigned)
        for letter, name in ("s", "startprob_prior"), ("t", "transmat_prior"):
            concentrations = self._setting(name, self._law_shape(letter, self._states()), 0)
            if (concentrations != 1).any():
                prior[MOVES[letter].name] = concentrations
        return family, prior

    def _as_hmm(self, X: Any) -> tuple[Fitter, Any]:
        """The same model, with its priors and what it holds; and `X` as that takes it."""
        self._check_settings()
        family, values = self._check()
        start = {letter: values[slot.name] for letter, slot in self._slots.items()}
        assigned = {letter: value for letter, value in start.items() if self._continues(letter)}
        family, prior = self._whole_prior(family, self.n_features, assigned)
        model = self._fitter(family, prior, start, self.n_iter)
        model._publish(family, values, None)
        return model, as_rows(X)

    def _as_attributes(self, index: Values) -> Values:
        """The places of `emcore.HMM`'s parameters, under this class's names and in its shapes."""
        shown = {}
        for letter, slot in self._slots.items():
            at = index[slot.name]
            shape = self._law_shape(letter, at.shape[-1]) if slot.is_law else at.shape
            shown[slot.attribute[:-1]] = at.reshape(shape)
        return shown

    def _check_settings(self) -> None:
        self._check_choices()
        check_setting("n_iter", self.n_iter, Integral, also=["auto"])
        tol = self.tol
        if not (
            tol == "auto" if isinstance(tol, str) else isinstance(tol, Real) and not isnan(tol)
        ):
            raise ValueError(f"tol must be a number or 'auto', but is {tol!r}.")
        for name in "params", "init_params":
            letters = getattr(self, name)
            # As in hmmlearn, init_params may hold the whole alphabet.
            if not isinstance(letters, Collection) or (
                name == "params" and not set(letters) <= self._slots.keys()
            ):
                known = "".join(self._slots)
                raise ValueError(f"{name} must be letters from {known!r}, but is {letters!r}.")

    def _continues(self, letter: str) -> bool:
        return letter not in self.init_params and self._stored(letter) is not None

    def _overwritten(self) -> list[str]:
        return [
            slot.attribute
            for letter, slot in self._slots.items()
            if letter in self.init_params
            and self._stored(letter) is not None
            and self._stored(letter) is not self._estimates.get(letter)
        ]

    def _start(
        self, family: Family, prior: dict[str, Any], assigned: Values, X: Any, lengths: Any
    ) -> Values:
        """By letter: what is assigned, and a value for whatever else cannot be searched for."""
        K, start = self._states(), dict(assigned)
        for letter in self._slots.keys() & set("sw") - {*self.params, *start}:
            shape = (K,) if letter == "s" else family.shapes(K)[self._slots[letter].name]
            start[letter] = np.full(shape, 1 / shape[-1])

        def completed(letters: Collection[str], n_iter: int) -> Values:
            found = self._fitter(family, prior, start, n_iter).fit(X, lengths).params_
            return {letter: found[self._slots[letter].name] for letter in letters} | start

        if held := self._slots.keys() - {*self.params, *start}:
            start = completed(held, 0)
        if self._users_monitor is not None and self._main not in start and self.n_iter != 0:
            start = completed(self._slots, SCOUTING_STEPS)
        return start

    def _fitter(self, family: Family, prior: dict[str, Any], start: Values, n_iter: Any) -> Fitter:
        slots, placed = self._slots, self._main in start
        fixed = {slots[c].name: value for c, value in start.items() if c not in self.params}
        # Any starting value of the emissions rules out the search, but a held one need not.
        init = {c: value for c, value in start.items() if placed or c in MOVES or c in self.params}
        unsearched = n_iter == 0 or not init.keys() <= MOVES.keys()
        return Fitter(
            family,
            self._states(),
            init={slots[letter].name: value for letter, value in init.items()},
            fixed=fixed or None,
            prior=prior or None,
            max_iter=n_iter,
            n_init=N_STARTS if unsearched and not placed else "auto",
            accelerate=self.accelerate,
            random_state=self.random_state,
            verbose=self.verbose if n_iter == self.n_iter else 0,
            n_threads=self.n_threads,
        )

    def _set_rule(self, fitter: Fitter, searching: bool) -> None:
        fitter.total_tol = None if self.tol == "auto" else float(self.tol)
        if self._users_monitor is not None:
            fitter.monitor = self._users_monitor
            if type(fitter.monitor) is ConvergenceMonitor and self.n_iter == "auto":
                fitter.max_iter = fitter.monitor.n_iter
            getattr(fitter.monitor, "_reset", lambda: None)()
        elif fitter.prior and not searching and (fitter.total_tol or 0) > 0:
            # The driver's own tol would count the prior.
            fitter.monitor = ConvergenceMonitor(self.tol, self.n_iter, False)

    def _publish(self, fitter: Fitter, assigned: Values) -> None:
        values = fitter.params_
        for letter, slot in self._slots.items():
            value = values[slot.name]
            if slot.is_law and letter in assigned and letter not in self.params:
                # Exactly as it was, and not normalised again.
                value = np.array(self._stored(letter), float)
            self._store(letter, value)
        self._estimates = {letter: self._stored(letter) for letter in self._slots}
        for name in RECORD:
            setattr(self, name, getattr(fitter, name))
        self._monitor = ConvergenceMonitor(self.tol, self.n_iter, self.verbose)
        self._monitor._record(fitter.trail, fitter.converged_)
