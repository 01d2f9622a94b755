"""hmmlearn's models of Gaussians and of their mixtures."""

from numbers import Integral, Real
from typing import Any

import numpy as np

from emcore.checks import as_floats, check_setting
from emcore.families.base import Family
from emcore.families.contract import Values
from emcore.families.covariance import DIAGONAL, SPHERICAL, Structure, find_structure
from emcore.families.gaussian import Gaussian
from emcore.families.states import WEIGHTS
from emcore.hmm import covars
from emcore.hmm.base import BaseHMM
from emcore.hmm.gaussian_families import Mixtures, Shrunk
from emcore.hmm.parameters import MOVES, Slot

NORMAL = MOVES | {"m": Slot("means_", "means"), "c": Slot("covars_", "covariances")}
Pair = tuple[np.ndarray, np.ndarray]


class Normal(BaseHMM):
    covariance_type: str
    min_covar: float | str
    _main = "m"

    @property
    def _structure(self) -> Structure:
        return find_structure(self.covariance_type)

    def _gaussian(self, d: int, means: Pair, spreads: Pair) -> tuple[Family, dict[str, Any]]:
        """The pairs are as `Shrunk` takes them."""
        check_setting("min_covar", self.min_covar, Real, also=["auto"])
        least = 0.0 if self.min_covar == "auto" else float(self.min_covar)
        structure, (scale, rows) = self._structure, spreads
        if not (least or means[1].any() or scale.any() or rows.any()):
            return Gaussian(structure).with_columns(d), {}
        if structure.matrices and not np.allclose(scale, scale.swapaxes(-1, -2), atol=0):
            raise ValueError("covars_prior must be symmetric.")
        # With fewer than no rows, the objective rises without end as a covariance grows.
        family = Shrunk(structure).with_columns(d, min_covar=least, monotone=bool(rows.min() >= 0))
        return family, {"means": means, "covariances": spreads}


class GaussianHMM(Normal):
    """A hidden Markov model with Gaussian emissions, with hmmlearn's interface.

    Parameters
    ----------
    n_components : int, default=1
        The number of states.
    covariance_type : "diag", "full", "tied" or "spherical", default="diag"
    min_covar : float or "auto", default="auto"
        The least variance in any direction. A far lower floor in the data's units always holds.
    startprob_prior, transmat_prior : float or array, default=1
        Dirichlet concentrations.
    means_prior, means_weight : float or array, default=0
        Each state gets `means_weight` more rows at `means_prior`.
    covars_prior, covars_weight : float or array, default=0 and 1
        `covars_prior` is added to each entry of a state's scatter. Its count of rows grows by
        what `covars_weight` exceeds 1 by; or for "full" and "tied", the number of columns.
    algorithm : "viterbi" or "map", default="viterbi"
        For `decode` and `predict`.
    random_state : int, RandomState or Generator, optional
    n_iter : int or "auto", default="auto"
        The most iterations from one start.
    tol : float or "auto", default="auto"
        Stop one iteration after the total log-likelihood gains less; a negative one never stops.
        "auto" stops when little is left to gain.
    verbose : bool, default=False
    params : str, default="stmc"
        What `fit` updates: "s" for `startprob_`, "t" `transmat_`, "m" `means_`, "c" `covars_`.
    init_params : str, default="stmc"
        What `fit` starts afresh. The others start from their attributes, if those are set.
    implementation : "log" or "scaling", default="log"
        Changes nothing.
    accelerate : bool, default=True
        If False, each iteration is one step of Baum-Welch.
    n_threads : int, optional

    Attributes
    ----------
    startprob_ : ndarray of shape (n_components,)
    transmat_ : ndarray of shape (n_components, n_components)
    means_ : ndarray of shape (n_components, n_features)
    covars_ : ndarray of shape (n_components, n_features, n_features)
        It may be assigned in this shape, or in scikit-learn's for the `covariance_type`.
    n_features : int
    monitor_ : ConvergenceMonitor
    log_likelihood_, history_, converged_, stop_reason_, restarts_, degenerate_, n_iter_, n_e_steps_
        As in `emcore.HMM`.

    Examples
    --------
    >>> from emcore.hmm import GaussianHMM
    >>> X = [[0.1], [-0.2], [0.3], [0.0], [5.2], [4.9], [5.1], [4.7], [0.2], [-0.1]]
    >>> model = GaussianHMM(2, random_state=0).fit(X)
    >>> model.means_[model.predict(X), 0].round().tolist()
    [0.0, 0.0, 0.0, 0.0, 5.0, 5.0, 5.0, 5.0, 0.0, 0.0]
    """

    _slots = NORMAL

    def __init__(
        self,
        n_components: int = 1,
        covariance_type: str = "diag",
        min_covar: float | str = "auto",
        startprob_prior: Any = 1.0,
        transmat_prior: Any = 1.0,
        means_prior: Any = 0,
        means_weight: Any = 0,
        covars_prior: Any = 0,
        covars_weight: Any = 1,
        algorithm: str = "viterbi",
        random_state: Any = None,
        n_iter: int | str = "auto",
        tol: float | str = "auto",
        verbose: bool = False,
        params: str = "stmc",
        init_params: str = "stmc",
        implementation: str = "log",
        *,
        accelerate: bool = True,
        n_threads: int | None = None,
    ) -> None:
        self._keep(locals())

    @property
    def covars_(self) -> np.ndarray:
        """A full matrix for each state. Unless the type is "full", editing it changes nothing."""
        if self._stored("c") is None or (self._structure == SPHERICAL and not self.n_features):
            raise AttributeError("covars_ needs a fit, or covars_ and means_ to be assigned.")
        return covars.expanded(self._covars_, self._structure, self._states(), self.n_features)

    @covars_.setter
    def covars_(self, value: Any) -> None:
        values = as_floats("covars_", value, np.shape(value))
        self._covars_ = covars.compact(values, self._structure, self._states())

    def _stored(self, letter: str) -> Any:
        return vars(self).get("_covars_") if letter == "c" else super()._stored(letter)

    def _as_attributes(self, index: Values) -> Values:
        """The zeros that fill out a diagonal matrix have the place -1."""
        shape = self._states(), self.n_features
        matrices = covars.expanded(index["covariances"] + 1, self._structure, *shape)
        return super()._as_attributes(index) | {"covars": matrices.astype(np.intp) - 1}

    def _family(self, n_features: int) -> Family:
        return Gaussian(self.covariance_type).with_columns(n_features)

    def _prior(self, family: Family, d: int, assigned: Values) -> tuple[Family, dict[str, Any]]:
        K, structure = self._states(), self._structure
        shape = structure.shape(K, d)
        strength = self._setting("means_weight", (K, d if structure == DIAGONAL else 1), 0)
        means = self._setting("means_prior", (K, d)), np.broadcast_to(strength, (K, d))
        if structure.matrices:
            scale = self._setting("covars_prior", shape)
        else:
            scale = structure.pool(self._setting("covars_prior", (K, d), 0))
        weight = self._setting("covars_weight", () if structure.shared else (K,))
        rows = np.maximum(weight - (d if structure.matrices else 1), 0)
        return self._gaussian(d, means, (scale, _filling(rows, shape)))


