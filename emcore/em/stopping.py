"""When a climb ends, and why."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from math import inf
from typing import Any, NamedTuple

#: The reasons that count as convergence.
CONVERGED = frozenset({"maximum", "flat", "tol", "param_tol", "stationary"})
#: The reasons that end the whole fit, not only one start.
INTERRUPTED = frozenset({"max_time", "callback"})


class Iteration(NamedTuple):
    """What a callback is told after each iteration."""

    n_iter: int
    log_likelihood: float
    params: Any
    #: Fewer than all, while the search is on a sample. The log-likelihood is then an estimate.
    n_rows: int


@dataclass(frozen=True)
class Stopping:
    max_iter: int
    #: Stop within this much of the maximum, by estimate, in units of the total objective.
    gap: float | None = None
    #: Whether a slow climb must come much nearer than `gap`.
    wary: bool = False
    #: Stop when FLAT_STEPS iterations together gain less than this.
    flat: float | None = None
    #: scikit-learn's rule: stop one step after the mean objective changes by less than this.
    tol: float | None = None
    #: For `tol`, when a climb resumes an earlier one: the mean objective one step before its start.
    resumed_from: float = -inf
    #: Stop when `Model.change` of one iteration is less than this.
    param_tol: float | None = None
    #: On the clock of `time.monotonic`.
    deadline: float = inf
    #: Stop when this returns a true value.
    callback: Callable[[Iteration], object] | None = None

    def automatic(self, n: float, unit: float = 1.0) -> "Stopping":
        """With the default rule for `n` observations, each of weight `unit`."""
        wary = n <= WARY_ROWS
        flat = unit * (5e-4 + n * (2e-8 if wary else 2e-6))
        return replace(self, gap=unit * (1e-5 + 1e-8 * n), flat=flat, wary=wary)


#: What `max_iter="auto"` stands for.
MAX_ITER = 10_000
#: Up to this many rows, steps are cheap enough to make sure that a plateau is the top.
WARY_ROWS = 100_000
FLAT_STEPS = 20
#: A stochastic climb has settled when its highest point lies this many iterations back.
STATIONARY_STEPS = 50

# EM's step covers a share 1 - rate of the way left. Mixtures that can be told apart at all have
# shown no share below this, so a step that would gain less than this times the gap ends a climb.
LEAST_SHARE = 1e-5


def remaining_gain(gains: Sequence[float]) -> float:
    """What is still to come, if gains go on shrinking as they have (Aitken's estimate).

    Accelerated steps gain unevenly, so it compares spans of steps, and counts the last span too.
    """
    span = min(len(gains) // 2, max(2, len(gains) // 12))
    if span < 2:
        return inf
    recent = sum(map(abs, gains[-span:]))
    earlier = sum(map(abs, gains[-2 * span : -span]))
    if recent == 0:
        return 0.0
    return recent / (1 - recent / earlier) if recent < earlier else inf
