"""The record of a fit, in plain words."""

from collections import Counter
from math import isclose, log
from typing import Any

from emcore.em.driver import Restart
from emcore.report.summary_layout import Section, counted, label

REASONS = {
    "maximum": "it reached a maximum",
    "flat": "the likelihood had settled, though the parameters may not be determined",
    "tol": "an iteration gained less than tol",
    "param_tol": "no parameter moved by as much as param_tol",
    "stationary": "the random steps had stopped finding better points",
    "monitor": "the monitor said so",
    "max_iter": "the iterations ran out",
    "max_time": "the time ran out",
    "callback": "the callback ended the fit",
    "stalled": "a step would have lowered the objective",
}
#: The origins in `restarts_` that go on from an earlier climb, and so confirm nothing.
MOVES = {"carried", "delete", "insert", "merge", "nudge", "reorder", "repair", "split"}
FATES = {
    "lower": "ended lower",
    "dropped": "fell behind",
    "degenerate": "ended degenerate",
    "collapsed": "collapsed",
}


def fit_section(model: Any, n_parameters: int | None, objective: str | None) -> Section:
    """`objective` is what `history_` holds, where that is not the log-likelihood."""
    count = [] if n_parameters is None else [("free parameters", f"{n_parameters:,}")]
    if not hasattr(model, "log_likelihood_"):
        return Section(
            "Fit", count, note="The parameters were given, so there is no fit to report."
        )
    if not model._is_as_fitted():
        note = "The parameters were changed after the fit, so its record does not describe them."
        return Section("Fit", count, note=note)
    total, n = model.log_likelihood_, getattr(model, "n_observations_", None)
    rows = [] if n is None else [("rows", f"{n:,.10g}")]
    rows.append(("log-likelihood", _figure(total)))
    if objective and not isclose(model.history_[-1], total, rel_tol=1e-12):
        rows.append((objective, _figure(model.history_[-1])))
    rows += count
    if n_parameters is not None and n is not None:
        rows.append(("BIC", f"{_figure(n_parameters * log(n) - 2 * total)} (lower is better)"))
        rows.append(("AIC", _figure(2 * n_parameters - 2 * total)))
    reason = label(model.stop_reason_)
    why = f"{REASONS[reason]} ({reason})" if reason in REASONS else reason
    rows += [
        ("converged", f"{'yes' if model.converged_ else 'NO'}: {why}"),
        ("iterations", f"{model.n_iter_:,} ({counted(model.n_e_steps_, 'E-step')} in all)"),
        ("starts", agreement(model.restarts_)),
    ]
    return Section("Fit", rows)


def _figure(value: float) -> str:
    return f"{value:.3f}" if abs(value) >= 100 else f"{value:.6g}"


def agreement(restarts: list[Restart]) -> str:
    starts = [one for one in restarts if one.origin not in MOVES]
    moves = [one for one in restarts if one.origin in MOVES - {"carried"}]
    fates = Counter(one.fate for one in starts)
    if len(starts) == 1:
        text = "1, so no other confirms this optimum"
    else:
        sampled = any(one.origin == "carried" for one in restarts)
        where = "the best optimum on a sample of the rows" if sampled else "this optimum"
        others = [f"{fates[fate]} {words}" for fate, words in FATES.items() if fates[fate]]
        text = f"{len(starts)}, of which {fates['best']} reached {where}"
        text += f" ({', '.join(others)})" if others else ""
    if not fates["best"] and any(one.fate == "best" for one in moves):
        text += "; it was found by rearranging the components of another"
    return text
