"""The parameters of Mixture and HMM."""

from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from emcore.checks import as_shaped
from emcore.estimators.hmm import HMM
from emcore.estimators.schema import Schema
from emcore.families.base import Family
from emcore.storage import families
from emcore.storage.errors import array, entries, expect, labels, unknown
from emcore.storage.own_families import OwnFamilies

SECTIONS = ("family", "family_from_settings", "parameters", "columns", "n_fixed")
CHAIN_SECTIONS = (*SECTIONS, "fixed_moves", "text")


def describe(model: Any, own: OwnFamilies) -> dict[str, Any]:
    if not model.__sklearn_is_fitted__():
        return {}
    family, schema, values = model.family_, model._schema, model.params_
    # Its errors name the attribute that is wrong.
    model._params(family)
    K, shapes = _shapes(model, family, values)
    for name, shape in shapes.items():
        # A value that was assigned may leave out axes. A check may normalise, which moves bits.
        if np.isscalar(values[name]) and name not in model._own_names:
            values[name] = family.check(name, values[name], K, name)
        values[name] = as_shaped(name, values[name], shape)
    sections = {
        "family": families.describe(family, own),
        "family_from_settings": model._origin and model._origin == _origin(model),
        "parameters": values,
        "n_fixed": vars(model).get("_n_held"),
    }
    if schema is not None:
        sections["columns"] = {
            "names": schema.labels,
            "named": schema.named,
            "frame": schema.backend,
        }
    if isinstance(model, HMM):
        sections |= {"fixed_moves": model._held_rows, "text": model._is_text}
    return sections


def restore(model: Any, sections: dict[str, Any], own: OwnFamilies) -> None:
    if not sections:
        return
    family = families.rebuild(sections["family"], own)
    model._check_names(family)
    _, shapes = _shapes(model, family, sections["parameters"])
    saved = entries(sections["parameters"], shapes, "parameters")
    values = {name: array(saved[name], shape, name) for name, shape in shapes.items()}
    model._publish(family, values, _schema(sections["columns"]) if "columns" in sections else None)
    model._params(family)
    if "family_from_settings" in sections:
        model._origin = _origin(model) if sections["family_from_settings"] else "another family"
    if "n_fixed" in sections:
        model._n_held = expect(sections["n_fixed"], int, "n_fixed")
    if "fixed_moves" in sections:
        held = sections["fixed_moves"]
        model._held_rows = array(held, (np.size(held),), "fixed_moves", "b")
    if "text" in sections:
        model._is_text = expect(sections["text"], bool, "text")


def _shapes(model: Any, family: Family, values: Any) -> tuple[int, dict[str, tuple[int, ...]]]:
    if isinstance(model, HMM):
        K = np.size(values["start_probs"])
        return K, {"start_probs": (K,), "transitions": (K, K)} | family.shapes(K)
    K = np.size(values["weights"]) - family.n_noise
    return K, {"weights": (K + family.n_noise,)} | family.shapes(K)


def _origin(model: Any) -> Any:
    """What a warm start compares with, to tell whether the family setting has changed."""
    return repr(model.family) if isinstance(model, HMM) else (repr(model.family), model.noise)


def _schema(columns: Any) -> Schema:
    frame = entries(columns, ("names", "named", "frame"), "columns")["frame"]
    # `sample` imports the library, so it must be one of those that narwhals itself knows.
    if frame is not None and frame not in map(str, nw.Implementation):
        raise unknown("data frame library", frame)
    return Schema(
        labels(columns["names"], "columns"), expect(columns["named"], bool, "named"), frame
    )
