"""A few rows of each component, on which parameters of any family can be compared."""

from typing import Any

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.special import softmax

from emcore.em.point import Point
from emcore.families.compiled import safe_log
from emcore.report.posed import Posed

ROWS_EACH = 128
#: Components coincide if their log-densities typically differ by less than this.
TWIN_DISTANCE = 0.01


class Witnesses:
    def __init__(self, posed: Posed, point: Point) -> None:
        rows, (self.weights, components) = posed.rows, posed.unordered(point)
        labels = rows.evaluate(self.weights, components, "labels")
        if rows.weights is not None:
            labels = np.where(rows.weights > 0, labels, -1)
        each = [np.flatnonzero(labels == k) for k in range(len(self.weights))]
        picked = np.concatenate([own[:: 1 + len(own) // ROWS_EACH] for own in each])
        self.rows, self.components = rows.subset(np.sort(picked), None), components
        self.logs = self.log_densities(components)
        self.posterior = softmax(self.logs + safe_log(self.weights), axis=1)
        shares = self.posterior * rows.each_weight()[np.sort(picked), None]
        #: Of each row in each component.
        self.shares = shares / np.maximum(shares.sum(axis=0), 1e-300)

    def log_densities(self, components: Any) -> np.ndarray:
        ones = np.ones(len(self.weights))
        return np.maximum(self.rows.evaluate(ones, components, "log_joint"), -1e100)

    def distance(self, components: Any) -> float:
        """The most by which a component's log-density of its own rows typically changes."""
        change = self.log_densities(components) - self.logs
        return float(np.sqrt((self.shares * change**2).sum(axis=0).max()))

    def twins(self) -> np.ndarray:
        """Whether each component coincides with another. An empty one has no say."""
        real = self.weights > 1e-9
        marks = np.zeros(len(real), bool)
        for k in np.flatnonzero(real):
            distances = np.sqrt(self.shares[:, k] @ (self.logs - self.logs[:, [k]]) ** 2)
            marks[k] = (real & (distances < TWIN_DISTANCE)).sum() > 1
        return marks

    def order(self, weights: np.ndarray, components: Any) -> np.ndarray:
        """For each component of the fit, the one among these that claims the same rows."""
        posterior = self.rows.evaluate(weights, components, "posterior")
        return linear_sum_assignment(self.posterior.T @ posterior, maximize=True)[1]
