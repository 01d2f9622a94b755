"""The distribution of some columns of a normal, given the others.

With P the precision matrix and t a row less its mean, with zeros in the unseen columns M, those
have the covariance C = (P_MM)⁻¹ and the mean -C (P t)_M.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from emcore.families.gaussians import Gaussians

#: Of the matrices that are gathered at a time.
MAX_CELLS = 1 << 21


class Filled(NamedTuple):
    """Rows under one component."""

    #: With the conditional mean in each gap, and its variance.
    values: np.ndarray
    variances: np.ndarray
    #: Squared, of the cells that are seen.
    distances: np.ndarray
    #: A centred draw for each gap, if one was asked for.
    noise: np.ndarray


def fill(
    Y: np.ndarray, params: Gaussians, k: int, rng: np.random.Generator | None = None
) -> Filled:
    structure, gaps = params.structure, np.isnan(Y)
    factor = structure.each(params.factors, *params.means.shape)[k]
    t = np.where(gaps, 0, Y - params.means[k])
    noise = np.zeros(Y.shape) if rng is None else rng.standard_normal(Y.shape)
    if not structure.matrices:
        distances = ((t * factor) ** 2).sum(axis=1)
        return Filled(t + params.means[k], gaps / factor**2, distances, noise / factor)
    precision, variances = factor @ factor.T, np.zeros(Y.shape)
    pull = t @ precision
    for rows, columns, patterns, which in _groups(gaps):
        blocks = precision[patterns[:, :, None], patterns[:, None, :]]
        roots = np.linalg.inv(np.linalg.cholesky(blocks)).swapaxes(1, 2)
        covariances = roots @ roots.swapaxes(1, 2)
        t[rows, columns] = -_times(covariances, which, pull[rows, columns])
        variances[rows, columns] = covariances.diagonal(0, 1, 2)[which]
        if rng is not None:
            noise[rows, columns] = _times(roots, which, noise[rows, columns])
    return Filled(t + params.means[k], variances, np.einsum("ij,ij->i", t, pull), noise)


def _times(matrices: np.ndarray, which: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    if len(matrices) == 1:
        return vectors @ matrices[0].T
    return np.einsum("nij,nj->ni", matrices[which], vectors)


def _groups(gaps: np.ndarray) -> Iterator[tuple[np.ndarray, ...]]:
    """Rows with equally many gaps, their columns, the distinct sets of those, and each row's."""
    counts = np.einsum("ij->i", gaps, dtype=np.intp)
    sizes = np.flatnonzero(np.bincount(counts))
    for m in sizes[sizes > 0].tolist():
        every, step = np.flatnonzero(counts == m), max(1, MAX_CELLS // (m * m))
        for start in range(0, len(every), step):
            rows = every[start : start + step]
            columns = np.nonzero(gaps[rows])[1].reshape(-1, m)
            _, first, which = np.unique(pattern_keys(gaps[rows]), True, True)
            yield rows[:, None], columns, columns[first], which


def pattern_keys(gaps: np.ndarray) -> np.ndarray:
    """One sortable value for each row, which only rows with the same gaps share."""
    size = 1 << max(0, gaps.shape[1] - 1 >> 3).bit_length()
    padded = np.zeros((len(gaps), 8 * size), bool)
    padded[:, : gaps.shape[1]] = gaps
    return np.packbits(padded).view(f"u{size}" if size <= 8 else f"V{size}")


def draw(
    Y: np.ndarray,
    params: Gaussians,
    labels: np.ndarray,
    rng: np.random.Generator,
    stretch: Callable[[int, np.ndarray, np.ndarray], np.ndarray] | None = None,
) -> np.ndarray:
    """`stretch(k, distances, cells seen)` gives a factor on each row's noise."""
    drawn, blank = np.empty(Y.shape), np.isnan(Y).all()
    for k in np.flatnonzero(np.bincount(labels)).tolist():
        rows = np.flatnonzero(labels == k)
        own = Y[rows]
        if blank:
            values, distances = params.means[k], np.zeros(len(rows))
            noise = params.structure.colour(rng.standard_normal(own.shape), params.factors, k)
        else:
            values, _, distances, noise = fill(own, params, k, rng)
        if stretch is not None:
            noise *= stretch(k, distances, ~np.isnan(own))[:, None]
        drawn[rows] = values + noise
    return drawn


def reduce(params: Gaussians, kept: list[int], row: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The means and covariances of the `kept` columns, given the cells of `row` that are seen."""
    structure, means, covariances = params.structure, params.means, params.covariances
    if not structure.matrices:
        return means[:, kept], covariances[:, kept] if covariances.ndim == 2 else covariances
    seen = np.flatnonzero(~np.isnan(row))
    across = covariances[..., seen, :]
    slopes = np.linalg.solve(across[..., seen], across[..., kept])
    left = covariances[..., kept, :][..., kept] - across[..., kept].swapaxes(-1, -2) @ slopes
    shifts = ((row[seen] - means[:, seen])[:, None, :] @ slopes)[:, 0]
    return means[:, kept] + shifts, (left + left.swapaxes(-1, -2)) / 2
