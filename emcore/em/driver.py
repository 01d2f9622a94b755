"""Runs a model from each of its starts, and keeps the best."""

from collections.abc import Callable, Sequence
from typing import Any

from emcore.em.climb import Climb
from emcore.em.progress import Progress
from emcore.em.protocols import Collapse, Executor, Model
from emcore.em.stopping import INTERRUPTED, Stopping


def best_of(
    model: Model,
    data: Executor,
    starts: Sequence[Callable[[], Any]],
    stopping: Stopping,
    accelerate: bool,
    progress: Progress,
) -> Climb:
    """Climb from every start. Raises Collapse only if all of them do."""
    best, failure = None, None
    for index, start in enumerate(starts):
        progress.stage(f"start {index + 1} of {len(starts)}")
        try:
            climb = Climb(model, data, start(), accelerate)
            climb.run(stopping, progress.report, final=True)
        except Collapse as error:
            failure = error
            continue
        progress.finished(climb)
        if best is None or climb.point.objective > best.point.objective:
            best = climb
        if climb.stop_reason in INTERRUPTED:
            break
    if best is None:
        raise Collapse(str(failure))
    return best
