"""Families, by their class, their settings and what they have learnt of the columns.

What only a fit needs is left out, since each fit learns it afresh.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from emcore import families as F
from emcore.families.base import Family
from emcore.families.covariance import Structure
from emcore.families.noise import Box, WithNoise
from emcore.families.regression import Regression
from emcore.storage.errors import array, entries, expect, labels, unknown
from emcore.storage.own_families import OwnFamilies

#: By the names that files use, which never change.
CLASSES: dict[str, type[Family]] = {
    "Bernoulli": F.Bernoulli, "Binomial": F.Binomial, "Categorical": F.Categorical, "DNA": F.DNA,
    "Exponential": F.Exponential, "Gamma": F.Gamma, "Gaussian": F.Gaussian,
    "LinearRegression": F.LinearRegression, "LogNormal": F.LogNormal, "Mixed": F.Mixed,
    "Multinomial": F.Multinomial, "NegativeBinomial": F.NegativeBinomial, "Noise": WithNoise,
    "Poisson": F.Poisson, "PoissonRegression": F.PoissonRegression, "Product": F.Product,
    "StudentT": F.StudentT,
}  # fmt: skip
NAMES = {cls: name for name, cls in CLASSES.items()}
LEARNT = (
    "columns", "censored", "variance_floor", "redundant_columns", "predictors", "predictor_centre",
    "usual_total", "keys", "low", "high", "whole",
)  # fmt: skip


def describe(family: Any, own: OwnFamilies) -> dict[str, Any]:
    if not isinstance(family, Family):
        raise ValueError(f"family must be an instance, such as Poisson(), but is {family!r}.")
    if type(family) not in NAMES:
        return own.describe(family, lambda inner: describe(inner, own))
    if isinstance(family, F.Mixed | WithNoise):
        settings = {"family": describe(family.family, own)}
        settings |= {"n_mix": family.get_params()["n_mix"]} if isinstance(family, F.Mixed) else {}
    elif isinstance(family, F.Product):
        settings = {
            part.prefix[:-1]: {"family": describe(part.family, own), "columns": part.keys}
            for part in family.parts
        }
    else:
        settings = plain_settings(family)
    learnt = {name: value for name, value in _learnt(family).items() if value is not None}
    return {"class": NAMES[type(family)], "settings": settings, "learnt": learnt}


def plain_settings(owner: Any) -> dict[str, Any]:
    settings = owner.get_params(deep=False)
    return {name: v.name if isinstance(v, Structure) else v for name, v in settings.items()}


def _normal_of(family: Family) -> F.Gaussian | None:
    return family if isinstance(family, F.Gaussian) else getattr(family, "normal", None)


def _learnt(family: Family) -> dict[str, Any]:
    if isinstance(family, WithNoise):
        return {} if family.box is None else family.box._asdict()
    if isinstance(family, F.Mixed):
        return {"keys": family.keys}
    if isinstance(family, F.Product) or family.columns is None:
        return {}
    learnt: dict[str, Any] = {"columns": family.columns, "censored": family.is_censored or None}
    if normal := _normal_of(family):
        learnt |= {"variance_floor": normal.floor, "redundant_columns": normal.redundant}
    if isinstance(family, Regression):
        learnt |= {"predictors": family.predictors, "predictor_centre": family.centre}
    if isinstance(family, F.Multinomial):
        learnt["usual_total"] = family.usual_total
    return learnt


def rebuild(description: Any, own: OwnFamilies) -> Family:
    def inner(nested: Any) -> Family:
        return rebuild(nested, own)

    if "own_class" in expect(description, dict, "a family"):
        return own.rebuild(description, inner)
    entries(description, ("class", "settings", "learnt"), "family")
    if description["class"] not in CLASSES:
        raise unknown("family", description["class"])
    family = _made(CLASSES[description["class"]], description["settings"], inner)
    return _taught(family, entries(description["learnt"], LEARNT, "family"))


def _made(cls: Any, settings: Any, inner: Callable[[Any], Family]) -> Family:
    if cls is F.Product:
        parts = {name: (inner(part["family"]), part["columns"]) for name, part in settings.items()}
        return cls(**parts)._mapped(lambda part: part.family)
    if cls in (F.Mixed, WithNoise):
        entries(settings, ("family", "n_mix"), "settings")
        return cls(**settings | {"family": inner(settings["family"])})
    entries(settings, cls().get_params(), "settings")
    if settings.get("categories") is not None:
        # The constructor would take labels that are tuples for more axes.
        each = expect(settings["categories"], list, "categories")
        return cls().using(categories=[labels(levels, "categories") for levels in each])
    return cls(**settings)


def _taught(family: Any, learnt: dict[str, Any]) -> Family:
    def vector(name: str, size: int, kinds: str = "f") -> Any:
        return array(learnt[name], (size,), name, kinds) if name in learnt else None

    if not learnt:
        return family
    if isinstance(family, F.Mixed):
        return family.using(keys=labels(learnt["keys"], "keys"))
    if isinstance(family, WithNoise):
        d = family.d
        box = Box(vector("low", d), vector("high", d), vector("whole", d, "b"))
        if not np.all(box.widths > 0):
            raise ValueError("the noise has no range")
        return family.using(box=box)
    shared = {
        "columns": labels(learnt["columns"], "columns"),
        "is_censored": expect(learnt.get("censored", False), bool, "censored"),
    }
    family = family.using(**shared)
    if normal := _normal_of(family):
        floor = vector("variance_floor", family.d)
        if floor is not None and not (floor > 0).all():
            raise ValueError("variance_floor is not positive")
        redundant = vector("redundant_columns", family.d, "b")
        taught = normal.using(**shared, floor=floor, redundant=redundant)
        family = taught if normal is family else family.using(normal=taught)
    if isinstance(family, Regression):
        predictors = labels(learnt["predictors"], "predictors")
        return family.using(
            predictors=predictors, centre=vector("predictor_centre", len(predictors))
        )
    if "usual_total" in learnt:
        return family.using(usual_total=expect(learnt["usual_total"], int, "usual_total"))
    if isinstance(family, F.Categorical) and family.levels and len(family.levels) != family.d:
        raise ValueError("the categories do not match the columns")
    return family
