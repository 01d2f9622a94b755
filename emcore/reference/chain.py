"""Hidden Markov chains, a row at a time and in logs, so that nothing underflows.

`logs` is (n, K): log p(row | state), which may be -inf. Its rows are the sequences end to end,
and `lengths=None` means one sequence. `weights` has one number for each sequence.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from emcore.reference.loop import Family, Values

log_sum = np.logaddexp.reduce


class Smoothed(NamedTuple):
    """The total and the counts are weighted, and the (n, K) posteriors are not."""

    log_likelihood: float
    posteriors: np.ndarray
    start_counts: np.ndarray
    transition_counts: np.ndarray


def log(probs: ArrayLike) -> np.ndarray:
    with np.errstate(divide="ignore"):
        return np.log(probs)


def sequences(
    n: int, lengths: ArrayLike | None, weights: ArrayLike | None = None
) -> list[tuple[slice, float]]:
    """The rows and the weight of each sequence."""
    sizes = np.array([n] if lengths is None else lengths)
    if sizes.sum() != n or sizes.min() < 1:
        raise ValueError(f"lengths must be positive, and add up to the {n} rows.")
    shares = np.ones(len(sizes)) if weights is None else np.asarray(weights)
    return [
        (slice(end - size, end), float(share))
        for end, size, share in zip(sizes.cumsum(), sizes, shares, strict=True)
    ]


def log_forward(
    logs: np.ndarray, log_start: np.ndarray, log_moves: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For one sequence: log p(state at t | rows up to t), and log p(row t | rows before t)."""
    filtered, scores = np.full(logs.shape, -np.inf), np.full(len(logs), -np.inf)
    predicted = log_start
    for t, row in enumerate(logs):
        scores[t] = log_sum(predicted + row)
        if scores[t] == -np.inf:
            break
        filtered[t] = predicted + row - scores[t]
        predicted = log_sum(filtered[t][:, None] + log_moves, axis=0)
    return filtered, scores


def forward(
    logs: np.ndarray,
    start_probs: ArrayLike,
    transitions: ArrayLike,
    lengths: ArrayLike | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """The (n, K) filtered probabilities, and each row's log-density given those before it.

    From an impossible row to the end of its sequence, they are 0 and -inf.
    """
    filtered, scores = np.empty(logs.shape), np.empty(len(logs))
    for rows, _ in sequences(len(logs), lengths):
        filtered[rows], scores[rows] = log_forward(logs[rows], log(start_probs), log(transitions))
    return np.exp(filtered), scores


def smooth(logs: np.ndarray, log_start: np.ndarray, log_moves: np.ndarray) -> Smoothed:
    """`forward_backward` for one sequence."""
    filtered, scores = log_forward(logs, log_start, log_moves)
    moves = np.zeros(log_moves.shape)
    if scores[-1] == -np.inf:
        return Smoothed(-np.inf, np.zeros(logs.shape), np.zeros(len(log_start)), moves)
    # log p(rows after t | state at t), less log p(rows after t | rows up to t).
    backward = np.zeros(logs.shape)
    for t in reversed(range(len(logs) - 1)):
        onward = log_moves + (logs[t + 1] - scores[t + 1] + backward[t + 1])
        backward[t] = log_sum(onward, axis=1)
        moves += np.exp(filtered[t][:, None] + onward)
    posteriors = np.exp(filtered + backward)
    return Smoothed(float(scores.sum()), posteriors, posteriors[0], moves)


def forward_backward(
    logs: np.ndarray,
    start_probs: ArrayLike,
    transitions: ArrayLike,
    lengths: ArrayLike | None = None,
    weights: ArrayLike | None = None,
) -> Smoothed:
    """An impossible sequence has posteriors of 0, and makes the total -inf unless it weighs 0."""
    n, K = logs.shape
    total, posteriors, starts, moves = 0.0, np.empty((n, K)), np.zeros(K), np.zeros((K, K))
    for rows, weight in sequences(n, lengths, weights):
        one = smooth(logs[rows], log(start_probs), log(transitions))
        posteriors[rows] = one.posteriors
        if weight:
            total += weight * one.log_likelihood
            starts += weight * one.start_counts
            moves += weight * one.transition_counts
    return Smoothed(total, posteriors, starts, moves)


def viterbi(
    logs: np.ndarray,
    start_probs: ArrayLike,
    transitions: ArrayLike,
    lengths: ArrayLike | None = None,
    weights: ArrayLike | None = None,
) -> tuple[float, np.ndarray]:
    """The total log p(best path, rows), and the path. Ties go to the lower state, last row first.

    The path of an impossible sequence means nothing.
    """
    total, states, log_moves = 0.0, np.empty(len(logs), dtype=np.intp), log(transitions)
    for rows, weight in sequences(len(logs), lengths, weights):
        best, origins = log(start_probs) + logs[rows.start], []
        for row in logs[rows][1:]:
            ways = best[:, None] + log_moves
            origins.append(ways.argmax(axis=0))
            best = ways.max(axis=0) + row
        path = [best.argmax()]
        for origin in reversed(origins):
            path.append(origin[path[-1]])
        states[rows] = path[::-1]
        if weight:
            total += weight * float(best.max())
    return total, states


def emissions(family: Family, params: Values) -> np.ndarray:
    """The `logs` of a family's rows, with every constant."""
    return (family.log_density(params) + family.base).T


def baum_welch_step(
    family: Family,
    params: Values,
    lengths: ArrayLike | None = None,
    weights: ArrayLike | None = None,
) -> tuple[float, Values]:
    """The log-likelihood at `params`, and the next ones. A state never left keeps its row."""
    logs, transitions = emissions(family, params), np.array(params["transitions"], dtype=float)
    found = forward_backward(logs, params["start_probs"], transitions, lengths, weights)
    for rows, weight in sequences(len(logs), lengths, weights):
        found.posteriors[rows] *= weight
    departures = found.transition_counts.sum(axis=1, keepdims=True)
    np.divide(found.transition_counts, departures, out=transitions, where=departures > 0)
    chain = {
        "start_probs": found.start_counts / found.start_counts.sum(),
        "transitions": transitions,
    }
    return found.log_likelihood, chain | family.maximize(found.posteriors.T, params)


def baum_welch(
    family: Family,
    params: Values,
    n_steps: int,
    lengths: ArrayLike | None = None,
    weights: ArrayLike | None = None,
) -> tuple[Values, np.ndarray]:
    """The parameters after `n_steps`, and the log-likelihood at the start and after each step.

    `params` holds `start_probs` and `transitions` beside the family's own.
    """
    history = []
    for _ in range(n_steps):
        log_likelihood, params = baum_welch_step(family, params, lengths, weights)
        history.append(log_likelihood)
    last = forward_backward(
        emissions(family, params), params["start_probs"], params["transitions"], lengths, weights
    )
    return params, np.array([*history, last.log_likelihood])
