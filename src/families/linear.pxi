# Exponential families whose columns are independent. With s_j = 1 if x_j is seen, and else 0:
#
#     l_k = Σ_j s_j (a_kj x_j + b_kj log x_j + c_kj n_j)
#
# The statistics are Σ r s_j x_j, then Σ r s_j log x_j if there is a b, and last Σ r s_j n_j. The
# trials n_j are 1, unless the matrix goes on with a column of them for each x or one for all.
from libc.math cimport expm1, log

from vector cimport LANES, if_greater, if_seen, logarithm, maximum, real, splat, vec


cdef class Linear(Exact):
    """`terms` has the shape (K, 2 or 3, d): a, perhaps b, and c."""

    cdef Py_ssize_t d, n_terms, n_trials, width
    cdef bint gaps, in_place
    cdef real* terms

    def __init__(self, weights, terms, bint gaps, Py_ssize_t n_trials=0):
        cdef Py_ssize_t f, k, K, size
        K, self.n_terms, self.d = terms.shape
        if n_trials and (self.n_terms != 2 or n_trials not in (1, self.d)):
            raise ValueError(f"Cannot use {n_trials} columns of trials.")
        size = self.n_terms * self.d
        self.gaps, self.n_trials = gaps, n_trials
        # Where all is seen, the c's of columns with the same trials are added up.
        self.width = size if gaps else size - self.d + n_trials
        self.in_place = self.n_terms == 2 and not gaps
        constants = None if gaps or n_trials else terms[:, self.n_terms - 1].sum(axis=1)
        self.start(weights, self.d + n_trials, constants)
        cdef const double* given = reading(terms, self.n_components * size)
        self.terms = self.zeros(K * self.width)
        for k in range(K):
            for f in range(size if constants is None else self.width):
                self.terms[k * self.width + min(f, self.width - 1)] += given[k * size + f]
        self.work_lines = 0 if self.in_place else self.width
        self.n_sums = self.total_vecs = K * self.width
        self.row_cost = K * (4.0 * self.width + 30) + 4.0 * self.width

    cdef inline vec* features(self, Tile* tile) noexcept nogil:
        return tile.columns if self.in_place else tile.work

    cdef void make_features(self, Tile* tile) noexcept nogil:
        cdef Py_ssize_t j, v, group = self.d * tile.pitch
        cdef vec* x
        cdef const vec* n
        cdef vec* t
        for j in range(self.d):
            x, t = tile.columns + j * tile.pitch, tile.work + j * tile.pitch
            n = tile.columns + group + (j if self.n_trials > 1 else 0) * tile.pitch
            if self.n_trials:
                for v in range(tile.n_vecs):
                    x[v] += nan_of(n[v])
            for v in range(tile.n_vecs):
                t[v] = if_seen(x[v], x[v]) if self.gaps else x[v]
            if self.n_terms == 3:
                t += group
                for v in range(tile.n_vecs):
                    t[v] = if_seen(x[v], logarithm(x[v]))
            if self.gaps:
                t += group
                for v in range(tile.n_vecs):
                    t[v] = if_seen(x[v], n[v] if self.n_trials else splat(1))

    cdef void log_densities(self, Tile* tile) noexcept nogil:
        if not self.in_place:
            self.make_features(tile)
        combine(tile, self.features(tile), self.width, self.terms, self.constants,
                self.n_components, tile.resp)

    cdef void accumulate(self, Tile* tile) noexcept nogil:
        correlate(tile, tile.resp, self.n_components, self.features(tile), self.width,
                  tile.totals, self.width)

    cdef tuple statistics(self, const double* counts, const double* sums):
        cdef Py_ssize_t f, k, K = self.n_components, size = self.n_terms * self.d
        result = new_array((K, self.n_terms, self.d))
        cdef double* out = writing(result, K * size)
        for k in range(K):
            for f in range(size):
                if f < self.width or self.n_trials:
                    out[k * size + f] = sums[k * self.width + min(f, self.width - 1)]
                else:
                    out[k * size + f] = counts[k]
        return (result,)


