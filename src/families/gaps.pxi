# Missing values under a normal with precision matrix P. Let t be a row less its mean, with zeros
# in the missing columns M, and C = (P_MM)⁻¹. Given the rest, the missing values have
#
#     mean -C (P t)_M   and covariance C.
#
# The density of the rest is that of the row filled with this mean, times √|2πC|. So the kernels
# for complete rows do nearly all the work, and a row costs one inverse of the size of its gap.
# Adjacent rows with the same gaps, a run, share that inverse.
from libc.math cimport M_PI, log
from libc.stdint cimport uint16_t, uint64_t

from vector cimport (
    LANES, gather, if_greater, if_seen, lane_sum, logarithm, lowest_bit, positive_lanes, real,
    splat, vec
)

cdef enum:
    TILE_WORDS = MAX_TILE_ROWS // 64

cdef double LOG_2PI = log(2 * M_PI)
cdef double LANE_NUMBERS[8]
LANE_NUMBERS[:] = [0, 1, 2, 3, 4, 5, 6, 7]


cdef struct Run:
    int start, stop, n_missing
    int* missing


cdef struct Runs:
    # Those of a tile that have gaps, and scratch for one of them.
    int* count
    Run* runs
    uint64_t* masks
    int* columns
    double* inverse
    vec* pull
    vec* products  # of pivots, so that one logarithm serves a vector of rows


cdef inline Py_ssize_t vectors_for(Py_ssize_t n_bytes) noexcept nogil:
    return ceil_div(n_bytes, sizeof(vec))


cdef Py_ssize_t place_runs(Runs* runs, vec* memory, Py_ssize_t d) noexcept nogil:
    """Returns the vectors of `memory` that it takes."""
    cdef Py_ssize_t at = d + 1 + MAX_TILE_VECS
    runs.pull = memory
    runs.products = memory + d + 1
    runs.count = <int*> (memory + d)
    runs.runs = <Run*> (memory + at)
    at += vectors_for(MAX_TILE_ROWS * sizeof(Run))
    runs.masks = <uint64_t*> (memory + at)
    at += vectors_for(d * TILE_WORDS * sizeof(uint64_t))
    runs.inverse = <double*> (memory + at)
    at += vectors_for(d * d * sizeof(double))
    runs.columns = <int*> (memory + at)
    return at + vectors_for((MAX_TILE_ROWS * d + 1) * sizeof(int))


