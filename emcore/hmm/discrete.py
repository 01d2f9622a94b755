"""hmmlearn's models of symbols and counts."""

from typing import Any

import numpy as np

from emcore.families.base import Family
from emcore.families.categorical import MAX_CATEGORIES
from emcore.families.contract import Values
from emcore.hmm.base import BaseHMM
from emcore.hmm.discrete_families import Events, Symbols, Tallies
from emcore.hmm.engine import Predictor
from emcore.hmm.parameters import MOVES, Derived, Slot
from emcore.table import Table

SHARES = MOVES | {"e": Slot("emissionprob_", "probs", True)}


class CategoricalHMM(BaseHMM):
    """A hidden Markov model of symbols: one column of whole numbers from 0.

    Parameters
    ----------
    emissionprob_prior : float or array of shape (n_components, n_features), default=1
        Dirichlet concentrations.
    n_features : int, optional
        The number of symbols. By default, one more than the largest in the data.
    params, init_params : str, default="ste"
        As in `GaussianHMM`, as are the other settings. "e" stands for `emissionprob_`.

    Attributes
    ----------
    emissionprob_ : ndarray of shape (n_components, n_features)
    """

    _slots, _main = SHARES, "e"

    def __init__(
        self,
        n_components: int = 1,
        startprob_prior: Any = 1.0,
        transmat_prior: Any = 1.0,
        *,
        emissionprob_prior: Any = 1.0,
        n_features: int | None = None,
        algorithm: str = "viterbi",
        random_state: Any = None,
        n_iter: int | str = "auto",
        tol: float | str = "auto",
        verbose: bool = False,
        params: str = "ste",
        init_params: str = "ste",
        implementation: str = "log",
        accelerate: bool = True,
        n_threads: int | None = None,
    ) -> None:
        self._keep(locals())

    def _family(self, n_features: int) -> Family:
        if n_features > MAX_CATEGORIES:
            raise ValueError(
                f"The symbols run up to {n_features - 1:,}, and the limit is {MAX_CATEGORIES - 1:,}"
                ". Number them from 0, as np.unique(X, return_inverse=True) does."
            )
        return Symbols([range(n_features)]).with_columns(1)

    def _features_of(self, table: Table) -> int:
        if len(table.labels) != 1:
            raise ValueError(
                f"X has {len(table.labels)} columns, but CategoricalHMM needs one column of "
                "symbols. For counts of each symbol, use MultinomialHMM."
            )
        if self._given_n_features() or self._continues("e"):
            return self.n_features
        largest = np.fmax.reduce(table.numbers(), axis=None)
        # The family refuses whatever is no symbol, and tells where it is.
        return int(largest) + 1 if 0 <= largest < np.inf else 1

    def _prior(self, family: Family, d: int, assigned: Values) -> tuple[Family, dict[str, Any]]:
        prior = self._setting("emissionprob_prior", (self._states(), d), 0)[:, None]
        family = _keeping_zeros(family, assigned, lifted=prior > 1)
        if (prior == 1).all():
            return family, {}
        return family.using(monotone=bool(prior.min() >= 1)), {"probs": prior}


