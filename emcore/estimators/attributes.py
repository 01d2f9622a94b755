"""A Gaussian mixture's parameters as scikit-learn's attributes, which users may also assign."""

from typing import Any

import numpy as np
from sklearn.exceptions import NotFittedError

from emcore.estimators import inputs
from emcore.families.covariance import STRUCTURES, Structure
from emcore.families.gaussian import Gaussian
from emcore.models.mixture import MixtureParams


class GaussianAttributes:
    """`weights_`, `means_` and `covariances_` are the model; the precisions are views of the last.

    The attributes have the dtype of the data. float32 cannot hold every fitted parameter, so the
    float64 ones are kept as well, and used wherever the attribute still equals them.
    """

    covariance_type: str
    weights_: np.ndarray
    means_: np.ndarray
    covariances_: np.ndarray
    _exact: MixtureParams

    def _publish(self, params: MixtureParams, dtype: np.dtype) -> None:
        self._exact = params
        self.weights_ = _rounded(params.weights, dtype)
        self.means_ = _rounded(params.components.means, dtype)
        self.covariances_ = _rounded(params.components.covariances, dtype)

    def _structure(self) -> Structure:
        inputs.check_setting("covariance_type", self.covariance_type, also=STRUCTURES)
        return STRUCTURES[self.covariance_type]

    def __sklearn_is_fitted__(self) -> bool:
        return all(hasattr(self, name) for name in ("weights_", "means_", "covariances_"))

    def _current(self) -> MixtureParams:
        """The parameters that the attributes now describe."""
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(
                f"This {type(self).__name__} instance is not fitted yet. Call 'fit' first, or "
                "assign weights_, means_ and covariances_."
            )
        structure = self._structure()
        weights, means, covariances = self.weights_, self.means_, self.covariances_
        exact = getattr(self, "_exact", None)
        if exact is not None:
            fitted = exact.components
            weights = _unrounded(weights, exact.weights)
            means = _unrounded(means, fitted.means)
            covariances = _unrounded(covariances, fitted.covariances)
            if covariances is fitted.covariances:
                # A later `set_params(covariance_type=...)` is about the next fit.
                structure = fitted.structure
                if weights is exact.weights and means is fitted.means:
                    return exact
        shape = np.shape(means)
        if len(shape) != 2 or not all(shape):
            raise ValueError(f"means_ should be (n_components, n_features), but is {shape}.")
        return MixtureParams(
            inputs.as_proportions("weights_", weights, shape[0]),
            Gaussian(structure).components(
                inputs.as_floats("means_", means, shape),
                inputs.as_positive_definite("covariances_", covariances, structure, *shape),
            ),
        )

    @property
    def precisions_cholesky_(self) -> np.ndarray:
        """Upper-triangular U with U Uᵀ = precision, or 1/√variance. Read-only, but assignable."""
        return self._derived(self._current().components.factors)

    @precisions_cholesky_.setter
    def precisions_cholesky_(self, factors: Any) -> None:
        factors = inputs.as_floats("precisions_cholesky_", factors, np.shape(factors))
        self._assign_precisions("precisions_cholesky_", factors, squared=False)

    @property
    def precisions_(self) -> np.ndarray:
        """The inverses of `covariances_`. Read-only, but assignable."""
        components = self._current().components
        return self._derived(components.structure.square(components.factors))

    @precisions_.setter
    def precisions_(self, precisions: Any) -> None:
        self._assign_precisions("precisions_", precisions, squared=True)

    def _assign_precisions(self, name: str, values: Any, squared: bool) -> None:
        structure, shape = self._structure(), np.shape(values)
        if not shape or shape != structure.shape(shape[0], shape[-1]):
            raise ValueError(
                f"{name} of shape {shape} does not suit {structure.name!r} covariance."
            )
        precisions = inputs.as_positive_definite(
            name, values if squared else structure.square(values), structure, shape[0], shape[-1]
        )
        self.covariances_ = structure.invert(precisions)

    def _derived(self, values: np.ndarray) -> np.ndarray:
        # An edit in place would be lost without a word, so it is made to fail.
        values = _rounded(values, np.result_type(np.asarray(self.covariances_), np.float32))
        values.flags.writeable = False
        return values


def _rounded(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """A copy in `dtype`, unless the values are out of its range."""
    if dtype == np.float32 and not 1e-30 < np.abs(values).max() < 1e30 and values.any():
        return values.copy()
    return values.astype(dtype)


def _unrounded(shown: Any, exact: np.ndarray) -> Any:
    same = (
        isinstance(shown, np.ndarray)
        and shown.dtype.kind == "f"
        and shown.shape == exact.shape
        and (shown == _rounded(exact, shown.dtype)).all()
    )
    return exact if same else shown
