"""One pass over the data at fixed parameters: what all kinds of component share."""

from typing import Any, NamedTuple

import numpy as np
import torch
from triton import OutOfResources, cdiv, next_power_of_2

from emcore.execute.gpu import softmax

WORKSPACE_BYTES = 1 << 30
#: Bounds the rounding error of float32 running sums.
MAX_CHUNK_ROWS = 1 << 21
#: Every block of rows divides it.
ROW_UNIT = 256
#: Enough programs to fill a large GPU.
PROGRAMS = 264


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
    were to be kept, and `rows` the lines that `softmax` describes.
    """

    #: Lines of the workspace: components, with any padding.
    n_lines: int
    offset: float
    #: What rounding took from each component's constant. It would not average out over rows.
    slack: np.ndarray

    def __init__(self, mixture: Mixture, dtype: torch.dtype) -> None:
        self.mixture = mixture
        self.dtype = dtype
        self.K, self.d = mixture.means.shape
        self.sums: torch.Tensor | None = None

    def start(self, n_rows: int, room: int, hard: bool, keep: bool, scratch: int = 0) -> int:
        """Returns the length of chunks that fit in `room` bytes, with `scratch` more a row."""
        self.hard, self.keep = hard, keep
        row_bytes = (self.n_lines + 3) * self.dtype.itemsize + scratch
        longest = min(MAX_CHUNK_ROWS, max(ROW_UNIT, min(room, WORKSPACE_BYTES) // row_bytes))
        self.pitch = cdiv(cdiv(n_rows, cdiv(n_rows, longest)), ROW_UNIT) * ROW_UNIT
        like = self.mixture.means
        space = like.new_empty((self.n_lines + 3, self.pitch), dtype=self.dtype)
        self.rows, self.logs = space[:3], space[3:]
        self.likelihood = like.new_zeros(self.pitch // 16)
        return self.pitch

    def densities(self, x: torch.Tensor, weights: torch.Tensor | None) -> None:
        raise NotImplementedError

    def moments(self, x: torch.Tensor, weights: torch.Tensor | None) -> None:
        raise NotImplementedError

    def statistics(self) -> tuple[torch.Tensor, ...]:
        """Counts, and first and second moments about the means."""
        raise NotImplementedError

    def _log_sum_exp(self, n: int, weights: torch.Tensor | None) -> None:
        """From `logs`, which must be written up to a whole ROW_UNIT."""
        softmax.log_sum_exp[(cdiv(n, ROW_UNIT),)](
            self.logs, n, self.K, weights, self.rows, self.pitch, self.likelihood,
            HARD=self.hard, BN=ROW_UNIT, BK=8,
        )  # fmt: skip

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


def padded(values: torch.Tensor, *shape: int, fill: float = 0.0) -> torch.Tensor:
    if values.shape == shape:
        return values.contiguous()
    result = values.new_full(shape, fill)
    result[tuple(slice(size) for size in values.shape)] = values
    return result


def block_size(size: int, largest: int) -> int:
    """Matrix products need at least 16."""
    return max(16, min(largest, next_power_of_2(size)))


def source(x: torch.Tensor) -> tuple[Any, ...]:
    return x, len(x), *x.stride()
