"""`standard_errors`: from a fitted model and its data to the result."""

import warnings
from numbers import Integral, Real
from typing import Any

import numpy as np
from scipy.special import expit, logit, ndtri

from emcore.checks import check_setting
from emcore.em.climb import Climb
from emcore.em.protocols import Collapse
from emcore.em.stopping import CONVERGED, Stopping
from emcore.estimators.blas import one_blas_thread
from emcore.estimators.diagnostics import FitWarning
from emcore.report.posed import Posed, pose
from emcore.report.simulation import own_stream
from emcore.report.uncertainty import bootstrap
from emcore.report.uncertainty.chart import Chart, untied
from emcore.report.uncertainty.directions import LOG, LOGIT
from emcore.report.uncertainty.information import OK, Information, analyse
from emcore.report.uncertainty.result import StandardErrors, by_parameter

#: The most numbers in all parameters together: with a gradient, and without.
MAX_ENTRIES = {True: 3000, False: 200}
#: A model that EM can raise by more than this is not at a maximum. It is a third of a standard
#: error away.
MAX_GAIN = 0.05
#: Ridges and boundaries show only much nearer to the top than a fit needs to come.
POLISH_GAP, POLISH_STEPS = 1e-12, 1000
#: If more of the refits than this are left out, the rest may understate the spread.
MAX_LOST = 0.1


@one_blas_thread()
def standard_errors(
    model: Any,
    X: Any,
    method: str = "information",
    *,
    level: float = 0.95,
    n_resamples: int = 499,
    random_state: Any = None,
    **data: Any,
) -> StandardErrors:
    """Standard errors and intervals of all parameters. The model is not changed.

    Parameters
    ----------
    model : GaussianMixture, Mixture, HMM or a class of emcore.hmm
        Fitted to `X`. Its `fixed` and `prior` are heeded.
    X : array or data frame
    method : "information" or "bootstrap", default="information"
        The curvature of the log-likelihood at its maximum, or refits to resampled data.
    level : float, default=0.95
    n_resamples : int, default=499
    random_state : int, RandomState or Generator, optional
        For the bootstrap. By default, the model's.
    **data
        `sample_weight`, `lengths`, `labels`, `y`, `trials` and `censored`, as in `fit`.
    """
    check_setting("method", method, also=("information", "bootstrap"))
    if not (isinstance(level, Real) and 0 < level < 1):
        raise ValueError(f"level must lie between 0 and 1, such as 0.95, but is {level!r}.")
    check_setting("n_resamples", n_resamples, Integral, 2)
    posed = pose(model, X, data)
    rng = own_stream(model, random_state)
    _check_model(model, posed)
    resampling, resample = None, None
    if method == "bootstrap":
        resampling, resample = bootstrap.resampler(model, X, posed)

    start = posed.build(posed.start)
    climb = _polished(posed, start)
    chart = Chart(posed, climb.point)
    found = analyse(chart)
    gain = (climb.history[-1] - climb.history[0]) / posed.survey.row_weight
    doubts = _doubts(posed, climb, gain, found, method)
    theta = chart.theta if gain > MAX_GAIN else chart.joined(posed.named(start))
    # A parameter may lie on a bound until the last steps to the top, or the reverse.
    theta = np.where(_inside(theta, chart.entries.scale) | (found.status != OK), theta, chart.theta)
    notes, at_maximum = _remarks(chart, found, method), not doubts

    if resample is None:
        refits, root = None, found.root
        ends = _wald(theta, np.linalg.norm(root, axis=1), chart.entries.scale, level)
    else:
        refits = thetas, n_failed, n_degenerate = bootstrap.refit(chart, resample, n_resamples, rng)
        lost = f"Of {n_resamples} refits, {n_failed} failed and {n_degenerate} were degenerate."
        if len(thetas) < 2:
            raise ValueError(f"{lost} Use fewer components, or prior='auto'.")
        if n_failed + n_degenerate > MAX_LOST * n_resamples:
            doubts.append(f"{lost} The others may understate the spread.")
        elif n_failed + n_degenerate:
            notes.append(f"{lost} They are left out.")
        if (len(thetas) + 1) * (1 - level) < 1.999:
            notes.append("The refits are too few for this level, so the intervals are too short.")
        root = (thetas - thetas.mean(axis=0)).T / np.sqrt(len(thetas) - 1)
        # Of B refits, the one of rank (B + 1) q has the share q below it on average.
        ends = np.quantile(thetas, [(1 - level) / 2, (1 + level) / 2], axis=0, method="weibull")
    for doubt in doubts:
        warnings.warn(doubt, FitWarning, stacklevel=3)
    return StandardErrors(
        **by_parameter(model, chart, theta, found.status, root, ends, refits),
        method=method,
        level=level,
        at_maximum=at_maximum,
        notes=doubts + notes,
        resampling=resampling,
    )


