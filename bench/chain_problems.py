"""Sequences drawn from hidden Markov models, each with a start near the truth, and real ones."""

import json
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from emcore import families, reference

SHARED = Path(__file__).parents[2] / "shared" / "data"


class Case(NamedTuple):
    #: "categorical", "poisson", or a Gaussian's covariance type.
    kind: str
    K: int
    #: Symbols, or else columns.
    width: int
    n_sequences: int
    length: int
    #: The speedup of a step over the faster peer that is aimed at.
    target: int | None = None
    #: "plain", "slow" (to forget its past), "left to right" or "ragged".
    chain: str = "plain"

    def __str__(self):
        family = {"categorical": f"Categorical m{self.width}", "poisson": "Poisson"}.get(
            self.kind, f"Gaussian {self.kind} d{self.width}"
        )
        note = "" if self.chain == "plain" else f", {self.chain}"
        return f"{family} K{self.K}, {self.n_sequences:,} x {self.length:,}{note}"


TARGETED = [
    Case("categorical", 2, 4, 1, 1_000_000, 20),
    Case("categorical", 8, 16, 1, 1_000_000, 20),
    Case("categorical", 32, 16, 1, 200_000, 12),
    Case("categorical", 4, 4, 10_000, 100, 25),
    Case("diag", 4, 4, 1, 1_000_000, 15),
    Case("diag", 8, 4, 1_000, 500, 15),
]
OTHERS = [
    Case("categorical", 2, 4, 1, 1_000_000, chain="slow"),
    Case("diag", 8, 4, 2_000, 250, chain="left to right"),
    Case("diag", 3, 4, 1, 200_000, chain="left to right"),
    Case("full", 10, 13, 500, 300, chain="ragged"),
    Case("poisson", 3, 1, 1, 107),
]


class Problem(NamedTuple):
    kind: str
    X: np.ndarray
    lengths: np.ndarray
    start: dict

    def head(self, n):
        """The first `n` rows."""
        ends = np.unique(np.minimum(self.lengths.cumsum(), n))
        return self._replace(X=self.X[:n], lengths=np.diff(ends, prepend=0))

    def twin(self):
        """The reference's family, and the start in its shapes."""
        if self.kind == "categorical":
            start = self.start | {"probs": self.start["probs"][:, None]}
            return reference.Categorical(self.X), start
        if self.kind == "poisson":
            return reference.Poisson(self.X), self.start
        return reference.Gaussian(self.X, self.kind), self.start

    def log_prob(self, path):
        """log p(path, rows) at the start."""
        emitted = reference.emissions(*self.twin())[np.arange(len(path)), path]
        moves = self.start["transitions"][np.roll(path, 1), path]
        firsts = self.lengths.cumsum() - self.lengths
        moves[firsts] = self.start["start_probs"][path[firsts]]
        return emitted.sum() + np.log(moves).sum()


def family_of(kind):
    named = {"categorical": families.Categorical, "poisson": families.Poisson}
    return named[kind]() if kind in named else families.Gaussian(kind)


def draw_lengths(case, scale, rng):
    """`scale` shortens a lone sequence, down to 1,000 rows, and otherwise thins the sequences."""
    if case.n_sequences == 1:
        return np.array([max(round(case.length * scale), min(case.length, 1000))])
    count = max(round(case.n_sequences * scale), 10)
    if case.chain == "ragged":
        return 1 + rng.gamma(2, case.length / 2, count).astype(int)
    return np.full(count, case.length)


def draw_states(case, lengths, rng):
    """The hidden path, and the chain's part of the start."""
    K = case.K
    if case.chain == "left to right":
        # Durations are drawn as shares, so that even a lone sequence visits every state.
        durations = rng.multinomial(lengths, rng.dirichlet(np.full(K, 8.0), len(lengths)))
        states = np.repeat(np.tile(np.arange(K), len(lengths)), durations.ravel())
        leave = K / lengths.mean()
        transitions = (1 - leave) * np.eye(K) + leave * np.eye(K, k=1)
        transitions[-1, -1] = 1
        return states, {"start_probs": np.eye(K)[0], "transitions": transitions}
    # A move goes to any other state alike, so the path is a running sum. It is also stationary,
    # so its pieces are sequences of the same chain.
    leave, n = 1e-4 if case.chain == "slow" else 0.1, lengths.sum()
    states = np.cumsum((rng.random(n) < leave) * rng.integers(1, K, n)) % K
    transitions = (1 - 2 * leave) * np.eye(K) + 2 * leave * rng.dirichlet(np.full(K, 5.0), K)
    return states, {"start_probs": np.full(K, 1 / K), "transitions": transitions}


def draw_rows(case, states, rng):
    """The rows, and the family's part of the start."""
    K, d = case.K, case.width
    if case.kind == "categorical":
        probs = rng.dirichlet(np.ones(d), K)
        if case.chain == "slow":
            probs = 0.9 / d + 0.1 * probs
        X = np.empty((len(states), 1), dtype=np.int64)
        for k in range(K):
            X[states == k, 0] = rng.choice(d, np.count_nonzero(states == k), p=probs[k])
        return X, {"probs": 0.8 * probs + 0.2 / d}
    if case.kind == "poisson":
        rates = np.linspace(13, 30, K)[:, None]
        return rng.poisson(rates[states]), {"rates": 0.9 * rates}
    # Means are typically 3 standard deviations apart.
    means = rng.normal(size=(K, d)) * 3 / np.sqrt(2 * d)
    covariances = np.ones((K, d)) if case.kind == "diag" else np.tile(np.eye(d), (K, 1, 1))
    X = means[states] + rng.normal(size=(len(states), d))
    return X, {"means": means + 0.2 * rng.normal(size=(K, d)), "covariances": 1.3 * covariances}


@lru_cache(maxsize=2)
def simulate(case, scale=1.0):
    rng = np.random.default_rng(0)
    lengths = draw_lengths(case, scale, rng)
    states, chain = draw_states(case, lengths, rng)
    X, emissions = draw_rows(case, states, rng)
    return Problem(case.kind, X, lengths, chain | emissions)


def known_optima():
    """The hidden Markov models among the shared references: none where those are absent."""
    listed = json.loads((SHARED / "references.json").read_text()) if SHARED.is_dir() else []
    return [entry for entry in listed if entry["model"].endswith("_hmm")]


def load(entry):
    """`(kind, X)`"""
    path, kind = SHARED / entry["file"], entry["model"].removesuffix("_hmm")
    if kind == "categorical":
        bases = "".join(path.read_text().splitlines()[1:])
        return kind, np.array([["ACGT".index(base)] for base in bases])
    table = np.genfromtxt(path, delimiter=",", names=True)
    X = np.column_stack([table[column] for column in entry["columns"]])
    return (kind, X.astype(int)) if kind == "poisson" else (entry["covariance_type"], X)
