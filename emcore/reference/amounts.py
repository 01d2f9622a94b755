"""Families of positive amounts."""

import numpy as np
from scipy.special import digamma, gammaln

from emcore.reference.gaussian import Gaussian
from emcore.reference.loop import Family, Values, average
from emcore.reference.roots import bisect


class Exponential(Family):
    def __init__(self, X: np.ndarray) -> None:
        self.X = X

    def log_density(self, params: Values) -> np.ndarray:
        rates = params["rates"]
        return -rates @ self.X.T + np.log(rates).sum(axis=1, keepdims=True)

    def maximize(self, resp: np.ndarray, params: Values) -> Values:
        return {"rates": 1 / average(resp, self.X)}


class Gamma(Family):
    def __init__(self, X: np.ndarray) -> None:
        self.statistics = np.hstack([X, np.log(X)])

    def log_density(self, params: Values) -> np.ndarray:
        a, b = params["shapes"], params["rates"]
        levels = (a * np.log(b) - gammaln(a)).sum(axis=1, keepdims=True)
        return np.hstack([-b, a - 1]) @ self.statistics.T + levels

    def maximize(self, resp: np.ndarray, params: Values) -> Values:
        means, logs = np.hsplit(average(resp, self.statistics), 2)
        shapes = bisect(lambda a: np.log(a / means) - digamma(a) + logs, 1e-4, 1e8)
        return {"shapes": shapes, "rates": shapes / means}


class LogNormal(Gaussian):
    def __init__(self, X: np.ndarray, covariance_type: str = "full") -> None:
        super().__init__(np.log(X), covariance_type)
        self.base = -self.X.sum(axis=1)