class GMMHMM(Normal):
    """A hidden Markov model whose states are Gaussian mixtures, with hmmlearn's interface.

    Parameters
    ----------
    n_mix : int, default=1
        The components of each state. "tied" covariances are shared within a state.
    weights_prior : float or array of shape (n_components, n_mix), default=1
        Dirichlet concentrations.
    covars_prior, covars_weight : float or array, optional
        For "full" and "tied", an inverse-Wishart's scale and degrees of freedom. For "diag" and
        "spherical", an inverse-gamma's shape and scale. One that is left out adds nothing.
    params, init_params : str, default="stmcw"
        As in `GaussianHMM`, as are the other settings. "w" stands for `weights_`.

    Attributes
    ----------
    weights_ : ndarray of shape (n_components, n_mix)
    means_ : ndarray of shape (n_components, n_mix, n_features)
    covars_ : ndarray
        For each state, in scikit-learn's shape for the `covariance_type`.
    """

    n_mix: int
    covars_prior: Any
    covars_weight: Any
    _slots = NORMAL | {"w": Slot("weights_", WEIGHTS, True)}

    def __init__(
        self,
        n_components: int = 1,
        n_mix: int = 1,
        min_covar: float | str = "auto",
        startprob_prior: Any = 1.0,
        transmat_prior: Any = 1.0,
        weights_prior: Any = 1.0,
        means_prior: Any = 0.0,
        means_weight: Any = 0.0,
        covars_prior: Any = None,
        covars_weight: Any = None,
        algorithm: str = "viterbi",
        covariance_type: str = "diag",
        random_state: Any = None,
        n_iter: int | str = "auto",
        tol: float | str = "auto",
        verbose: bool = False,
        params: str = "stmcw",
        init_params: str = "stmcw",
        implementation: str = "log",
        *,
        accelerate: bool = True,
        n_threads: int | None = None,
    ) -> None:
        self._keep(locals())

    def _leading_shape(self) -> tuple[int, ...]:
        check_setting("n_mix", self.n_mix, Integral, 1)
        return self._states(), int(self.n_mix)

    def _family(self, n_features: int) -> Family:
        return Mixtures(Gaussian(self.covariance_type).with_columns(n_features), self.n_mix)

    def _prior(self, family: Family, d: int, assigned: Values) -> tuple[Family, dict[str, Any]]:
        K, M = self._leading_shape()
        strength = _filling(self._setting("means_weight", (K, M), 0), (K, M, d))
        means = self._setting("means_prior", (K, M, d)), strength
        inner, prior = self._gaussian(d, means, self._spreads(K, M, d))
        weights = self._setting("weights_prior", (K, M), 0)
        if (weights != 1).any():
            prior[WEIGHTS] = weights
        return Mixtures(inner, M).using(monotone=inner.monotone and bool(weights.min() >= 1)), prior

    def _spreads(self, K: int, M: int, d: int) -> Pair:
        """What the prior adds to each scatter and to its count of rows."""
        structure = self._structure
        shape = (K, *structure.shape(M, d))
        scale = rows = np.zeros(shape)
        # Once there is a prior, each mean that a covariance serves counts as a row.
        if structure.matrices:
            if self.covars_prior is not None:
                scale = self._setting("covars_prior", shape)
            if self.covars_weight is not None:
                freedom = self._setting("covars_weight", shape[:-2])
                rows = _filling(freedom + d + 1 + (M if structure.shared else 1), shape)
            return scale, rows
        if self.covars_weight is not None:
            scale = 2 * self._setting("covars_weight", shape, 0)
        if self.covars_prior is not None:
            power = 2 * (self._setting("covars_prior", shape) + 1)
            rows = 1 + power / (d if structure == SPHERICAL else 1)
        return scale, rows


def _filling(values: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Repeated along the later axes of `shape`."""
    return np.broadcast_to(np.transpose(values), shape[::-1]).T
