"""Climbs for a model that may be wrong. Its symptom is an EM step that lowers the objective."""

from collections.abc import Callable
from dataclasses import replace
from math import sqrt
from typing import Any, NamedTuple, Self

import numpy as np

from emcore.em.acceleration import try_visit
from emcore.em.climb import Climb
from emcore.em.point import Point
from emcore.em.protocols import Collapse
from emcore.em.stopping import CONVERGED, Stopping

#: The default rule, in units of the objective. It is strict, since the scale of that is unknown.
GAP, FLAT = 1e-9, 1e-7
#: Relative to the objective, a fall below the first is rounding, and one above the second is not.
SURELY_ROUNDING, NEVER_ROUNDING = 1e-13, 1e-5
#: The bound where parameters cannot be interpolated, so that rounding cannot be measured.
ASSUMED_ROUNDING = 1e-10
#: Parameters that move less than this, relative to the largest, are at rest.
AT_REST = 1e-9
#: The end is compared with points where a true maximum would be lower by this, relatively.
NEARBY = 1e-11
#: From one that is higher, EM has so many steps to show a fall.
NEARBY_STEPS = 20


class Fall(NamedTuple):
    iteration: int
    before: float
    after: float

    def __str__(self) -> str:
        return f"from {self.before:.15g} to {self.after:.15g} (by {self.before - self.after:.2g})"

    @property
    def cause(self) -> str:
        if self.iteration == 1:
            return (
                "Likely causes: expect returns the negative log-likelihood, or its two results "
                "are swapped; the start breaks a constraint; or maximize is wrong."
            )
        return (
            "Likely causes: maximize is wrong or inexact, or adds a penalty that log_prior lacks; "
            "or the log-likelihood leaves out a term that depends on the parameters."
        )


class AuditedClimb(Climb):
    """Tells falls from rounding by measurement, and looks for those that could pass unseen."""

    #: The EM step that ended the climb by lowering the objective.
    fall: Fall | None = None
    #: One that was seen with acceleration, before the climb was made again without.
    doubt: Fall | None = None
    _noise = 0.0

    def run(
        self,
        stopping: Stopping,
        report: Callable[[Climb], None] | None = None,
        final: bool = False,
    ) -> Self:
        start = self.point
        if self.accelerator:
            try:
                self._run_and_confirm(stopping, report)
                if self.stop_reason in CONVERGED and self.model.has_vector:
                    self._look_around(start)
                if self.fall is None:
                    return self
            except Collapse:
                if self.n_iter == 0:
                    raise
            # Extrapolation may have broken a constraint that only the user knows. Whether the
            # model is to blame, plain EM decides.
            self.doubt, self.fall, self.accelerator = self.fall, None, None
            self.begin(start)
        self._run_and_confirm(stopping, report)
        return self

    def fell(self, start: Point, end: Point) -> bool:
        drop, size = start.objective - end.objective, start.size
        if drop <= max(self._noise, SURELY_ROUNDING * size):
            return False
        if drop < NEVER_ROUNDING * size:
            self._noise = max(self._noise, self._rounding(start, end))
            if drop <= self._noise:
                return False
        self.fall = Fall(self.n_iter + 1, start.objective, end.objective)
        return True

    def _rounding(self, start: Point, end: Point) -> float:
        """A true fall is smooth along the step, so its fourth differences show only rounding.

        That covers float32, and large terms that cancel, which no fixed bound could. The M-step
        rounds too, as when weights do not quite sum to 1, so its results are measured as well.
        """
        assumed = ASSUMED_ROUNDING * start.size
        if not self.model.has_vector:
            return assumed
        values = [(start.objective, end.objective)]
        for share in np.linspace(1, 0, 8)[1:]:
            point = self._between(end, start, share)
            if point is None:
                return assumed
            values.append((point.objective, self.visit(point.updated).objective))
        return 3 * float(np.abs(np.diff(values, 4, axis=0)).max())

    def _between(self, near: Point, far: Point, share: float) -> Point | None:
        vector = near.vector + share * (far.vector - near.vector)
        return try_visit(self.model.unflatten(vector, near.params), self.visit)

    def _run_and_confirm(self, stopping: Stopping, report: Any) -> None:
        """Gains also vanish where a wrong M-step crosses a crest. There, the parameters move on."""
        super().run(stopping, report)
        if stopping.gap is None or self.stop_reason not in CONVERGED:
            return
        reason, accelerator, self.accelerator = self.stop_reason, self.accelerator, None
        rest = AT_REST * np.abs(self.point.vector).max() if self.model.has_vector else None
        limit = min(stopping.max_iter, self.n_iter + self.n_iter // 4 + 2)
        super().run(replace(stopping, gap=None, max_iter=limit, param_tol=rest), report)
        self.accelerator = accelerator
        if self.stop_reason in ("max_iter", "param_tol", "max_time"):
            self.stop_reason = reason

    def _look_around(self, start: Point) -> None:
        """A long step can leap over the crest from which plain EM would have fallen."""
        end = self.point
        drop, climbed = NEARBY * end.size, end.objective - start.objective
        if climbed <= drop:
            return
        for side in 1, -1:
            point = self._between(end, start, side * sqrt(drop / climbed))
            if point is None:
                continue
            # Only what an M-step returns is sure to meet every constraint.
            point = top = self.visit(point.updated)
            for _ in range(NEARBY_STEPS):
                if point.objective <= end.objective + SURELY_ROUNDING * end.size:
                    break
                point = self.visit(point.updated)
                if self.fell(top, point):
                    return
                top = max(top, point, key=lambda visited: visited.objective)