cdef void find_runs(const Tile* tile, const vec* x, Py_ssize_t d, Runs* runs) noexcept nogil:
    cdef uint64_t changes[TILE_WORDS]
    cdef uint16_t starts[MAX_TILE_ROWS + 1]
    cdef uint64_t bits, carry
    cdef Py_ssize_t i, j, v, w, first, n = 0, n_words = ceil_div(tile.n_vecs * LANES, 64)
    cdef int* columns = runs.columns
    cdef int m
    for w in range(n_words):
        changes[w] = w == 0
    for j in range(d):
        carry = 0
        for w in range(n_words):
            bits, first = 0, w * 64 // LANES
            for v in range(min(64 // LANES, tile.n_vecs - first)):
                bits |= positive_lanes(
                    splat(1) - if_seen(x[j * tile.pitch + first + v], splat(1))
                ) << (v * LANES)
            runs.masks[w * d + j] = bits
            changes[w] |= bits ^ (bits << 1 | carry)
            carry = bits >> 63
    for w in range(n_words):
        bits = changes[w]
        while bits and 64 * w + lowest_bit(bits) < tile.count:
            starts[n] = 64 * w + lowest_bit(bits)
            bits &= bits - 1
            n += 1
    starts[n] = tile.count
    runs.count[0] = 0
    for i in range(n):
        m = 0
        for j in range(d):
            columns[m] = j
            m += runs.masks[starts[i] // 64 * d + j] >> (starts[i] % 64) & 1
        if m:
            runs.runs[runs.count[0]] = Run(starts[i], starts[i + 1], m, columns)
            runs.count[0] += 1
            columns += m


cdef inline double invert_block(const real* precision, Py_ssize_t d, const int* missing, int m,
                                bint with_log, double* c, double* rest) noexcept nogil:
    """OUT c: -C, by sweeping each pivot. log √|2πC| is `rest` less half the log of the result."""
    cdef double pivot, factor, product = 1, total = 0
    cdef int i, j, p
    for i in range(m):
        for j in range(m):
            c[i * m + j] = precision[missing[i] * d + missing[j]]
    for p in range(m):
        # Rounding can use up a pivot where columns are all but dependent.
        pivot = max(c[p * m + p], 1e-16 * precision[missing[p] * (d + 1)])
        product *= pivot
        if with_log and not 1e-100 < product < 1e100:
            total += log(product)
            product = 1
        pivot = 1 / pivot
        c[p * m + p] = -1
        for i in range(m):
            if i != p:
                factor = c[i * m + p] * pivot
                c[i * m + p] = 0
                for j in range(m):
                    c[i * m + j] -= factor * c[p * m + j]
        for j in range(m):
            c[p * m + j] *= pivot
    rest[0] = 0.5 * (m * LOG_2PI - total)
    return product


cdef inline vec in_run(const Run* run, Py_ssize_t v, vec value) noexcept nogil:
    """`value` in the lanes of vector `v` that belong to the run, and elsewhere 0."""
    cdef vec row = gather(LANE_NUMBERS, 1) + splat(v * LANES + 0.5)
    return if_greater((row - splat(run.start)) * (splat(run.stop) - row), splat(0), value, splat(0))


cdef inline void fill_run(const Run* run, int m, const Runs* runs, const real* precision,
                          Py_ssize_t d, vec* t, Py_ssize_t pitch, bint summing, vec* line,
                          double* spread) noexcept nogil:
    cdef Py_ssize_t j, v, first = run.start // LANES, stop = ceil_div(run.stop, LANES)
    cdef const int* missing = run.missing
    cdef const real* row
    cdef double* c = runs.inverse
    cdef vec total, other
    cdef double weight = 0
    cdef int a, b
    if summing:
        total = splat(0)
        for v in range(first, stop):
            total += in_run(run, v, line[v])
        weight = lane_sum(total)
        if weight == 0:
            return
    cdef double rest, product = invert_block(precision, d, missing, m, not summing, c, &rest)
    for v in range(first, stop):
        for a in range(m):
            row = precision + missing[a] * d
            total, other = splat(row[d - 1]) * t[(d - 1) * pitch + v] * splat(d % 2), splat(0)
            for j from 0 <= j < d - 1 by 2:
                total += splat(row[j]) * t[j * pitch + v]
                other += splat(row[j + 1]) * t[(j + 1) * pitch + v]
            runs.pull[a] = in_run(run, v, total + other)
        for a in range(m):
            total = t[missing[a] * pitch + v]
            for b in range(m):
                total += splat(c[a * m + b]) * runs.pull[b]
            t[missing[a] * pitch + v] = total
        if not summing:
            line[v] += in_run(run, v, splat(rest))
            runs.products[v] += in_run(run, v, splat(product))
    if summing:
        for a in range(m):
            for b in range(m):
                spread[missing[a] * d + missing[b]] -= weight * c[a * m + b]


cdef inline void fill_runs(const Runs* runs, const real* precision, Py_ssize_t d, vec* t,
                           const Tile* tile, bint summing, vec* line,
                           double* spread) noexcept nogil:
    """INOUT t. Adds log √|2πC| to `line`; or if `summing`, Σ `line` C to `spread`."""
    cdef const Run* run
    cdef Py_ssize_t i, v, pitch = tile.pitch, n_vecs = 0 if summing else tile.n_vecs
    if not runs.count[0]:
        return
    fill_line(runs.products, n_vecs, 0)
    for i in range(runs.count[0]):
        run = runs.runs + i
        if run.n_missing == 1:
            fill_run(run, 1, runs, precision, d, t, pitch, summing, line, spread)
        elif run.n_missing == 2:
            fill_run(run, 2, runs, precision, d, t, pitch, summing, line, spread)
        else:
            fill_run(run, run.n_missing, runs, precision, d, t, pitch, summing, line, spread)
    for v in range(n_vecs):
        line[v] -= if_greater(
            runs.products[v], splat(0), splat(0.5) * logarithm(runs.products[v]), splat(0)
        )
