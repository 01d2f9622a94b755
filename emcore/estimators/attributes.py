"""A Gaussian mixture's parameters as scikit-learn's attributes, which users may also assign."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from sklearn.exceptions import NotFittedError

from emcore.checks import as_floats, as_proportions
from emcore.families.covariance import Structure, as_positive_definite
from emcore.families.gaussian import Gaussian
from emcore.families.patterns import find_any_structure
from emcore.models.mixture import MixtureParams

#: Three forms of one parameter.
SPREADS = ("covariances_", "precisions_", "precisions_cholesky_")
PARAMETERS = ("weights_", "means_", *SPREADS)


class GaussianAttributes:
    """The attributes are the model: assign or edit them, and every method uses the new values.

    Of the SPREADS that differ from the fit, the one assigned last counts.

    Attributes have the dtype of the data. float32 cannot hold every fitted parameter, so the
    float64 ones are kept as well, and used wherever the attribute still equals them.
    """

    covariance_type: str
    weights_: np.ndarray
    means_: np.ndarray
    covariances_: np.ndarray
    precisions_: np.ndarray
    precisions_cholesky_: np.ndarray

    def __setattr__(self, name: str, value: Any) -> None:
        if name in SPREADS:
            # Keeps them in the order of assignment.
            vars(self).pop(name, None)
        super().__setattr__(name, value)

    def _publish(self, params: MixtureParams, dtype: np.dtype) -> None:
        weights, components = params
        self._fitted = params
        self._exact = {
            "weights_": weights,
            "means_": components.means,
            "covariances_": components.covariances,
            "precisions_": components.structure.square(components.factors),
            "precisions_cholesky_": components.factors,
        }
        for name, values in self._exact.items():
            setattr(self, name, rounded(values, dtype))

    def _editable(self) -> Iterable[Any]:
        return [vars(self).get(name) for name in PARAMETERS]

    def _structure(self) -> Structure:
        return find_any_structure(self.covariance_type)

    def __sklearn_is_fitted__(self) -> bool:
        present = vars(self).keys()
        return present >= {"weights_", "means_"} and not present.isdisjoint(SPREADS)

    def _current(self) -> MixtureParams:
        """The parameters that the attributes now describe."""
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(
                f"This {type(self).__name__} instance is not fitted yet. Call 'fit' with "
                "appropriate arguments before using this estimator. Or assign its parameters."
            )
        exact = getattr(self, "_exact", {})
        changed = {
            name: value
            for name, value in vars(self).items()
            if name in PARAMETERS and not _shows(value, exact.get(name))
        }
        if not changed:
            return self._fitted
        values = exact | changed
        shape = np.shape(values["means_"])
        if len(shape) != 2 or not all(shape):
            raise ValueError(f"means_ should be (n_components, n_features), but is {shape}.")
        weights = as_proportions("weights_", values["weights_"], shape[0])
        means = as_floats("means_", values["means_"], shape)
        spreads = [name for name in changed if name in SPREADS]
        # While the fitted covariances stand, `covariance_type` is about the next fit.
        structure = self._structure() if spreads else self._fitted.components.structure
        name = spreads[-1] if spreads else "covariances_"
        spread = values[name]
        if name == "precisions_cholesky_":
            spread = structure.square(as_floats(name, spread, structure.shape(*shape)))
        spread = as_positive_definite(name, spread, structure, *shape)
        covariances = spread if name == "covariances_" else structure.invert(spread)
        return MixtureParams(weights, Gaussian(structure).components(means, covariances))


def rounded(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """A copy in `dtype`, unless the values are out of its range."""
    if dtype == np.float32 and not 1e-30 < np.abs(values).max() < 1e30 and values.any():
        return values.copy()
    return values.astype(dtype)


def _shows(shown: Any, exact: np.ndarray | None) -> bool:
    return (
        exact is not None
        and isinstance(shown, np.ndarray)
        and shown.dtype.kind == "f"
        and shown.shape == exact.shape
        and bool((shown == (exact if shown.itemsize == 8 else rounded(exact, shown.dtype))).all())
    )
