"""EM for a model that the user writes."""

import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from emcore.em.audit import FLAT, GAP, AuditedClimb, Fall
from emcore.em.climb import Climb
from emcore.em.driver import Proposal, Race, Restart, run_each
from emcore.em.progress import Progress
from emcore.em.stopping import CONVERGED, Iteration, Stopping
from emcore.estimators import inputs, settings
from emcore.estimators.diagnostics import FitWarning
from emcore.models import trees
from emcore.models.own import OwnModel, Whole
from emcore.report.summarized import Summarized
from emcore.report.summary import of_result
from emcore.report.summary_layout import Summary
from emcore.report.summary_parameters import Limits

#: What `n_init="auto"` stands for, when no start is given.
N_STARTS = 10
#: Optima this close count as one.
TIE = 1e-3
CHECK = "emcore.testing.check_model can tell more."


@dataclass(frozen=True, eq=False)
class EMResult(Summarized):
    """What `run_em` found."""

    params_: Any
    #: At `params_`, without the log prior.
    log_likelihood_: float
    #: The objective, with the log prior, at the winning start and after each iteration.
    history_: np.ndarray = field(repr=False)
    n_iter_: int
    #: The calls of `expect`, over all starts.
    n_e_steps_: int
    converged_: bool
    stop_reason_: str
    restarts_: list[Restart] = field(repr=False)

    def __post_init__(self) -> None:
        self._mark_as_fitted()

    def _editable(self) -> Iterable[Any]:
        return trees.arrays(self.params_).values()

    def _summary(self, limits: Limits) -> Summary:
        return of_result(self, limits)


def run_em(
    model: Any,
    data: Any,
    start: Any = None,
    *,
    n_init: int | str = "auto",
    tol: float | str = "auto",
    param_tol: float | None = None,
    max_iter: int | str = "auto",
    max_time: float | None = None,
    accelerate: bool = True,
    callback: Callable[[Iteration], object] | None = None,
    random_state: Any = None,
    verbose: int = 0,
) -> EMResult:
    """Fit your own model by Expectation-Maximization.

    Parameters
    ----------
    model : object
        It has `expect(params, data) -> (log_likelihood, statistics)` and
        `maximize(statistics, params) -> params`. It may have `start(data, rng) -> params`,
        `log_prior(params)` and `is_valid(params)`.
    data : object
        Passed on as it is.
    start : optional
        The first parameters: a number, an array, or tuples, lists, dicts and dataclasses of
        those. Anything else works without acceleration.
    n_init : int or "auto", default="auto"
        The number of starts: `start`, then those of `model.start`. "auto" is 1 if `start` is
        given, and otherwise 10.
    tol : float or "auto", default="auto"
        A number stops when the objective changes by less. "auto" stops by the estimated distance
        to the maximum.
    param_tol : float, optional
        Stop when no parameter moves this much, in its own units. It replaces `tol="auto"`.
    max_iter : int or "auto", default="auto"
        For each start. "auto" is 10,000.
    max_time : float, optional
        Seconds after which no further iteration begins.
    accelerate : bool, default=True
        If False, every iteration is one textbook EM step.
    callback : callable, optional
        Called after each iteration with an object that has `n_iter`, `log_likelihood` and
        `params`. A true result ends the fit.
    random_state : int, RandomState, Generator or None
        The source of the `rng` that `model.start` is given.
    verbose : int, default=0
        1 shows a progress bar on standard error; 2 adds a line for each start.

    Returns
    -------
    EMResult
        With `params_`, `log_likelihood_`, `history_`, `n_iter_`, `n_e_steps_`, `converged_`,
        `stop_reason_`, `restarts_` and `summary()`.
    """
    stopping = settings.read_stopping(tol, param_tol, max_iter, max_time, callback)
    if stopping.tol is stopping.param_tol is None:
        stopping = replace(stopping, gap=GAP, flat=FLAT)
    settings.check_effort(n_init, accelerate, verbose)
    own, rng = OwnModel(model), inputs.as_generator(random_state)
    given = [] if start is None else [Proposal("given", partial(own.begin, start, data, rng))]
    count = (len(given) or N_STARTS) if n_init == "auto" else int(n_init)
    if count > len(given) == 1 and not own.can_start:
        raise TypeError(f"n_init={count} needs the model to have a method start(data, rng).")
    drawn = [Proposal("start", partial(own.begin, None, data, rng))] * (count - len(given))

    with Progress(verbose) as progress:
        race = _AuditedRace(own, Whole(data), accelerate, progress)
        run_each(race, given + drawn, stopping)
    if race.leader is None:
        which = "The start" if count == 1 else "Every start"
        raise ValueError(f"{which} failed: {race.failure}.") from race.failure
    best = race.leader
    _warn(race, best, stopping)
    return EMResult(
        best.point.params,
        best.point.stats.log_likelihood,
        np.array(best.history),
        best.n_iter,
        own.n_e_steps,
        best.stop_reason in CONVERGED,
        best.stop_reason,
        race.restarts(),
    )


class _AuditedRace(Race):
    """Remembers the falls of every climb: one that loses may still show that the model is wrong."""

    climb_type = AuditedClimb

    def __init__(self, model: OwnModel, data: Whole, accelerate: bool, progress: Progress) -> None:
        super().__init__(model, data, lambda point, rows: 0.0, accelerate, progress, unit=1.0)
        self.tie = TIE
        self.falls: list[tuple[int, Fall]] = []
        self.doubts: list[Fall] = []

    def _record(self, origin: str, climb: Climb | None, fate: str) -> None:
        super()._record(origin, climb, fate)
        if isinstance(climb, AuditedClimb) and climb.fall:
            self.falls.append((len(self._records), climb.fall))
        elif isinstance(climb, AuditedClimb) and climb.doubt:
            self.doubts.append(climb.doubt)


def _warn(race: _AuditedRace, best: Climb, stopping: Stopping) -> None:
    if race.falls:
        own_fall = best.fall if isinstance(best, AuditedClimb) else None
        number, fall = next((pair for pair in race.falls if pair[1] is own_fall), race.falls[0])
        place = f" of start {number}" if len(race.restarts()) > 1 else ""
        warnings.warn(
            f"The objective fell at iteration {fall.iteration}{place}, {fall}, which a "
            f"correct EM step never does. That climb stopped before it. {fall.cause} {CHECK}",
            ConvergenceWarning,
            stacklevel=3,
        )
    elif race.doubts:
        warnings.warn(
            f"After a long step, the objective fell {race.doubts[0]}, so the climb was "
            "made again with plain EM, where it did not. Either maximize is not exact, or the "
            f"parameters have a constraint that is_valid should state. {CHECK}",
            FitWarning,
            stacklevel=3,
        )
    settings.warn_if_unfinished(best, stopping, stacklevel=3)
