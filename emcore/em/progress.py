"""The progress bar, on standard error."""

from types import TracebackType
from typing import Any

from emcore.em.climb import Climb


class Progress:
    """Counts iterations. With `verbose` of 2 or more, it also prints a line for each climb."""

    def __init__(self, verbose: int = 0, interval: int = 10) -> None:
        self._verbose = verbose
        self._interval = interval
        self._bar: Any = None
        if verbose:
            from tqdm import tqdm

            self._bar = tqdm(desc="EM", unit=" iterations")
        #: For `Climb.run`; None when quiet, so that the loop pays nothing.
        self.report = self._report if verbose else None

    def __enter__(self) -> "Progress":
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        if self._bar is not None:
            self._bar.close()

    def stage(self, name: str) -> None:
        if self._bar is not None:
            self._bar.set_description(name, refresh=False)

    def finished(self, origin: str, climb: Climb) -> None:
        if self._bar is None:
            return
        outcome = f"log-likelihood {climb.point.objective:,.3f}, stopped by {climb.stop_reason}"
        self._bar.set_postfix_str(outcome, refresh=False)
        if self._verbose >= 2:
            self._bar.write(f"{origin} on {climb.data.n_rows:,} rows: {outcome}", file=self._bar.fp)

    def _report(self, climb: Climb) -> None:
        if (climb.n_iter - 1) % self._interval == 0:
            self._bar.set_postfix_str(f"log-likelihood {climb.point.objective:,.3f}", refresh=False)
        self._bar.update()
