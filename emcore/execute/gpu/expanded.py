"""Triton: diagonal and spherical components as matrix products, for the tensor cores.

With u = (x - centre) × scale, one centre for all components,

    l_k = constant_k + Σ_j linear_kj u_j + Σ_j quadratic_kj u_j²

and the moments are Σ r u and Σ r u². Spherical components have one quadratic coefficient and
sum the second moment over columns. Expanding the square loses digits where a component is far
from the centre; the caller checks that.

Each float32 operand is a sum of two float16 halves, and three products recover 22 bits.
"""

import triton
import triton.language as tl
from triton.language import constexpr, tensor

from emcore.execute.gpu.softmax import add_to, begin, finish, fold, load_rows, responsibilities

# Moves responsibilities to the top of float16's range, so that small ones keep their digits.
RESP_SCALE = constexpr(16384.0)


@triton.jit
def halves(x: tensor) -> tuple[tensor, tensor]:
    high = x.to(tl.float16)
    return high, (x - high.to(tl.float32)).to(tl.float16)


@triton.jit
def product(a: tensor, a_low: tensor, b: tensor, b_low: tensor) -> tensor:
    """Tensor cores truncate as they add. So small terms go first, and every sum starts at 0."""
    return tl.dot(a, b, tl.dot(a, b_low, tl.dot(a_low, b)))


@triton.jit
def standardise(x: tensor, j: tensor, FRAME: tensor, WIDTH: constexpr) -> tensor:
    centre, scale = tl.load(FRAME + j).to(tl.float32), tl.load(FRAME + WIDTH + j).to(tl.float32)
    return (x.to(tl.float32) - centre) * scale


@triton.jit
def apply(u: tensor, u_low: tensor, COEFFICIENTS: tensor, half: tensor) -> tensor:
    """The low halves of the coefficients stand `half` after the high ones."""
    return product(u, u_low, tl.load(COEFFICIENTS), tl.load(COEFFICIENTS + half))


@triton.jit
def features(u: tensor) -> tuple[tensor, tensor, tensor, tensor, tensor]:
    high, low = halves(u)
    square_high, square_low = halves(u * u)
    return high, low, square_high, square_low, tl.sum(u * u, axis=1)


@triton.jit(do_not_specialize=["n", "K"])
def densities(
    X: tensor,
    n: tensor,
    row_step: tensor,
    column_step: tensor,
    FRAME: tensor,
    COEFFICIENTS: tensor,
    CONSTANTS: tensor,
    K: tensor,
    WEIGHTS: tensor,
    LOGS: tensor,
    ROWS: tensor,
    pitch: tensor,
    LIKELIHOOD: tensor,
    D: constexpr,
    WIDTH: constexpr,
    BY_COLUMN: constexpr,
    HARD: constexpr,
    KEEP: constexpr,
    BN: constexpr,
    BK: constexpr,
    BD: constexpr,
) -> None:
    """COEFFICIENTS[half, k, order, j]; CONSTANTS, then spherical coefficients. K is padded."""
    rows = tl.program_id(0) * BN + tl.arange(0, BN)
    j = tl.arange(0, BD)
    LINE: constexpr = 2 * WIDTH if BY_COLUMN else WIDTH
    top, other = begin(BN, tl.float32, HARD)
    # With one block of columns, these serve every component.
    x = load_rows(X, rows[:, None], n, j[None, :], row_step, column_step, D)
    u, u_low, v, v_low, norms = features(standardise(x, j[None, :], FRAME, WIDTH))
    for first in range(0, K, BK):
        k = first + tl.arange(0, BK)
        logs = tl.zeros([BN, BK], tl.float32) + tl.load(CONSTANTS + k)[None, :]
        for left in range(0, WIDTH, BD):
            at = left + j
            if WIDTH > BD:
                x = load_rows(X, rows[:, None], n, at[None, :], row_step, column_step, D)
                u, u_low, v, v_low, norms = features(standardise(x, at[None, :], FRAME, WIDTH))
            block = COEFFICIENTS + k[None, :] * LINE + at[:, None]
            logs += apply(u, u_low, block, K * LINE)
            if BY_COLUMN:
                logs += apply(v, v_low, block + WIDTH, K * LINE)
            else:
                logs += norms[:, None] * tl.load(CONSTANTS + K + k)[None, :]
        if KEEP:
            tl.store(LOGS + k[None, :] * pitch + rows[:, None], logs)
        top, other = fold(logs, first, top, other, HARD)
    finish(top, other, rows, n, WEIGHTS, ROWS, pitch, LIKELIHOOD, HARD)


@triton.jit(do_not_specialize=["n", "K"])
def moments(
    X: tensor,
    n: tensor,
    row_step: tensor,
    column_step: tensor,
    FRAME: tensor,
    K: tensor,
    LOGS: tensor,
    ROWS: tensor,
    pitch: tensor,
    SUMS: tensor,
    D: constexpr,
    WIDTH: constexpr,
    BY_COLUMN: constexpr,
    HARD: constexpr,
    BN: constexpr,
    BK: constexpr,
    BD: constexpr,
) -> None:
    """SUMS[part, k]: first moments; second moments, or their sum by block; count by block."""
    BLOCKS: constexpr = WIDTH // BD
    SECOND: constexpr = WIDTH if BY_COLUMN else BLOCKS
    block, part = tl.program_id(0) % BLOCKS, tl.program_id(1)
    k = tl.program_id(0) // BLOCKS * BK + tl.arange(0, BK)
    j = block * BD + tl.arange(0, BD)
    counts, norms = tl.zeros([BK], tl.float32), tl.zeros([BK], tl.float32)
    first, second = tl.zeros([BK, BD], tl.float32), tl.zeros([BK, BD], tl.float32)
    for start in range(part * BN, n, tl.num_programs(1) * BN):
        rows = tl.multiple_of(start, BN) + tl.arange(0, BN)
        resp = responsibilities(LOGS, ROWS, pitch, k[:, None], rows[None, :], HARD) * RESP_SCALE
        x = load_rows(X, rows[:, None], n, j[None, :], row_step, column_step, D)
        x = tl.where(rows[:, None] < n, standardise(x, j[None, :], FRAME, WIDTH), 0)
        u, u_low, v, v_low, squares = features(x)
        r, r_low = halves(resp)
        counts += tl.sum(resp, axis=1)
        first += product(r, r_low, u, u_low)
        if BY_COLUMN:
            second += product(r, r_low, v, v_low)
        else:
            norms += tl.sum(resp * squares[None, :], axis=1)
    line = SUMS + (part * K + k).to(tl.int64) * (WIDTH + SECOND + BLOCKS)
    add_to(line[:, None] + j[None, :], first / RESP_SCALE)
    if BY_COLUMN:
        add_to(line[:, None] + WIDTH + j[None, :], second / RESP_SCALE)
    else:
        add_to(line + WIDTH + block, norms / RESP_SCALE)
    add_to(line + WIDTH + SECOND + block, counts / RESP_SCALE)
