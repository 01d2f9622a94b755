"""Which components of a mixture are degenerate, and how much that counts against a fit."""

from functools import cached_property
from math import inf
from operator import sub

import numpy as np

from emcore.em.point import Point
from emcore.execute.memory import MemoryRows
from emcore.execute.rows import Rows
from emcore.families.gaussians import Gaussians
from emcore.families.spurious import ample_rows, columns_that_count, spurious
from emcore.models.mixture import Mixture, MixtureParams
from emcore.models.survey import Survey

#: In standard deviations.
TWIN_DISTANCE = 0.01


class Judge:
    """By the family's own rule."""

    def __init__(self, model: Mixture, survey: Survey, n_components: int) -> None:
        self.model = model
        self.survey = survey
        self.n_components = n_components
        self._last: tuple[Rows, Rows | None] | None = None

    def flaws(self, point: Point, data: Rows) -> float:
        """The number of degenerate components, roughly; 0 if there is none."""
        return int(self.marked(point, data).sum())

    def marked(self, point: Point, data: Rows) -> np.ndarray:
        return self.degenerate(point.params, self.rows_held(point, data))

    def degenerate(self, params: MixtureParams, rows: np.ndarray) -> np.ndarray:
        return self.model.family.degenerate(params.components, rows)

    def rows_held(self, point: Point, data: Rows) -> np.ndarray:
        if (informed := self._informed(data)) is not None:
            return informed.total(self.model.score, point.params).arrays[0]
        counts = point.stats.arrays[0]
        if data is self.survey.data:
            return counts / self.survey.row_weight
        rows = counts * (data.n_rows / data.total_weight)
        if rows.min() > ample_rows(data.n_columns):
            return rows
        # A sample holds more rows of a rare cluster than their weight shows.
        return data.subset(slice(None), None).total(self.model.score, point.params).arrays[0]

    def _informed(self, data: Rows) -> Rows | None:
        """The rows, each weighing the share of it that is neither missing nor censored."""
        if self._last is None or self._last[0] is not data:
            values = data.values if isinstance(data, MemoryRows) else None
            shares = None if values is None else self.model.family.informative(values)
            if shares is not None and data is self.survey.data and data.weights is not None:
                shares = shares * data.weights / self.survey.row_weight
            self._last = data, None if shares is None else data.subset(slice(None), shares)
        return self._last[1]


class Soundness(Judge):
    """For free Gaussians. It also knows copies, scarce rows, ties, and fits with no floor."""

    def __init__(
        self, model: Mixture, survey: Survey, n_components: int, ties_abound: bool = False
    ) -> None:
        super().__init__(model, survey, n_components)
        self.ties_abound = ties_abound
        self.family = model.gaussian

    def flaws(self, point: Point, data: Rows) -> float:
        rows = self.rows_held(point, data)
        marked = self.degenerate(point.params, rows)
        # A copy of another component is wasted, and at a saddle any number of them look sound.
        # One copy is a lesser flaw than one degenerate component, and each further one a greater.
        flaws = max(0.0, 1.5 * len(twins(point.params, TWIN_DISTANCE)) - 0.9)
        if marked.any():
            # Where rows are scarce all components are small, and only single rows are worse.
            small = marked & (rows < data.n_columns + 1.5)
            spikes = (marked & ~small).sum()
            # Where spikes are the rule, the raised floor keeps their likelihoods comparable.
            flaws += int(
                (min(spikes, 1) if self.ties_abound else spikes) + small.any() + (rows < 1.5).sum()
            )
        return 0 if flaws and self._spikes_are_right else flaws

    def degenerate(self, params: MixtureParams, rows: np.ndarray) -> np.ndarray:
        floored, flat = self.floored(params.components), 0
        if floored is not None and self.survey.variances.any():
            scarce = self.survey.is_scarce(self.family.structure, self.n_components)
            flat = 0 if scarce else self.flat_directions
        return spurious(params.components, rows, floored, flat)

    def least_rows(self, d: int) -> float:
        return columns_that_count(self.family.structure, d) + 1.5

    def floored(self, components: Gaussians) -> np.ndarray | None:
        """For each covariance, the directions in which it has no variance of its own."""
        if self.family.floor is not None:
            return components.floored
        structure, own = components.structure, components.covariances
        if self.family.ridge and not structure.has_ties:
            K, d = components.means.shape
            own = own - structure.from_variances(np.full(d, self.family.ridge), K)
        return structure.factorize(own, self._stand_in_floor).floored

    @cached_property
    def flat_directions(self) -> int:
        """Those of constant and dependent columns, which every component shares."""
        whole = self.survey.whole(self.family.structure, self._stand_in_floor)
        return 0 if whole.floored is None else int(whole.floored[0])

    @cached_property
    def _stand_in_floor(self) -> np.ndarray:
        family = self.family
        if family.floor is not None:
            return family.floor
        # Beside a ridge, a variance of its own is resolved only so far.
        return np.maximum(self.survey.floor(family.structure, 1), 1e-13 * family.ridge)

    @cached_property
    def _spikes_are_right(self) -> bool:
        """With a component for every distinct row, any density between them is invented."""
        return self.survey.n_distinct <= self.n_components


def twins(params: MixtureParams, within: float) -> list[tuple[int, int]]:
    """Each component whose means and sds are `within` sds of an earlier one's, after that one."""
    components = params.components
    first = sorted(components.means[:, 0].tolist())
    sd = np.sqrt(components.structure.diagonals(components.covariances))
    if min(map(sub, first[1:], first), default=inf) > within * max(sd[..., 0].ravel().tolist()):
        return []
    sd = np.broadcast_to(sd, components.means.shape)
    pairs = []
    for k in range(1, len(first)):
        apart = np.abs(components.means[:k] - components.means[k]) + np.abs(sd[:k] - sd[k])
        close = (apart < within * sd[k]).all(axis=1) & (params.weights[:k] > 0)
        if params.weights[k] > 0 and close.any():
            earlier = int(close.argmax())
            if _same_shape(components, earlier, k, within):
                pairs.append((earlier, k))
    return pairs


def _same_shape(components: Gaussians, i: int, j: int, within: float) -> bool:
    """Two arms of a cross have the same means and sds."""
    structure = components.structure
    return structure.shared or bool(
        structure.stretch(components.covariances[[i, j]], components.factors[[j, i]]).max()
        < (1 + 2 * within) ** 2
    )


def merge_spikes(params: MixtureParams, marked: np.ndarray) -> MixtureParams:
    """Where degenerate components coincide, one takes all their weight and the rest are empty."""
    weights = params.weights.copy()
    for earlier, later in reversed(twins(params, 1e-7)):
        if marked[later]:
            weights[earlier] += weights[later]
            weights[later] = 0
    return MixtureParams(weights, params.components)
