"""Splits each state's rows into parts, with no randomness, to start the components within it."""

from typing import Any

import numpy as np
from scipy.sparse import csr_array, issparse

from emcore.families.contract import EMPTY

POWER_STEPS, LLOYD_STEPS = 6, 5
#: No part is refined down to less than this share of an equal one: it would hold only outliers.
LEAST_SHARE = 0.1


def split_states(points: Any, resp: np.ndarray, n_mix: int) -> np.ndarray:
    """Weights (n, K, n_mix) from `resp` (n, K). `points` are dense or sparse features."""
    if n_mix == 1:
        return resp[:, :, None]
    points = csr_array(points) if issparse(points) else points
    totals = resp.sum(axis=1)
    parts = np.empty((*resp.shape, n_mix))
    for k, own in enumerate(resp.T):
        own = own if own.sum() > EMPTY else totals
        # A start blurs each state over all rows, and a trace of far ones would steer the cuts.
        sharp = own / own.max() * (own / np.maximum(totals, EMPTY))
        labels = _clusters(points, sharp / sharp.sum(), n_mix)
        parts[:, k] = _blurred(labels, own, totals, n_mix)
    return parts


def _blurred(labels: np.ndarray, own: np.ndarray, totals: np.ndarray, n_mix: int) -> np.ndarray:
    """Each part also gets up to a row's worth of its state, so that none starts on a bound.

    Where a state has fewer distinct rows than parts, the spare parts have only that. Unequal
    traces of the other states' rows then keep them apart.
    """
    shares = own / own.sum()
    row = shares @ own
    parts = (labels[:, None] == np.arange(n_mix)) * own[:, None]
    spare = parts.sum(axis=0) < 1e-3 * row
    parts += (row / n_mix * shares)[:, None]
    for rank, m in enumerate(np.flatnonzero(spare), 1):
        # Of a state that has all the rows, only a tilt towards some of them makes a difference.
        tilt = 1 + rank * (labels == rank % (labels.max() + 1))
        parts[:, m] += rank * row / n_mix * tilt * totals / totals.sum()
    return parts * (own.sum() / parts.sum())


def _clusters(points: Any, weights: np.ndarray, n_mix: int) -> np.ndarray:
    """The widest part is cut in turn, and k-means then moves the cuts into the gaps."""
    if not issparse(points):
        points = points - weights @ points
    norms = (points * points).sum(axis=1)
    labels = np.zeros(len(weights), np.intp)
    for m in range(1, n_mix):
        masses, centres = _centres(points, weights, labels, m)
        scatters = np.bincount(labels, weights * norms, m) - masses * (centres**2).sum(axis=1)
        for widest in np.argsort(-scatters, kind="stable"):
            inside = labels == widest
            beyond = _cut(points, norms, weights * inside, centres[widest])
            if beyond is not None:
                labels[inside & beyond] = m
                break
        else:
            return labels
    masses, centres = _centres(points, weights, labels, n_mix)
    for _ in range(LLOYD_STEPS):
        nearest = (points @ centres.T - 0.5 * (centres**2).sum(axis=1)).argmax(axis=1)
        moved, centres = _centres(points, weights, nearest, n_mix)
        if (nearest == labels).all() or moved.min() < min(masses.min(), LEAST_SHARE / n_mix):
            break
        labels, masses = nearest, moved
    return labels


def _centres(
    points: Any, weights: np.ndarray, labels: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray]:
    members = (labels == np.arange(count)[:, None]) * weights
    masses = members.sum(axis=1)
    return masses, members @ points / np.maximum(masses, EMPTY)[:, None]


def _cut(
    points: Any, norms: np.ndarray, weights: np.ndarray, centre: np.ndarray
) -> np.ndarray | None:
    """The rows beyond the centre along the main direction, or None if the rows are all alike."""
    distances = norms - 2 * (points @ centre) + centre @ centre
    if weights @ distances <= 1e-12 * (weights @ norms):
        return None
    # Power iteration, from the row that adds most to the scatter. Sparse rows stay uncentred.
    pulls = (np.arange(len(weights)) == np.argmax(weights * distances)) * 1.0
    for _ in range(POWER_STEPS):
        direction = pulls @ points - pulls.sum() * centre
        direction /= np.abs(direction).max() or 1.0
        offsets = points @ direction - centre @ direction
        pulls = weights * offsets
    beyond = offsets > 0
    return beyond if weights[beyond].any() and weights[~beyond].any() else None
