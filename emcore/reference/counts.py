"""Counts whose log-density is linear in the data, so that each half of a step is one product."""

from typing import Any

import numpy as np
from scipy import sparse
from scipy.special import gammaln

from emcore.reference.loop import Family, Values, average, safe_log


class Bernoulli(Family):
    def __init__(self, X: np.ndarray) -> None:
        self.X = X

    def log_density(self, params: Values) -> np.ndarray:
        yes, no = safe_log(params["probs"]), safe_log(1 - params["probs"])
        return (yes - no) @ self.X.T + no.sum(axis=1, keepdims=True)

    def maximize(self, resp: np.ndarray, params: Values) -> Values:
        return {"probs": average(resp, self.X)}


class Binomial(Family):
    """`trials` has one number for each row."""

    def __init__(self, X: np.ndarray, trials: np.ndarray) -> None:
        self.counts, n = np.column_stack([X, trials]), trials[:, None]
        self.base = (gammaln(n + 1) - gammaln(X + 1) - gammaln(n - X + 1)).sum(axis=1)

    def log_density(self, params: Values) -> np.ndarray:
        yes, no = safe_log(params["probs"]), safe_log(1 - params["probs"])
        return np.column_stack([yes - no, no.sum(axis=1)]) @ self.counts.T

    def maximize(self, resp: np.ndarray, params: Values) -> Values:
        totals = resp @ self.counts
        return {"probs": totals[:, :-1] / totals[:, -1:]}


class Multinomial(Family):
    """`X` is dense, or a CSR array without duplicates."""

    def __init__(self, X: Any) -> None:
        self.X = X
        if sparse.issparse(X):
            factorials = sparse.csr_array((gammaln(X.data + 1), X.indices, X.indptr), X.shape)
        else:
            factorials = gammaln(X + 1)
        self.base = gammaln(X.sum(axis=1) + 1) - factorials.sum(axis=1)

    def log_density(self, params: Values) -> np.ndarray:
        return safe_log(params["probs"]) @ self.X.T

    def maximize(self, resp: np.ndarray, params: Values) -> Values:
        totals = resp @ self.X
        return {"probs": totals / totals.sum(axis=1, keepdims=True)}


class Poisson(Family):
    def __init__(self, X: np.ndarray) -> None:
        self.X, self.base = X, -gammaln(X + 1).sum(axis=1)

    def log_density(self, params: Values) -> np.ndarray:
        rates = params["rates"]
        # Unlike `@`, `dot` stays in BLAS when there is one column.
        return np.dot(safe_log(rates), self.X.T) - rates.sum(axis=1, keepdims=True)

    def maximize(self, resp: np.ndarray, params: Values) -> Values:
        return {"rates": average(resp, self.X)}
