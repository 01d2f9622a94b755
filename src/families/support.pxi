# One look at a matrix before it is fitted or scored.
from libc.math cimport M_PI, NAN, lgamma, log

from vector cimport if_equal, if_greater, if_seen, real, splat, vec

cdef enum:
    N_FACTORIALS = 1024

cdef double LOG_FACTORIALS[N_FACTORIALS]
cdef int whole_number
for whole_number in range(N_FACTORIALS):
    LOG_FACTORIALS[whole_number] = lgamma(whole_number + 1.0)


cdef inline double log_factorial(double x) noexcept nogil:
    """0 for a NaN. Beyond the table, Stirling's series is exact to rounding."""
    if x >= N_FACTORIALS:
        return (x + 0.5) * log(x) - x + 0.5 * log(2 * M_PI) + (1 - 1 / (30 * x * x)) / (12 * x)
    return LOG_FACTORIALS[<int> x if x > 0 else 0]


cdef class Support(Exact):
    """One component, whose score of a row is NaN if a value is outside `low`..`high`, or not
    `whole`. Otherwise it is 0, or with `factorials` Σ log x!. Missing values are skipped."""

    cdef double low, high
    cdef bint whole, factorials

    def __init__(self, weights, Py_ssize_t n_columns, double low, double high, bint whole,
                 bint factorials):
        self.start(weights, n_columns, None)
        self.low, self.high, self.whole, self.factorials = low, high, whole, factorials
        self.row_cost = 10.0 * n_columns + 30

    cdef void log_densities(self, Tile* tile) noexcept nogil:
        cdef Py_ssize_t i, j, v
        cdef vec low = splat(self.low), high = splat(self.high)
        cdef vec one = splat(1), big = splat(2.0**52)
        cdef vec* out = tile.resp
        cdef const vec* x
        fill_line(out, tile.n_vecs, 0)
        for j in range(self.n_columns):
            x = tile.columns + j * tile.pitch
            for v in range(tile.n_vecs):
                out[v] = if_greater(low, x[v], one, if_greater(x[v], high, one, out[v]))
                if self.whole:
                    out[v] += if_seen(x[v], one) - if_equal((x[v] + big) - big, x[v], one)
        for v in range(tile.n_vecs):
            out[v] = if_greater(out[v], splat(0), splat(NAN), splat(0))
        if self.factorials:
            for j in range(self.n_columns):
                x = tile.columns + j * tile.pitch
                for i in range(tile.count):
                    (<real*> out)[i] += log_factorial((<const real*> x)[i])
