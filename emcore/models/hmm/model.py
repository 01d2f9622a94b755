"""A hidden Markov model: each row comes from one of K states, which follow a Markov chain."""

from typing import Any, NamedTuple

import numpy as np

from emcore import _native
from emcore.em.point import Point
from emcore.em.protocols import Collapse, Model
from emcore.em.stats import Stats
from emcore.execute.sequences import Sequences
from emcore.models.hmm.dynamics import Dynamics
from emcore.models.mixture import Mixture, MixtureParams

#: A state with less than this share of the rows keeps its parameters.
UNVISITED = 1e-18


class ChainParams(NamedTuple):
    #: The start probabilities, and below them the transitions.
    moves: np.ndarray
    components: Any

    @property
    def start_probs(self) -> np.ndarray:
        return self.moves[0]

    @property
    def transitions(self) -> np.ndarray:
        return self.moves[1:]

    @property
    def chain(self) -> Any:
        return _native.kernels().Chain(self.moves)


class HiddenMarkov(Model):
    """Baum-Welch. `mixture` is the model of the same rows in any order, and holds the family."""

    def __init__(self, mixture: Mixture, dynamics: Dynamics) -> None:
        self.mixture, self.family, self.dynamics = mixture, mixture.family, dynamics
        # A concentration below 1 has no maximum, and its M-step only cuts counts off at 0.
        proper = dynamics.pseudo is None or bool(dynamics.pseudo.min() >= 0)
        self.monotone, self.overshoots = mixture.monotone and proper, mixture.overshoots
        self.loose_start = mixture.loose_start
        self.has_vector = mixture.has_vector and proper
        self.has_gradient = mixture.has_gradient and proper

    def expect(self, params: ChainParams, batch: Sequences) -> Stats:
        return batch.accumulate(params.chain, params.components)

    def maximize(self, stats: Stats, params: ChainParams) -> ChainParams:
        counts, *sums, flows = stats.arrays
        try:
            components = self.family.update(counts, tuple(sums), params.components)
            if counts.min() < UNVISITED * stats.weight and not self.family.log_prior(components):
                components = self._kept(components, params.components, counts / stats.weight)
        except np.linalg.LinAlgError as error:
            raise Collapse(str(error)) from None
        return ChainParams(self.dynamics.maximize(flows, params.moves), components)

    def _kept(self, new: Any, old: Any, shares: np.ndarray) -> Any:
        """A state far from all rows would otherwise collapse onto the least distant one."""
        family, values = self.family, self.family.named(new)
        for name, before in family.named(old).items():
            if not family.is_shared(name):
                values[name] = np.where(shares < UNVISITED, before.T, values[name].T).T.copy()
        return family.build(values)

    def log_prior(self, params: ChainParams) -> float:
        return self.family.log_prior(params.components) + self.dynamics.log_prior(params.moves)

    def flatten(self, params: ChainParams) -> np.ndarray:
        parts = [np.sqrt(params.moves), *self.family.flatten(params.components)]
        return np.concatenate(parts, axis=None)

    def unflatten(self, vector: np.ndarray, near: ChainParams) -> ChainParams | None:
        roots = vector[: near.moves.size].reshape(near.moves.shape)
        if not np.abs(roots).max() < 1e6:
            return None
        components = self.family.unflatten(vector[roots.size :], near.components)
        if components is None:
            return None
        return ChainParams(self.dynamics.normalized(roots * roots + 1e-200), components)

    def gradient(self, stats: Stats, params: ChainParams, em_step: np.ndarray) -> np.ndarray:
        (counts, *sums, flows), size = stats.arrays, params.moves.size
        out = np.zeros(len(em_step))
        slopes = self.dynamics.gradient(flows, params.moves).ravel()
        np.copyto(out[:size], slopes, where=em_step[:size] != 0)
        self.family.gradient(counts, tuple(sums), params.components, em_step[size:], out[size:])
        return out

    def change(self, before: ChainParams, after: ChainParams) -> float:
        return max(
            np.abs(after.moves - before.moves).max(),
            self.family.change(before.components, after.components),
        )

    def unordered(self, point: Point) -> Point:
        """As a point of the mixture, whose weights are the states' shares of the rows."""
        counts, stats = point.stats.arrays[0], point.stats
        params = MixtureParams(counts / counts.sum(), point.params.components)
        return Point(
            self.mixture, params, Stats(stats.log_likelihood, stats.weight, stats.arrays[:-1])
        )
