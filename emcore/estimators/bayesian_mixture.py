"""scikit-learn's BayesianGaussianMixture, on emcore's driver and kernels."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, Self

import numpy as np

from emcore.checks import as_floats, as_shaped
from emcore.em.stopping import INTERRUPTED, Iteration, Stopping
from emcore.estimators import initial, inputs
from emcore.estimators.blas import one_blas_thread
from emcore.estimators.core import total_log_likelihood
from emcore.estimators.diagnostics import concerns
from emcore.estimators.gaussian_core import GaussianCore
from emcore.execute.rows import Output
from emcore.families.covariance import Structure, find_structure
from emcore.families.gaussians import Gaussians
from emcore.models.bayesian import BayesianMixture, Prior
from emcore.models.bayesian_moves import in_use, mixture_in_use
from emcore.models.bayesian_search import BoundClimb, Search
from emcore.models.fitting import Fit
from emcore.models.mixture import Mixture, MixtureParams
from emcore.models.narrowing import narrowed
from emcore.models.posterior import Posterior
from emcore.models.soundness import Soundness
from emcore.models.starts import Starts
from emcore.models.survey import Survey
from emcore.models.weight_priors import Dirichlet, Sticks

#: Each may show tighter clusters within those of the last.
MAX_NARROWINGS = 3


class BayesianGaussianMixture(GaussianCore):
    """A mixture of Gaussians, fitted by variational Bayes, which empties spare components.

    A keyword that scikit-learn has too means the same when given a value. The defaults differ:
    they run to the optimum, really prune, and do not depend on the data's units.

    Parameters
    ----------
    n_components : int, default=1
        The most that may be used.
    covariance_type : {"full", "tied", "diag", "spherical"}, default="full"
    tol : float or "auto", default="auto"
        A number stops when `lower_bound_`, a total over the rows, changes by less. "auto" stops
        by the estimated distance to the maximum.
    n_init : int or "auto", default="auto"
        The number of starts. "auto" is 2, or 1 without `accelerate`.
    weight_concentration_prior_type : {"dirichlet_process", "dirichlet_distribution"}
    weight_concentration_prior : float, optional
        Smaller values favour fewer components. By default 1 / `n_components`.
    mean_precision_prior : float, optional
        How many rows `mean_prior` is worth. By default 1.
    mean_prior : array-like, optional
        By default the mean of the data.
    degrees_of_freedom_prior : float, optional
        Above `n_features - 1`. By default `n_features`.
    covariance_prior : float, array-like, None or "auto", default="auto"
        The scatter added to each component, in the shape of one covariance. None is the
        covariance of the data. So is "auto", unless that would blur tight clusters: then it is
        four times their own, and `mean_precision_prior` is weakened to match.
    accelerate : bool, default=True
        Take longer steps, and merge, delete, split, insert and reorder components where that
        raises the bound. If False, every iteration is one textbook step, and there are no moves.
    warm_start : bool, default=False
        Go on from the current posterior, with no moves.
    reg_covar, max_iter, init_params, random_state, verbose, verbose_interval
        As in GaussianMixture.
    param_tol, max_time, callback, n_threads, device
        As in GaussianMixture. The callback is told the bound as its `log_likelihood`.

    Attributes
    ----------
    weights_, means_, covariances_, precisions_, precisions_cholesky_ : ndarray
    weight_concentration_, mean_precision_, degrees_of_freedom_
        The posterior, as in scikit-learn.
    weight_concentration_prior_, mean_precision_prior_, mean_prior_
    degrees_of_freedom_prior_, covariance_prior_
        The prior that was used.
    history_ : ndarray
        The evidence lower bound, with all constants, at the start of the winning climb and after
        each of its `n_iter_` iterations.
    lower_bound_, lower_bounds_
        As in scikit-learn, which leaves out the constants.
    log_likelihood_ : float
        The total of `score_samples`, which averages log-densities over the posterior.
    n_iter_, n_e_steps_, converged_, stop_reason_, restarts_, n_features_in_, feature_names_in_
        As in GaussianMixture.

    Examples
    --------
    >>> import numpy as np
    >>> from emcore import BayesianGaussianMixture
    >>> X = np.random.default_rng(0).normal(size=(1000, 1)) + np.repeat([[0], [9]], 500, axis=0)
    >>> BayesianGaussianMixture(5, random_state=0).fit(X).weights_.round(2)
    array([0.5, 0.5, 0. , 0. , 0. ])
    """

    #: The prior of the last fit, if "auto" narrowed it. A warm start keeps it.
    _narrowed: Prior | None = None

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
        weight_concentration_prior_type: str = "dirichlet_process",
        weight_concentration_prior: float | None = None,
        mean_precision_prior: float | None = None,
        mean_prior: Any = None,
        degrees_of_freedom_prior: float | None = None,
        covariance_prior: Any = "auto",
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
        self.weight_concentration_prior_type = weight_concentration_prior_type
        self.weight_concentration_prior = weight_concentration_prior
        self.mean_precision_prior = mean_precision_prior
        self.mean_prior = mean_prior
        self.degrees_of_freedom_prior = degrees_of_freedom_prior
        self.covariance_prior = covariance_prior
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
        """Fit the posterior to the rows of `X`. If this fails, the model stays as it was.

        `y` is ignored. A row of `sample_weight` 2 counts as that row twice, against the prior too.
        """
        stopping = self._check_settings()
        data = self._training_rows(X, sample_weight)
        K, survey = self._check_size(data), Survey(data)
        prior = initial.read_prior(self, survey, self._structure())
        # The prior sets the covariances of small components, so only that of all rows is unaided.
        family, start = self._gaussian(survey, 1), None
        resumed = self.warm_start and self.__sklearn_is_fitted__()
        automatic = isinstance(self.covariance_prior, str)
        if resumed:
            current = self._posterior(self._resumable(X, data).components)
            prior = (self._narrowed if automatic else None) or prior
            start = BayesianMixture(family, prior, K).posterior(current.counts, current.components)
        fit, model = self._solve(BayesianMixture(family, prior, K), survey, start, stopping)

        best, posterior = fit.climb, fit.climb.point.params
        assert isinstance(best, BoundClimb)
        self._record_climb(best, fit.restarts)
        self.log_likelihood_ = best.point.stats.log_likelihood
        self.lower_bounds_ = list(best.bounds[: best.n_iter])
        # Without a step there is no bound for a warm start to compare with, as in scikit-learn.
        self.lower_bound_ = best.last_bound() if stopping.max_iter else -np.inf
        self._adopt(X, data, MixtureParams(posterior.weights, posterior.components))
        self._publish_beliefs(model.prior, posterior)
        if not resumed:
            self._narrowed = None if model.prior is prior else model.prior
        self._mark_as_fitted()
        return self

    def fit_predict(self, X: Any, y: Any = None, *, sample_weight: Any = None) -> np.ndarray:
        """Fit, then give the most likely component of each row."""
        return self.fit(X, sample_weight=sample_weight).predict(X)

    def _structure(self) -> Structure:
        return find_structure(self.covariance_type)

    def __sklearn_is_fitted__(self) -> bool:
        return super().__sklearn_is_fitted__() and hasattr(self, "weight_concentration_")

    def _editable(self) -> Iterable[Any]:
        beliefs = self.weight_concentration_, self.mean_precision_, self.degrees_of_freedom_
        return [*super()._editable(), *beliefs]

    def _in_use(self) -> np.ndarray:
        return in_use(self._posterior(self._current().components).counts)

    def _solve(
        self, model: BayesianMixture, survey: Survey, start: Posterior | None, stopping: Stopping
    ) -> tuple[Fit, BayesianMixture]:
        """Fit and warn, and leave the estimator as it is. The model may get a narrower prior."""
        K, rng = model.n_components, inputs.as_generator(self.random_state)
        stopping = self._completed(stopping, survey, resumed=start is not None)
        n_init = None if self.n_init == "auto" else int(self.n_init)
        # A start may have groups of one row, which no reg_covar need keep from collapse.
        starter = Mixture(model.plain.gaussian.using(floor=survey.floor(self._structure(), 1)))
        starts = Starts(starter, survey, K, self.init_params, rng)
        searching = start is None and self.accelerate and K > 1 and stopping.max_iter > 0
        rounds = MAX_NARROWINGS if searching and isinstance(self.covariance_prior, str) else 0
        with self._running() as progress:
            for left in range(rounds, -1, -1):
                search = Search(model, starts, stopping, self.accelerate, progress)
                best, restarts = (
                    search.explore(n_init) if searching else search.climb(n_init or 1, start)
                )
                used = mixture_in_use(model, best.point)
                if not left or best.stop_reason in INTERRUPTED:
                    break
                prior = narrowed(model, used, survey.data, starter.gaussian.floor)
                if prior is None:
                    break
                if self.mean_precision_prior is not None:
                    prior = prior._replace(means=model.prior.means)
                model = BayesianMixture(model.plain.gaussian, prior, K)
        count = len(used.weights)
        fit = Fit(best, used, restarts, np.zeros(count, bool), Soundness(model.plain, survey, 1))
        found = concerns(fit, look_for_strays=start is None)
        self._warn(fit.climb, fit.judge.model.family, stopping, found)
        return fit, model

    def _publish_beliefs(self, prior: Prior, posterior: Posterior) -> None:
        shared, concentration = posterior.components.structure.shared, posterior.concentration
        self.weight_concentration_prior_ = prior.weights.alpha
        self.mean_prior_, self.mean_precision_prior_ = prior.means
        self.degrees_of_freedom_prior_ = prior.dof
        self.covariance_prior_ = prior.scale if shared else prior.scale[0]
        self.weight_concentration_ = (
            tuple(concentration) if prior.weights.ordered else concentration
        )
        self.mean_precision_ = posterior.mean_precision
        self.degrees_of_freedom_ = posterior.dof[0] if shared else posterior.dof

    def _posterior(self, components: Gaussians) -> Posterior:
        """The one that the attributes now describe."""
        K, sticks = len(components.means), np.ndim(self.weight_concentration_) == 2
        shape = (2, K) if sticks else (K,)
        precision = as_floats("mean_precision_", self.mean_precision_, (K,))
        return Posterior(
            np.maximum(precision - self.mean_precision_prior_, 0),
            (Sticks if sticks else Dirichlet)(self.weight_concentration_prior_),
            as_floats("weight_concentration_", self.weight_concentration_, shape),
            precision,
            as_shaped("degrees_of_freedom_", self.degrees_of_freedom_, (K,)),
            components,
        )

    def _for_kernel(self, params: MixtureParams) -> tuple[MixtureParams, float]:
        posterior = self._posterior(params.components)
        fitted = self._fitted.weights if hasattr(self, "_fitted") else posterior.weights
        if fitted.shape == params.weights.shape and np.allclose(params.weights, fitted, 1e-6, 0):
            return posterior.for_kernel
        # Weights that were assigned count as certain, so that scores agree with samples.
        with np.errstate(divide="ignore"):
            return posterior.weighted(np.log(params.weights))

    def _evaluate(self, X: Any, y: Any, per_row: Mapping[str, Any], what: Output) -> np.ndarray:
        data, params = self._prepare(X, y, per_row)
        mixture, offset = self._for_kernel(params)
        values = data.answer(*mixture, what)
        if what == "scores":
            values += offset
        return values

    def _total(
        self, X: Any, y: Any, per_row: Mapping[str, Any], sample_weight: Any
    ) -> tuple[float, float]:
        data, params = self._prepare(X, y, per_row, sample_weight)
        mixture, offset = self._for_kernel(params)
        return total_log_likelihood(data, mixture) + offset * data.total_weight, data.total_weight
