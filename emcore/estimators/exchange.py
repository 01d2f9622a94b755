"""Gaussian mixtures to and from scikit-learn's own class."""

from copy import deepcopy
from typing import Any

import numpy as np
from sklearn import mixture

from emcore.models.mixture import MixtureParams

#: What both classes record of a fit, beside the parameters.
RECORDS = ("converged_", "n_iter_", "lower_bound_", "lower_bounds_", "feature_names_in_")


def from_sklearn(cls: Any, source: Any) -> Any:
    if not isinstance(source, mixture.GaussianMixture):
        raise TypeError(f"Expected a sklearn.mixture.GaussianMixture, not {type(source).__name__}.")
    model = cls()
    if hasattr(source, "means_"):
        model = cls.from_parameters(
            source.weights_, source.means_, source.covariances_, source.covariance_type
        )
        _copy_records(source, model)
    return model.set_params(**deepcopy(source.get_params()))


def to_sklearn(source: Any, params: MixtureParams) -> mixture.GaussianMixture:
    """A setting that is "auto" here has scikit-learn's default there."""
    weights, components = params
    model, own = mixture.GaussianMixture(), source.get_params()
    shared = {name: deepcopy(own[name]) for name in model.get_params()}
    if isinstance(shared["random_state"], np.random.Generator):
        shared["random_state"] = np.random.RandomState(shared["random_state"].bit_generator)
    model.set_params(
        **{n: v for n, v in shared.items() if not (isinstance(v, str) and v == "auto")}
    )
    model.set_params(n_components=len(weights), covariance_type=components.structure.free.name)
    model.weights_, model.means_ = weights.copy(), components.means.copy()
    model.covariances_ = components.covariances.copy()
    model.precisions_cholesky_ = components.factors.copy()
    model.precisions_ = components.structure.square(components.factors)
    model.n_features_in_ = components.means.shape[1]
    _copy_records(source, model)
    return model


def _copy_records(source: Any, target: Any) -> None:
    for name in RECORDS:
        if hasattr(source, name):
            setattr(target, name, deepcopy(getattr(source, name)))
