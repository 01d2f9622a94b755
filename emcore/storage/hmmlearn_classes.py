"""The parameters of the classes in emcore.hmm. Any may be absent, and each use checks them."""

import warnings
from typing import Any

import numpy as np

from emcore.hmm.monitor import ConvergenceMonitor
from emcore.storage.errors import entries, expect, labels
from emcore.storage.own_families import OwnFamilies

SECTIONS = ("parameters", "estimated", "columns", "monitor", "row_totals")


def describe(model: Any, own: OwnFamilies) -> dict[str, Any]:
    monitor = vars(model).get("_monitor")
    if model._users_monitor is not None or (monitor and monitor._is_edited):
        warnings.warn(
            "An assigned or edited monitor_ is not saved. Set it again before you fit the loaded "
            "model.",
            stacklevel=4,
        )
    state, letters = vars(model), _letters(model)
    values = {name: model._stored(letter) for name, letter in letters.items()}
    values = {name: value for name, value in values.items() if value is not None}
    sections = {
        "parameters": values,
        "estimated": [
            n for n, value in values.items() if value is model._estimates.get(letters[n])
        ],
        "row_totals": state.get("_totals"),
    }
    if "n_features_in_" in state:
        sections["columns"] = {"count": model.n_features_in_, "names": model._labels}
    if monitor:
        sections["monitor"] = {"history": np.array(monitor.history), "converged": monitor._verdict}
    return sections


def restore(model: Any, sections: dict[str, Any], own: OwnFamilies) -> None:
    letters = _letters(model)
    for name, value in entries(sections["parameters"], letters, "parameters").items():
        # Past the property, which would check the covariances against later settings.
        hidden = isinstance(getattr(type(model), f"{name}_", None), property)
        vars(model)[f"_{name}_" if hidden else f"{name}_"] = value
    if estimated := [letters[name] for name in sections["estimated"]]:
        model._estimates = {letter: model._stored(letter) for letter in estimated}
    if "columns" in sections:
        columns = entries(sections["columns"], ("count", "names"), "columns")
        model.n_features_in_ = expect(columns["count"], int, "the count of columns")
        model._labels = None if columns["names"] is None else labels(columns["names"], "columns")
    if "row_totals" in sections:
        model._totals = expect(sections["row_totals"], np.ndarray, "row_totals")
    if "monitor" in sections:
        monitor = sections["monitor"]
        model._monitor = ConvergenceMonitor(model.tol, model.n_iter, model.verbose)
        model._monitor._record(monitor["history"].tolist(), monitor["converged"])


def _letters(model: Any) -> dict[str, str]:
    return {slot.attribute[:-1]: letter for letter, slot in model._slots.items()}
