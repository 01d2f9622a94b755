"""Triton: one component at a time, about its own mean, as on the CPU.

    t = x - m_k,   l_k = constant_k - |t U_k|²,   moments Σ r t and Σ r tᵀt

U_k is upper triangular if MATRICES and otherwise diagonal, and carries the factor 1/√2. float32
products are three TF32 ones, which recover float32's precision.
"""

import triton
import triton.language as tl
from triton.language import constexpr, tensor

from emcore.execute.gpu.softmax import add_to, load_rows, responsibilities


@triton.jit
def product(a: tensor, b: tensor) -> tensor:
    if a.dtype == tl.float64:
        result = tl.dot(a, b, out_dtype=tl.float64)
    else:
        result = tl.dot(a, b, input_precision="tf32x3")
    return result


@triton.jit
def centre(x: tensor, j: tensor, MEAN: tensor, WIDTH: constexpr) -> tensor:
    """MEAN holds the rounded mean and then what rounding left, each padded to WIDTH."""
    t = x.to(MEAN.dtype.element_ty) - tl.load(MEAN + j)
    if t.dtype == tl.float32:
        t -= tl.load(MEAN + WIDTH + j)
    return t


@triton.jit(do_not_specialize=["n", "K"])
def densities(
    X: tensor,
    n: tensor,
    row_step: tensor,
    column_step: tensor,
    MEANS: tensor,
    FACTORS: tensor,
    factor_step: tensor,
    CONSTANTS: tensor,
    K: tensor,
    LOGS: tensor,
    pitch: tensor,
    D: constexpr,
    WIDTH: constexpr,
    MATRICES: constexpr,
    BN: constexpr,
    BD: constexpr,
) -> None:
    """FACTORS[k] is Uᵀ or the diagonal of U, padded with zeros to WIDTH."""
    rows = tl.program_id(0) * BN + tl.arange(0, BN)
    j = tl.arange(0, BD)
    dtype: constexpr = MEANS.dtype.element_ty
    # With one block of columns, this serves every component.
    x = load_rows(X, rows[:, None], n, j[None, :], row_step, column_step, D)
    for k in range(tl.program_id(1), K, tl.num_programs(1)):
        mean = MEANS + k * (2 * WIDTH)
        factor = FACTORS + tl.cast(k, tl.int64) * factor_step
        squares = tl.zeros([BN, BD], dtype)
        for top in range(0, WIDTH, BD):
            z = tl.zeros([BN, BD], dtype)
            for left in range(0 if MATRICES else top, top + BD, BD):
                at = left + j
                if WIDTH > BD:
                    x = load_rows(X, rows[:, None], n, at[None, :], row_step, column_step, D)
                t = centre(x, at[None, :], mean, WIDTH)
                if MATRICES:
                    z += product(t, tl.load(factor + (top + j)[None, :] * WIDTH + at[:, None]))
                else:
                    z = t * tl.load(factor + at)[None, :]
            squares += z * z
        tl.store(LOGS + k * pitch + rows, tl.load(CONSTANTS + k) - tl.sum(squares, axis=1))


@triton.jit(do_not_specialize=["n", "K"])
def moments(
    X: tensor,
    n: tensor,
    row_step: tensor,
    column_step: tensor,
    MEANS: tensor,
    K: tensor,
    LOGS: tensor,
    ROWS: tensor,
    pitch: tensor,
    SUMS: tensor,
    D: constexpr,
    WIDTH: constexpr,
    MATRICES: constexpr,
    HARD: constexpr,
    BN: constexpr,
    BD: constexpr,
) -> None:
    """SUMS[part, k]: lines of WIDTH for the count, first moments, and second (lower blocks)."""
    BLOCKS: constexpr = WIDTH // BD
    ACROSS: constexpr = BLOCKS if MATRICES else 1
    dtype: constexpr = MEANS.dtype.element_ty
    task, part = tl.program_id(0), tl.program_id(1)
    k, down = task // (BLOCKS * ACROSS), task // ACROSS % BLOCKS
    across = task % ACROSS if MATRICES else down
    if across > down:
        return
    i, j = down * BD + tl.arange(0, BD), across * BD + tl.arange(0, BD)
    mean = MEANS + k * (2 * WIDTH)
    counts, first = tl.zeros([BN], dtype), tl.zeros([BN, BD], dtype)
    second = tl.zeros([BD if MATRICES else BN, BD], dtype)
    for start in range(part * BN, n, tl.num_programs(1) * BN):
        rows = tl.multiple_of(start, BN) + tl.arange(0, BN)
        resp = responsibilities(LOGS, ROWS, pitch, k, rows, HARD)
        x = load_rows(X, rows[:, None], n, i[None, :], row_step, column_step, D)
        t = centre(x, i[None, :], mean, WIDTH)
        u = resp[:, None] * t
        if ACROSS > 1:
            x = load_rows(X, rows[:, None], n, j[None, :], row_step, column_step, D)
            t = centre(x, j[None, :], mean, WIDTH)
        counts += resp
        first += u
        if MATRICES:
            second += product(tl.trans(u), t)
        else:
            second += u * t
    sums = SUMS + (part * K + k).to(tl.int64) * (WIDTH * (2 + (WIDTH if MATRICES else 1)))
    if across == down:
        add_to(sums + down, tl.sum(counts))
        add_to(sums + WIDTH + i, tl.sum(first, axis=0))
    if MATRICES:
        add_to(sums + (2 + i[:, None]) * WIDTH + j[None, :], second)
    else:
        add_to(sums + 2 * WIDTH + i, tl.sum(second, axis=0))
