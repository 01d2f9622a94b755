"""Checks a model against the contract of EM."""

from copy import deepcopy
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np

from emcore.checks import check_flag, check_setting
from emcore.em.audit import FLAT, GAP, AuditedClimb
from emcore.em.protocols import Collapse, Model
from emcore.em.stopping import CONVERGED, MAX_ITER, Stopping
from emcore.estimators import inputs
from emcore.models import trees
from emcore.models.own import OwnModel, Whole
from emcore.testing.rules import blame, call, difference, fail, take_snapshot
from emcore.testing.stationarity import find_ascent


def check_model(
    model: Any,
    data: Any,
    start: Any = None,
    *,
    n_init: int = 3,
    n_steps: int = 50,
    stationary: bool = True,
    random_state: Any = 0,
) -> None:
    """Raise AssertionError, with the name of the rule, if `model` breaks the contract of EM.

    Parameters
    ----------
    model, data, start
        As for `run_em`; or an `emcore.em.protocols.Model`, an executor and a start. The model is
        fitted several times, so keep the data small.
    n_init : int, default=3
        The starts to draw from `model.start`, if none is given.
    n_steps : int, default=50
        The plain EM steps that are checked from each start, before an accelerated climb.
    stationary : bool, default=True
        Whether to check that EM ends where the objective is level. Turn it off if the M-step
        holds parameters fixed or at a bound.
    random_state : int, RandomState, Generator or None, default=0
    """
    check_setting("n_init", n_init, Integral, 1)
    check_setting("n_steps", n_steps, Integral, 1)
    check_flag("stationary", stationary)
    rng = inputs.as_generator(random_state)
    if isinstance(model, Model):
        if start is None:
            raise TypeError("A model of emcore's own protocol needs a start.")
        inner, rows, starts = model, data, [start]
    else:
        with blame("finite"):
            inner, rows = OwnModel(model), Whole(data)
            count = n_init if start is None else 1
            starts = [_start(inner, start, data, rng) for _ in range(count)]

    failures = []
    for params in starts:
        with blame("finite"):
            climb = AuditedClimb(inner, rows, params, accelerate=False)
            check_values(model, data, params, climb.point.updated)
        # Later on, a sound model may collapse or crawl from some starts, but not from all.
        with blame("convergence"):
            try:
                _check_climb(climb, n_steps, stationary, rng)
            except Collapse as error:
                failures.append(error)
    if len(failures) == len(starts):
        fail("convergence", f"no climb came to an end: {failures[-1]}")


def _start(model: OwnModel, start: Any, data: Any, rng: np.random.Generator) -> Any:
    twin = deepcopy(rng)
    params = call("start", lambda data: model.begin(start, data, rng), data=data)
    if difference(take_snapshot(params), take_snapshot(model.begin(start, data, twin))):
        fail("deterministic", "start gave two results for one seed. Draw only from its rng")
    return params


def check_values(model: Any, data: Any, params: Any, other: Any) -> None:
    """Both steps are functions of their arguments alone, and leave those as they are."""
    if isinstance(model, Model) and model.stochastic:
        return

    def expect(params: Any) -> Any:
        if isinstance(model, Model):
            return call("expect", partial(data.total, model.expect), params=params)
        return call("expect", model.expect, params=params, data=data)

    def maximize(result: Any) -> dict[str, Any]:
        stats = result if isinstance(model, Model) else result[1]
        return take_snapshot(call("maximize", model.maximize, statistics=stats, params=params))

    result = expect(params)
    expected, updated = take_snapshot(result), maximize(result)
    result = expect(params)
    if difference(expected, take_snapshot(result)):
        fail("deterministic", "expect gave two results for the same arguments")
    if place := difference(updated, maximize(result)):
        fail("deterministic", f"maximize gave two values of {place} for the same arguments")
    expect(other)
    if place := difference(updated, maximize(result)):
        fail(
            "stateless",
            f"{place} from maximize depends on the latest call of expect. Pass all that it needs "
            "in the statistics, as new arrays",
        )


def _check_climb(
    plain: AuditedClimb, n_steps: int, stationary: bool, rng: np.random.Generator
) -> None:
    model, start = plain.model, plain.point
    earlier = [start, plain.visit(start.updated)]
    _check_monotone(plain.run(Stopping(n_steps)))
    if not model.monotone:
        return
    climb = AuditedClimb(model, plain.data, start.params, accelerate=True)
    _check_monotone(climb.run(Stopping(MAX_ITER, gap=GAP, flat=FLAT)))
    if climb.stop_reason not in CONVERGED:
        raise Collapse(f"EM had not converged after {climb.n_iter} iterations")
    end = climb.point
    if stationary and model.has_vector and (ascent := find_ascent(end, earlier, climb.visit, rng)):
        which = f"entry {ascent.entry} of the flattened parameters"
        if isinstance(model, OwnModel):
            which = trees.name_entry(end.params, ascent.entry)
        fail(
            "stationary",
            f"EM ends at an objective of {end.objective:.12g}, but a small step, mostly in "
            f"{which}, gains {ascent.gain:.2g}. So maximize does not maximise what expect and "
            "log_prior measure. If a constraint forbids that step, state it in is_valid",
        )


def _check_monotone(climb: AuditedClimb) -> None:
    if fall := climb.fall:
        fail("monotone", f"at iteration {fall.iteration} the objective fell {fall}. {fall.cause}")
