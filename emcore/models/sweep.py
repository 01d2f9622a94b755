"""Gaussian mixtures of many sizes and covariance structures, fitted together.

Any one optimum's statistics give every other structure a start, at the cost of an M-step. So the
structures of one size share what they find, and effort goes to those that could still win.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from math import inf

import numpy as np

from emcore.em.climb import Climb
from emcore.em.protocols import Collapse
from emcore.em.stopping import CONVERGED, Stopping
from emcore.execute.rows import Rows
from emcore.families.covariance import DIAGONAL, FULL, Structure
from emcore.families.gaussian import Gaussian
from emcore.models.gaussian_explorer import GaussianExplorer
from emcore.models.mixture import Mixture, MixtureParams
from emcore.models.parts import Parts
from emcore.models.soundness import Soundness
from emcore.models.starts import Starts
from emcore.models.survey import Survey

#: The optima of other structures that a candidate starts from, the first time and later.
FIRST_SOURCES, LATER_SOURCES = 2, 4
#: A candidate could still win if it is this far behind in log-likelihood, and this much more for
#: each row.
HOPE, ROW_HOPE = 12.0, 0.01
#: One that cannot stops this near its maximum, and this much more for each row, or after so many
#: iterations.
ROUGH_GAP, ROW_GAP, ROUGH_ITERATIONS = 0.05, 1e-5, 30


@dataclass
class Optimum:
    climb: Climb
    degenerate: bool
    n_parameters: int
    #: The log-likelihood, less the criterion's penalty.
    merit: float
    #: The free estimate from its responsibilities, once another structure has asked for it.
    parts: Parts | None = None

    @property
    def rank(self) -> tuple[bool, float]:
        return not self.degenerate, self.merit

    @property
    def converged(self) -> bool:
        return self.climb.stop_reason in CONVERGED


Key = tuple[Structure, int]


class Sweep:
    """`penalty` is what the criterion charges for a parameter, in log-likelihood."""

    def __init__(
        self,
        data: Rows,
        structures: Sequence[Structure],
        sizes: Sequence[int],
        penalty: float,
        rng: np.random.Generator,
    ) -> None:
        self.survey, self.structures, self.sizes = Survey(data), structures, sorted(sizes)
        self.penalty, self.rng = penalty, rng
        self.found: dict[Key, Optimum] = {}
        self._models: dict[tuple[Structure, bool], Mixture] = {}
        self._judges: dict[Key, Soundness] = {}
        #: It holds the statistics of all the others.
        self._widest = FULL if any(structure.matrices for structure in structures) else DIAGONAL
        unit, n = self.survey.row_weight, self.survey.n_observations
        self._hope = unit * (HOPE + ROW_HOPE * n)
        self._near = self._hope / 3
        self._rough = Stopping(ROUGH_ITERATIONS, gap=unit * (ROUGH_GAP + ROW_GAP * n))

    def run(self) -> dict[Key, Optimum]:
        """A candidate is left out if every start collapsed."""
        for K in self.sizes:
            own = [self._as_parts(start) for start in self._fresh(K)]
            for structure in self.structures:
                self._enter((structure, K), [*own, *self._sources(structure, K, FIRST_SOURCES)], 1)
        hopeful = self._hopeful()
        for key, found in reversed(self.found.copy().items()):
            if key in hopeful:
                self._enter(key, [*self._sources(*key, LATER_SOURCES), *self._merged(*key)], 2)
            elif key[1] > 1:
                # The structures that came later may have found what this one missed.
                least = found.climb.point.objective - (inf if found.degenerate else self._near)
                self._enter(key, self._sources(*key, FIRST_SOURCES), 1, least=least)
        for key in list(self.found) if self._rows is not self.survey.data else ():
            self._carry(key)
        return self.found

    def offer(self, key: Key, params: MixtureParams) -> None:
        """A sound optimum from elsewhere, for those of its size that it may help."""
        parts, hopeful = self._as_parts(params), self._hopeful()
        for other, found in list(self.found.items()):
            if other[1] == key[1] and other != key and (found.degenerate or other in hopeful):
                self._enter(other, [parts], 1, self.survey.data)

    def _judge(self, structure: Structure, K: int) -> Soundness:
        if (structure, K) not in self._judges:
            kind = structure, self.survey.is_scarce(structure, K)
            if kind not in self._models:
                self._models[kind] = Mixture(self._adapted(structure, K))
            self._judges[structure, K] = Soundness(self._models[kind], self.survey, K)
        return self._judges[structure, K]

    def _adapted(self, structure: Structure, K: int) -> Gaussian:
        family = Gaussian(structure).with_columns(self.survey.data.n_columns)
        return family.adapt(self.survey, K)

    def _explorer(self, K: int) -> GaussianExplorer:
        judge = self._judge(self._widest, K)
        return GaussianExplorer(Starts(judge.model, self.survey, K, "auto", self.rng), judge)

    @cached_property
    def _rows(self) -> Rows:
        """Those that starts are tried on."""
        return (self._explorer(self.sizes[-1]).samples() or [self.survey.data])[0]

    def _fresh(self, K: int) -> Iterator[MixtureParams]:
        """A k-means start, and the best optimum of one size less with a component split."""
        explorer = self._explorer(K)
        with suppress(Collapse):
            yield next(explorer.starts(self._rows, lambda: None)).make()
        smaller = max((size for size in self.sizes if size < K), default=0)
        for parts in self._sources(None, smaller, 1):
            with suppress(Collapse):
                yield explorer.filled(parts, self._rows)

    def _as_parts(self, params: MixtureParams) -> Parts:
        """The M-step of the widest structure, under the responsibilities of any."""
        (weights, components), model = params, self._judge(self._widest, 1).model
        covariances = components.structure.each(components.covariances, *components.means.shape)
        if self._widest.matrices and covariances.ndim == 2:
            covariances = covariances[:, :, None] * np.eye(covariances.shape[1])
        wide = model.assemble(weights, components.means, covariances)
        return Parts.of(model.maximize(self._rows.total(model.expect, wide), wide))

    def _sources(self, structure: Structure | None, K: int, count: int) -> list[Parts]:
        others = [
            self.found[s, K] for s in self.structures if (s, K) in self.found and s != structure
        ]
        chosen = sorted(others, key=lambda found: found.rank)[::-1][:count]
        for found in chosen:
            found.parts = found.parts or self._as_parts(found.climb.point.params)
        return [found.parts for found in chosen if found.parts]

    def _merged(self, structure: Structure, K: int) -> Iterator[Parts]:
        """The best optimum of one size more, without its lightest component or the next."""
        for parts in self._sources(None, K + 1, 1):
            yield from (parts.without([k]) for k in np.argsort(parts.weights)[:2].tolist())

    def _start(self, model: Mixture, parts: Parts) -> MixtureParams:
        family, weights = model.gaussian, parts.weights / parts.weights.sum()
        structure, covariances = family.structure, parts.covariances
        if structure.shared:
            covariances = structure.pool(covariances * weights[:, None, None])
        elif not structure.matrices:
            covariances = structure.pool(covariances) / (
                1 if structure.free == DIAGONAL else family.d
            )
        covariances = structure.tie(covariances, weights, covariances, family.span)
        return model.assemble(weights, parts.means, covariances)

    def _enter(
        self,
        key: Key,
        sources: list[Parts],
        count: int,
        rows: Rows | None = None,
        least: float = -inf,
    ) -> None:
        """Climb from the `count` highest of these starts, if they are above `least`."""
        model, climbs = self._judge(*key).model, []
        for parts in sources[: 1 if key[1] == 1 else None]:
            with suppress(Collapse):
                climbs.append(Climb(model, rows or self._rows, self._start(model, parts), True, 3))
        climbs = [climb for climb in climbs if climb.point.objective > least]
        for climb in sorted(climbs, key=lambda climb: -climb.point.objective)[:count]:
            with suppress(Collapse):
                found = self._optimum(key, self._run(key, climb))
                if key not in self.found or found.rank > self.found[key].rank:
                    self.found[key] = found

    def _run(self, key: Key, climb: Climb) -> Climb:
        """A climb that has made a degenerate component seldom mends it."""
        climb.run(replace(self._rough, max_iter=4))
        if climb.stop_reason == "max_iter" and not self._optimum(key, climb).degenerate:
            climb.run(self._rough)
        return climb

    def _optimum(self, key: Key, climb: Climb) -> Optimum:
        (structure, K), d = key, self.survey.data.n_columns
        size = K * (d + 1) - 1 + structure.n_parameters(K, d)
        rows = self.survey.data if climb.data is self.survey.data else self._rows
        marked = self._judge(*key).marked(climb.point, rows)
        weights, components = climb.point.params
        variances = self._judge(*key).family.cell_variances(components)
        degenerate = bool(marked.any()) or self.survey.has_spikes(weights, variances)
        return Optimum(climb, degenerate, size, climb.point.objective - self.penalty * size)

    def _hopeful(self) -> list[Key]:
        best = max(
            (found.merit for found in self.found.values() if not found.degenerate), default=-inf
        )
        return [key for key, found in self.found.items() if found.merit > best - self._hope]

    def _carry(self, key: Key) -> None:
        before = self.found.pop(key).climb
        with suppress(Collapse):
            climb = Climb(before.model, self.survey.data, before.point.params, True)
            if before.accelerator is not None:
                climb.accelerator = before.accelerator.inherit()
            self.found[key] = self._optimum(key, self._run(key, climb))
