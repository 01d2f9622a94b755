"""A mixture of any family."""

from collections.abc import Callable, Mapping
from typing import Any, Self

import numpy as np

from emcore.checks import as_weights, check_flag
from emcore.em.stopping import Iteration
from emcore.estimators import constraints, inputs
from emcore.estimators.any_family import AnyFamily
from emcore.estimators.base import BaseMixture
from emcore.estimators.blas import one_blas_thread
from emcore.estimators.schema import Schema
from emcore.execute.memory import MemoryRows
from emcore.execute.rows import Rows
from emcore.families.base import Family
from emcore.families.contract import Values
from emcore.families.noise import WithNoise
from emcore.models.mixture import MixtureParams
from emcore.models.survey import Survey
from emcore.table import Table


class Mixture(AnyFamily, BaseMixture):
    """A mixture of components from one of `emcore.families`, or from a family of your own.

    Parameters
    ----------
    family : Family
    n_components : int, default=1
    noise : bool, default=False
        Add a last component, uniform over the range of the data, to take outliers.
    init : dict, optional
        Starting values by parameter name, such as `{"weights": ..., "rates": ...}`. With any
        there is no search. What is not given is matched to what is.
    algorithm, prior, fixed, tol, param_tol, max_iter, max_time, n_init, accelerate, callback,
    warm_start, random_state, verbose, n_threads
        As in `GaussianMixture`.

    Attributes
    ----------
    weights_ : ndarray
        With `noise`, the last is that of the noise.
    rates_, probs_, means_, ... : ndarray
        One for each of the family's parameters. They may be edited or assigned.
    params_ : dict
        A new dict of all these, by name.
    family_ : Family
        The family, with what it has learnt of the columns, such as `categories`.
    log_likelihood_, history_, converged_, stop_reason_, restarts_, degenerate_, n_iter_,
    n_e_steps_, n_parameters_, n_features_in_, feature_names_in_
        As in `GaussianMixture`.

    Examples
    --------
    >>> from emcore import Mixture, families
    >>> deaths, days = range(10), [162, 267, 271, 185, 111, 61, 27, 8, 3, 1]
    >>> model = Mixture(families.Poisson(), 2, random_state=0).fit(deaths, sample_weight=days)
    >>> round(model.log_likelihood_, 3)
    -1989.946
    """

    _own_names = ("weights",)
    #: The settings that `family_` came from.
    _origin: tuple[str, bool] | None = None

    def __init__(
        self,
        family: Family,
        n_components: int = 1,
        *,
        noise: bool = False,
        init: Mapping[str, Any] | None = None,
        algorithm: str = "soft",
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
        self.n_components = n_components
        self.noise = noise
        self.init = init
        self.algorithm = algorithm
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
    def from_parameters(cls, family: Family, weights: Any, **params: Any) -> Self:
        """A model that is ready for use, such as `from_parameters(Poisson(), w, rates=[1, 5])`."""
        model = cls(family, np.size(weights))
        family, schema = model._inferred(params)
        values = constraints.read_values(
            family, {"weights": weights} | params, model.n_components, ""
        )
        model._publish(family, values, schema)
        return model

    @one_blas_thread()
    def fit(
        self,
        X: Any,
        y: Any = None,
        *,
        sample_weight: Any = None,
        labels: Any = None,
        **per_row: Any,
    ) -> Self:
        """Fit the mixture to the rows of `X`. If this fails, the model stays as it was.

        `y` holds the responses of a regression, and is otherwise ignored. `labels` gives each
        row's component, or -1 if it is unknown. `per_row` is `trials=` or `censored=`.
        """
        stopping = self._check_settings()
        self._check_family()
        check_flag("noise", self.noise)
        resumed = self.warm_start and self.__sklearn_is_fitted__()
        family = WithNoise(self.family) if self.noise else self.family
        origin = repr(self.family), self.noise
        if resumed and self._origin in (origin, None) and self.family_.n_noise == self.noise:
            # It knows the categories, and the range of the noise.
            family = self.family_
        table = self._table(family, X, y, per_row)
        if resumed and self._schema:
            self._schema.match(table, family)
        family, data = self._weighted(family, table, sample_weight)
        K, survey = self._check_size(data), Survey(data)
        data.labels = inputs.as_labels(labels, data.n_rows, K + family.n_noise)
        family = family.adapt(survey, K)
        self._check_names(family)
        if resumed:
            given = constraints.read_values(family, self.params_, K, "warm_start's params_")
        else:
            given = constraints.read_values(
                family, {} if self.init is None else self.init, K, "init"
            )
        fit = self._solve(self._problem(family, survey, given, "auto"), stopping, resumed)

        family, (weights, components) = fit.judge.model.family, fit.params
        self._record(fit)
        values = {"weights": weights} | family.named(components)
        schema = self._schema if resumed and self._schema else Schema.of(table)
        self._publish(family.constrain({}, {}, K), values, schema)
        self._origin = origin
        self._mark_as_fitted()
        return self

    def fit_predict(
        self,
        X: Any,
        y: Any = None,
        *,
        sample_weight: Any = None,
        labels: Any = None,
        **per_row: Any,
    ) -> np.ndarray:
        """Fit, then give the most likely component of each row, or its label if it has one."""
        self.fit(X, y, sample_weight=sample_weight, labels=labels, **per_row)
        return inputs.with_known(self.predict(X, y, **per_row), labels)

    def sample(
        self, n_samples: int | None = None, X: Any = None, **per_row: Any
    ) -> tuple[Any, Any]:
        """Random rows, and the component of each.

        A regression draws one response for each row of predictors in `X`. `trials=` gives a
        binomial's or multinomial's totals. The rows are a data frame if the fitted ones were.
        """
        table, (weights, components) = self._inputs(n_samples, X, per_row), self._described()[1]
        rng = inputs.as_generator(self.random_state)
        labels = rng.choice(len(weights), table.n_rows, p=weights)
        return self._drawn(table, components, labels, rng), labels

    def _table(self, family: Family, X: Any, y: Any, per_row: Mapping[str, Any]) -> Table:
        if isinstance(X, str | bytes):
            # Perhaps the name of a file, which must not be taken for a column of letters.
            raise ValueError("X must be an array, a list, a series or a data frame, not a string.")
        return super()._table(family, X, y, per_row)

    def _weighted(
        self, family: Family, table: Table, sample_weight: Any
    ) -> tuple[Family, MemoryRows]:
        table.weights = as_weights(sample_weight, table.n_rows) if table.n_rows else None
        return self._read(family, table)

    def _params(self, family: Family) -> MixtureParams:
        K = np.size(self.weights_) - family.n_noise
        values = {
            name: constraints.read_value(family, name, value, K, f"{name}_")
            for name, value in self.params_.items()
        }
        return MixtureParams(values.pop("weights"), family.build(values))

    def _prepare(
        self, X: Any, y: Any, per_row: Mapping[str, Any], sample_weight: Any = None
    ) -> tuple[Rows, MixtureParams]:
        table = self._matched(X, y, per_row)
        family, data = self._weighted(self.family_, table, sample_weight)
        return data, self._params(family)

    def _described(self) -> tuple[Family, MixtureParams]:
        self._check_fitted()
        return self.family_, self._params(self.family_)

    def _like(self, family: Family, weights: np.ndarray, values: Values) -> Self:
        whole = self._schema or Schema(sorted(self.family_.columns or []), named=False)
        schema, family = whole.reduced(family)
        noise = isinstance(family, WithNoise)
        model = type(self)(
            family.family if isinstance(family, WithNoise) else family,
            len(weights) - noise,
            noise=noise,
            random_state=self.random_state,
            n_threads=self.n_threads,
        )
        model._publish(family.infer(values), {"weights": weights} | values, schema)
        return model
