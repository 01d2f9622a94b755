"""The pass that serves any components, however far apart."""

from math import log, pi, sqrt

import torch
from triton import cdiv

from emcore.execute.gpu import centred
from emcore.execute.gpu.passes import (
    PROGRAMS,
    ROW_UNIT,
    Mixture,
    Pass,
    Tiling,
    block_size,
    padded,
    source,
)

# Tuned on an H100.
READING, SUMMING = Tiling(128, 1, 4, 1), Tiling(32, 1, 1, 3)


class Centred(Pass):
    """Any components, each about its own mean."""

    def __init__(self, mixture: Mixture, dtype: torch.dtype, matrices: bool) -> None:
        super().__init__(mixture, dtype)
        weights, means, factors = mixture
        K, d = self.K, self.d
        self.n_lines, self.matrices = K, matrices
        self.block = block_size(d, 32)
        self.width = width = cdiv(d, self.block) * self.block
        self.shape = {"D": d, "WIDTH": width, "MATRICES": matrices, "BD": self.block}

        rounded = means.to(dtype)
        self.means = padded(torch.stack([rounded, (means - rounded).to(dtype)], 1), K, 2, width)
        factors = (factors * sqrt(0.5)).to(dtype)
        if matrices:
            factors = factors.reshape(-1, d, d)
            diagonals = factors.diagonal(0, 1, 2)
            self.factors = padded(factors.mT, len(factors), width, width).expand(K, -1, -1)
        else:
            diagonals = factors.reshape(K, -1).expand(K, d)
            self.factors = padded(diagonals, K, width)
        scales = diagonals.double().log().sum(1) - 0.5 * d * log(pi)
        constants = (weights.log() + scales).cpu()
        self.offset = constants.max().item()
        constants -= self.offset
        self.slack = (constants - constants.to(dtype)).nan_to_num(0).numpy()
        self.constants = constants.to(means.device, dtype)

    def densities(self, x: torch.Tensor, weights: torch.Tensor | None) -> None:
        blocks = cdiv(len(x), ROW_UNIT) * ROW_UNIT // READING.rows
        READING.launch(
            centred.densities, (blocks, min(self.K, cdiv(4 * PROGRAMS, blocks))),
            *source(x), self.means, self.factors, self.factors.stride(0), self.constants, self.K,
            self.logs, self.pitch, **self.shape,
        )  # fmt: skip
        self._log_sum_exp(len(x), weights)

    def moments(self, x: torch.Tensor, weights: torch.Tensor | None) -> None:
        tasks = self.K * (self.width // self.block) ** (2 if self.matrices else 1)
        lines = 2 + (self.width if self.matrices else 1)
        programs = PROGRAMS * 32 // SUMMING.warps
        sums = self._sums(tasks, programs, SUMMING.rows, self.K, lines, self.width)
        SUMMING.launch(
            centred.moments, (tasks, len(sums)),
            *source(x), self.means, self.K, self.logs, self.rows, self.pitch, sums,
            HARD=self.hard, **self.shape,
        )  # fmt: skip

    def statistics(self) -> tuple[torch.Tensor, ...]:
        total, d, ndim = self._total(), self.d, self.mixture.factors.ndim
        if self.matrices:
            second = total[:, 2 : 2 + d, :d].tril()
            second = second + second.tril(-1).mT
            second = second if ndim == 3 else second.sum(0)
        else:
            second = total[:, 2, :d] if ndim == 2 else total[:, 2, :d].sum(1)
        return total[:, 0, 0], total[:, 1, :d], second