class MultinomialHMM(BaseHMM):
    """A hidden Markov model whose rows count how often each symbol came up.

    Parameters
    ----------
    n_trials : int or array of shape (n_samples,), optional
        What each fitted row must add up to. By default the rows' own totals. `sample` needs one
        number.
    params, init_params : str, default="ste"
        As in `GaussianHMM`, as are the other settings. "e" stands for `emissionprob_`.

    Attributes
    ----------
    emissionprob_ : ndarray of shape (n_components, n_features)
    """

    n_trials = Derived()
    _slots, _main = SHARES, "e"
    _totals: np.ndarray | None = None

    def __init__(
        self,
        n_components: int = 1,
        n_trials: Any = None,
        startprob_prior: Any = 1.0,
        transmat_prior: Any = 1.0,
        algorithm: str = "viterbi",
        random_state: Any = None,
        n_iter: int | str = "auto",
        tol: float | str = "auto",
        verbose: bool = False,
        params: str = "ste",
        init_params: str = "ste",
        implementation: str = "log",
        *,
        accelerate: bool = True,
        n_threads: int | None = None,
    ) -> None:
        self._keep(locals())

    def _family(self, n_features: int) -> Family:
        return Tallies().with_columns(n_features)

    def _prior(self, family: Family, d: int, assigned: Values) -> tuple[Family, dict[str, Any]]:
        return _keeping_zeros(family, assigned, lifted=False), {}

    def _derived_n_trials(self) -> np.ndarray | None:
        return self._totals

    def _facts_of(self, table: Table) -> dict[str, Any]:
        if self._continues("e"):
            _refuse_unseen(table.source, np.atleast_2d(self._stored("e")))
        totals = np.ravel((table.source if table.sparse else table.numbers()).sum(axis=1))
        if vars(self)["n_trials"] is not None:
            needed = self._setting("n_trials", totals.shape, 0)
            # A row with gaps has the total NaN, which passes.
            for i in np.flatnonzero(np.abs(totals - needed) > 0)[:1]:
                raise ValueError(
                    f"Row {i} of X adds up to {totals[i]:g}, but n_trials is {needed[i]:g}."
                )
        return {"_totals": totals}

    def _ready(self, X: Any) -> tuple[Predictor, Any]:
        model, X = super()._ready(X)
        _refuse_unseen(X, model.params_["probs"])
        return model, X

    def _for_sample(self) -> dict[str, Any]:
        totals = np.unique(np.array(self.n_trials, float))
        totals = totals[~np.isnan(totals)]
        if len(totals) != 1 or totals[0] < 0 or totals[0] % 1:
            raise ValueError("To sample, set n_trials to one whole number.")
        return {"trials": int(totals[0])}


class PoissonHMM(BaseHMM):
    """A hidden Markov model of counts, independent across columns.

    Parameters
    ----------
    lambdas_prior, lambdas_weight : float or array of shape (n_components, n_features), default=0
        With n rows in all, a state whose rows have the mean m gets the rate
        (lambdas_prior + n m) / (lambdas_weight + n).
    params, init_params : str, default="stl"
        As in `GaussianHMM`, as are the other settings. "l" stands for `lambdas_`.

    Attributes
    ----------
    lambdas_ : ndarray of shape (n_components, n_features)
    """

    _slots, _main = MOVES | {"l": Slot("lambdas_", "rates")}, "l"

    def __init__(
        self,
        n_components: int = 1,
        startprob_prior: Any = 1.0,
        transmat_prior: Any = 1.0,
        lambdas_prior: Any = 0.0,
        lambdas_weight: Any = 0.0,
        algorithm: str = "viterbi",
        random_state: Any = None,
        n_iter: int | str = "auto",
        tol: float | str = "auto",
        verbose: bool = False,
        params: str = "stl",
        init_params: str = "stl",
        implementation: str = "log",
        *,
        accelerate: bool = True,
        n_threads: int | None = None,
    ) -> None:
        self._keep(locals())

    def _family(self, n_features: int) -> Family:
        return Events().with_columns(n_features)

    def _prior(self, family: Family, d: int, assigned: Values) -> tuple[Family, dict[str, Any]]:
        events = self._setting("lambdas_prior", (self._states(), d), 0)
        rows = self._setting("lambdas_weight", events.shape, 0)
        if "l" not in self.params or not (events.any() or rows.any()):
            return family, {}
        return family.using(monotone=False), {"rates": (events, rows)}


def _keeping_zeros(family: Family, assigned: Values, lifted: Any) -> Family:
    """`lifted`: where a prior adds to the counts."""
    if "e" not in assigned or assigned["e"].all():
        return family
    return family.using(allowed=(assigned["e"] > 0) | lifted)


def _refuse_unseen(X: Any, probs: np.ndarray) -> None:
    """The family takes a probability of 0 as a tiny one, and would invent a path."""
    unseen = np.flatnonzero(~probs.any(axis=0))
    if not len(unseen) or len((table := Table(X)).labels) != probs.shape[1]:
        return
    counts = table.source.tocsr() if table.sparse else table.numbers()
    rows, columns = (counts[:, unseen] > 0).nonzero()
    if len(rows):
        raise ValueError(
            f"X counts the symbol {unseen[columns[0]]} at position {rows[0]}, which has "
            "probability 0 in every state."
        )
