"""The least variance that a Gaussian component may have, from the data's own scales.

Every rule here scales with a column's unit and ignores its offset.
"""

import numpy as np

#: The floor, as a share of a column's local variance. Far below any sound component, and far
#: enough above rounding error that the objective stays smooth when the floor holds.
SHARE = 1e-8
#: Its share of what is left of a column's variance given the others, where that is less.
RESIDUAL_SHARE = 1e-4
#: At this variance a constant column adds exactly 0 to every log-density.
NEUTRAL = 1 / (2 * np.pi)

EPS = np.finfo(np.float64).eps


def local_variances(sample: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """Each column's variance, or less if its values bunch into clusters far apart.

    For one Gaussian, the tenth percentile of the gaps between m distinct values is about
    sd / 3m. Gaps between clusters are too few to move that percentile.
    """
    ordered = np.sort(sample.T, axis=1)
    gaps = ordered[:, 1:] - ordered[:, :-1]
    distinct = gaps > 4 * EPS * np.abs(ordered[:, 1:])
    counts = distinct.sum(axis=1)
    if not counts.any():
        return variances
    gaps = np.sort(np.where(distinct, gaps, np.inf), axis=1)
    width = gaps[np.arange(len(gaps)), counts // 10] * (10.0 * counts + 10)
    return np.clip(width * width, EPS**2 * variances, variances)


def residual_variances(sample: np.ndarray, variances: np.ndarray, eps: float) -> np.ndarray:
    """Each column's variance given the others, apart from exact dependences.

    `eps` is the precision in which the values were stored.
    """
    sd = np.sqrt(variances)
    standard = (sample - sample.mean(axis=0)) / sd
    values, vectors = np.linalg.eigh(standard.T @ standard / len(sample))
    rounding = np.abs(vectors).T @ (eps * np.abs(sample).max(axis=0) / sd)
    real = values > np.maximum(1e-13, rounding**2)
    precisions = (vectors[:, real] ** 2 / values[real]).sum(axis=1)
    return variances / np.maximum(precisions, 1)


def variance_floor(
    sample: np.ndarray, variances: np.ndarray, matrices: bool, eps: float
) -> np.ndarray:
    """`variances` are those of all the data, 0 for a constant column."""
    varies = variances > 0
    floor = np.full(len(variances), NEUTRAL)
    if varies.any():
        sample, variances = sample[:, varies], variances[varies]
        least = SHARE * local_variances(sample, variances)
        if matrices and len(variances) > 1:
            least = np.minimum(least, RESIDUAL_SHARE * residual_variances(sample, variances, eps))
        floor[varies] = least
    return floor


def scarcity_floor(sample: np.ndarray, variances: np.ndarray, n_components: int) -> np.ndarray:
    """A floor for data with too few rows to estimate the covariances: half the spread in a cluster.

    Two rows of one cluster differ by twice its variance, so the distance from a row to its
    nearest neighbour shows that spread, in units of the columns' own.
    """
    varies = variances > 0
    rows = np.unique(sample[:, varies], axis=0)
    if len(rows) <= n_components:
        return np.zeros(len(variances))
    rows = (rows - rows.mean(axis=0)) / np.sqrt(variances[varies])
    norms = (rows * rows).sum(axis=1)
    asked = np.arange(0, len(rows), 1 + len(rows) // 256)
    distances = norms[asked, None] + norms - 2 * rows[asked] @ rows.T
    distances[np.arange(len(asked)), asked] = np.inf
    spread = np.median(distances.min(axis=1)) / (2 * varies.sum())
    return 0.5 * min(spread, 1.0) * variances


def grid_steps(sample: np.ndarray) -> np.ndarray:
    """The least gap between two values of each column; infinite if they are all the same."""
    gaps = np.diff(np.sort(sample, axis=0), axis=0)
    return np.where(gaps > 0, gaps, np.inf).min(axis=0, initial=np.inf)


def rounding_floor(sample: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """A floor for data so full of ties that spikes cannot be avoided.

    A value recorded in steps of h stands for an interval, of variance h² / 12. With a floor far
    below that, the best fit would be whichever holds the most columns constant.
    """
    steps = grid_steps(sample)
    # A column that is constant in the sample varies in too few rows to show its step.
    rounding = np.where(np.isfinite(steps), steps * steps / 12, variances)
    return np.maximum(rounding, 1e-3 * local_variances(sample, variances))
