"""Families whose columns take few distinct values, so that densities come from a table."""

import numpy as np
from scipy import sparse
from scipy.special import digamma, gammaln, xlogy

from emcore.reference.loop import Family, Values, safe_log
from emcore.reference.roots import bisect


def indicators(codes: np.ndarray, n_codes: int) -> sparse.csr_array:
    """(n, d × n_codes), with a 1 for the code in each cell that is not NaN."""
    seen = ~np.isnan(codes)
    entries = (codes + n_codes * np.arange(codes.shape[1]))[seen].astype(np.int32)
    starts = np.concatenate([[0], seen.sum(axis=1).cumsum()]).astype(np.int32)
    shape = len(codes), codes.shape[1] * n_codes
    return sparse.csr_array((np.ones(len(entries)), entries, starts), shape)


class Categorical(Family):
    """`X` holds codes from 0, and NaN where one is missing."""

    def __init__(self, X: np.ndarray) -> None:
        self.cells = indicators(X, int(np.nanmax(X)) + 1)

    def log_density(self, params: Values) -> np.ndarray:
        probs = params["probs"]
        return safe_log(probs).reshape(len(probs), -1) @ self.cells.T

    def maximize(self, resp: np.ndarray, params: Values) -> Values:
        counts = (resp @ self.cells).reshape(params["probs"].shape)
        return {"probs": counts / counts.sum(axis=2, keepdims=True)}


class NegativeBinomial(Family):
    """Taking log-gammas of the distinct counts, not of every cell, saves nearly all the work."""

    def __init__(self, X: np.ndarray) -> None:
        self.values = np.unique(X)
        self.cells = indicators(self.values.searchsorted(X), len(self.values))
        self.base = -gammaln(X + 1).sum(axis=1)

    def log_density(self, params: Values) -> np.ndarray:
        x, mean, r = self.values, params["means"][..., None], 1 / params["dispersions"][..., None]
        table = gammaln(x + r) - gammaln(r) - r * np.log1p(mean / r) + xlogy(x, mean / (mean + r))
        return table.reshape(len(table), -1) @ self.cells.T

    def maximize(self, resp: np.ndarray, params: Values) -> Values:
        shares = (resp @ self.cells).reshape(*params["means"].shape, -1)
        shares /= shares.sum(axis=2, keepdims=True)
        means = shares @ self.values

        def score(r: np.ndarray) -> np.ndarray:
            expected = (shares * digamma(self.values + r[..., None])).sum(axis=2)
            return expected - digamma(r) - np.log1p(means / r)

        return {"means": means, "dispersions": 1 / bisect(score, 1e-4, 1e6)}
