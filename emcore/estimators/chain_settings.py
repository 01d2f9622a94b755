"""Reads the settings that name a chain's parameters: `init`, `fixed` and `prior`."""

from collections.abc import Mapping
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from emcore.checks import as_laws
from emcore.estimators import constraints
from emcore.families.base import Family
from emcore.families.compiled import hyperparameter
from emcore.families.contract import Scales, Values
from emcore.models.hmm.dynamics import Dynamics

#: The rows of the matrix of moves that each is.
ROWS = {"start_probs": slice(0, 1), "transitions": slice(1, None)}
NAMES = tuple(ROWS)


class ChainSettings(NamedTuple):
    family: Family
    dynamics: Dynamics
    #: The starting moves, with NaN in the rows that are not given.
    moves: np.ndarray
    emissions: Values


def read_moves(values: Mapping[str, Any], K: int, title: str) -> np.ndarray:
    """With NaN in the rows that `values` lacks. `title` has a place for the name."""
    moves = np.full((K + 1, K), np.nan)
    for name in values.keys() & ROWS.keys():
        moves[ROWS[name]] = as_laws(title.format(name), values[name], _shape(name, K))
    return moves


def read_settings(
    family: Family, scales: Scales, K: int, init: Any, fixed: Any, prior: Any, least: float
) -> ChainSettings:
    """`least`: of a concentration in the chain's prior."""
    constraints.check_mapping("init", init)
    constraints.check_names("init", init, family, NAMES)
    moves = read_moves(init, K, "init[{!r}]")
    emissions = constraints.read_values(family, _without_moves(init), K, "init")
    fixed = constraints.fixed_values(fixed, family, init, NAMES)
    prior = constraints.prior_values(prior, family, scales, K, NAMES)
    held = _held_rows(fixed, K)
    moves = np.where(np.isnan(held), moves, held)
    pseudo = np.zeros((K + 1, K))
    for name in prior.keys() & ROWS.keys():
        title = f"prior[{name!r}]"
        pseudo[ROWS[name]] = hyperparameter(title, prior[name], _shape(name, K), least) - 1
    dynamics = Dynamics(
        np.isnan(held) & (moves != 0), np.nan_to_num(held), pseudo if pseudo.any() else None
    )
    own = _without_moves(fixed) or None, _without_moves(prior) or None
    family, _ = constraints.constrained(family, scales, K, *own, emissions)
    return ChainSettings(family, dynamics, moves, emissions)


def count_free(moves: np.ndarray, held_rows: np.ndarray | None) -> int:
    """Zeros are not estimated."""
    each = np.count_nonzero(moves, axis=1) - 1
    return int(each.sum() if held_rows is None else each[~held_rows].sum())


def _shape(name: str, K: int) -> tuple[int, ...]:
    return (K,) if name == "start_probs" else (K, K)


def _without_moves(values: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if name not in ROWS}


def _held_rows(fixed: Mapping[str, Any], K: int) -> np.ndarray:
    some = fixed.get("transitions")
    if not isinstance(some, Mapping):
        return read_moves(fixed, K, "fixed[{!r}]")
    held = read_moves({n: v for n, v in fixed.items() if v is not some}, K, "fixed[{!r}]")
    for k, row in some.items():
        if not (isinstance(k, Integral) and 0 <= int(k) < K):
            raise ValueError(
                f"fixed['transitions'] names state {k!r}, but they run from 0 to {K - 1}."
            )
        held[1 + int(k)] = as_laws(f"fixed['transitions'][{k}]", row, (K,))
    return held
