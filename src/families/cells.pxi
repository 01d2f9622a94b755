# Independent normal columns with hidden cells. With s = 1 for an exact value and else 0, and x = 0
# where s is, t = x - s m is the offset from the mean of a cell that counts, and 0 of any other:
#
#     l_k = Σ_j s_j log(a_kj / √2π) - (a_kj t_j)² / 2
#
# A missing cell adds its variance to the second moment. Censored cells are packed, column by
# column, and their terms are added afterwards.
from libc.math cimport M_SQRT1_2, log
from libc.stdint cimport uint16_t

from vector cimport LANES, if_equal, if_seen, real, splat, vec


cdef inline void hidden_block(const Tile* tile, Py_ssize_t d, const vec* seen, const real* means,
                              const real* scales, int height, vec* out) noexcept nogil:
    cdef vec total[2][STRIP]
    cdef vec t
    cdef const vec* x = tile.columns
    cdef Py_ssize_t j, v, at, pitch = tile.pitch
    cdef int k, s
    for v from 0 <= v < tile.n_vecs by STRIP:
        for k in range(height):
            for s in range(STRIP):
                total[k][s] = out[k * pitch + v + s]
        for j in range(d):
            for k in range(height):
                for s in range(STRIP):
                    at = j * pitch + v + s
                    t = (x[at] - seen[at] * splat(means[k * d + j])) * splat(scales[k * d + j])
                    total[k][s] -= t * t
        for k in range(height):
            for s in range(STRIP):
                out[k * pitch + v + s] = total[k][s]


cdef inline void hidden_moments(const Tile* tile, const vec* x, const vec* seen, const vec* resp,
                                const real* means, Py_ssize_t d, int height,
                                vec* sums) noexcept nogil:
    """Of one column. Each component has d first moments, d second, and d weights not seen."""
    cdef vec total[2][3]
    cdef vec m[2]
    cdef vec r, t, u, hidden
    cdef Py_ssize_t v, pitch = tile.pitch
    cdef int i, k
    for k in range(height):
        m[k] = splat(means[k * d])
        for i in range(3):
            total[k][i] = splat(0)
    for v in range(tile.n_vecs):
        hidden = splat(1) - seen[v]
        for k in range(height):
            r, t = resp[k * pitch + v], x[v] - seen[v] * m[k]
            u = r * t
            total[k][0] += u
            total[k][1] += u * t
            total[k][2] += r * hidden
    for k in range(height):
        for i in range(3):
            sums[(3 * k + i) * d] += total[k][i]


