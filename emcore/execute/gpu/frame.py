"""Triton: parameters into the expanded form, and its sums back into moments. All in float64.

As torch operations these took longer than the E-step on a million rows.

FRAME holds a centre and then a scale for each column, each padded with zeros to WIDTH. In the
frame, a component has mean m = (mean - centre) × scale and precision p = (factor / scale)².
"""

import triton
import triton.language as tl
from triton.language import constexpr, tensor


@triton.jit
def load_factors(
    FACTORS: tensor, k: tensor, j: tensor, live: tensor, D: constexpr, BY_COLUMN: constexpr
) -> tensor:
    return tl.load(FACTORS + (k * D + j if BY_COLUMN else k + 0 * j), live, 1)


@triton.jit(do_not_specialize=["K"])
def measure(
    WEIGHTS: tensor,
    MEANS: tensor,
    FACTORS: tensor,
    K: tensor,
    SPREAD: tensor,
    D: constexpr,
    WIDTH: constexpr,
    BY_COLUMN: constexpr,
) -> None:
    """SPREAD: the mixture's mean and then its variance in each column."""
    j = tl.program_id(0) * 4 + tl.arange(0, 4)
    origin = tl.load(MEANS + j, j < D, 0)
    total, first, second = (
        tl.zeros([4], tl.float64),
        tl.zeros([4], tl.float64),
        tl.zeros([4], tl.float64),
    )
    for start in range(0, K, 256):
        k = start + tl.arange(0, 256)[:, None]
        live = (k < K) & (j < D)[None, :]
        weights = tl.load(WEIGHTS + k, k < K, 0)
        offsets = tl.load(MEANS + k * D + j[None, :], live, 0) - origin[None, :]
        factors = load_factors(FACTORS, k, j[None, :], live, D, BY_COLUMN)
        total += tl.sum(weights)
        first += tl.sum(weights * offsets, axis=0)
        second += tl.sum(weights * (offsets * offsets + 1 / (factors * factors)), axis=0)
    first /= total
    tl.store(SPREAD + j, origin + first)
    # The origin is a mean, so a small share of `second` is a safe bound against cancellation.
    tl.store(SPREAD + WIDTH + j, tl.maximum(second / total - first * first, 1e-12 * second / total))


