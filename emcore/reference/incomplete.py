"""Normal rows that are seen only in part. EM replaces what is hidden by its expected moments."""

import numpy as np
from scipy.special import log_ndtr

from emcore.reference.gaussian import whiten
from emcore.reference.loop import Family, Values


class GaussianWithGaps(Family):
    """Full covariances, with NaN for a missing cell. Rows with the same gaps are done together."""

    def __init__(self, X: np.ndarray) -> None:
        seen = ~np.isnan(X)
        order = np.lexsort(seen.T)
        changes = np.flatnonzero(np.diff(seen[order], axis=0).any(axis=1)) + 1
        self.n = len(X)
        #: For each pattern: its rows, the columns that are seen, and their values, transposed.
        self.groups = [
            (rows, seen[rows[0]], X[rows].T[seen[rows[0]]]) for rows in np.split(order, changes)
        ]

    def log_density(self, params: Values) -> np.ndarray:
        result = np.empty((len(params["means"]), self.n))
        for rows, seen, values in self.groups:
            for k, mean in enumerate(params["means"]):
                covariance = params["covariances"][k][np.ix_(seen, seen)]
                distances, log_det = whiten(values - mean[seen, None], covariance)
                result[k, rows] = -0.5 * (distances + log_det)
        return result

    def maximize(self, resp: np.ndarray, params: Values) -> Values:
        means, covariances = params["means"], params["covariances"]
        first, second = np.zeros_like(means), np.zeros_like(covariances)
        for rows, seen, values in self.groups:
            # The regression of all columns on the seen ones, and the covariance that it leaves.
            across = covariances[:, seen]
            slopes = np.linalg.solve(across[:, :, seen], across).swapaxes(1, 2)
            left = covariances - slopes @ across
            for k, r in enumerate(resp[:, rows]):
                offsets = values - means[k, seen, None]
                first[k] += slopes[k] @ (offsets @ r)
                second[k] += (
                    slopes[k] @ ((offsets * r) @ offsets.T) @ slopes[k].T + r.sum() * left[k]
                )
        counts = resp.sum(axis=1, keepdims=True)
        moves = first / counts
        covariances = second / counts[..., None] - moves[:, :, None] * moves[:, None]
        return {"means": means + moves, "covariances": covariances}


class CensoredNormal(Family):
    """Diagonal covariances. `sides` is 1 where the truth is above the value, and -1 where below."""

    def __init__(self, X: np.ndarray, sides: np.ndarray) -> None:
        exact = sides == 0
        self.powers = np.hstack([exact, X * exact, X * X * exact])
        #: For each column: its censored rows, their limits and their sides.
        self.tails = [
            (np.flatnonzero(side), x[side != 0], side[side != 0])
            for x, side in zip(X.T, sides.T, strict=True)
        ]

    def log_density(self, params: Values) -> np.ndarray:
        means, variances = params["means"], params["covariances"]
        levels = means**2 / variances + np.log(2 * np.pi * variances)
        result = np.hstack([-0.5 * levels, means / variances, -0.5 / variances]) @ self.powers.T
        #: How far beyond the mean each censored value is expected to lie.
        self.shifts = []
        for j, (rows, limits, sides) in enumerate(self.tails):
            sd = np.sqrt(variances[:, j, None])
            z = sides * (means[:, j, None] - limits) / sd
            logs = log_ndtr(z)
            result[:, rows] += logs
            self.shifts.append(sides * sd * np.exp(-0.5 * z * z - logs) / np.sqrt(2 * np.pi))
        return result

    def maximize(self, resp: np.ndarray, params: Values) -> Values:
        _, first, second = np.hsplit(resp @ self.powers, 3)
        for j, (rows, limits, _) in enumerate(self.tails):
            mean, variance, r = params["means"][:, j], params["covariances"][:, j], resp[:, rows]
            count, shifts = r.sum(axis=1), r * self.shifts[j]
            shift = shifts.sum(axis=1)
            first[:, j] += count * mean + shift
            second[:, j] += count * (mean**2 + variance) + shift * mean + shifts @ limits
        counts = resp.sum(axis=1, keepdims=True)
        means = first / counts
        return {"means": means, "covariances": second / counts - means**2}
