"""What the driver asks of a model and of an executor. It knows nothing else of either."""

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from emcore.em.stats import Stats


class Collapse(ValueError):
    """An M-step has no valid answer. It ends one start, not the fit."""


class Executor(Protocol):
    n_rows: int
    total_weight: float
    #: The rounding error of a log-likelihood, relative to its size.
    rounding: float

    def total(self, expect: Callable[[Any, Any], Stats], params: Any) -> Stats:
        """The sum of `expect(params, batch)` over all batches."""


class Model:
    """A latent-variable model. Parameters are values: no method changes those it is given.

    Only `expect` and `maximize` are required. Each further method gives the driver more to use.
    """

    #: Whether an EM step can never lower the objective.
    monotone = True
    #: Whether an M-step may be too long, and is to be halved until it gains. It needs `flatten`.
    overshoots = False
    #: Whether a start may break constraints that M-steps keep, so that the first step may lose.
    loose_start = False
    #: Whether the E-step draws at random. A climb then wanders, and ends at its highest point.
    stochastic = False
    #: Whether `flatten` and `unflatten` exist, and whether `gradient` does.
    has_vector = False
    has_gradient = False

    def expect(self, params: Any, batch: Any) -> Stats:
        raise NotImplementedError

    def maximize(self, stats: Stats, params: Any) -> Any:
        """Raises Collapse if there is no valid answer."""
        raise NotImplementedError

    def log_prior(self, params: Any) -> float:
        """The objective is this plus the log-likelihood."""
        return 0.0

    def score(self, params: Any, batch: Any) -> Stats:
        """`expect`, when no M-step will follow."""
        return self.expect(params, batch)

    def flatten(self, params: Any) -> np.ndarray:
        """The parameters as a float64 vector, along which it makes sense to extrapolate."""
        raise NotImplementedError

    def unflatten(self, vector: np.ndarray, near: Any) -> Any | None:
        """The parameters of a vector extrapolated from `near`, or None if they are not valid."""
        raise NotImplementedError

    def gradient(self, stats: Stats, params: Any, em_step: np.ndarray) -> np.ndarray:
        """Of the objective, by the vector. `em_step` is how far the M-step moves the vector."""
        raise NotImplementedError

    def change(self, before: Any, after: Any) -> float:
        """How far the parameters moved, free of units."""
        return float(np.abs(self.flatten(after) - self.flatten(before)).max())
