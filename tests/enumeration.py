"""A hidden Markov chain's answers from a list of all its paths, with no recursion to get wrong."""

from itertools import product
from typing import NamedTuple

import numpy as np


class Enumerated(NamedTuple):
    """Totals and counts are weighted by sequence. What belongs to a row is not."""

    log_likelihood: float
    posteriors: np.ndarray
    filtered: np.ndarray
    #: log p(row | the rows before it in its sequence)
    scores: np.ndarray
    start_counts: np.ndarray
    transition_counts: np.ndarray
    path: np.ndarray
    path_log_prob: float


def all_paths(logs, start_probs, transitions):
    """Every path, its log p(path, rows), its p(path | rows), and log p(rows)."""
    n, K = logs.shape
    paths = np.array(list(product(range(K), repeat=n)))
    with np.errstate(divide="ignore"):
        joint = np.log(start_probs)[paths[:, 0]]
        joint += np.log(transitions)[paths[:, :-1], paths[:, 1:]].sum(axis=1)
    joint += logs[np.arange(n), paths].sum(axis=1)
    if joint.max() == -np.inf:
        return paths, joint, np.zeros(len(paths)), -np.inf
    odds = np.exp(joint - joint.max())
    return paths, joint, odds / odds.sum(), joint.max() + np.log(odds.sum())


def one_sequence(logs, start_probs, transitions):
    n, K = logs.shape
    filtered, scores, before = np.empty((n, K)), np.empty(n), 0.0
    for t in range(n):
        paths, joint, probs, total = all_paths(logs[: t + 1], start_probs, transitions)
        filtered[t] = np.bincount(paths[:, t], probs, K)
        scores[t] = total - before if total > -np.inf else -np.inf
        before = total
    posteriors = np.array([np.bincount(states, probs, K) for states in paths.T])
    moves = np.zeros((K, K))
    for t in range(n - 1):
        np.add.at(moves, (paths[:, t], paths[:, t + 1]), probs)
    best = joint.argmax()
    return Enumerated(
        total, posteriors, filtered, scores, posteriors[0], moves, paths[best], joint[best]
    )


def enumerate_chain(logs, start_probs, transitions, lengths=None, weights=None):
    """`logs` is (n, K): log p(row | state). A sequence of T rows takes K^T paths.

    Probabilities given impossible rows are 0, and a sequence of weight 0 adds nothing to a total.
    """
    pieces = [logs] if lengths is None else np.split(logs, np.cumsum(lengths)[:-1])
    parts = [one_sequence(piece, start_probs, transitions) for piece in pieces]
    weights = np.ones(len(parts)) if weights is None else weights

    def join(name):
        values = [getattr(part, name) for part in parts]
        if name in ("posteriors", "filtered", "scores", "path"):
            return np.concatenate(values)
        terms = (weight * value for weight, value in zip(weights, values, strict=True) if weight)
        return sum(terms, np.zeros_like(values[0]))

    return Enumerated(*map(join, Enumerated._fields))
