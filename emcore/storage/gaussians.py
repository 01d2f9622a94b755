"""The parameters of GaussianMixture and BayesianGaussianMixture."""

from typing import Any

import numpy as np

from emcore.checks import as_proportions
from emcore.estimators.attributes import PARAMETERS, rounded
from emcore.families.covariance import as_positive_definite
from emcore.families.gaussian_prior import MeanPrior
from emcore.families.gaussians import Gaussians
from emcore.families.patterns import find_any_structure
from emcore.models.bayesian import Prior
from emcore.models.mixture import MixtureParams
from emcore.models.weight_priors import WEIGHT_PRIORS
from emcore.storage.errors import array, entries, expect, labels
from emcore.storage.own_families import OwnFamilies
from emcore.storage.values import same

SECTIONS = ("parameters", "assigned", "columns", "n_fixed")
BAYESIAN_SECTIONS = ("parameters", "assigned", "columns", "beliefs", "narrowed_prior")
FITTED = (
    "covariance_type", "dtype", "weights", "means", "covariances", "precisions_cholesky",
    "directions_at_floor",
)  # fmt: skip
BELIEFS = (
    "weight_concentration", "mean_precision", "degrees_of_freedom", "weight_concentration_prior",
    "mean_precision_prior", "mean_prior", "degrees_of_freedom_prior", "covariance_prior",
)  # fmt: skip
DTYPES: dict[str, np.dtype] = {"float64": np.dtype(np.float64), "float32": np.dtype(np.float32)}


def describe(model: Any, own: OwnFamilies) -> dict[str, Any]:
    """The parameters in float64, and beside them whatever attributes now differ from those."""
    state = vars(model)
    shown = {name: value for name, value in state.items() if name in PARAMETERS}
    sections: dict[str, Any] = {"n_fixed": state.get("_n_held")}
    if "_fitted" in state:
        weights, components = model._fitted
        single = any(getattr(value, "dtype", None) == np.float32 for value in shown.values())
        dtype = "float32" if single else "float64"
        sections["parameters"] = {
            "covariance_type": components.structure.name,
            "dtype": dtype,
            "weights": weights,
            "means": components.means,
            "covariances": components.covariances,
            "precisions_cholesky": components.factors,
            "directions_at_floor": components.floored,
        }
        for name, exact in model._exact.items():
            if name in shown and same(shown[name], rounded(exact, DTYPES[dtype])):
                del shown[name]
    names = state.get("feature_names_in_", model._labels)
    sections["assigned"] = {name[:-1]: value for name, value in shown.items()} or None
    if "n_features_in_" in state or names is not None:
        names = None if names is None else list(names)
        sections["columns"] = {"count": state.get("n_features_in_"), "names": names}
    return sections


def restore(model: Any, sections: dict[str, Any], own: OwnFamilies) -> None:
    if "parameters" in sections:
        fitted = entries(sections["parameters"], FITTED, "parameters")
        model._publish(_params(fitted), DTYPES[fitted["dtype"]])
    known = [name[:-1] for name in PARAMETERS]
    # Their order tells which form of the covariances counts.
    for name, value in entries(sections.get("assigned", {}), known, "assigned").items():
        setattr(model, f"{name}_", value)
    if "n_fixed" in sections:
        model._n_held = expect(sections["n_fixed"], int, "n_fixed")
    columns = entries(sections.get("columns", {}), ("count", "names"), "columns")
    if columns.get("count") is not None:
        model.n_features_in_ = expect(columns["count"], int, "the count of columns")
    if columns.get("names") is not None:
        model._labels = labels(columns["names"], "columns")
        if all(isinstance(name, str) for name in model._labels):
            model.feature_names_in_ = np.array(model._labels, object)
    if model.__sklearn_is_fitted__():
        model._current()


def _params(fitted: dict[str, Any]) -> MixtureParams:
    structure, (K, d) = find_any_structure(fitted["covariance_type"]), np.shape(fitted["means"])
    weights, means = (
        array(fitted["weights"], (K,), "weights"),
        array(fitted["means"], (K, d), "means"),
    )
    covariances, factors = (
        array(fitted[name], structure.shape(K, d), name)
        for name in ("covariances", "precisions_cholesky")
    )
    as_proportions("weights", weights, K)
    as_positive_definite("covariances", covariances, structure, K, d)
    if not (d and (structure.diagonals(factors) > 0).all()):
        raise ValueError("precisions_cholesky has a diagonal that is not positive")
    floored = fitted["directions_at_floor"]
    if floored is not None:
        floored = array(floored, (1 if structure.shared else K,), "directions_at_floor", "i")
    return MixtureParams(weights, Gaussians(structure, means, covariances, factors, floored))


def describe_bayesian(model: Any, own: OwnFamilies) -> dict[str, Any]:
    state, prior = vars(model), model._narrowed
    beliefs = {name: state[f"{name}_"] for name in BELIEFS if f"{name}_" in state}
    sections = describe(model, own) | {"beliefs": beliefs or None}
    if prior is not None:
        kinds = {cls: name for name, cls in WEIGHT_PRIORS.items()}
        sections["narrowed_prior"] = {
            "weight_concentration_prior_type": kinds[type(prior.weights)],
            "weight_concentration_prior": prior.weights.alpha,
            "mean_prior": prior.means.centre,
            "mean_precision_prior": prior.means.strength,
            "degrees_of_freedom_prior": prior.dof,
            "covariance_prior": prior.scale,
        }
    return sections


def restore_bayesian(model: Any, sections: dict[str, Any], own: OwnFamilies) -> None:
    for name, value in entries(sections.get("beliefs", {}), BELIEFS, "beliefs").items():
        setattr(model, f"{name}_", value)
    restore(model, sections, own)
    if model.__sklearn_is_fitted__():
        model._posterior(model._current().components)
    if "narrowed_prior" in sections:
        prior, components = sections["narrowed_prior"], model._fitted.components
        d, kind = components.means.shape[1], prior["weight_concentration_prior_type"]
        centre = array(prior["mean_prior"], (d,), "mean_prior")
        model._narrowed = Prior(
            WEIGHT_PRIORS[kind](float(prior["weight_concentration_prior"])),
            MeanPrior(centre, float(prior["mean_precision_prior"])),
            float(prior["degrees_of_freedom_prior"]),
            array(prior["covariance_prior"], components.structure.shape(1, d), "covariance_prior"),
        )
