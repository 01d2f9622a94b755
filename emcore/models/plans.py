"""Ways out of a mixture's local optimum: merge two components, and use the freed one elsewhere.

It goes either to split a third in two, or to rows that the mixture explains poorly. What each
merge would cost and each use would gain is estimated on the data, all else held fixed.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from emcore.execute.rows import Rows
from emcore.models.mixture import MixtureParams

#: Cells of the rows-by-components tables that are held at a time.
TABLE_CELLS = 1 << 18


class Use(NamedTuple):
    gain: float
    origin: str
    #: The component that `parts` replaces, or -1.
    replaces: int
    parts: Any


def find_partners(params: MixtureParams, data: Rows, labels: np.ndarray, K: int) -> list[int]:
    """For each of the first K components, the other one that best explains its rows."""
    rows = np.arange(0, data.n_rows, 1 + data.n_rows // (256 * K))
    rows = rows[np.argsort(labels[rows], kind="stable")]
    support = np.zeros((len(params.weights), len(params.weights)))
    for part in np.array_split(rows, 1 + len(rows) * K // TABLE_CELLS):
        joint = np.maximum(data.subset(part, None).evaluate(*params, "log_joint"), -1e30)
        held, starts = np.unique(labels[part], return_index=True)
        weighted = joint if data.weights is None else joint * data.weights[part, None]
        support[held] += np.add.reduceat(weighted, starts)
    np.fill_diagonal(support, -np.inf)
    return support[:K, :K].argmax(axis=1).tolist()


def cuts(
    offsets: np.ndarray, labels: np.ndarray, weights: np.ndarray, K: int, rng: np.random.Generator
) -> np.ndarray:
    """From each component's centre to that of one half of its rows: 2-means from a random cut."""
    order = np.argsort(labels, kind="stable")
    labels, weights, offsets = labels[order], weights[order], offsets[order]
    held, starts = np.unique(labels, return_index=True)
    shifts = np.zeros((K, offsets.shape[1]))
    shifts[held] = offsets[rng.integers(starts, [*starts[1:], len(labels)])]
    totals = np.add.reduceat(weights, starts)[:, None] + 1e-300
    for _ in range(rng.integers(2, 5)):
        sides = np.copysign(weights, np.einsum("ij,ij->i", offsets, shifts[labels]))
        shifts[held] = np.add.reduceat(offsets * sides[:, None], starts) / totals
    return shifts


def density_ratios(joint: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Of components to the mixture. `joint` has a row for each component."""
    # float32 is exact enough to rank moves, and NumPy's exp and log are far faster in it.
    ratios = np.clip(joint - scores, -80, 80).astype(np.float32, order="C")
    return np.exp(ratios, out=ratios)


def replacement_gains(ratios: np.ndarray, partners: list[int], weights: np.ndarray) -> np.ndarray:
    """Of each merge, and then of each split. It overwrites `ratios`, whose rows are K each of: the
    components, each merged with its partner, one half of each, and the other.

    Putting density q in place of components with posterior r changes log p by log(1 - r + q / p).
    """
    K = len(partners)
    own, after = ratios[:K], ratios[K : 3 * K]
    after[K:] += ratios[3 * K : 4 * K] + np.maximum(1 - own, 0)
    after[:K] += np.maximum(1 - own - own[partners], 0)
    return np.einsum("ki,i->k", np.log(after, out=after), weights)


def choose(
    costs: np.ndarray, partners: list[int], uses: list[Use], weights: np.ndarray, doubt: float
) -> Iterator[list[tuple[int, Use]]]:
    """Moves, each a list of components to merge with their partners and uses of what that frees.

    A merge must cost less than `doubt`, or not much more than its use gains.
    """
    K = len(partners)
    pairs = {frozenset((k, partners[k])): k for k in np.argsort(-costs).tolist()}
    merges = sorted(pairs.values(), key=costs.__getitem__)
    uses = sorted(uses, key=lambda use: -use.gain)
    # First, at once, all that promise a gain and do not touch each other.
    bulk: list[tuple[int, Use]] = []
    touched: set[int] = set()
    for use in uses:
        busy = touched | {use.replaces}
        k = next((k for k in merges if busy.isdisjoint((k, partners[k]))), None)
        if use.replaces not in touched and k is not None and use.gain > costs[k]:
            bulk.append((k, use))
            touched |= {k, partners[k], use.replaces}
    if len(bulk) > 1:
        yield bulk
    # Then singly. The estimates are rough, so a merge that has had its turn steps back.
    ranks = {k: max(costs[k], 0) + 0.3 * abs(uses[0].gain) for k in merges[: 4 + K // 4]}
    splits = [use for use in uses if use.replaces >= 0][: 2 + K // 3]
    insertions = [use for use in uses if use.replaces < 0][:2]
    for use in sorted(splits + insertions, key=lambda use: -use.gain):
        # The lighter of a pair cannot stand for both.
        free = [
            k
            for k in ranks
            if costs[k] < max(doubt, 1.5 * use.gain)
            and use.replaces != min(k, partners[k], key=weights.__getitem__)
        ]
        if free:
            k = min(free, key=ranks.__getitem__)
            ranks[k] *= 1.5
            yield [(k, use)]