cdef class Cells(Exact):
    """As `Residual` with (K, d) factors and no predictors, with several components at a time."""

    cdef Py_ssize_t d
    cdef bint censored
    cdef const real* means
    cdef const real* factors
    cdef real* scales
    cdef real* log_peaks
    cdef object finish

    def __init__(self, weights, means, factors, bint censored, finish):
        cdef Py_ssize_t i, K = len(weights), d = means.shape[1]
        self.d, self.censored, self.finish = d, censored, finish
        self.start(weights, d + d * censored, None)
        self.means, self.factors = self.keep(means, K * d), self.keep(factors, K * d)
        self.scales, self.log_peaks = self.zeros(K * d), self.zeros(K * d)
        for i in range(K * d):
            self.scales[i] = M_SQRT1_2 * self.factors[i]
            self.log_peaks[i] = log(self.factors[i]) - 0.5 * LOG_2PI
        # Work holds s. For the censored cells of each column, it goes on with their rows, values
        # and sides, and their mean and variance under each component. Two more are scratch.
        self.work_lines = d + (d * (3 + 2 * K) + 2) * censored
        self.n_sums = self.total_vecs = 3 * K * d
        self.row_cost = K * ((60.0 if censored else 16.0) * d + 30)

    cdef inline vec* packed(self, Tile* tile, Py_ssize_t j) noexcept nogil:
        return tile.work + (self.d + j * (3 + 2 * self.n_components)) * tile.pitch

    cdef void pack(self, Tile* tile, Py_ssize_t j) noexcept nogil:
        """The first line holds their number, and then their rows."""
        cdef Py_ssize_t i, v, pitch = tile.pitch
        cdef const vec* x = tile.columns + j * pitch
        cdef const vec* sides = x + self.d * pitch
        cdef vec* seen = tile.work + j * pitch
        cdef vec* marks = self.packed(tile, self.d)
        cdef vec* packed = self.packed(tile, j)
        cdef uint16_t* rows = <uint16_t*> packed + 1
        for v in range(tile.n_vecs):
            marks[v] = if_seen(x[v], sides[v] * sides[v])
            seen[v] = if_equal(marks[v], splat(0), seen[v])
        cdef int n = list_active(tile, marks, rows)
        (<uint16_t*> packed)[0] = n
        for i in range(ceil_div(n, LANES) * LANES):
            (<real*> (packed + pitch))[i] = (<const real*> x)[rows[min(i, n - 1)]]
            (<real*> (packed + 2 * pitch))[i] = (<const real*> sides)[rows[i]] if i < n else 0

    cdef void add_tails(self, Tile* tile, Py_ssize_t j) noexcept nogil:
        cdef Py_ssize_t i, k, v, pitch = tile.pitch
        cdef vec* packed = self.packed(tile, j)
        cdef vec* chances = self.packed(tile, self.d)
        cdef const uint16_t* rows = <uint16_t*> packed + 1
        cdef int n = (<uint16_t*> packed)[0]
        cdef vec* own
        cdef real* line
        cdef vec mean, factor
        cdef vec* z = chances + pitch
        cdef const vec* sides = packed + 2 * pitch
        cdef Py_ssize_t n_vecs = ceil_div(n, LANES)
        for k in range(self.n_components):
            mean, factor = splat(self.means[k * self.d + j]), splat(self.factors[k * self.d + j])
            own, line = packed + (3 + 2 * k) * pitch, <real*> (tile.resp + k * pitch)
            for v in range(n_vecs):
                z[v] = sides[v] * (packed[pitch + v] - mean) * factor
            tails(z, n_vecs, chances, own, own + pitch)
            for v in range(n_vecs):
                # The cell counts as missing too, which adds a variance of 1.
                own[pitch + v] += own[v] * own[v] - splat(1)
                own[v] *= sides[v]
            for i in range(n):
                line[rows[i]] += (<real*> chances)[i]

    cdef void add_tail_moments(self, Tile* tile, Py_ssize_t j) noexcept nogil:
        cdef Py_ssize_t i, k, v, d = self.d, pitch = tile.pitch
        cdef vec* packed = self.packed(tile, j)
        cdef vec* weights = self.packed(tile, d)
        cdef const uint16_t* rows = <uint16_t*> packed + 1
        cdef int n = (<uint16_t*> packed)[0]
        cdef const vec* own
        cdef const real* line
        cdef vec first, second
        weights[max(n - 1, 0) // LANES] = splat(0)
        for k in range(self.n_components):
            own, line = packed + (3 + 2 * k) * pitch, <real*> (tile.resp + k * pitch)
            for i in range(n):
                (<real*> weights)[i] = line[rows[i]]
            first = second = splat(0)
            for v in range(ceil_div(n, LANES)):
                first += weights[v] * own[v]
                second += weights[v] * own[pitch + v]
            tile.totals[3 * k * d + j] += first * splat(1 / self.factors[k * d + j])
            tile.totals[(3 * k + 2) * d + j] += second

    cdef void log_densities(self, Tile* tile) noexcept nogil:
        cdef Py_ssize_t j, v, k = 0, K = self.n_components, d = self.d
        cdef Py_ssize_t pitch = tile.pitch, n_vecs = tile.n_vecs
        cdef vec* x
        cdef vec* seen
        for j in range(d):
            x, seen = tile.columns + j * pitch, tile.work + j * pitch
            for v in range(n_vecs):
                seen[v] = if_seen(x[v], splat(1))
            if self.censored:
                self.pack(tile, j)
            for v in range(n_vecs):
                x[v] = if_equal(seen[v], splat(1), x[v])
        combine(tile, tile.work, d, self.log_peaks, self.constants, K, tile.resp)
        while K - k >= 2:
            hidden_block(tile, d, tile.work, self.means + k * d, self.scales + k * d, 2,
                         tile.resp + k * pitch)
            k += 2
        if k < K:
            hidden_block(tile, d, tile.work, self.means + k * d, self.scales + k * d, 1,
                         tile.resp + k * pitch)
        for j in range(d if self.censored else 0):
            self.add_tails(tile, j)

    cdef inline void add_block(self, Tile* tile, Py_ssize_t j, Py_ssize_t k,
                               int height) noexcept nogil:
        cdef Py_ssize_t d = self.d, pitch = tile.pitch
        hidden_moments(tile, tile.columns + j * pitch, tile.work + j * pitch, tile.resp + k * pitch,
                       self.means + k * d + j, d, height, tile.totals + 3 * k * d + j)

    cdef void accumulate(self, Tile* tile) noexcept nogil:
        cdef Py_ssize_t j, k, K = self.n_components
        for j in range(self.d):
            for k from 0 <= k < K - 1 by 2:
                self.add_block(tile, j, k, 2)
            if K % 2:
                self.add_block(tile, j, K - 1, 1)
            if self.censored:
                self.add_tail_moments(tile, j)

    cdef tuple statistics(self, const double* counts, const double* sums):
        cdef Py_ssize_t K = self.n_components, d = self.d
        factors = copied(<const double*> self.factors, K, d, d)
        second = copied(sums + d, K, d, 3 * d) + copied(sums + 2 * d, K, d, 3 * d) / factors**2
        return self.finish(copied(sums, K, d, 3 * d), second)
