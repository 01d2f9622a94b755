"""The EM loop, and what it asks of a family.

Arrays over components and rows are (K, n): NumPy reduces a short last axis several times slower.
"""

from abc import ABC, abstractmethod

import numpy as np

Values = dict[str, np.ndarray]


class Family(ABC):
    """A family with its data. Whatever needs no parameters is worked out once, on construction."""

    #: The part of each row's log-density that no parameter touches.
    base: np.ndarray | float = 0.0

    @abstractmethod
    def log_density(self, params: Values) -> np.ndarray:
        """(K, n), less `base`. It may keep by-products for the `maximize` that follows."""

    @abstractmethod
    def maximize(self, resp: np.ndarray, params: Values) -> Values:
        """The next parameters, given the (K, n) responsibilities under `params`."""


def posterior(family: Family, params: Values) -> tuple[np.ndarray, np.ndarray]:
    """The log-density of each row, and the (K, n) responsibilities."""
    resp = np.ascontiguousarray(family.log_density(params))
    with np.errstate(divide="ignore"):
        resp += np.log(params["weights"])[:, None]
    top = resp.max(axis=0)
    resp -= top
    np.exp(resp, out=resp)
    total = resp.sum(axis=0)
    resp /= total
    return top + np.log(total) + family.base, resp


def run(
    family: Family, params: Values, n_steps: int, sample_weight: np.ndarray | None = None
) -> Values:
    """The parameters, `weights` among them, after `n_steps` of EM."""
    for _ in range(n_steps):
        _, resp = posterior(family, params)
        if sample_weight is not None:
            resp *= sample_weight
        counts = resp.sum(axis=1)
        params = {"weights": counts / counts.sum()} | family.maximize(resp, params)
    return params


def safe_log(probs: np.ndarray) -> np.ndarray:
    """Finite at 0, so that a count of 0 times it is 0 in a matrix product."""
    return np.log(np.maximum(probs, np.finfo(float).tiny))


def average(resp: np.ndarray, X: np.ndarray) -> np.ndarray:
    """Each component's weighted mean of each column."""
    return resp @ X / resp.sum(axis=1, keepdims=True)