cdef class Shares(Linear):
    """Multinomial rows. The cells that are seen are multinomial given their total N, so

        l_k = Σ_j s_j x_j log p_kj - N log P_k,   P_k = Σ_j s_j p_kj

    and the last statistic is Σ r s_j N / P_k. Without gaps, P_k is 1.
    """

    cdef const real* probs
    cdef const real* origin

    def __init__(self, weights, terms, bint gaps, probs):
        Linear.__init__(self, weights, terms, gaps)
        self.probs = self.keep(probs, self.n_components * self.d)
        self.origin = self.zeros(self.n_components)
        self.work_lines += (self.n_components + 1) * gaps

    cdef void log_densities(self, Tile* tile) noexcept nogil:
        cdef Py_ssize_t j, k, v, K = self.n_components, pitch = tile.pitch
        cdef vec* shares = tile.work + self.width * pitch
        cdef vec* total = shares + K * pitch
        cdef vec share
        Linear.log_densities(self, tile)
        if not self.gaps:
            return
        combine(tile, tile.work + self.d * pitch, self.d, self.probs, self.origin, K, shares)
        fill_line(total, tile.n_vecs, 0)
        for j in range(self.d):
            for v in range(tile.n_vecs):
                total[v] += tile.work[j * pitch + v]
        for k in range(K):
            for v in range(tile.n_vecs):
                share = maximum(shares[k * pitch + v], splat(1e-50))
                tile.resp[k * pitch + v] -= total[v] * logarithm(share)
                shares[k * pitch + v] = total[v] / share

    cdef void accumulate(self, Tile* tile) noexcept nogil:
        cdef Py_ssize_t k, v, K = self.n_components, pitch = tile.pitch, d = self.d
        cdef vec* shares = tile.work + self.width * pitch
        if not self.gaps:
            Linear.accumulate(self, tile)
            return
        for k in range(K):
            for v in range(tile.n_vecs):
                shares[k * pitch + v] *= tile.resp[k * pitch + v]
        correlate(tile, tile.resp, K, tile.work, d, tile.totals, self.width)
        correlate(tile, shares, K, tile.work + d * pitch, d, tile.totals + d, self.width)

    cdef tuple statistics(self, const double* counts, const double* sums):
        result = Linear.statistics(self, counts, sums)[0]
        if not self.gaps:
            result[:, 1] = result[:, 0].sum(axis=1, keepdims=True)
        return (result,)


cdef class CensoredTimes(Linear):
    """Exponential times, a = -λ and c = log λ, followed by a column of sides for each.

    A time beyond x (side 1) has l = -λx: it adds to the total time, and is no event. One below x
    (side -1) has l = log(1 - exp(-λx)), and is an event at its expected time.
    """

    def __init__(self, weights, terms):
        Linear.__init__(self, weights, terms, True)
        self.n_columns = 2 * self.d

    cdef void make_features(self, Tile* tile) noexcept nogil:
        cdef Py_ssize_t j, v, at, group = self.d * tile.pitch
        cdef vec side, zero = splat(0)
        Linear.make_features(self, tile)
        for j in range(self.d):
            for v in range(tile.n_vecs):
                at = j * tile.pitch + v
                side = tile.columns[group + at]
                tile.work[at] = if_greater(zero, side, zero, tile.work[at])
                tile.work[group + at] = if_greater(side * side, zero, zero, tile.work[group + at])

    cdef void below(self, Tile* tile, bint summing) noexcept nogil:
        cdef Py_ssize_t i, j, k, d = self.d, pitch = tile.pitch * LANES
        cdef const real* x = <const real*> tile.columns
        cdef real* resp = <real*> tile.resp
        cdef real* sums = <real*> tile.totals
        cdef double rate, span, share
        for j in range(d):
            for i in range(tile.count):
                if x[(d + j) * pitch + i] >= 0:
                    continue
                for k in range(self.n_components):
                    rate = -self.terms[k * self.width + j]
                    span = rate * x[j * pitch + i]
                    if not summing:
                        resp[k * pitch + i] += log(-expm1(-span))
                        continue
                    share = 0.5 - span / 12 if span < 1e-4 else 1 / span - 1 / expm1(span)
                    sums[(k * self.width + j) * LANES] += (
                        resp[k * pitch + i] * share * x[j * pitch + i]
                    )
                    sums[(k * self.width + d + j) * LANES] += resp[k * pitch + i]

    cdef void log_densities(self, Tile* tile) noexcept nogil:
        Linear.log_densities(self, tile)
        self.below(tile, False)

    cdef void accumulate(self, Tile* tile) noexcept nogil:
        Linear.accumulate(self, tile)
        self.below(tile, True)
