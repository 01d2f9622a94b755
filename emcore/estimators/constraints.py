"""Reads the settings that name parameters: starting values, `fixed` and `prior`."""

from collections.abc import Collection, Mapping
from numbers import Integral
from typing import Any

import numpy as np

from emcore.checks import as_proportions, as_shaped
from emcore.families.base import Family
from emcore.families.compiled import hyperparameter
from emcore.families.contract import Held, Scales, Values
from emcore.families.domains import PROBABILITY
from emcore.models.proportions import Proportions

#: A mixture's parameters beside its family's.
WEIGHTS = ("weights",)
Names = tuple[str, ...]


def check_mapping(title: str, values: Any) -> None:
    if not isinstance(values, Mapping):
        raise ValueError(f"{title} must be a dict of values by parameter, but is {values!r}.")


def check_names(title: str, names: Collection[Any], family: Family, own: Names = WEIGHTS) -> None:
    known = [*own, *family.shapes(1)]
    for name in names:
        if name not in known:
            raise ValueError(f"{title} names {name!r}, but the parameters are {known}.")


def read_value(family: Family, name: str, value: Any, K: int, title: str) -> np.ndarray:
    if name != "weights":
        return family.check(name, value, K, title)
    size = K + family.n_noise
    equal = isinstance(value, str) and value == "equal"
    return as_proportions(title, as_shaped(title, 1 / size if equal else value, (size,)), size)


def read_values(family: Family, values: Any, K: int, title: str) -> Values:
    check_mapping(title, values)
    check_names(title or "A keyword", values, family)
    return {
        name: read_value(family, name, value, K, f"{title}[{name!r}]" if title else name)
        for name, value in values.items()
    }


def constrained(
    family: Family, scales: Scales, K: int, fixed: Any, prior: Any, start: Values
) -> tuple[Family, Proportions]:
    if fixed is None and prior is None:
        return family, Proportions()
    held = _read_fixed(family, fixed_values(fixed, family, start, WEIGHTS), K)
    prior = prior_values(prior, family, scales, K, WEIGHTS)
    pseudo = None
    if "weights" in prior:
        shape = (K + family.n_noise,)
        pseudo = hyperparameter("prior['weights']", prior.pop("weights"), shape, 1) - 1
    proportions = Proportions(held.pop("weights", None), pseudo)
    return family.constrain(held, prior, K), proportions


def prior_values(prior: Any, family: Family, scales: Scales, K: int, own: Names) -> dict[str, Any]:
    if isinstance(prior, str) and prior == "auto":
        # One more row for each component; or for each state, one more start and move in all.
        concentration = 2.0 if own == WEIGHTS else 1 + 1 / K
        return dict.fromkeys(own, concentration) | family.weak_prior(scales, K)
    if not isinstance(prior, Mapping | None):
        raise ValueError(f"prior must be None, 'auto' or a dict by parameter, but is {prior!r}.")
    check_names("prior", prior or (), family, own)
    return dict(prior or {})


def fixed_values(
    fixed: Any, family: Family, start: Mapping[str, Any], own: Names
) -> Mapping[str, Any]:
    if isinstance(fixed, str | list | tuple | set):
        names = [fixed] if isinstance(fixed, str) else fixed
        check_names("fixed", names, family, own)
        for name in names:
            if name not in start:
                raise ValueError(
                    f"fixed names {name!r}, which has no starting value to be held at. Give "
                    f"one, or write fixed={{{name!r}: value}}."
                )
        fixed = {name: start[name] for name in names}
    if not isinstance(fixed, Mapping | None):
        raise ValueError(f"fixed must be a dict of values or a list of names, but is {fixed!r}.")
    check_names("fixed", fixed or (), family, own)
    return fixed or {}


def _read_fixed(family: Family, fixed: Mapping[str, Any], K: int) -> dict[str, Held]:
    held = {}
    for name, value in fixed.items():
        size, title = K + family.n_noise * (name == "weights"), f"fixed[{name!r}]"
        if not isinstance(value, Mapping):
            held[name] = Held(np.ones(size, bool), read_value(family, name, value, K, title))
        elif value:
            held[name] = _read_some(family, name, value, size, title)
    return held


def _read_some(family: Family, name: str, values: Mapping[Any, Any], K: int, title: str) -> Held:
    if name != "weights" and family.is_shared(name):
        raise ValueError(f"All components share {name!r}, so {title} must be one value.")
    each = {}
    for k, value in values.items():
        if not (isinstance(k, Integral) and 0 <= int(k) < K):
            raise ValueError(f"{title} names component {k!r}, but they run from 0 to {K - 1}.")
        place = f"{title}[{k}]"
        if name == "weights":
            each[int(k)] = PROBABILITY.check(place, as_shaped(place, value, (1,)))
        else:
            each[int(k)] = family.check(name, value, 1, place)
    mask = np.isin(np.arange(K), list(each))
    # The others need a valid stand-in, which is never used.
    whole = np.concatenate([each.get(k, next(iter(each.values()))) for k in range(K)])
    if name == "weights" and mask.all():
        return Held(mask, as_proportions(title, whole, K))
    if name == "weights" and whole[mask].sum() >= 1:
        raise ValueError(f"{title} sums to {whole[mask].sum():g}, and leaves the others nothing.")
    return Held(mask, whole)


def count_family(family: Family, K: int) -> int:
    each = (family.n_free(name) * (1 if family.is_shared(name) else K) for name in family.shapes(K))
    return sum(each) + family.n_tied


def count_held(family: Family, proportions: Proportions) -> int:
    total = sum(
        family.n_free(name) * (1 if family.is_shared(name) else int(held.mask.sum()))
        for name, held in family.held.items()
    )
    if any(name.endswith(("covariances", "scales")) for name in family.held):
        total += family.n_tied
    if proportions.held is not None:
        total += min(int(proportions.held.mask.sum()), len(proportions.held.mask) - 1)
    return total
