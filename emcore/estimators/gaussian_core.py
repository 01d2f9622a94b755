"""What the two estimators with scikit-learn's Gaussian interface share."""

from collections.abc import Mapping
from numbers import Integral, Real
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import validate_data

from emcore import _native
from emcore.checks import check_setting
from emcore.em.stopping import Stopping
from emcore.estimators import inputs
from emcore.estimators.attributes import GaussianAttributes
from emcore.estimators.core import MixtureCore
from emcore.estimators.settings import AUTO
from emcore.execute.rows import Rows
from emcore.families.base import Family
from emcore.families.gaussian import Gaussian
from emcore.models.mixture import MixtureParams
from emcore.models.starts import METHODS
from emcore.models.survey import Survey


class GaussianCore(GaussianAttributes, MixtureCore):
    reg_covar: float | str
    init_params: str
    device: Any
    # Programs filter warnings and match errors by scikit-learn's words, so these include them.
    _remedy = (
        "Fitting the mixture model failed because some components have ill-defined empirical "
        "covariance (for instance caused by singleton or collapsed samples). Try to decrease the "
        "number of components, increase reg_covar, or scale the input data. Or leave reg_covar "
        "at 'auto', which prevents this."
    )
    _unfinished = (
        "Best performing initialization did not converge. Try different init parameters, or "
        "increase max_iter, tol, or check for degenerate data. It ran for {n_iter} iterations."
    )

    #: Of the columns of a fitted frame, which scikit-learn keeps only if they are text.
    _labels: Any = None

    def sample(self, n_samples: int = 1) -> tuple[np.ndarray, np.ndarray]:
        """Random rows and their components, grouped by component as in scikit-learn."""
        weights, components = self._current()
        check_setting("Invalid value for 'n_samples': n_samples", n_samples, Integral, 1)
        rng = inputs.as_generator(self.random_state)
        counts = rng.multinomial(n_samples, weights)
        rows = np.concatenate([components.sample(k, n, rng) for k, n in enumerate(counts)])
        return rows, np.repeat(np.arange(len(counts)), counts)

    def _described(self) -> tuple[Family, MixtureParams]:
        params = self._current()
        d, names = (
            params.components.means.shape[1],
            getattr(self, "feature_names_in_", self._labels),
        )
        names = names if names is not None and len(names) == d else range(d)
        return Gaussian(params.components.structure).using(columns=list(names)), params

    def _rows(self, X: Any, sample_weight: Any = None, min_rows: int = 1) -> Rows:
        return inputs.as_rows(X, sample_weight, self.n_threads, self.device, min_rows)

    def _training_rows(self, X: Any, sample_weight: Any) -> Rows:
        data = self._rows(X, sample_weight, min_rows=2 if sample_weight is None else 1)
        if data.names is not None:
            # On a stand-in, so that bad names are refused before anything is done or changed.
            validate_data(BaseEstimator(), X, skip_check_array=True)
        return data

    def _adopt(self, X: Any, data: Rows, params: MixtureParams) -> None:
        """Make `params`, fitted to `X`, the model."""
        validate_data(self, X, skip_check_array=True)
        self.n_features_in_, self._labels = data.n_columns, data.names
        self._publish(params, data.dtype)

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

    def _prepare(
        self, X: Any, y: Any, per_row: Mapping[str, Any], sample_weight: Any = None
    ) -> tuple[Rows, MixtureParams]:
        for name in per_row:
            raise TypeError(f"{type(self).__name__} takes no {name}=. See emcore.Mixture.")
        data = self._rows(X, sample_weight)
        return data, self._check_columns(X, data)

    def _check_settings(self) -> Stopping:
        check_setting("reg_covar", self.reg_covar, Real, also=AUTO)
        check_setting("init_params", self.init_params, also=AUTO + METHODS)
        check_setting("verbose_interval", self.verbose_interval, Integral, 1)
        return super()._check_settings()

    def _gaussian(self, survey: Survey, n_unaided: int, adapt: bool = False) -> Gaussian:
        """`n_unaided` is the number of covariances that the rows alone must determine.

        Without `adapt`, the fit finds what else it needs of the data only if and when it does.
        """
        data, floored = survey.data, self.reg_covar == "auto"
        family = Gaussian(self._structure()).using(
            columns=list(data.names or range(data.n_columns))
        )
        return (family.adapt(survey, n_unaided) if adapt else family).using(
            floor=survey.floor(family.structure, n_unaided) if floored else None,
            ridge=0.0 if floored else float(self.reg_covar),
            n_threads=_native.thread_count(self.n_threads),
            rounding=500 * data.eps,
        )

    def _resumable(self, X: Any, data: Rows) -> MixtureParams:
        (weights, components), structure = self._check_columns(X, data), self._structure()
        if (len(weights), components.structure) != (self.n_components, structure):
            raise ValueError(
                f"warm_start cannot go from {len(weights)} {components.structure.name!r} "
                f"components to {self.n_components} {structure.name!r} ones."
            )
        return MixtureParams(weights, components)
