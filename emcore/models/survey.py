"""A first look at the data: the scales that starts and floors are measured in."""

from functools import cached_property
from typing import Any

import numpy as np

from emcore.checks import name_column
from emcore.execute.memory import MemoryRows
from emcore.execute.rows import Rows, draw_rows, weight_of_one
from emcore.families.covariance import DIAGONAL, Structure
from emcore.families.floor import grid_steps, rounding_floor, scarcity_floor, variance_floor
from emcore.families.gaussian import Gaussian
from emcore.families.gaussians import Gaussians
from emcore.models.mixture import Mixture, MixtureParams

SAMPLE_ROWS = 2048
#: With fewer values of a column than this in the sample, all its rows are looked through.
MIN_SEEN = 64
MAX_THINNING = 5
#: Squares of these, and the floor's share of them, stay inside float64's range.
MIN_SPREAD, MAX_SPREAD = 1e-70, 1e70
NARROW = 1e-30


class Survey:
    """Everything is worked out on first use, from a sample that no seed changes."""

    def __init__(self, data: Rows) -> None:
        self.data = data
        self._wholes: dict[tuple[Structure, bytes | None], Gaussians] = {}
        self._parts: dict[tuple[int, int], Survey] = {}
        self.n_threads, self.eps = data.n_threads, data.eps

    def columns(self, start: int, stop: int, names: list[Any] | None = None) -> "Survey":
        """Of some columns of a matrix in memory."""
        data = self.data
        same_names = names is None or names == list(range(stop)) or data.names is not None
        if (start, stop) == (0, data.n_columns) and same_names:
            return self
        if (start, stop) not in self._parts:
            assert isinstance(data, MemoryRows)
            rows = MemoryRows(data.values[:, start:stop], data.weights, names, data.n_threads)
            self._parts[start, stop] = Survey(rows)
        return self._parts[start, stop]

    @cached_property
    def row_weight(self) -> float:
        return weight_of_one(self.data.weights)

    @property
    def n_observations(self) -> float:
        return self.data.total_weight / self.row_weight

    @cached_property
    def _drawn(self) -> tuple[np.ndarray, np.ndarray | None]:
        rows, weights = draw_rows(self.data, SAMPLE_ROWS, np.random.default_rng(0))
        return self.data.take(rows), weights

    @cached_property
    def thinning(self) -> float:
        """Rows for each complete one, up to a limit. A covariance matrix can collapse onto the
        complete rows of its component alone."""
        return 1 / max(1 - float(np.isnan(self._drawn[0]).any(axis=1).mean()), 1 / MAX_THINNING)

    @cached_property
    def _sample(self) -> tuple[np.ndarray, np.ndarray | None]:
        sample, weights = self._drawn[0].copy(), self._drawn[1]
        for j in np.flatnonzero(np.isnan(sample.min(axis=0))).tolist():
            # Other values of the column keep its spread, and make no tie as its mean would.
            gaps = np.isnan(sample[:, j])
            seen = sample[~gaps, j]
            if len(seen) < MIN_SEEN:
                seen = self._seen(j)
            sample[gaps, j] = np.resize(seen, gaps.sum())
        return sample, weights

    def _seen(self, j: int) -> np.ndarray:
        data = self.data
        assert isinstance(data, MemoryRows)
        column = data.values[:, j : j + 1][:, 0]
        counted = ~np.isnan(column) & (data.weights is None or data.weights > 0)
        rows = np.flatnonzero(counted)
        if not len(rows):
            raise ValueError(f"Every value in {name_column(data.names, j)} is missing. Drop it.")
        return data.take(rows[:: 1 + len(rows) // SAMPLE_ROWS])[:, j]

    @property
    def sample(self) -> np.ndarray:
        return self._sample[0]

    @cached_property
    def variances(self) -> np.ndarray:
        """Of each column, roughly; exactly 0 if and only if the column is constant."""
        sample, weights = self._sample
        self._check_spread(np.abs(sample - sample[0]).max(axis=0))
        variances = np.average((sample - self.centre) ** 2, axis=0, weights=weights)
        if len(sample) < self.data.n_rows and not variances.all():
            variances = np.where(variances > 0, variances, self._exact_variances(sample[0]))
        return variances

    @cached_property
    def spreads(self) -> np.ndarray:
        """`variances`, with the others' mean standing in for that of a constant column."""
        varies = self.variances > 0
        return np.where(
            varies, self.variances, self.variances[varies].mean() if varies.any() else 1
        )

    @cached_property
    def centre(self) -> np.ndarray:
        sample, weights = self._sample
        return sample[0] + np.average(sample - sample[0], axis=0, weights=weights)

    @cached_property
    def n_distinct(self) -> int:
        """Of the rows in the sample."""
        return len({row.tobytes() for row in self._sample[0] + 0.0})

    def whole(self, structure: Structure, floor: np.ndarray | None) -> Gaussians:
        """One Gaussian for all rows, with the fit's own floor or else one that any fit can use."""
        structure = structure.free
        key = structure, None if floor is None else floor.tobytes()
        if key not in self._wholes:
            family = Gaussian(structure).using(
                floor=1e-6 * self.spreads if floor is None else floor
            )
            model = Mixture(family)
            start = model.assemble(
                np.ones(1), self.centre[None], structure.from_variances(self.spreads, 1)
            )
            # Whether a direction is flat must be judged on all rows: a few may vary in it.
            rows = MemoryRows(*self._sample) if floor is None else self.data.bare()
            self._wholes[key] = model.maximize(rows.total(model.expect, start), start).components
        return self._wholes[key]

    @cached_property
    def _triangle(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The columns that vary, their QR factor, and which are combinations of earlier ones."""
        varies = np.flatnonzero(self.variances)
        standard = ((self.sample - self.centre) / np.sqrt(self.spreads))[:, varies]
        triangle = np.asarray(np.linalg.qr(standard, mode="r"))
        left = np.abs(triangle.diagonal()) < 1e-4 * np.sqrt(len(standard))
        return varies, triangle, np.flatnonzero(left & (len(standard) > len(varies) + 1))

    def redundant(self, dependent: bool) -> np.ndarray:
        """Which columns are constant, or if `dependent`, combinations of earlier ones."""
        marked = self.variances == 0
        if dependent:
            varies, _, left = self._triangle
            marked[varies[left]] = True
        return marked

    def describe_redundant(self, dependent: bool) -> list[str]:
        """The constant columns, and the first combination."""
        names, constant, notes = self.data.names, np.flatnonzero(self.variances == 0), []
        if len(constant):
            listed = ", ".join(name_column(names, j) for j in constant[:10])
            more = f" and {len(constant) - 10} more" if len(constant) > 10 else ""
            notes.append(f"X is constant in {listed}{more}")
        if dependent and len(self._triangle[2]):
            varies, triangle, (j, *_) = self._triangle
            others = varies[:j][np.abs(np.linalg.solve(triangle[:j, :j], triangle[:j, j])) > 1e-4]
            notes.append(
                f"In X, {name_column(names, varies[j])} is a linear combination of "
                f"{', '.join(name_column(names, other) for other in others)}"
            )
        return notes

    def is_scarce(self, structure: Structure, n_components: int) -> bool:
        """Whether the rows are too few for every covariance matrix to have full rank."""
        d = int(np.count_nonzero(self.variances))
        needed = n_components + d * (1 if structure.shared else n_components)
        return structure.matrices and self.n_observations < needed

    def floor(self, structure: Structure, n_components: int) -> np.ndarray:
        sample, variances = self._sample[0], self.variances
        floor = variance_floor(sample, variances, structure.matrices, self.data.eps)
        if self.is_scarce(structure, n_components):
            floor = np.maximum(floor, scarcity_floor(sample, variances, n_components))
        return structure.fit_floor(floor, variances > 0)

    def has_heavy_ties(self) -> bool:
        """Whether a third of the rows share one value in some column that varies."""
        ordered = np.sort(self._sample[0][:, self.variances > 0], axis=0)
        span = max(len(ordered) // 3, 2)
        return bool((ordered[span:] == ordered[:-span]).any())

    def tie_floor(self, structure: Structure) -> np.ndarray:
        floor = rounding_floor(self._sample[0], self.variances)
        return structure.fit_floor(floor, self.variances > 0)

    def has_spikes(self, weights: np.ndarray, variances: np.ndarray | None) -> bool:
        """Whether components are so narrow that they gain from how values were rounded.

        Over a grid of step h, a normal density sums to about 1 + 2 exp(-2π² variance / h²) times
        what it should.
        """
        if variances is None or variances.shape[1] != self.data.n_columns:
            return False
        steps = self._steps
        narrow = (variances < steps**2 / 4) & (variances < self.variances / 2)
        if not narrow.any():
            return False
        gains = 2 * np.exp(-2 * np.pi**2 * variances / steps**2) * weights[: len(variances), None]
        return bool((narrow & (gains * self.n_observations > 2)).any())

    @cached_property
    def _steps(self) -> np.ndarray:
        """Where values are much tied, the usual gap, since logarithms of a grid are uneven."""
        sample = self._sample[0]
        steps = grid_steps(sample)
        for j, column in enumerate(sample.T):
            if 2 < len(values := np.unique(column)) < len(column) / 16:
                steps[j] = np.quantile(np.diff(values), 0.5, method="lower")
        return steps

    def _exact_variances(self, origin: np.ndarray) -> np.ndarray:
        """A column that is constant in the sample may still vary in a few rows."""
        family = Gaussian(DIAGONAL)
        # So narrow that no executor trusts it to float32, where small offsets would vanish.
        whole = family.components(origin[None].copy(), np.full((1, len(origin)), NARROW))
        data = self.data.bare()
        stats = data.total(Mixture(family).expect, MixtureParams(np.ones(1), whole))
        count, first, second = stats.arrays
        variances = np.maximum(second[0] / count - (first[0] / count) ** 2, 0)
        if isinstance(data, MemoryRows) and data.gaps:
            # Each gap has added that much, even to a constant column.
            variances[variances <= 2 * NARROW] = 0
        self._check_spread(np.sqrt(variances))
        return variances

    def _check_spread(self, spreads: np.ndarray) -> None:
        bad = (spreads > MAX_SPREAD) | ((spreads > 0) & (spreads < MIN_SPREAD))
        if bad.any():
            j = int(np.argmax(bad))
            raise ValueError(
                f"The values in {name_column(self.data.names, j)} differ by {spreads[j]:.0e}. "
                f"Rescale it to between {MIN_SPREAD:.0e} and {MAX_SPREAD:.0e}."
            )
