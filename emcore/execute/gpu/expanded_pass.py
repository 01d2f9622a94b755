"""The passes for components near one centre, whose E-step is then two matrix products."""

from math import log, pi

import numpy as np
import torch
from triton import cdiv, next_power_of_2

from emcore.execute.gpu import expanded, frame, softmax
from emcore.execute.gpu.passes import PROGRAMS, ROW_UNIT, Mixture, Pass, Tiling, block_size, source

# Tuned on an H100.
READING, SUMMING = Tiling(64, 64, 4, 2), Tiling(32, 128, 8, 3)


class Expansion:
    """Diagonal or spherical components as coefficients of u and u², in both precisions."""

    def __init__(self, mixture: Mixture) -> None:
        self.mixture = mixture
        K, d = mixture.means.shape
        self.by_column = by_column = mixture.factors.ndim == 2
        self.block = block_size(d, 64 if by_column or d > 128 else 128)
        self.width = width = cdiv(d, self.block) * self.block
        unit = block_size(K, SUMMING.components)
        self.n_lines = lines = cdiv(K, unit) * unit
        self.shape = {"D": d, "WIDTH": width, "BY_COLUMN": by_column}

        new = mixture.means.new_empty
        spread, self.frame, notes = new(2 * width), new((2, width)), new((4, lines))
        self.exact = new((lines, width + (width if by_column else 1) + 1))
        self.halves = new(2 * lines * width * (1 + by_column), dtype=torch.float16)
        self.constants = new(2 * lines, dtype=torch.float32)
        frame.measure[(width // 4,)](*mixture, K, spread, **self.shape)
        frame.expand[(lines,)](
            *mixture, K, lines, spread, self.frame, self.exact, self.halves, self.constants, notes,
            SPAN=next_power_of_2(width), **self.shape,
        )  # fmt: skip
        reach, reach_in_float32, self.slack, log_scales = notes.cpu().numpy()[:, :K]
        #: By the bytes of the arithmetic: the largest squared distance of a component from the
        #: centre, in its own standard deviations. About so many roundings are lost.
        self.reach = {8: reach.max(), 4: reach_in_float32.max()}
        self.offset = float(log_scales[0]) - 0.5 * d * log(2 * pi)

    def contract(self, total: torch.Tensor, blocks: int) -> tuple[torch.Tensor, ...]:
        """Moments about the means, from those of u."""
        _, means, factors = self.mixture
        sizes = [len(means), means.numel(), factors.numel()]
        out = means.new_empty(sum(sizes))
        frame.contract[(len(means),)](
            total, means, self.frame, len(means), out,
            SPAN=next_power_of_2(self.width), BLOCKS=blocks, **self.shape,
        )  # fmt: skip
        counts, first, second = out.split(sizes)
        return counts, first.view(means.shape), second.view(factors.shape)


class Split(Pass):
    """In float32, by the fused kernels."""

    def __init__(self, expansion: Expansion) -> None:
        super().__init__(expansion.mixture, torch.float32)
        self.expansion = expansion
        self.n_lines, self.offset, self.slack = expansion.n_lines, expansion.offset, expansion.slack
        self.blocks = expansion.width // expansion.block

    def densities(self, x: torch.Tensor, weights: torch.Tensor | None) -> None:
        form = self.expansion
        READING.launch(
            expanded.densities, (cdiv(len(x), READING.rows),),
            *source(x), form.frame, form.halves, form.constants, self.n_lines, weights,
            self.logs, self.rows, self.pitch, self.likelihood, HARD=self.hard, KEEP=self.keep,
            BK=block_size(self.K, READING.components), BD=form.block, **form.shape,
        )  # fmt: skip

    def moments(self, x: torch.Tensor, weights: torch.Tensor | None) -> None:
        form, components = self.expansion, block_size(self.K, SUMMING.components)
        tasks = self.n_lines // components * self.blocks
        line = form.width + (form.width if form.by_column else self.blocks) + self.blocks
        sums = self._sums(tasks, PROGRAMS, SUMMING.rows, self.n_lines, line)
        SUMMING.launch(
            expanded.moments, (tasks, len(sums)),
            *source(x), form.frame, self.n_lines, self.logs, self.rows, self.pitch, sums,
            HARD=self.hard, BK=components, BD=form.block, **form.shape,
        )  # fmt: skip

    def statistics(self) -> tuple[torch.Tensor, ...]:
        return self.expansion.contract(self._total(), self.blocks)


class Exact(Pass):
    """In float64. The products are torch's, which are twice as fast there as Triton's."""

    def __init__(self, expansion: Expansion) -> None:
        super().__init__(expansion.mixture, torch.float64)
        self.expansion = expansion
        self.n_lines, self.offset = self.K, expansion.offset
        self.slack = np.zeros(self.K)
        self.coefficients = expansion.exact[: self.K]
        self.total = torch.zeros_like(self.coefficients)

    def start(self, n_rows: int, room: int, hard: bool, keep: bool, scratch: int = 0) -> int:
        return super().start(n_rows, room, hard, keep, scratch + 16 * self.total.shape[1])

    def densities(self, x: torch.Tensor, weights: torch.Tensor | None) -> None:
        form, n, d = self.expansion, len(x), self.d
        self.features = self.total.new_zeros((self.pitch, self.total.shape[1]))
        u, width = self.features[:n, :d], form.width
        torch.sub(x, form.frame[0, :d], out=u).mul_(form.frame[1, :d])
        if form.by_column:
            torch.square(u, out=self.features[:n, width : width + d])
        else:
            self.features[:n, width] = u.square().sum(1)
        self.features[:, -1] = 1
        # A weight of 0 gives a constant of -inf, which a product may not carry.
        torch.mm(self.coefficients.clamp_min(-1e300), self.features.T, out=self.logs)
        self._log_sum_exp(n, weights)

    def moments(self, x: torch.Tensor, weights: torch.Tensor | None) -> None:
        softmax.weigh[(self.K * self.pitch // ROW_UNIT,)](
            self.logs, self.rows, self.pitch, HARD=self.hard, BN=ROW_UNIT, num_warps=2
        )
        self.total.addmm_(self.logs[:, : len(x)], self.features[: len(x)])

    def statistics(self) -> tuple[torch.Tensor, ...]:
        return self.expansion.contract(self.total, 1)


class Whitened(Pass):
    """Tied components: a pass for spherical ones after one whitening, and one scatter."""

    def __init__(self, inner: Pass, factor: torch.Tensor, centre: torch.Tensor) -> None:
        super().__init__(inner.mixture, inner.dtype)
        self.inner, self.factor, self.centre = inner, factor, centre
        self.offset, self.slack = inner.offset + factor.diagonal().log().sum().item(), inner.slack
        self.scatter = torch.zeros_like(factor)

    def start(self, n_rows: int, room: int, hard: bool, keep: bool, scratch: int = 0) -> int:
        inner = self.inner
        length = inner.start(n_rows, room, hard, keep, scratch + 32 * self.d)
        self.rows, self.logs, self.likelihood = inner.rows, inner.logs, inner.likelihood
        return length

    def densities(self, x: torch.Tensor, weights: torch.Tensor | None) -> None:
        # In float64, which torch never hands to TF32 whatever its settings.
        self.whitened = (x - self.centre) @ self.factor
        self.rounded = self.whitened.to(self.dtype)
        self.inner.densities(self.rounded, weights)

    def moments(self, x: torch.Tensor, weights: torch.Tensor | None) -> None:
        z = self.whitened
        self.inner.moments(self.rounded, weights)
        self.scatter.addmm_((z if weights is None else z * weights[:, None]).T, z)

    def statistics(self) -> tuple[torch.Tensor, ...]:
        counts, first, _ = self.inner.statistics()
        means = self.mixture.means
        second = self.scatter - first.T @ means - means.T @ (first + counts[:, None] * means)
        identity = torch.eye(self.d, dtype=first.dtype, device=first.device)
        inverse = torch.linalg.solve_triangular(self.factor, identity, upper=True)
        second = inverse.T @ second @ inverse
        return counts, first @ inverse, 0.5 * (second + second.T)
