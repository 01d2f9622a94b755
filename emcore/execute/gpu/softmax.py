"""Triton: from log-densities to what each row contributes, and back to responsibilities.

For each row, the first kernel of a pass leaves

    TOP:    max_k l_k, or if HARD the k that reaches it
    SHARE:  weight / Σ_k exp(l_k - top), or if HARD the weight
    SCORE:  log p(x), or if HARD max_k l_k

A row with a NaN or an infinity has no finite score. LOGS[k, row] is the workspace.
"""

import triton
import triton.language as tl
from triton.language import constexpr, tensor


@triton.jit
def begin(BN: constexpr, dtype: constexpr, HARD: constexpr) -> tuple[tensor, tensor]:
    """The running `top`, and the running total or label."""
    # A finite start, since -inf less -inf is NaN.
    lowest: constexpr = float("-inf") if HARD else -1e308 if dtype == tl.float64 else -3e38
    return tl.full([BN], lowest, dtype), tl.zeros([BN], dtype)


@triton.jit
def fold(
    logs: tensor, first: tensor, top: tensor, other: tensor, HARD: constexpr
) -> tuple[tensor, tensor]:
    """Take in `logs[row, k]` of the components from `first` on."""
    if HARD:
        best, at = tl.max(tl.where(logs == logs, logs, float("-inf")), axis=1, return_indices=True)
        other = tl.where(best > top, (at + first).to(other.dtype), other)
        top = tl.where(best > top, best, top)
    else:
        best = tl.maximum(top, tl.max(logs, axis=1))
        other = other * tl.exp(top - best) + tl.sum(tl.exp(logs - best[:, None]), axis=1)
        top = best
    return top, other


@triton.jit
def finish(
    top: tensor,
    other: tensor,
    rows: tensor,
    n: tensor,
    WEIGHTS: tensor,
    ROWS: tensor,
    pitch: tensor,
    LIKELIHOOD: tensor,
    HARD: constexpr,
) -> None:
    """ROWS holds TOP, SHARE and SCORE, `pitch` apart. LIKELIHOOD has a sum for each program."""
    live = rows < n
    weight = live.to(top.dtype)
    if WEIGHTS is not None:
        weight = tl.load(WEIGHTS + rows, live, 0).to(top.dtype)
    if HARD:
        score, share, top = top, weight, other
    else:
        score, share = top + tl.log(other), weight / other
    tl.store(ROWS + rows, tl.where(live, top, 0))
    tl.store(ROWS + pitch + rows, tl.where(live, share, 0))
    tl.store(ROWS + 2 * pitch + rows, score)
    total = tl.sum(tl.where(live, score.to(tl.float64) * weight.to(tl.float64), 0))
    slot = LIKELIHOOD + tl.program_id(0)
    tl.store(slot, tl.load(slot) + total)


@triton.jit(do_not_specialize=["n", "K"])
def log_sum_exp(
    LOGS: tensor,
    n: tensor,
    K: tensor,
    WEIGHTS: tensor,
    ROWS: tensor,
    pitch: tensor,
    LIKELIHOOD: tensor,
    HARD: constexpr,
    BN: constexpr,
    BK: constexpr,
) -> None:
    rows = tl.program_id(0) * BN + tl.arange(0, BN)
    top, other = begin(BN, LOGS.dtype.element_ty, HARD)
    for first in range(0, K, BK):
        k = first + tl.arange(0, BK)
        logs = tl.load(LOGS + k[None, :] * pitch + rows[:, None], k[None, :] < K, float("-inf"))
        top, other = fold(logs, first, top, other, HARD)
    finish(top, other, rows, n, WEIGHTS, ROWS, pitch, LIKELIHOOD, HARD)


@triton.jit
def responsibilities(
    LOGS: tensor, ROWS: tensor, pitch: tensor, k: tensor, rows: tensor, HARD: constexpr
) -> tensor:
    """Weighted, and 0 past the last row. `k` and `rows` broadcast against each other."""
    top = tl.load(ROWS + rows)
    share = tl.load(ROWS + pitch + rows)
    if HARD:
        resp = tl.where(top == k.to(top.dtype), share, 0)
    else:
        # Past the last row `top` is arbitrary, and the bound keeps 0 × exp finite.
        resp = tl.exp(tl.minimum(tl.load(LOGS + k * pitch + rows) - top, 0)) * share
    return resp


@triton.jit
def weigh(LOGS: tensor, ROWS: tensor, pitch: tensor, HARD: constexpr, BN: constexpr) -> None:
    """Replace the log-densities by weighted responsibilities."""
    rows = tl.program_id(0) % (pitch // BN) * BN + tl.arange(0, BN)
    k = tl.program_id(0) // (pitch // BN)
    tl.store(LOGS + k * pitch + rows, responsibilities(LOGS, ROWS, pitch, k, rows, HARD))


@triton.jit
def load_rows(
    X: tensor,
    rows: tensor,
    n: tensor,
    j: tensor,
    row_step: tensor,
    column_step: tensor,
    D: constexpr,
) -> tensor:
    """`X[rows, j]`, and 0 outside. `rows` and `j` broadcast against each other."""
    offsets = rows.to(tl.int64) * row_step + j.to(tl.int64) * column_step
    return tl.load(X + offsets, (rows < n) & (j < D), 0)


@triton.jit
def add_to(pointers: tensor, values: tensor) -> None:
    """Add to float64 sums that this program alone owns: no atomics, so results repeat."""
    tl.store(pointers, tl.load(pointers) + values.to(tl.float64))
