# One look at a matrix before it is fitted or scored. These kernels have one component, whose score
# of a row is NaN if a value is outside the support. Otherwise it is 0; or for counts, the part of
# the log-density that has no parameter in it. Missing values are skipped.
from cpython.buffer cimport PyBUF_SIMPLE
from libc.math cimport M_PI, NAN, lgamma, log
from libc.stdint cimport int32_t

from vector cimport LANES, if_equal, if_greater, if_seen, maximum, positive_lanes, real, splat, vec

cdef enum:
    N_FACTORIALS = 1024

cdef enum Base:
    NO_BASE
    POISSON_BASE  # -Σ log x!
    MULTINOMIAL_BASE  # log (Σ x)! - Σ log x!
    BINOMIAL_BASE  # Σ log n! - log x! - log (n - x)!

BASES = {
    None: NO_BASE,
    "poisson": POISSON_BASE,
    "multinomial": MULTINOMIAL_BASE,
    "binomial": BINOMIAL_BASE,
}

cdef double LOG_FACTORIALS[N_FACTORIALS]
cdef int whole_number
for whole_number in range(N_FACTORIALS):
    LOG_FACTORIALS[whole_number] = lgamma(whole_number + 1.0)


cdef inline double log_factorial(double x) noexcept nogil:
    """For x ≥ 0. Beyond the table, Stirling's series is exact to rounding."""
    if x >= N_FACTORIALS:
        return (x + 0.5) * log(x) - x + 0.5 * log(2 * M_PI) + (1 - 1 / (30 * x * x)) / (12 * x)
    return LOG_FACTORIALS[<int> x]


cdef void add_factorials(const Tile* tile, vec* x, double sign, vec* line) noexcept nogil:
    """INOUT x: what is NaN or negative becomes 0."""
    cdef Py_ssize_t i, v, n_vecs = tile.n_vecs, n = tile.count
    cdef int32_t whole[MAX_TILE_ROWS]
    cdef vec most = splat(0)
    for v in range(n_vecs):
        x[v] = maximum(x[v], splat(0))
        most = maximum(most, x[v])
    if positive_lanes(most - splat(N_FACTORIALS - 1)):
        for i in range(n):
            (<real*> line)[i] += sign * log_factorial((<real*> x)[i])
        return
    for i in range(n):
        whole[i] = <int32_t> (<real*> x)[i]
    for i in range(n):
        (<real*> line)[i] += sign * LOG_FACTORIALS[whole[i]]


cdef class Support(Exact):
    """From `low` to `high`, perhaps only `whole` numbers. Trials follow the d columns."""

    cdef double low, high
    cdef bint whole
    cdef Base base
    cdef Py_ssize_t d

    def __init__(self, weights, Py_ssize_t d, double low, double high, bint whole, base,
                 Py_ssize_t n_trials):
        self.start(weights, d + n_trials, None)
        self.d, self.low, self.high, self.whole, self.base = d, low, high, whole, BASES[base]
        if n_trials not in ([1, d] if self.base == BINOMIAL_BASE else [0]):
            raise ValueError(f"Cannot use {n_trials} columns of trials.")
        self.work_lines = 2
        self.row_cost = 10.0 * d + 30

    cdef void log_densities(self, Tile* tile) noexcept nogil:
        cdef Py_ssize_t j, v, n_vecs = tile.n_vecs
        cdef vec low = splat(self.low), high = splat(self.high)
        cdef vec one = splat(1), big = splat(2.0**52)
        cdef vec* out = tile.resp
        cdef const vec* x
        fill_line(out, n_vecs, 0)
        for j in range(self.d):
            x = tile.columns + j * tile.pitch
            for v in range(n_vecs):
                out[v] = maximum(low - x[v], maximum(x[v] - high, out[v]))
            for v in range(n_vecs if self.whole else 0):
                out[v] += if_seen(x[v], one) - if_equal((x[v] + big) - big, x[v], one)
        for v in range(n_vecs):
            out[v] = if_greater(out[v], splat(0), splat(NAN), splat(0))
        if self.base != NO_BASE:
            self.add_base(tile)

    cdef void add_base(self, Tile* tile) noexcept nogil:
        cdef Py_ssize_t j, v, d = self.d, pitch = tile.pitch, n_vecs = tile.n_vecs
        cdef vec* out = tile.resp
        cdef vec* totals = tile.work
        cdef vec* rest = totals + pitch
        cdef vec* x
        cdef const vec* n
        fill_line(totals, n_vecs, 0)
        for j in range(d):
            x = tile.columns + j * pitch
            if self.base == BINOMIAL_BASE:
                n = tile.columns + (d + (j if self.n_columns == 2 * d else 0)) * pitch
                for v in range(n_vecs):
                    rest[v] = n[v] - x[v]
                    out[v] = if_greater(x[v], n[v], splat(NAN), out[v])
                    totals[v], x[v] = if_seen(rest[v], n[v]), if_seen(rest[v], x[v])
                add_factorials(tile, totals, 1, out)
                add_factorials(tile, rest, -1, out)
            add_factorials(tile, x, -1, out)
            for v in range(n_vecs if self.base == MULTINOMIAL_BASE else 0):
                totals[v] += x[v]
        if self.base == MULTINOMIAL_BASE:
            add_factorials(tile, totals, 1, out)


cdef class SparseSupport(Exact):
    """Multinomial rows in compressed form. It also refuses entries out of order or of bounds."""

    cdef Py_ssize_t d, size
    cdef double high
    cdef const Py_ssize_t* bounds
    cdef const int32_t* entries
    cdef const real* counts

    def __init__(self, weights, Py_ssize_t d, double high, bounds, entries, counts):
        self.start(weights, 0, None)
        self.d, self.high, self.size = d, high, len(counts)
        self.kept += [bounds, entries]
        self.bounds = indices(bounds, len(bounds))
        self.entries = <const int32_t*> address(entries, self.size, 4, False, PyBUF_SIMPLE)
        self.counts = self.keep(counts, self.size)
        self.row_cost = 30 + 30.0 * self.size / len(bounds)

    cdef inline double row(self, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
        cdef double x, total = 0, result = 0
        cdef Py_ssize_t at, last = -1
        if not 0 <= start <= stop <= self.size:
            return NAN
        for at in range(start, stop):
            x = self.counts[at]
            if not (0 <= x <= self.high and x == <Py_ssize_t> x and self.entries[at] > last):
                return NAN
            last = self.entries[at]
            total += x
            result -= log_factorial(x)
        return result + log_factorial(total) if last < self.d else NAN

    cdef void log_densities(self, Tile* tile) noexcept nogil:
        cdef const Py_ssize_t* bounds = self.bounds + tile.start
        cdef Py_ssize_t i
        for i in range(tile.n_vecs * LANES):
            (<real*> tile.resp)[i] = self.row(bounds[i], bounds[i + 1]) if i < tile.count else 0
