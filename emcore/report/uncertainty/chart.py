"""Coordinates about a maximum, one for each free parameter."""

from contextlib import suppress
from typing import Any

import numpy as np

from emcore.em.point import Point
from emcore.families.base import Family
from emcore.families.contract import Values
from emcore.report.nesting import with_leaves
from emcore.report.posed import Posed
from emcore.report.uncertainty.directions import PLAIN, Direction, Directions, normal_of
from emcore.report.uncertainty.witnesses import Witnesses

#: The step by which lengths and tied structures are probed.
PROBE = 1e-3
MAX_PROBES = 12


def untied(posed: Posed) -> Posed:
    """The same objective, where no structure ties the covariances of different components."""

    def untie(family: Family) -> Family:
        normal = normal_of(family)
        if normal is None:
            return family
        free = normal.using(structure=normal.structure.free)
        return free if normal is family else family.using(normal=free)

    return posed.with_family(with_leaves(posed.family, untie))


class Chart:
    """The point `u` has the entries `theta + u @ basis`, to first order if covariances are tied."""

    def __init__(self, posed: Posed, point: Point) -> None:
        self.posed, self.free, self.point = posed, untied(posed), point
        self.entries = entries = Directions(posed, posed.named(point.params))
        self.theta, self.witnesses = entries.theta, Witnesses(posed, point)
        rows = np.zeros((len(entries.found), len(self.theta)))
        for row, direction in zip(rows, entries.found, strict=True):
            row[direction.at] = direction.by
            row *= self._length(direction, row)
        firsts = np.array([direction.at[0] for direction in entries.found], np.intp)
        edges = np.where([direction.kind == "edge" for direction in entries.found], firsts, -1)
        straight = rows.any(axis=1) & ~np.isin(firsts, np.concatenate([[], *entries.tied]))
        bent = [self._tangents(rows[np.isin(firsts, block)]) for block in entries.tied]
        self.basis = np.vstack([rows[straight], *bent])
        #: The directions from this one on run along a tied structure, which may curve.
        self.n_straight = int(straight.sum())
        #: For each direction, the entry whose distance from a bound it measures, or -1.
        self.edges = np.append(edges[straight], [-1] * sum(map(len, bent))).astype(np.intp)

    def split(self, theta: np.ndarray) -> Values:
        return {name: theta[at] for name, at in self.entries.index.items()}

    def joined(self, values: Values) -> np.ndarray:
        return np.concatenate([values[name] for name in self.entries.index], axis=None)

    def moved(self, shift: np.ndarray) -> Any:
        """Parameters of the untied model."""
        return self.free.build(self.split(self.theta + shift))

    def retracted(self, shift: np.ndarray) -> Any:
        """The same, brought back onto any tied structure."""
        params, model = self.moved(shift), self.posed.model
        if not any(shift[block].any() for block in self.entries.tied):
            return params
        params = model.unflatten(model.flatten(params), self.point.params)
        if params is None:
            raise ValueError("A covariance is too near the floor to measure the curvature there.")
        return self.free.build(self.posed.named(params))

    def rounding(self) -> float:
        """The shortest step that an offset in the parameters lets float64 resolve."""
        reach = np.abs(self.basis).max(axis=0, initial=0)
        plain = (self.entries.scale == PLAIN) & (reach > 0) & ~self.entries.boundary
        return np.finfo(float).eps * float(
            (np.abs(self.theta[plain]) / reach[plain]).max(initial=1)
        )

    def _length(self, direction: Direction, row: np.ndarray) -> float:
        """The multiple of a direction that changes a row's log-density by about 1.

        It is 0 if no step either way is valid: the entry is on a bound that no domain declares.
        """
        if direction.kind == "whitened" or direction.at[0] < self._first_of_family:
            return 1.0
        length, valid = 1.0, False
        for _ in range(MAX_PROBES):
            slope = self._slope(length * row)
            if not np.isfinite(slope):
                length *= PROBE
                continue
            valid = True
            if slope < 3 and (direction.kind != "unknown" or slope > 1 / 3):
                break
            length /= np.clip(slope, PROBE, 1 / PROBE)
        return length * valid

    def _slope(self, row: np.ndarray) -> float:
        with suppress(ValueError), np.errstate(all="ignore"):
            ends = (self.moved(step * row).components for step in (PROBE, -PROBE))
            return float(np.max([self.witnesses.distance(end) for end in ends])) / PROBE
        return np.nan

    @property
    def _first_of_family(self) -> int:
        return int(self.entries.index[next(iter(self.posed.family.shapes(1)))].flat[0])

    def _tangents(self, rows: np.ndarray) -> np.ndarray:
        """The combinations of these directions that keep to the structure.

        The retraction's derivative is a projection, so its singular values are 0 or at least 1.
        """
        if not len(rows):
            return rows
        ahead, behind = (
            np.array([self.joined(self.free.named(self.retracted(step * row))) for row in rows])
            for step in (PROBE, -PROBE)
        )
        at = rows.any(axis=0)
        images, units = (ahead - behind)[:, at] / (2 * PROBE), np.abs(rows[:, at]).max(axis=0)
        projection = np.linalg.lstsq((rows[:, at] / units).T, (images / units).T, rcond=None)[0]
        vectors, sizes, _ = np.linalg.svd(projection)
        return vectors[:, sizes > 0.5].T @ rows