def _check_model(model: Any, posed: Posed) -> None:
    if getattr(model, "algorithm", None) == "hard":
        raise ValueError(
            "algorithm='hard' does not maximise the likelihood, and its estimates are biased. "
            "For standard errors, fit with algorithm='soft'."
        )
    if not posed.model.monotone:
        raise ValueError("With this prior the fit maximises no objective, so it has no curvature.")
    size, smooth = sum(v.size for v in posed.start.values()), untied(posed).model.has_gradient
    if size > MAX_ENTRIES[smooth]:
        raise ValueError(
            f"The model's parameters hold {size:,} numbers, and the limit for standard errors is "
            f"{MAX_ENTRIES[smooth]:,}{'' if smooth else ' for a family with no gradient'}."
        )


def _polished(posed: Posed, start: Any) -> Climb:
    try:
        return posed.climb(start, Stopping(POLISH_STEPS, POLISH_GAP * posed.survey.row_weight))
    except Collapse as error:
        raise ValueError(f"The model has no maximum for this data: {error}.") from None


def _doubts(posed: Posed, climb: Climb, gain: float, found: Information, method: str) -> list[str]:
    """The reasons to think that the model is not at a maximum."""
    shortfall = found.shortfall
    if climb.stop_reason in CONVERGED and shortfall > 1e-3 and not untied(posed).model.has_gradient:
        if method != "bootstrap":
            raise ValueError(
                f"The M-step of {posed.family!r} stops where the likelihood still rises. If it "
                "keeps to a constraint that its domains do not declare, use method='bootstrap'."
            )
        shortfall = 0.0
    lead, doubts = "The model is not at a maximum for this data", []
    if gain > MAX_GAIN:
        doubts.append(
            f"{lead}: EM gains {gain:.3g} more, and these figures are for where it ends. Pass the "
            "data and keywords that fit had, or fit with the default stopping rule."
        )
    if found.is_saddle:
        doubts.append(f"{lead}, but at a saddle. Fit it from other starting values.")
    elif shortfall > MAX_GAIN:
        doubts.append(f"{lead}, and EM did not reach one. Do not rely on these figures.")
    return doubts


def _remarks(chart: Chart, found: Information, method: str) -> list[str]:
    posed, notes = chart.posed, []
    if found.twins.any():
        notes.append(f"Components {np.flatnonzero(found.twins).tolist()} coincide with others.")
    if (frail := posed.degenerate(chart.point)).any():
        notes.append(
            f"Components {np.flatnonzero(frail).tolist()} are degenerate. Do not rely on their "
            "figures."
        )
    if posed.survey.row_weight != 1 and method == "information":
        notes.append(
            "The weights are not counts, so they were scaled to a mean of 1. For sampling "
            "weights, use method='bootstrap'."
        )
    return notes


def _inside(theta: np.ndarray, scale: np.ndarray) -> np.ndarray:
    return np.select([scale == LOG, scale == LOGIT], [theta > 0, (theta > 0) & (theta < 1)], True)


def _wald(theta: np.ndarray, errors: np.ndarray, scale: np.ndarray, level: float) -> np.ndarray:
    """The two ends, symmetric on each entry's own scale."""
    reach = ndtri((1 + level) / 2) * np.array([-errors, errors])
    with np.errstate(all="ignore"):
        ends = theta * np.exp(reach / theta), expit(logit(theta) + reach / (theta * (1 - theta)))
    return np.select([scale == LOG, scale == LOGIT], ends, theta + reach)
