"""A mixture of any family."""

from collections.abc import Callable, Mapping
from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn.exceptions import NotFittedError

from emcore import _native
from emcore.checks import as_weights, check_flag, check_setting
from emcore.em.stopping import Iteration
from emcore.estimators import constraints, filling, inputs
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

#: Attributes of a fit, which no parameter may hide.
TAKEN_NAMES = {
    "converged", "degenerate", "family", "feature_names_in", "history", "log_likelihood",
    "lower_bound", "lower_bounds", "n_e_steps", "n_features_in", "n_iter", "restarts",
    "stop_reason", "weights",
}  # fmt: skip


class Mixture(BaseMixture):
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

    _schema: Schema | None = None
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
        model._check_family()
        if not params:
            raise ValueError("Give the family's parameters by name, such as rates=[1, 5].")
        family = family.infer(params)
        _check_names(family)
        for name in family.shapes(1).keys() - params.keys():
            raise ValueError(f"The parameter {name!r} is missing.")
        values = constraints.read_values(
            family, {"weights": weights} | params, model.n_components, ""
        )
        labels = list(dict.fromkeys(family.inputs() + (family.columns or []) + family.references()))
        named = family.picks_columns and any(isinstance(label, str) for label in labels)
        model._publish(family, values, Schema(labels, True) if named else None)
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
        family, data = self._read(family, table, sample_weight)
        K, survey = self._check_size(data), Survey(data)
        data.labels = inputs.as_labels(labels, data.n_rows, K + family.n_noise)
        family = family.adapt(survey, K)
        _check_names(family)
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
        family, (weights, components) = self._described()
        check_setting("n_samples", n_samples, Integral, 1, also=[None])
        n = n_samples or (np.shape(per_row.get("trials", 1)) or (1,))[0]
        table = self._table(family, np.empty((n, 0)) if X is None else X, None, per_row)
        schema = self._schema or Schema(family.columns or [], family.picks_columns)
        schema.match_inputs(table, family)
        if n_samples not in (None, table.n_rows):
            raise ValueError(f"n_samples is {n_samples}, but X has {table.n_rows} rows.")
        rng = inputs.as_generator(self.random_state)
        labels = rng.choice(len(weights), table.n_rows, p=weights)
        blank = np.full((table.n_rows, family.d), np.nan)
        drawn = family.draw(table, blank, components, labels, rng)
        if np.isnan(drawn).any():
            row = np.isnan(drawn).any(axis=1).argmax()
            raise ValueError(f"Row {row} cannot be drawn: a predictor or its trials are missing.")
        names = family.columns or list(range(drawn.shape[1]))
        columns = dict(zip(names, family.decode(drawn), strict=True))
        if family.models_y:
            return filling.as_output(columns, None)[:, 0 if family.d == 1 else slice(None)], labels
        order = [name for name in schema.labels if name in columns] or names
        return filling.as_output({name: columns[name] for name in order}, schema.backend), labels

    @property
    def params_(self) -> Values:
        self._check_fitted()
        return {name: getattr(self, f"{name}_") for name in ("weights", *self.family_.shapes(1))}

    @property
    def categories_(self) -> dict[Any, list[Any]]:
        """Of each categorical column, in the order of its probabilities."""
        self._check_fitted()
        return self.family_.categories_by_column()

    def __sklearn_is_fitted__(self) -> bool:
        return "family_" in vars(self)

    def _check_fitted(self) -> None:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(
                "This Mixture instance is not fitted yet. Call 'fit' first, or use "
                "Mixture.from_parameters."
            )

    def _check_family(self) -> None:
        if not isinstance(self.family, Family):
            raise ValueError(
                f"family must be an instance, such as emcore.families.Poisson(), but is "
                f"{self.family!r}."
            )
        self.family.check_declarations()

    def _publish(self, family: Family, values: Values, schema: Schema | None) -> None:
        for name in self.params_ if self.__sklearn_is_fitted__() else ():
            delattr(self, f"{name}_")
        self.family_ = family
        for name, value in values.items():
            setattr(self, f"{name}_", np.array(value))
        self._schema = schema
        self.__dict__.pop("feature_names_in_", None)
        if schema is not None:
            self.n_features_in_ = len(schema.labels)
            if all(isinstance(label, str) for label in schema.labels):
                self.feature_names_in_ = np.array(schema.labels, object)

    def _matched(self, X: Any, y: Any, per_row: Mapping[str, Any]) -> Table:
        self._check_fitted()
        table = self._table(self.family_, X, y, per_row)
        if self._schema is not None:
            self._schema.match(table, self.family_)
        return table

    def _table(self, family: Family, X: Any, y: Any, per_row: Mapping[str, Any]) -> Table:
        check_setting("n_threads", self.n_threads, Integral, 1, also=[None])
        for name, value in per_row.items():
            if name not in family.extras and value is not None:
                hint = " Name the column in its part." if family.picks_columns else ""
                raise TypeError(f"{family!r} takes no {name}=.{hint}")
        extras = {"y": y if family.models_y else None, **per_row}
        return Table(X, "X", _native.thread_count(self.n_threads), extras)

    def _read(self, family: Family, table: Table, sample_weight: Any) -> tuple[Family, MemoryRows]:
        if not (table.n_rows and table.labels):
            raise ValueError(f"X has {table.n_rows} rows and {len(table.labels)} columns.")
        table.weights = weights = as_weights(sample_weight, table.n_rows)
        family, values, base = family.read(table)
        names = family.columns if values.shape[1] == family.d else None
        return family, MemoryRows(values, weights, names, table.n_threads, base=base)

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
        family, data = self._read(self.family_, table, sample_weight)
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


def _check_names(family: Family) -> None:
    for name in family.shapes(1):
        if name in TAKEN_NAMES or hasattr(Mixture, f"{name}_"):
            raise ValueError(f"A Mixture has its own {name}_. Rename that parameter of {family!r}.")
