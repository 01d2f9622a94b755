"""A model as one JSON object."""

import json
from collections.abc import Mapping
from math import isfinite, log, nan
from typing import Any

import numpy as np

from emcore.cli.arguments import FAMILIES
from emcore.report.view import view_of


def as_json(model: Any, selection: Any = None, **more: Any) -> str:
    """What a model lacks, as one that was never fitted does a likelihood, is null."""
    view = view_of(model)
    family, kind = view.family, type(getattr(model, "family", view.family)).__name__
    fit, n_rows, size = (
        getattr(model, f"{name}_", nan)
        for name in ("log_likelihood", "n_observations", "n_parameters")
    )
    if view.moves is None:
        own = {"weights": view.weights}
    else:
        own = {"start_probs": view.moves[0], "transitions": view.moves[1:]}
    report = {
        "model": type(model).__name__,
        "family": {name: key for key, name in FAMILIES.items()}.get(kind, kind),
        "covariance_type": getattr(getattr(model, "family", model), "covariance_type", None),
        "n_components": len(view.weights) - family.n_noise,
        "columns": family.columns,
        "predictors": getattr(getattr(model, "family_", family), "predictors", None),
        "log_likelihood": fit,
        "n_observations": n_rows,
        "n_parameters": size,
        "bic": size * log(n_rows) - 2 * fit,
        "aic": 2 * size - 2 * fit,
        **{
            name: getattr(model, f"{name}_", None)
            for name in ("converged", "stop_reason", "n_iter", "degenerate")
        },
        "parameters": own | view.values,
        "categories": family.categories_by_column(),
    }
    if selection is not None:
        report |= {"criterion": selection.criterion, "candidates": selection.table_}
    return json.dumps(_plain(report | more), allow_nan=False, default=str)


def _plain(value: Any) -> Any:
    """JSON has no NaN and no infinity, so they become null."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): _plain(own) for key, own in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    return None if isinstance(value, float) and not isfinite(value) else value
