"""The record of a fit, which is alike for all models."""

from typing import Any

import numpy as np

from emcore.em.driver import Restart
from emcore.storage.errors import entries, expect

NUMBER = int | float
#: The public attributes, without their last underscore.
TYPES: dict[str, Any] = {
    "log_likelihood": NUMBER, "n_observations": NUMBER, "converged": bool, "stop_reason": str,
    "n_iter": int, "n_e_steps": int, "history": np.ndarray, "lower_bound": NUMBER,
    "lower_bounds": list | np.ndarray, "degenerate": np.ndarray, "restarts": list,
}  # fmt: skip
#: What every fit records.
WHOLE = ("log_likelihood", "converged", "stop_reason", "n_iter", "n_e_steps", "history", "restarts")
RESTART: dict[str, Any] = {
    "origin": str, "log_likelihood": NUMBER, "n_iter": int, "n_e_steps": int, "n_rows": int,
    "fate": str, "history": list,
}  # fmt: skip


def describe(model: Any) -> dict[str, Any]:
    own = vars(model)
    record = {name: _plain(own[f"{name}_"]) for name in TYPES if f"{name}_" in own}
    if "restarts" in record:
        restarts = record["restarts"]
        record["restarts"] = [{n: _plain(getattr(one, n)) for n in RESTART} for one in restarts]
    return record


def attributes(record: Any) -> dict[str, Any]:
    found = {f"{name}_": value for name, value in _typed(record, TYPES).items()}
    if "restarts_" in found:
        found["restarts_"] = [_restart(**_typed(one, RESTART)) for one in found["restarts_"]]
    return found


def _restart(history: list[Any], **fields: Any) -> Restart:
    return Restart(**fields, history=tuple(expect(value, NUMBER, "history") for value in history))


def _typed(section: Any, types: dict[str, Any]) -> dict[str, Any]:
    return {n: expect(v, types[n], n) for n, v in entries(section, types, "record").items()}


def _plain(value: Any) -> Any:
    if type(value) in (list, tuple):
        return [_plain(item) for item in value]
    return value.item() if isinstance(value, np.generic) else value
