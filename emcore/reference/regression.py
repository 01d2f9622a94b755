"""Mixtures of regressions. `X` is (n, p) and `Y` is (n, d)."""

import numpy as np
from scipy.special import gammaln

from emcore.reference.gaussian import whiten
from emcore.reference.loop import Family, Values


def packed(params: Values) -> np.ndarray:
    """(K, d, 1 + p), with the intercept first."""
    return np.concatenate([params["intercepts"][..., None], params["coefficients"]], axis=2)


def unpacked(lines: np.ndarray) -> Values:
    return {"intercepts": lines[..., 0], "coefficients": lines[..., 1:]}


class LinearRegression(Family):
    """With full residual covariances."""

    def __init__(self, X: np.ndarray, Y: np.ndarray) -> None:
        self.columns = np.ascontiguousarray(np.vstack([np.ones(len(X)), X.T, Y.T]))
        self.q = 1 + X.shape[1]

    def log_density(self, params: Values) -> np.ndarray:
        design, Y = self.columns[: self.q], self.columns[self.q :]
        result = np.empty((len(params["intercepts"]), Y.shape[1]))
        for k, line in enumerate(packed(params)):
            distances, log_det = whiten(Y - line @ design, params["covariances"][k])
            result[k] = -0.5 * (distances + log_det)
        return result

    def maximize(self, resp: np.ndarray, params: Values) -> Values:
        q, sums = self.q, np.array([(self.columns * r) @ self.columns.T for r in resp])
        lines = np.linalg.solve(sums[:, :q, :q], sums[:, :q, q:]).swapaxes(1, 2)
        scatter = sums[:, q:, q:] - lines @ sums[:, :q, q:]
        return unpacked(lines) | {"covariances": scatter / sums[:, :1, :1]}


class PoissonRegression(Family):
    """The M-step is one whole Newton step, which is cheap but needs a start that is not far off."""

    def __init__(self, X: np.ndarray, Y: np.ndarray) -> None:
        self.design = np.ascontiguousarray(np.vstack([np.ones(len(X)), X.T]))
        self.Y, self.base = np.ascontiguousarray(Y.T), -gammaln(Y + 1).sum(axis=1)

    def log_density(self, params: Values) -> np.ndarray:
        logs = np.tensordot(packed(params), self.design, 1)
        self.rates = np.exp(logs)
        logs *= self.Y
        logs -= self.rates
        return logs.sum(axis=1)

    def maximize(self, resp: np.ndarray, params: Values) -> Values:
        lines = packed(params)
        for k, j in np.ndindex(lines.shape[:2]):
            gradient = self.design @ (resp[k] * (self.Y[j] - self.rates[k, j]))
            curvature = (self.design * (resp[k] * self.rates[k, j])) @ self.design.T
            lines[k, j] += np.linalg.solve(curvature, gradient)
        return unpacked(lines)
