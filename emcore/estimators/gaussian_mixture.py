"""scikit-learn's GaussianMixture, on emcore's driver and kernels."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from math import inf, log
from numbers import Integral, Real
from time import monotonic
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, DensityMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import validate_data

from emcore import _native
from emcore.em.progress import Progress
from emcore.em.protocols import Collapse
from emcore.em.stopping import CONVERGED, INTERRUPTED, MAX_ITER, Iteration, Stopping
from emcore.estimators import inputs
from emcore.estimators.attributes import GaussianAttributes
from emcore.estimators.blas import one_blas_thread
from emcore.estimators.diagnostics import FitWarning, concerns
from emcore.execute.rows import Output, Rows
from emcore.families.gaussian import Gaussian
from emcore.models.fitting import fit_mixture
from emcore.models.mixture import Mixture, MixtureParams
from emcore.models.starts import METHODS, Starts
from emcore.models.survey import Survey

AUTO = ("auto",)


class GaussianMixture(GaussianAttributes, DensityMixin, BaseEstimator):
    """A mixture of Gaussians, fitted by Expectation-Maximization.

    A keyword that scikit-learn has too means the same when given a value. The defaults differ:
    they search for the best sound optimum, run to it, and do not depend on the data's units.

    Parameters
    ----------
    n_components : int, default=1
    covariance_type : {"full", "tied", "diag", "spherical"}, default="full"
    tol : float or "auto", default="auto"
        A number stops when the mean log-likelihood changes by less. "auto" stops by the
        estimated distance to the maximum.
    reg_covar : float or "auto", default="auto"
        A number is added to every variance. "auto" adds nothing, and keeps covariances above a
        floor that is far below the data's own scale.
    max_iter : int or "auto", default="auto"
        For each climb. "auto" is 10,000.
    n_init : int or "auto", default="auto"
        A number runs that many starts to their end. "auto" races starts and merge-and-split
        moves, on a sample if the data is large.
    init_params : {"auto", "kmeans", "k-means++", "random", "random_from_data"}, default="auto"
        "auto" mixes several kinds of start.
    weights_init, means_init, precisions_init : array-like, optional
        With any of these there is no search. What is not given is matched to what is.
    random_state : int, RandomState, Generator or None
    warm_start : bool, default=False
        Go on from the current parameters.
    verbose : int, default=0
        1 shows a progress bar on standard error; 2 adds a line for each climb.
    verbose_interval : int, default=10
        Iterations between updates of the bar's log-likelihood.
    accelerate : bool, default=True
        If False, every iteration is one textbook EM step.
    param_tol : float, optional
        Stop when no parameter moves this much, in standard deviations. It replaces `tol="auto"`.
    max_time : float, optional
        Seconds after which no further iteration begins.
    callback : callable, optional
        Called after each iteration of each climb with an object that has `n_iter`,
        `log_likelihood`, `params` and `n_rows`. A true result ends the fit.
    n_threads : int, optional
        By default, as many as this process may use. It never changes the result.
    device : {None, "cpu", "cuda", "cuda:N"}, default=None
        None is wherever `X` is.

    Attributes
    ----------
    weights_, means_, covariances_, precisions_, precisions_cholesky_ : ndarray
        As in scikit-learn. They may be assigned, with or without a fit.
    log_likelihood_ : float
        The total over all rows, at these parameters.
    history_ : ndarray
        The total at the start of the winning climb and after each of its `n_iter_` iterations.
    converged_ : bool
    stop_reason_ : str
        "maximum", "flat", "tol" or "param_tol" if converged; else "max_iter", "max_time",
        "callback" or "stalled".
    restarts_ : list of named tuples
        The origin, objective and fate of every start and move.
    degenerate_ : ndarray of bool
        The components that are empty, collapsed or spurious.
    n_iter_, lower_bound_, lower_bounds_, n_features_in_, feature_names_in_
        As in scikit-learn.

    Examples
    --------
    >>> import numpy as np
    >>> from emcore import GaussianMixture
    >>> X = np.random.default_rng(0).normal(size=(1000, 1)) + np.repeat([[0], [9]], 500, axis=0)
    >>> GaussianMixture(2, random_state=0).fit(X).weights_.round(2)
    array([0.5, 0.5])
    """

    def __init__(
        self,
        n_components: int = 1,
        *,
        covariance_type: str = "full",
        tol: float | str = "auto",
        reg_covar: float | str = "auto",
        max_iter: int | str = "auto",
        n_init: int | str = "auto",
        init_params: str = "auto",
        weights_init: Any = None,
        means_init: Any = None,
        precisions_init: Any = None,
        random_state: Any = None,
        warm_start: bool = False,
        verbose: int = 0,
        verbose_interval: int = 10,
        accelerate: bool = True,
        param_tol: float | None = None,
        max_time: float | None = None,
        callback: Callable[[Iteration], object] | None = None,
        n_threads: int | None = None,
        device: Any = None,
    ) -> None:
        self.n_components = n_components
        self.covariance_type = covariance_type
        self.tol = tol
        self.reg_covar = reg_covar
        self.max_iter = max_iter
        self.n_init = n_init
        self.init_params = init_params
        self.weights_init = weights_init
        self.means_init = means_init
        self.precisions_init = precisions_init
        self.random_state = random_state
        self.warm_start = warm_start
        self.verbose = verbose
        self.verbose_interval = verbose_interval
        self.accelerate = accelerate
        self.param_tol = param_tol
        self.max_time = max_time
        self.callback = callback
        self.n_threads = n_threads
        self.device = device

    @one_blas_thread()
    def fit(self, X: Any, y: Any = None, *, sample_weight: Any = None) -> Self:
        """Fit the mixture to the rows of `X`. If this fails, the model stays as it was.

        `y` is ignored. A row of `sample_weight` 2 counts as that row twice.
        """
        started = monotonic()
        self._check_settings()
        data = self._rows(X, sample_weight, min_rows=2 if sample_weight is None else 1)
        if data.names is not None:
            # On a stand-in, so that bad names are refused before anything is done or changed.
            validate_data(BaseEstimator(), X, skip_check_array=True)
        survey = Survey(data)
        K = int(self.n_components)
        if data.n_rows < K:
            raise ValueError(
                f"Expected n_samples >= n_components, but got n_components = {K} and "
                f"n_samples = {data.n_rows}."
            )
        resumed = self.warm_start and self.__sklearn_is_fitted__()
        if resumed:
            self._check_columns(X, data)
        model = Mixture(self._family(survey))
        starts = self._starts(model, survey, resumed)
        stopping = self._stopping(survey, resumed, started)
        n_init = None if self.n_init == "auto" else int(self.n_init)
        with Progress(self.verbose, self.verbose_interval) as progress:
            try:
                fit = fit_mixture(starts, n_init, stopping, self.accelerate, progress)
            except Collapse as error:
                raise ValueError(
                    f"Every start collapsed: {error}. Leave reg_covar at 'auto', increase it, "
                    "or use fewer components."
                ) from None
        best = fit.climb
        # Without an iteration, the user asked only for the start.
        if stopping.max_iter > 0:
            if best.stop_reason == "max_iter":
                warnings.warn(
                    f"The fit did not converge in {best.n_iter} iterations. Increase max_iter "
                    "or tol.",
                    ConvergenceWarning,
                    stacklevel=3,
                )
            if best.stop_reason == "stalled":
                warnings.warn(
                    "The fit stalled: a covariance is too ill-conditioned for float64. Transform "
                    "heavy-tailed columns, or use fewer components or a simpler covariance_type.",
                    ConvergenceWarning,
                    stacklevel=3,
                )
            in_haste = starts.means is not None or best.stop_reason in INTERRUPTED
            for concern in concerns(fit, look_for_strays=not in_haste):
                warnings.warn(concern, FitWarning, stacklevel=3)

        validate_data(self, X, skip_check_array=True)
        self.n_features_in_ = data.n_columns
        self._publish(fit.params, data.dtype)
        self.restarts_ = fit.restarts
        self.degenerate_ = fit.degenerate
        self.log_likelihood_ = best.point.objective
        self.history_ = np.array(best.history)
        self.n_iter_ = best.n_iter
        self.stop_reason_ = best.stop_reason
        self.converged_ = best.stop_reason in CONVERGED
        # scikit-learn reports the mean before each M-step.
        self.lower_bounds_ = (self.history_[:-1] / data.total_weight).tolist()
        self.lower_bound_ = best.history[max(best.n_iter - 1, 0)] / data.total_weight
        return self

    def fit_predict(self, X: Any, y: Any = None, *, sample_weight: Any = None) -> np.ndarray:
        """Fit, then give the most likely component of each row."""
        return self.fit(X, sample_weight=sample_weight).predict(X)

    def predict(self, X: Any) -> np.ndarray:
        """The most likely component of each row."""
        return self._evaluate(X, "labels")

    def predict_proba(self, X: Any) -> np.ndarray:
        """The posterior probability of each component for each row."""
        return self._evaluate(X, "posterior")

    def score_samples(self, X: Any) -> np.ndarray:
        """The log-density of each row."""
        return self._evaluate(X, "scores")

    def score(self, X: Any, y: Any = None, *, sample_weight: Any = None) -> float:
        """The mean log-density of the rows."""
        log_likelihood, weight = self._total(X, sample_weight)
        return log_likelihood / weight

    def bic(self, X: Any, *, sample_weight: Any = None) -> float:
        """The Bayesian information criterion. Lower is better."""
        log_likelihood, weight = self._total(X, sample_weight)
        return -2 * log_likelihood + self._n_parameters() * log(weight)

    def aic(self, X: Any, *, sample_weight: Any = None) -> float:
        """Akaike's information criterion. Lower is better."""
        return -2 * self._total(X, sample_weight)[0] + 2 * self._n_parameters()

    def sample(self, n_samples: int = 1) -> tuple[np.ndarray, np.ndarray]:
        """Random rows and their components, grouped by component as in scikit-learn."""
        weights, components = self._current()
        inputs.check_setting("n_samples", n_samples, Integral, 1)
        rng = inputs.as_generator(self.random_state)
        counts = rng.multinomial(n_samples, weights)
        rows = np.concatenate([components.sample(k, n, rng) for k, n in enumerate(counts)])
        return rows, np.repeat(np.arange(len(counts)), counts)

    def _n_parameters(self) -> int:
        weights, components = self._current()
        return len(weights) - 1 + components.n_parameters(len(weights))

    def _rows(self, X: Any, sample_weight: Any = None, min_rows: int = 1) -> Rows:
        return inputs.as_rows(X, sample_weight, self.n_threads, self.device, min_rows)

    def _check_columns(self, X: Any, data: Rows) -> MixtureParams:
        """The current parameters, if `X` has the columns that they describe."""
        params = self._current()
        if data.names is not None or hasattr(self, "feature_names_in_"):
            validate_data(self, X, reset=False, skip_check_array=True, ensure_2d=False)
        expected = params.components.means.shape[1]
        if data.n_columns != expected:
            raise ValueError(
                f"X has {data.n_columns} features, but {type(self).__name__} is expecting "
                f"{expected} features as input."
            )
        return params

    def _evaluate(self, X: Any, what: Output) -> np.ndarray:
        data = self._rows(X)
        return data.answer(*self._check_columns(X, data), what)

    def _total(self, X: Any, sample_weight: Any) -> tuple[float, float]:
        data = self._rows(X, sample_weight)
        params = self._check_columns(X, data)
        stats = data.total(Mixture(Gaussian(params.components.structure)).score, params)
        return stats.log_likelihood, stats.weight

    def _check_settings(self) -> None:
        inputs.check_setting("n_components", self.n_components, Integral, 1)
        inputs.check_setting("tol", self.tol, Real, also=AUTO)
        inputs.check_setting("reg_covar", self.reg_covar, Real, also=AUTO)
        inputs.check_setting("max_iter", self.max_iter, Integral, also=AUTO)
        inputs.check_setting("n_init", self.n_init, Integral, 1, also=AUTO)
        inputs.check_setting("init_params", self.init_params, also=AUTO + METHODS)
        if not isinstance(self.verbose, np.bool_):
            inputs.check_setting("verbose", self.verbose, Integral)
        inputs.check_setting("verbose_interval", self.verbose_interval, Integral, 1)
        inputs.check_setting("param_tol", self.param_tol, Real, also=[None])
        inputs.check_setting("max_time", self.max_time, Real, also=[None])
        if not (self.callback is None or callable(self.callback)):
            raise ValueError(f"callback must be a function or None, but is {self.callback!r}.")
        inputs.check_flag("warm_start", self.warm_start)
        inputs.check_flag("accelerate", self.accelerate)

    def _family(self, survey: Survey) -> Gaussian:
        structure, n_threads = self._structure(), _native.thread_count(self.n_threads)
        floored = self.reg_covar == "auto"
        return Gaussian(
            structure,
            survey.floor(structure, self.n_components) if floored else None,
            0.0 if floored else float(self.reg_covar),
            n_threads,
            rounding=500 * survey.data.eps,
        )

    def _stopping(self, survey: Survey, resumed: bool, started: float) -> Stopping:
        stopping = Stopping(
            MAX_ITER if self.max_iter == "auto" else int(self.max_iter),
            param_tol=self.param_tol,
            deadline=inf if self.max_time is None else started + self.max_time,
            callback=self.callback,
        )
        if self.tol != "auto":
            before = getattr(self, "lower_bound_", -inf) if resumed else -inf
            return replace(stopping, tol=float(self.tol), resumed_from=before)
        if self.param_tol is not None:
            return stopping
        return stopping.automatic(survey.n_observations, survey.row_weight)

    def _starts(self, model: Mixture, survey: Survey, resumed: bool) -> Starts:
        structure, K, d = model.family.structure, int(self.n_components), survey.data.n_columns
        starts = Starts(model, survey, K, self.init_params, inputs.as_generator(self.random_state))
        if resumed:
            weights, components = self._current()
            if (len(weights), components.structure) != (K, structure):
                raise ValueError(
                    f"warm_start cannot go from {len(weights)} {components.structure.name!r} "
                    f"components to {K} {structure.name!r} ones."
                )
            starts.weights, starts.means = weights, components.means
            starts.covariances = components.covariances
            return starts
        if self.weights_init is not None:
            starts.weights = inputs.as_proportions("weights_init", self.weights_init, K)
        if self.means_init is not None:
            starts.means = inputs.as_floats("means_init", self.means_init, (K, d))
        if self.precisions_init is not None:
            starts.covariances = structure.invert(
                inputs.as_positive_definite(
                    "precisions_init", self.precisions_init, structure, K, d
                )
            )
        return starts
