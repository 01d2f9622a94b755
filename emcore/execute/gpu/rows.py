"""Rows on a GPU, or streamed through one."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from math import isfinite
from typing import Any

import numpy as np
import torch
import triton

from emcore.em.stats import Stats
from emcore.execute.gpu.choice import passes
from emcore.execute.gpu.passes import Pass
from emcore.execute.rows import CHUNK_ROWS, Output, Rows, check_finite
from emcore.families.gaussians import Gaussians

#: Host data stays on the device if it takes no more than this share of the free memory.
RESIDENT_SHARE = 0.6
STAGE_BYTES = 1 << 26
# Lighter rows than this, relative to the heaviest, would lose digits in float16 halves.
MIN_FLOAT32_WEIGHT = 1e-4

#: A tensor or a NumPy array.
Values = Any


def find_device(name: str) -> torch.device:
    if triton.knobs.runtime.interpret:
        # Triton's interpreter runs the same kernels on host memory.
        return torch.device("cpu")
    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    device = torch.device(name)
    if (device.index or 0) >= count:
        raise ValueError(
            f"device={name!r} was asked for, but torch {torch.__version__} finds {count} CUDA "
            "GPUs. Leave device at None to use the CPU."
        )
    return device if device.index is not None else torch.device("cuda", torch.cuda.current_device())


def as_tensor(X: Any) -> torch.Tensor:
    """A tensor or other DLPack array, without a copy."""
    return X.detach() if isinstance(X, torch.Tensor) else torch.from_dlpack(X)


def to_host(values: torch.Tensor) -> np.ndarray:
    return (values.float() if values.dtype == torch.bfloat16 else values).cpu().numpy()


class DeviceRows(Rows):
    """`values` is a tensor on `device`, or a host array that is moved there or streamed."""

    def __init__(
        self,
        values: Values,
        weights: np.ndarray | None,
        names: Sequence[object] | None,
        device: torch.device,
        tensors_out: bool = False,
    ) -> None:
        if isinstance(values, torch.Tensor):
            single = values.is_floating_point() and values.itemsize <= 4
        else:
            single = values.dtype == np.float32
        super().__init__(values.shape, single, weights, names)
        self.values = values
        self.device = device
        self.tensors_out = tensors_out
        self._single = single and (
            weights is None
            or weights.min(where=weights > 0, initial=np.inf)
            > MIN_FLOAT32_WEIGHT * self.weight_scale
        )
        self._weights: Values = None if weights is None else weights / self.weight_scale
        self._room = 0

    def total(self, expect: Callable[[Any, Any], Stats], params: Any) -> Stats:
        self._settle()
        return expect(params, self)

    def accumulate(
        self,
        weights: np.ndarray,
        components: Gaussians,
        hard: bool = False,
        moments: bool = True,
        seed: int | None = None,
    ) -> Stats:
        if seed is not None:
            raise ValueError("algorithm='stochastic' needs device='cpu'.")
        with self._on_device():
            for work in self._passes(weights, components):
                for _, x, w in self._chunks(work.start(self.n_rows, self._room, hard, not hard)):
                    work.densities(x, w)
                    work.moments(x, w)
                parts = work.statistics()
                flat = torch.cat([part.flatten() for part in (work.likelihood.sum(), *parts)])
                result = flat.cpu().numpy()
                # The sum is finite only if all its terms are.
                if isfinite(result.sum()):
                    result *= self.weight_scale
                    pieces = np.split(result[1:], np.cumsum([p.numel() for p in parts[:-1]]))
                    arrays = tuple(a.reshape(p.shape) for a, p in zip(pieces, parts, strict=True))
                    total = result[0] + work.offset * self.total_weight + arrays[0] @ work.slack
                    return Stats(float(total), self.total_weight, arrays if moments else arrays[:1])
        self._refuse()

    def evaluate(self, weights: np.ndarray, components: Gaussians, what: Output) -> np.ndarray:
        return self._evaluate(weights, components, what, "cpu").numpy()

    def answer(self, weights: np.ndarray, components: Gaussians, what: Output) -> Any:
        if self.tensors_out:
            return self._evaluate(weights, components, what, self.device)
        return self.evaluate(weights, components, what)

    def _evaluate(
        self, weights: np.ndarray, components: Gaussians, what: Output, home: Any
    ) -> torch.Tensor:
        wide = what in ("posterior", "log_joint")
        real = torch.float32 if self.dtype == np.float32 else torch.float64
        with self._on_device():
            out = torch.empty(
                (self.n_rows, len(weights)) if wide else (self.n_rows,),
                dtype=torch.int64 if what == "labels" else real,
                device=home,
            )
            for work in self._passes(weights, components):
                length = work.start(self.n_rows, self._room, what == "labels", wide)
                for start, x, _ in self._chunks(length):
                    work.densities(x, None)
                    out[start : start + len(x)] = _output(work, len(x), what)
                if isfinite(work.likelihood.sum().item()):
                    return out
        self._refuse()

    def take(self, rows: np.ndarray) -> np.ndarray:
        values = self._select(rows)
        values = to_host(values) if isinstance(values, torch.Tensor) else values
        if not np.isfinite(values).all():
            self._refuse()
        return values.astype(np.float64, copy=False)

    def subset(self, rows: np.ndarray | slice, weights: np.ndarray | None) -> "DeviceRows":
        part = DeviceRows(self._select(rows), weights, self.names, self.device)
        part.whole, part.dtype, part._single = self, self.dtype, part._single and self._single
        part._settle()
        return part

    def _select(self, rows: np.ndarray | slice) -> Values:
        if isinstance(self.values, np.ndarray) or isinstance(rows, slice):
            return self.values[rows]
        return self.values[torch.from_numpy(rows).to(self.device)]

    def _on_device(self) -> AbstractContextManager[Any]:
        return torch.cuda.device(self.device) if self.device.type == "cuda" else nullcontext()

    def _free_bytes(self) -> int:
        if self.device.type != "cuda":
            return 1 << 32
        cached = torch.cuda.memory_reserved(self.device) - torch.cuda.memory_allocated(self.device)
        return torch.cuda.mem_get_info(self.device)[0] + cached

    def _passes(self, weights: np.ndarray, components: Gaussians) -> Iterator[Pass]:
        # Asked once: the length of chunks, and with it the rounding, then stays the same.
        self._room = self._room or self._free_bytes() // 8
        return passes(weights, components, self.device, self.dtype.itemsize, self._single)

    def _settle(self) -> None:
        """Before repeated passes, move the rows to the device if they fit."""
        if self._room:
            return
        if isinstance(self.values, np.ndarray):
            dtype = _staged_dtype(self.values)
            if self.values.size * dtype.itemsize <= RESIDENT_SHARE * self._free_bytes():
                moved = torch.empty(self.values.shape, dtype=dtype, device=self.device)
                with self._on_device():
                    for start, x, _ in self._chunks(self.n_rows):
                        moved[start : start + len(x)] = x
                self.values = moved
        if isinstance(self.values, torch.Tensor) and isinstance(self._weights, np.ndarray):
            self._weights = torch.from_numpy(self._weights).to(self.device)

    def _chunks(self, length: int) -> Iterator[tuple[int, torch.Tensor, torch.Tensor | None]]:
        if isinstance(self.values, np.ndarray):
            length = min(length, max(1, STAGE_BYTES // (8 * self.n_columns)))
        queued: deque[Any] = deque()
        for start in range(0, self.n_rows, length):
            rows = slice(start, start + length)
            weights = None if self._weights is None else self._staged(self._weights[rows])
            yield start, self._staged(self.values[rows]), weights
            if self.device.type == "cuda" and length < self.n_rows:
                # Stay two chunks ahead of the device: enough to overlap the copies with the
                # kernels, while pinned memory stays small and a Ctrl-C is seen.
                queued.append(torch.cuda.current_stream().record_event())
                if len(queued) > 2:
                    queued.popleft().synchronize()

    def _staged(self, values: Values) -> torch.Tensor:
        if isinstance(values, torch.Tensor):
            return values
        pinned = self.device.type == "cuda"
        stage = torch.empty(values.shape, dtype=_staged_dtype(values), pin_memory=pinned)
        stage.numpy()[:] = values
        return stage.to(self.device, non_blocking=True)

    def check_values(self) -> None:
        step = max(1, 16 * CHUNK_ROWS // self.n_columns)
        for start in range(0, self.n_rows, step):
            chunk = self.values[start : start + step]
            check_finite(
                to_host(chunk) if isinstance(chunk, torch.Tensor) else chunk, self.names, start
            )


def _staged_dtype(values: np.ndarray) -> torch.dtype:
    return torch.float32 if np.can_cast(values.dtype, np.float32) else torch.float64


def _output(work: Pass, n: int, what: Output) -> torch.Tensor:
    top, share, score = work.rows[:, :n]
    logs = work.logs[: work.K, :n]
    if what == "labels":
        return top.long()
    if what == "scores":
        return score + work.offset
    return ((logs - top).exp_().mul_(share) if what == "posterior" else logs + work.offset).T
