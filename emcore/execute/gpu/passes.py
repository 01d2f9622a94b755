"""One pass over the data at fixed parameters: the kernels' arguments, launches and results."""

from collections.abc import Iterator
from math import log, pi, sqrt
from typing import Any, NamedTuple

import numpy as np
import torch
from triton import OutOfResources, cdiv, next_power_of_2

from emcore.execute.gpu import centred, expanded, softmax
from emcore.families.gaussian import Gaussians

WORKSPACE_BYTES = 1 << 30
#: Bounds the rounding error of float32 running sums.
MAX_CHUNK_ROWS = 1 << 21
#: Every block of rows divides it.
ROW_UNIT = 256
#: Enough programs to fill a large GPU.
PROGRAMS = 264

# Expanding the square loses about `reach` roundings, where reach is a component's squared
# distance from the centre in its own standard deviations. By the bytes of the arithmetic and
# of the data, these keep the loss near 1e-4 for float32 data and 1e-11 for float64.
MAX_REACH = {(4, 4): 1e3, (8, 4): 1e10, (8, 8): 1e5}


class Tiling(NamedTuple):
    rows: int
    components: int
    warps: int
    stages: int

    def launch(self, kernel: Any, grid: tuple[int, ...], *args: Any, **constants: Any) -> None:
        """With a shorter pipeline where the GPU's shared memory cannot hold this one."""
        for stages in range(self.stages, 0, -1):
            try:
                kernel[grid](
                    *args, **constants, BN=self.rows, num_warps=self.warps, num_stages=stages
                )
                return
            except OutOfResources:
                if stages == 1:
                    raise


class Mixture(NamedTuple):
    """Parameters on the device, in float64."""

    weights: torch.Tensor
    means: torch.Tensor
    factors: torch.Tensor


