"""scikit-learn's GaussianMixture, on emcore's driver and kernels."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np

from emcore.checks import as_proportions
from emcore.em.stopping import Iteration
from emcore.estimators import exchange, initial, inputs
from emcore.estimators.base import BaseMixture
from emcore.estimators.blas import one_blas_thread
from emcore.estimators.gaussian_core import GaussianCore
from emcore.execute.memory import MemoryRows
from emcore.execute.rows import Rows
from emcore.families.base import Family
from emcore.families.contract import Values
from emcore.families.gaussian import Gaussian
from emcore.models.mixture import MixtureParams
from emcore.models.survey import Survey


class GaussianMixture(GaussianCore, BaseMixture):
    """A mixture of Gaussians, fitted by Expectation-Maximization.

    A keyword that scikit-learn has too means the same when given a value. The defaults differ:
    they search for the best sound optimum, run to it, and do not depend on the data's units.

    Parameters
    ----------
    n_components : int, default=1
    covariance_type : {"full", "tied", "diag", "spherical"} or one of mclust's names, default="full"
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
    algorithm : {"soft", "hard", "stochastic"}, default="soft"
        "hard" gives each row whole to its likeliest component, and "stochastic" to a drawn one.
    prior : "auto" or dict, optional
        Maximise the posterior under a conjugate prior: a weak one in the data's own scale, or
        hyperparameters by the name of the parameter.
    fixed : dict or list, optional
        Parameters to hold: `{"means": values}`, `{"means": {0: value}}` for some components, or
        names alone, to hold their starting values.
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
    n_observations_ : float
        The number of fitted rows, or their total weight.
    history_ : ndarray
        The objective at the start of the winning climb and after each of its `n_iter_`
        iterations. It includes any log prior; under "hard" it is the classification likelihood.
    n_e_steps_ : int
        Over all climbs.
    converged_ : bool
    stop_reason_ : str
        "maximum", "flat", "tol", "param_tol" or "stationary" if converged; else "max_iter",
        "max_time", "callback" or "stalled".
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
        algorithm: str = "soft",
        prior: Any = None,
        fixed: Any = None,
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
        self.algorithm = algorithm
        self.prior = prior
        self.fixed = fixed
        self.param_tol = param_tol
        self.max_time = max_time
        self.callback = callback
        self.n_threads = n_threads
        self.device = device

    @classmethod
    def from_parameters(
        cls, weights: Any, means: Any, covariances: Any, covariance_type: str = "full"
    ) -> Self:
        """A model that is ready for use."""
        K, family = np.size(weights), Gaussian(covariance_type).infer({"means": means})
        means = family.check("means", means, K, "means")
        covariances = family.check("covariances", covariances, K, "covariances")
        params = as_proportions("weights", weights, K), family.components(means, covariances)
        model = cls(K, covariance_type=covariance_type)
        model._publish(MixtureParams(*params), np.dtype(float))
        model.n_features_in_ = family.d
        return model

    @classmethod
    def from_sklearn(cls, model: Any) -> Self:
        """A copy of a `sklearn.mixture.GaussianMixture`: its settings, and any fit."""
        return exchange.from_sklearn(cls, model)

    def to_sklearn(self) -> Any:
        """A fitted `sklearn.mixture.GaussianMixture` with the same parameters."""
        return exchange.to_sklearn(self, self._current())

    @one_blas_thread()
    def fit(self, X: Any, y: Any = None, *, sample_weight: Any = None, labels: Any = None) -> Self:
        """Fit the mixture to the rows of `X`. If this fails, the model stays as it was.

        `y` is ignored. A row of `sample_weight` 2 counts as that row twice. `labels` gives each
        row's component, or -1 if it is unknown.
        """
        stopping = self._check_settings()
        data = self._training_rows(X, sample_weight)
        K, survey = self._check_size(data), Survey(data)
        data.labels = inputs.as_labels(labels, data.n_rows, K)
        if data.labels is not None and not isinstance(data, MemoryRows):
            raise ValueError("labels= needs device='cpu'.")
        resumed = self.warm_start and self.__sklearn_is_fitted__()
        given = self._resumed(X, data) if resumed else self._given(data.n_columns)
        problem = self._problem(self._family(survey), survey, given, self.init_params)
        fit = self._solve(problem, stopping, resumed)

        self._record(fit)
        self._adopt(X, data, fit.params)
        self._mark_as_fitted()
        return self

    def fit_predict(
        self, X: Any, y: Any = None, *, sample_weight: Any = None, labels: Any = None
    ) -> np.ndarray:
        """Fit, then give the most likely component of each row, or its label if it has one."""
        self.fit(X, sample_weight=sample_weight, labels=labels)
        return inputs.with_known(self.predict(X), labels)

    def _like(self, family: Family, weights: np.ndarray, values: Values) -> Self:
        assert isinstance(family, Gaussian)
        model = self.from_parameters(weights, **values, covariance_type=family.covariance_type)
        model._labels = self._labels and family.columns
        if hasattr(self, "feature_names_in_"):
            model.feature_names_in_ = np.array(family.columns, object)
        return model.set_params(random_state=self.random_state, n_threads=self.n_threads)

    def _family(self, survey: Survey) -> Gaussian:
        plain = self.algorithm == "soft" and self.prior is self.fixed is survey.data.labels is None
        plain &= not self._structure().has_ties
        family = self._gaussian(survey, int(self.n_components), adapt=not plain)
        bare = self.reg_covar == 0 and self.means_init is not None and not family.structure.matrices
        if plain and bare and survey.variances.all():
            # scikit-learn leaves one row a variance of rounding error, so such a start goes on
            # there. It has no other start to give way to here, and is marked as degenerate.
            floor = 10 * np.finfo(float).eps * survey.variances
            return family.using(floor=family.structure.fit_floor(floor, floor > 0))
        return family

    def _resumed(self, X: Any, data: Rows) -> Values:
        weights, components = self._resumable(X, data)
        return {
            "weights": weights,
            "means": components.means,
            "covariances": components.covariances,
        }

    def _given(self, d: int) -> Values:
        structure, K, given = self._structure(), int(self.n_components), {}
        if self.weights_init is not None:
            given["weights"] = initial.read_weights(self.weights_init, K)
        if self.means_init is not None:
            given["means"] = initial.read_array("means_init", "means", self.means_init, (K, d))
        if self.precisions_init is not None:
            given["covariances"] = structure.invert(
                initial.read_precisions(self.precisions_init, structure, K, d)
            )
        return given
