"""Chains with known parameters, and data from them."""

import numpy as np

from emcore import HMM
from emcore import families as F


def sticky(K, stay=0.9):
    return stay * np.eye(K) + (1 - stay) / K


def onward(K, stay=0.9):
    A = stay * np.eye(K) + (1 - stay) * np.eye(K, k=1)
    A[-1, -1] = 1
    return A


def levels(K=3, apart=6.0, transitions=None, start=None):
    """Normal states of sd 1 on a line."""
    return HMM.from_parameters(
        F.Gaussian("diag"),
        np.full(K, 1 / K) if start is None else start,
        sticky(K) if transitions is None else transitions,
        means=apart * np.arange(K),
        covariances=np.ones(K),
    )


def drawn(model, n, count=1, seed=0):
    """`count` sequences of n rows, one after another, with their states and lengths."""
    rng = np.random.default_rng(seed)
    X, states = zip(*(model.sample(n, random_state=rng) for _ in range(count)), strict=True)
    return np.concatenate(X), np.concatenate(states), [n] * count


def stepped(family, start, n_steps, **settings):
    K = len(start["start_probs"])
    return HMM(family, K, init=start, accelerate=False, tol=0, max_iter=n_steps, **settings)