@triton.jit(do_not_specialize=["K", "n_lines"])
def expand(
    WEIGHTS: tensor,
    MEANS: tensor,
    FACTORS: tensor,
    K: tensor,
    n_lines: tensor,
    SPREAD: tensor,
    FRAME: tensor,
    EXACT: tensor,
    HALVES: tensor,
    CONSTANTS: tensor,
    NOTES: tensor,
    D: constexpr,
    WIDTH: constexpr,
    SPAN: constexpr,
    BY_COLUMN: constexpr,
) -> None:
    """One line: a component, or padding of weight 0. SPAN is WIDTH up to a power of two.

    EXACT[k] is its linear and quadratic coefficients and its constant. HALVES and CONSTANTS are
    the same for the float32 kernels. NOTES[:, k] is its reach, that reach if float32 can hold the
    frame, what rounding took from its constant, and the log-determinant of the scales.
    """
    k, j = tl.program_id(0), tl.arange(0, SPAN)
    column, live = j < D, j < tl.where(k < K, D, 0)
    centre, spread = tl.load(SPREAD + j, column, 0), tl.load(SPREAD + WIDTH + j, column, 0)
    if not BY_COLUMN:
        spread = tl.sum(spread) / D + 0 * spread
    # A power of two, so that scaling is exact.
    power = tl.where(column, tl.floor(0.5 * tl.log2(spread) + 0.5), 0)
    scale = ((1023 - power.to(tl.int64)) << 52).to(tl.float64, bitcast=True)
    rounded = centre.to(tl.float32).to(tl.float64)
    ordinary = (tl.abs(rounded - centre) * scale < 1) & (tl.abs(power) < 100)
    centre = tl.where(ordinary, rounded, centre)
    if k == 0:
        tl.store(FRAME + j, centre, j < WIDTH)
        tl.store(FRAME + WIDTH + j, tl.where(column, scale, 0), j < WIDTH)

    factors = load_factors(FACTORS, k, j, live, D, BY_COLUMN) / scale
    precisions = tl.where(live, factors * factors, 0)
    means = (tl.load(MEANS + k * D + j, live, 0) - centre) * scale
    linear, quadratic = means * precisions, -0.5 * precisions
    distance = tl.sum(means * linear)
    constant = tl.log(tl.load(WEIGHTS + k, k < K, 0)) - 0.5 * distance
    constant += tl.sum(tl.where(live, tl.log(factors), 0))

    SECOND: constexpr = WIDTH if BY_COLUMN else 1
    exact = EXACT + k * (WIDTH + SECOND + 1)
    tl.store(exact + j, linear, j < WIDTH)
    tl.store(exact + WIDTH + j, quadratic, j < SECOND)
    tl.store(exact + WIDTH + SECOND, constant)
    LINE: constexpr = 2 * WIDTH if BY_COLUMN else WIDTH
    store_halves(HALVES + k * LINE + j, n_lines * LINE, linear, j < WIDTH)
    if BY_COLUMN:
        store_halves(HALVES + k * LINE + WIDTH + j, n_lines * LINE, quadratic, j < WIDTH)
    else:
        tl.store(CONSTANTS + n_lines + k + j, quadratic.to(tl.float32), j < 1)
    tl.store(CONSTANTS + k, constant.to(tl.float32))

    # float16's smallest step is coarse for a component much narrower than the frame's unit.
    reach = distance + 0.1 * tl.max(precisions)
    slack = constant - constant.to(tl.float32).to(tl.float64)
    tl.store(NOTES + k, reach)
    tl.store(NOTES + n_lines + k, tl.where(tl.min(ordinary.to(tl.int32)) > 0, reach, float("inf")))
    tl.store(NOTES + 2 * n_lines + k, tl.where(tl.abs(slack) < 1, slack, 0))
    tl.store(NOTES + 3 * n_lines + k, tl.sum(tl.log(scale)))


@triton.jit
def store_halves(pointers: tensor, half: tensor, values: tensor, mask: tensor) -> None:
    high = values.to(tl.float32).to(tl.float16)
    low = (values - high.to(tl.float32).to(tl.float64)).to(tl.float32).to(tl.float16)
    tl.store(pointers, high, mask)
    tl.store(pointers + half, low, mask)


@triton.jit(do_not_specialize=["K"])
def contract(
    TOTAL: tensor,
    MEANS: tensor,
    FRAME: tensor,
    K: tensor,
    OUT: tensor,
    D: constexpr,
    WIDTH: constexpr,
    SPAN: constexpr,
    BY_COLUMN: constexpr,
    BLOCKS: constexpr,
) -> None:
    """TOTAL[k] is laid out as `expanded.moments` has it. OUT: counts, first and second moments."""
    k, j = tl.program_id(0), tl.arange(0, SPAN)
    SECOND: constexpr = WIDTH if BY_COLUMN else BLOCKS
    line = TOTAL + k * (WIDTH + SECOND + BLOCKS)
    scale = tl.load(FRAME + WIDTH + j, j < D, 1)
    means = (tl.load(MEANS + k * D + j, j < D, 0) - tl.load(FRAME + j, j < D, 0)) * scale
    count, raw = tl.load(line + WIDTH + SECOND), tl.load(line + j, j < D, 0)
    first = raw - count * means
    # Σ r (u - m)² = Σ r u² - m (Σ r u + Σ r (u - m))
    second = tl.load(line + WIDTH + j, j < SECOND, 0) - means * (raw + first)
    tl.store(OUT + k, count)
    tl.store(OUT + K + k * D + j, first / scale, j < D)
    if BY_COLUMN:
        tl.store(OUT + K + K * D + k * D + j, second / (scale * scale), j < D)
    else:
        unit = 1 / tl.load(FRAME + WIDTH)
        tl.store(OUT + K + K * D + k, tl.sum(second) * unit * unit)