class Pass:
    """Call `start`, then `densities` and perhaps `moments` for each chunk, then read the results.

    Log-densities leave out `offset`, as on the CPU. After `densities`, `logs` holds them, if they
    were to be kept, and `rows` the three lines that `softmax` describes.
    """

    #: Lines of the workspace: components, with any padding.
    n_lines: int

    def __init__(self, mixture: Mixture, dtype: torch.dtype) -> None:
        self.mixture = mixture
        self.dtype = dtype
        self.K, self.d = mixture.means.shape
        self.sums: torch.Tensor | None = None

    def start(self, n_rows: int, room: int, hard: bool, keep: bool) -> int:
        """Allocates for chunks within `room` bytes, and returns their length."""
        self.hard, self.keep = hard, keep
        row_bytes = (self.n_lines + 3) * self.dtype.itemsize + self.scratch_bytes()
        longest = min(MAX_CHUNK_ROWS, max(ROW_UNIT, min(room, WORKSPACE_BYTES) // row_bytes))
        self.pitch = cdiv(cdiv(n_rows, cdiv(n_rows, longest)), ROW_UNIT) * ROW_UNIT
        like = self.mixture.means
        space = like.new_empty((self.n_lines + 3, self.pitch), dtype=self.dtype)
        self.rows, self.logs = space[:3], space[3:]
        self.likelihood = like.new_zeros(self.pitch // 16)
        return self.pitch

    def scratch_bytes(self) -> int:
        """What else it allocates for each row of a chunk."""
        return 0

    def densities(self, x: torch.Tensor, weights: torch.Tensor | None) -> None:
        raise NotImplementedError

    def moments(self, x: torch.Tensor, weights: torch.Tensor | None) -> None:
        raise NotImplementedError

    def statistics(self) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        """Counts, and first and second moments about the means."""
        raise NotImplementedError

    def _round(self, constants: torch.Tensor) -> torch.Tensor:
        """The constants in the arithmetic's precision. Sets `offset` and `slack`."""
        self.offset = constants.max()
        constants = constants - self.offset
        rounded = constants.to(self.dtype)
        self.slack = (constants - rounded).nan_to_num(0)
        return rounded

    def _sums(self, tasks: int, programs: int, block_rows: int, *shape: int) -> torch.Tensor:
        """Float64 sums for each of the parts into which the rows are dealt."""
        if self.sums is None:
            parts = max(1, min(programs // tasks, self.pitch // block_rows))
            # However many the tasks, no float32 sum grows long.
            parts = max(parts, self.pitch // (512 * block_rows))
            self.sums = self.mixture.means.new_zeros((parts, *shape))
        return self.sums

    def _total(self) -> torch.Tensor:
        assert self.sums is not None
        return self.sums.sum(0)


def _padded(values: torch.Tensor, *shape: int, fill: float = 0.0) -> torch.Tensor:
    if values.shape == shape:
        return values.contiguous()
    result = values.new_full(shape, fill)
    result[tuple(slice(size) for size in values.shape)] = values
    return result


def _block(size: int, largest: int) -> int:
    """Matrix products need at least 16."""
    return max(16, min(largest, next_power_of_2(size)))


def _source(x: torch.Tensor) -> tuple[Any, ...]:
    return x, len(x), *x.stride()


class Frame:
    """Diagonal or spherical components, seen from their common centre in units of their spread."""

    def __init__(self, mixture: Mixture) -> None:
        weights, means, factors = mixture
        self.by_column = factors.ndim == 2
        precisions = factors.square().reshape(len(means), -1)
        shares = (weights / weights.sum())[:, None]
        variances = precisions.reciprocal()
        centre = (shares * means).sum(0)
        spread = (shares * ((means - centre).square() + variances)).sum(0)
        # A power of two, so that scaling is exact.
        self.unit = (0.5 * (spread if self.by_column else spread.mean()).log2()).round().exp2()
        # Rounded to float32, where that moves it little, so that both precisions can hold it.
        rounded = centre.float().double()
        self.centre = torch.where((rounded - centre).abs() < 1e3 * self.unit, rounded, centre)
        self.means = (means - self.centre) / self.unit
        self.precisions = precisions * self.unit.square()
        self.linear = self.means * self.precisions
        self.distances = (self.means * self.linear).sum(1)
        # float16's smallest step is coarse for a component much narrower than the unit.
        reach = (self.distances + 0.1 * self.precisions.amax(1)).max()
        ordinary = (self.centre == rounded).all() & (self.unit.log2().abs().max() < 100)
        self.reach, self.fits_float32 = torch.stack([reach, ordinary]).tolist()


class Expanded(Pass):
    """Diagonal or spherical components near one centre."""

    def __init__(self, mixture: Mixture, dtype: torch.dtype, frame: Frame) -> None:
        super().__init__(mixture, dtype)
        self.frame = frame
        split, by_column = dtype == torch.float32, frame.by_column
        self.block = _block(
            self.d, 128 if split and not by_column and self.d <= 128 else 64 if split else 32
        )
        self.width = cdiv(self.d, self.block) * self.block
        self.reading, self.summing = (
            tiling._replace(components=_block(self.K, tiling.components))
            for tiling in EXPANDED_TILINGS[dtype.itemsize]
        )
        unit = max(self.reading.components, self.summing.components)
        self.n_lines = lines = cdiv(self.K, unit) * unit
        self.shape = {
            "D": self.d,
            "WIDTH": self.width,
            "BY_COLUMN": by_column,
            "SPLIT": split,
            "BD": self.block,
        }

        quadratic = -0.5 * frame.precisions
        orders = torch.stack([frame.linear, quadratic], 1) if by_column else frame.linear[:, None]
        self.coefficients = _padded(orders, lines, orders.shape[1], self.width)
        if split:
            high = self.coefficients.half()
            self.coefficients = torch.stack([high, (self.coefficients - high).half()])
        logs = mixture.factors.log()
        scales = (logs.sum(1) if by_column else logs * self.d) - 0.5 * self.d * log(2 * pi)
        constants = self._round(mixture.weights.log() + scales - 0.5 * frame.distances)
        self.constants = _padded(constants, lines, fill=-np.inf)
        if not by_column:
            self.constants = torch.cat([self.constants, _padded(quadratic[:, 0], lines).to(dtype)])
        scale = frame.unit.reciprocal().expand(self.d)
        self.origin = _padded(torch.stack([frame.centre, scale]), 2, self.width).to(dtype)

    def densities(self, x: torch.Tensor, weights: torch.Tensor | None) -> None:
        self.reading.launch(
            expanded.densities, (cdiv(len(x), self.reading.rows),),
            *_source(x), self.origin, self.coefficients, self.constants, self.n_lines, weights,
            self.logs, self.rows, self.pitch, self.likelihood,
            HARD=self.hard, KEEP=self.keep, BK=self.reading.components,
            **self.shape,
        )  # fmt: skip

    def moments(self, x: torch.Tensor, weights: torch.Tensor | None) -> None:
        blocks = self.width // self.block
        tasks = self.n_lines // self.summing.components * blocks
        line = self.width + (self.width if self.frame.by_column else blocks) + blocks
        sums = self._sums(tasks, PROGRAMS, self.summing.rows, self.n_lines, line)
        self.summing.launch(
            expanded.moments, (tasks, len(sums)),
            *_source(x), self.origin, self.n_lines, self.logs, self.rows, self.pitch, sums,
            HARD=self.hard, BK=self.summing.components, **self.shape,
        )  # fmt: skip

    def statistics(self) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        frame, total, width = self.frame, self._total()[: self.K], self.width
        counts, raw = total[:, -1], total[:, : self.d]
        first = raw - counts[:, None] * frame.means
        # Σ r (u - m)² = Σ r u² - m (Σ r u + Σ r (u - m))
        excess = frame.means * (raw + first)
        if frame.by_column:
            second = total[:, width : width + self.d] - excess
        else:
            second = total[:, width : width + width // self.block].sum(1) - excess.sum(1)
        return counts, first * frame.unit, second * frame.unit.square()


class Whitened(Expanded):
    """Tied components: spherical ones after one whitening, and one scatter about the centre."""

    def __init__(
        self, mixture: Mixture, dtype: torch.dtype, frame: Frame, factor: torch.Tensor,
        centre: torch.Tensor,
    ) -> None:  # fmt: skip
        super().__init__(mixture, dtype, frame)
        self.factor, self.centre = factor, centre
        self.offset = self.offset + factor.diagonal().log().sum()
        self.scatter = torch.zeros_like(factor)

    def scratch_bytes(self) -> int:
        return 32 * self.d

    def densities(self, x: torch.Tensor, weights: torch.Tensor | None) -> None:
        # In float64, which torch never hands to TF32 whatever its settings.
        self.whitened = (x - self.centre) @ self.factor
        self.rounded = self.whitened.to(self.dtype)
        super().densities(self.rounded, weights)

    def moments(self, x: torch.Tensor, weights: torch.Tensor | None) -> None:
        z = self.whitened
        super().moments(self.rounded, weights)
        self.scatter += (z if weights is None else z * weights[:, None]).T @ z

    def statistics(self) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        counts, first, _ = super().statistics()
        means = self.mixture.means
        second = self.scatter - first.T @ means - means.T @ (first + counts[:, None] * means)
        identity = torch.eye(self.d, dtype=first.dtype, device=first.device)
        inverse = torch.linalg.solve_triangular(self.factor, identity, upper=True)
        second = inverse.T @ second @ inverse
        return counts, first @ inverse, 0.5 * (second + second.T)


class Centred(Pass):
    """Any components, each about its own mean."""

    def __init__(self, mixture: Mixture, dtype: torch.dtype, matrices: bool) -> None:
        super().__init__(mixture, dtype)
        weights, means, factors = mixture
        K, d = self.K, self.d
        self.n_lines, self.matrices = K, matrices
        self.block = _block(d, 32)
        self.width = width = cdiv(d, self.block) * self.block
        self.reading, self.summing = CENTRED_TILINGS[dtype.itemsize]
        self.shape = {"D": d, "WIDTH": width, "MATRICES": matrices, "BD": self.block}

        rounded = means.to(dtype)
        self.means = _padded(torch.stack([rounded, (means - rounded).to(dtype)], 1), K, 2, width)
        factors = (factors * sqrt(0.5)).to(dtype)
        if matrices:
            factors = factors.reshape(-1, d, d)
            diagonals = factors.diagonal(0, 1, 2)
            self.factors = _padded(factors.mT, len(factors), width, width).expand(K, -1, -1)
        else:
            diagonals = factors.reshape(K, -1).expand(K, d)
            self.factors = _padded(diagonals, K, width)
        scales = diagonals.double().log().sum(1) - 0.5 * d * log(pi)
        self.constants = self._round(weights.log() + scales)

    def densities(self, x: torch.Tensor, weights: torch.Tensor | None) -> None:
        # The softmax reads whole units of rows, so all of the last one is written.
        units = cdiv(len(x), ROW_UNIT)
        blocks = units * ROW_UNIT // self.reading.rows
        self.reading.launch(
            centred.densities, (blocks, min(self.K, cdiv(4 * PROGRAMS, blocks))),
            *_source(x), self.means, self.factors, self.factors.stride(0), self.constants, self.K,
            self.logs, self.pitch, **self.shape,
        )  # fmt: skip
        softmax.log_sum_exp[(units,)](
            self.logs, len(x), self.K, weights, self.rows, self.pitch, self.likelihood,
            HARD=self.hard, BN=ROW_UNIT, BK=8,
        )  # fmt: skip

    def moments(self, x: torch.Tensor, weights: torch.Tensor | None) -> None:
        tasks = self.K * (self.width // self.block) ** (2 if self.matrices else 1)
        lines = 2 + (self.width if self.matrices else 1)
        programs = PROGRAMS * 32 // self.summing.warps
        sums = self._sums(tasks, programs, self.summing.rows, self.K, lines, self.width)
        self.summing.launch(
            centred.moments, (tasks, len(sums)),
            *_source(x), self.means, self.K, self.logs, self.rows, self.pitch, sums,
            HARD=self.hard, **self.shape,
        )  # fmt: skip

    def statistics(self) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        total, d, ndim = self._total(), self.d, self.mixture.factors.ndim
        if self.matrices:
            second = total[:, 2 : 2 + d, :d].tril()
            second = second + second.tril(-1).mT
            second = second if ndim == 3 else second.sum(0)
        else:
            second = total[:, 2, :d] if ndim == 2 else total[:, 2, :d].sum(1)
        return total[:, 0, 0], total[:, 1, :d], second


#: For the densities and for the moments, by the bytes of the arithmetic. Tuned on an H100.
EXPANDED_TILINGS = {
    4: (Tiling(64, 64, 4, 2), Tiling(32, 128, 8, 3)),
    8: (Tiling(128, 32, 4, 2), Tiling(32, 64, 4, 2)),
}
CENTRED_TILINGS = {
    4: (Tiling(128, 1, 4, 1), Tiling(32, 1, 1, 3)),
    8: (Tiling(128, 1, 4, 1), Tiling(32, 1, 1, 3)),
}


def passes(
    weights: np.ndarray, components: Gaussians, device: torch.device, itemsize: int, single: bool
) -> Iterator[Pass]:
    """The passes that are accurate enough for data of `itemsize`, the fastest first.

    A later one serves if the one before overflows. `single` allows float32 arithmetic.
    """
    arrays = (weights, components.means, components.factors)
    flat = torch.from_numpy(np.concatenate(arrays, axis=None)).to(device)
    pieces = flat.split([array.size for array in arrays])
    mixture = Mixture(*(piece.view(a.shape) for piece, a in zip(pieces, arrays, strict=True)))
    structure = components.structure
    dtypes = [torch.float32, torch.float64] if single else [torch.float64]

    if structure.shared or not structure.matrices:
        round_ones = mixture
        if structure.shared:
            centre = mixture.weights @ mixture.means / mixture.weights.sum()
            means = (mixture.means - centre) @ mixture.factors
            round_ones = Mixture(mixture.weights, means, torch.ones_like(mixture.weights))
        frame = Frame(round_ones)
        for dtype in dtypes:
            fits = dtype == torch.float64 or frame.fits_float32
            if fits and frame.reach <= MAX_REACH[dtype.itemsize, itemsize]:
                if structure.shared:
                    yield Whitened(round_ones, dtype, frame, mixture.factors, centre)
                else:
                    yield Expanded(mixture, dtype, frame)
    for dtype in dtypes:
        if dtype == torch.float64 or components.fits_float32():
            yield Centred(mixture, dtype, structure.matrices)
