"""The chain's own parameters: their M-step, and their part of the vector, which is square roots.

They are one matrix of moves, (K + 1, K). Row 0 is the law of the first state, and row i + 1 that of
the state after i.
"""

from functools import cached_property

import numpy as np

from emcore.families.compiled import TINY, safe_log

#: A row with less than this share of the largest count tells nothing, and keeps its values.
UNSEEN = 1e-15


class Dynamics:
    """`free` marks what is estimated. The other moves are as in `held`: 0, or a whole row.

    A free move keeps a probability of at least TINY, so a 0 is always one that the user gave, and
    new data may make a move that the fitted data did not.
    """

    def __init__(self, free: np.ndarray, held: np.ndarray, pseudo: np.ndarray | None) -> None:
        self.free, self.held = free, held
        #: A Dirichlet prior's concentrations, less 1.
        self.pseudo = None if pseudo is None else pseudo * free
        self.is_plain = bool(free.all())
        self._least = np.where(free, TINY, held)

    @cached_property
    def even(self) -> np.ndarray:
        return self.normalized(np.ones(self.free.shape))

    def normalized(self, odds: np.ndarray) -> np.ndarray:
        """Some free move of each row must have odds above 0."""
        odds = odds if self.is_plain else odds * self.free
        return np.maximum(odds / (odds.sum(axis=1, keepdims=True) + 1e-300), self._least)

    def maximize(self, counts: np.ndarray, moves: np.ndarray) -> np.ndarray:
        counts = self._with_prior(counts)
        totals = counts.sum(axis=1, keepdims=True)
        least = UNSEEN * totals.max()
        if totals.min() <= least:
            return np.where(totals > least, self.normalized(counts), moves)
        return np.maximum(counts / totals, self._least)

    def gradient(self, counts: np.ndarray, moves: np.ndarray) -> np.ndarray:
        counts = self._with_prior(counts)
        return 2 * (counts - counts.sum(axis=1, keepdims=True) * moves) / np.sqrt(moves + 1e-300)

    def log_prior(self, moves: np.ndarray) -> float:
        if self.pseudo is None:
            return 0.0
        return float((np.maximum(self.pseudo, 0) * safe_log(moves)).sum())

    def loosened(self, moves: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """As if every move had been seen a little, where each state holds `rows`.

        One sequence puts the whole of the first state's law on one state, and EM cannot move it.
        """
        return self.normalized(moves * np.append(0.2, rows)[:, None] + 0.2 * self.even)

    def _with_prior(self, counts: np.ndarray) -> np.ndarray:
        counts = counts if self.is_plain else counts * self.free
        return counts if self.pseudo is None else np.maximum(counts + self.pseudo, 0)


def long_run(moves: np.ndarray) -> np.ndarray:
    """The share of an endless sequence that each state is expected to hold."""
    # A chain that waits half the time has the same shares, and no cycles.
    power = (moves[1:] + np.eye(len(moves) - 1)) / 2
    for _ in range(80):
        before, power = power, power @ power
        power /= power.sum(axis=1, keepdims=True)
        if np.allclose(power, before, rtol=1e-13, atol=1e-40):
            break
    return moves[0] @ power
