"""One set of parameters, with everything that its E-step tells."""

from typing import Any

import numpy as np

from emcore import _native
from emcore.em.protocols import Model
from emcore.em.stats import Stats


class Point:
    """All but the statistics is worked out on first use."""

    __slots__ = (
        "_em_step",
        "_gradient",
        "_updated",
        "_vector",
        "model",
        "objective",
        "params",
        "stats",
    )

    def __init__(self, model: Model, params: Any, stats: Stats) -> None:
        self.model = model
        self.params = params
        self.stats = stats
        self.objective = stats.log_likelihood + model.log_prior(params)
        self._updated: Any = None
        self._vector: np.ndarray | None = None
        self._em_step: np.ndarray | None = None
        self._gradient: np.ndarray | None = None

    @property
    def size(self) -> float:
        """What the objective's rounding error is in proportion to."""
        return abs(self.objective) + self.stats.weight

    @property
    def updated(self) -> Any:
        """The parameters after the M-step."""
        if self._updated is None:
            self._updated = self.model.maximize(self.stats, self.params)
        return self._updated

    @property
    def vector(self) -> np.ndarray:
        if self._vector is None:
            self._vector = self.model.flatten(self.params)
        return self._vector

    @property
    def em_step(self) -> np.ndarray:
        if self._em_step is None:
            self._em_step = self.model.flatten(self.updated) - self.vector
        return self._em_step

    @property
    def gradient(self) -> np.ndarray:
        if self._gradient is None:
            self._gradient = self.model.gradient(self.stats, self.params, self.em_step)
        return self._gradient

    def slope(self, direction: np.ndarray) -> float:
        """The rate at which the objective rises along `direction`."""
        return _native.updates().dot(self.gradient, direction)
