# Normal responses y, given any number of predictors x, with gaps or censoring:
#
#     t = y - m_k - B_k (x - centre),   t ~ N(0, Σ_k)
#
# For one component at a time, t is written out, what is hidden in it is replaced by its
# conditional mean, and the kernels for complete rows run on the result. The statistics are the
# first and second moments of (x - centre, t), with the conditional covariance of what was hidden.
from libc.math cimport M_SQRT1_2, log
from libc.string cimport memcpy, memset

from vector cimport LANES, if_equal, if_seen, lane_sum, positive_lanes, real, splat, vec


cdef void centre_predictors(Tile* tile, Py_ssize_t p, Py_ssize_t q, const real* centre,
                            bint gaps, vec* out) noexcept nogil:
    """Where a predictor is missing, the responses become so too: the row then says nothing."""
    cdef Py_ssize_t j, v, pitch = tile.pitch
    cdef vec* x = tile.columns
    cdef vec bad
    for j in range(p):
        for v in range(tile.n_vecs):
            out[j * pitch + v] = x[j * pitch + v] - splat(centre[j])
    if gaps and p:
        for v in range(tile.n_vecs):
            bad = splat(0)
            for j in range(p):
                bad += nan_of(x[j * pitch + v])
                out[j * pitch + v] = if_seen(x[j * pitch + v], out[j * pitch + v])
            for j in range(p, p + q):
                x[j * pitch + v] += bad


cdef object unpacked_scatter(const double* lower, Py_ssize_t count, Py_ssize_t d, Py_ssize_t step):
    """Symmetric matrices from triangles that begin `step` values apart."""
    cdef Py_ssize_t i, k
    matrices = new_array((count, d, d))
    cdef double* out = writing(matrices, count * d * d)
    for k in range(count):
        for i in range(d):
            memcpy(out + (k * d + i) * d, lower + k * step + triangle(i), (i + 1) * sizeof(double))
        mirror(out + k * d * d, d)
    return matrices


cdef class Residual(Exact):
    """The matrix holds x, then y, and if `censored` a side for each y: 1 if the true value is
    above it, -1 if below, else 0.

    `factors` is (K, q, q), or (K, q) for independent responses, which censoring needs. `slopes` is
    (K, q, p), or None. `finish(first, second)` gives the statistics their final form.
    """

    cdef Py_ssize_t p, q, band_size, moment_size, spread_size, own_sums, own_vecs, own_lines
    cdef Py_ssize_t moment_vecs, run_vecs
    cdef bint matrices, scatters, gaps, censored
    cdef const real* means
    cdef const real* slopes
    cdef const real* centre
    cdef const real* factors
    cdef const real* precisions
    cdef const real* origin
    cdef real* bands
    cdef real* log_peaks  # of each column, if independent
    cdef Scatter scatter
    cdef Moments moments
    cdef object finish

    def __init__(self, weights, means, factors, bint gaps, bint censored, finish, slopes=None,
                 centre=None):
        cdef Py_ssize_t j, k, K, q, p = 0 if slopes is None else len(centre)
        K, q = means.shape
        self.p, self.q, self.gaps, self.censored, self.finish = p, q, gaps, censored, finish
        self.matrices = factors.ndim == 3
        self.scatters = self.matrices or p > 0
        if self.matrices and censored:
            raise ValueError("Censored responses must be independent.")
        self.start(weights, p + q + q * censored, None)
        self.means = self.keep(means, self.n_components * q)
        self.factors = self.keep(factors, K * q * (q if self.matrices else 1))
        self.origin = self.zeros(whole_vectors(p + q))
        if p:
            self.slopes, self.centre = self.keep(slopes, K * q * p), self.keep(centre, p)
        if gaps and self.matrices:
            self.precisions = self.keep(factors @ factors.swapaxes(1, 2), K * q * q)
            self.likes_runs = True
        self.band_size = packed_size(q) if self.matrices else q
        self.bands = self.zeros(K * self.band_size)
        self.log_peaks = self.zeros(K * q)
        for k in range(K):
            if self.matrices:
                pack_bands(<const double*> self.factors + k * q * q, q, M_SQRT1_2,
                           self.bands + k * self.band_size)
                self.slack[k] = log_determinant(<const double*> self.factors + k * q * q, q, q + 1)
                continue
            self.slack[k] = 0
            for j in range(k * q, (k + 1) * q):
                self.bands[j] = M_SQRT1_2 * self.factors[j]
                self.log_peaks[j] = log(self.factors[j]) - 0.5 * LOG_2PI
                self.slack[k] += self.log_peaks[j]
        self.set_constants()
        self.plan()

    cdef void plan(self) noexcept:
        """Work holds: the lines of (x - centre, t), one more, the runs, and the inner kernels'."""
        cdef Py_ssize_t K = self.n_components, q = self.q, d = self.p + q
        cdef Runs runs
        self.own_lines = self.work_lines = d + 1
        self.run_vecs = place_runs(&runs, <vec*> self.origin, q) if self.likes_runs else 0
        self.work_vecs = self.run_vecs + STRIP * d
        if self.scatters:
            plan_scatter(&self.scatter, K, d)
            self.work_lines += scatter_lines(&self.scatter)
            self.work_vecs += scatter_vecs(&self.scatter)
            self.moment_vecs, self.moment_size = self.scatter.total_vecs, d + triangle(d)
        else:
            self.moment_vecs = plan_moments(&self.moments, 1, d, self.origin, 2)
            self.moment_size = 2 * d
        self.spread_size = q * q if self.matrices else q
        self.own_vecs = self.moment_vecs + ceil_div(self.spread_size, LANES)
        self.own_sums = self.moment_size + self.spread_size
        self.total_vecs, self.n_sums = K * self.own_vecs, K * self.own_sums
        self.row_cost = K * ((2.0 * d * (d + 3) if self.scatters else 12.0 * d) + 60)

    cdef inline Runs runs(self, Tile* tile) noexcept nogil:
        cdef Runs runs
        place_runs(&runs, tile.work + self.own_lines * tile.pitch, self.q)
        return runs

    cdef inline Tile inner(self, Tile* tile, Py_ssize_t first) noexcept nogil:
        """On the lines of (x - centre, t) from `first` on."""
        return window(tile, tile.work + first * tile.pitch, self.p + self.q - first,
                      tile.work + self.own_lines * tile.pitch + self.run_vecs)

    cdef void prepare(self, Tile* tile) noexcept nogil:
        cdef Runs runs
        centre_predictors(tile, self.p, self.q, self.centre, self.gaps, tile.work)
        if self.likes_runs:
            runs = self.runs(tile)
            find_runs(tile, tile.columns + self.p * tile.pitch, self.q, &runs)

    cdef void residuals(self, Tile* tile, Py_ssize_t k) noexcept nogil:
        """OUT the lines of t, with zeros for gaps."""
        cdef Py_ssize_t j, v, p = self.p, q = self.q, pitch = tile.pitch, n_vecs = tile.n_vecs
        cdef const vec* y = tile.columns + p * pitch
        cdef vec* t = tile.work + p * pitch
        cdef vec mean
        if p:
            combine(tile, tile.work, p, self.slopes + k * q * p, self.means + k * q, q, t)
        for j in range(q):
            mean = splat(self.means[k * q + j])
            if p and self.gaps:
                for v in range(n_vecs):
                    t[v] = if_seen(y[v], y[v] - t[v])
            elif p:
                for v in range(n_vecs):
                    t[v] = y[v] - t[v]
            elif self.gaps:
                for v in range(n_vecs):
                    t[v] = if_seen(y[v], y[v] - mean)
            else:
                for v in range(n_vecs):
                    t[v] = y[v] - mean
            y += pitch
            t += pitch

    cdef inline void fill_cells(self, Tile* tile, Py_ssize_t k, bint summing, vec* line,
                                double* spread) noexcept nogil:
        """`fill_runs` for independent responses. For a density, hidden cells are left at 0."""
        cdef Py_ssize_t j, v, q = self.q, pitch = tile.pitch
        cdef const vec* y
        cdef vec* t
        cdef vec peak, scale, side, z, log_chance, mean, variance, total, zero = splat(0)
        for j in range(q):
            y, t = tile.columns + (self.p + j) * pitch, tile.work + (self.p + j) * pitch
            peak, scale = splat(self.log_peaks[k * q + j]), splat(self.factors[k * q + j])
            total = zero
            for v in range(tile.n_vecs if self.gaps else 0):
                if summing:
                    total += line[v] - if_seen(y[v], line[v])
                else:
                    line[v] -= peak - if_seen(y[v], peak)
            for v in range(tile.n_vecs if self.censored else 0):
                side = if_seen(y[v], y[q * pitch + v])
                if not positive_lanes(side * side):
                    continue
                z = side * t[v] * scale
                tails(&z, 1, &log_chance, &mean, &variance)
                t[v] = if_equal(side, zero, t[v])
                if summing:
                    t[v] += side * mean / scale
                    total += side * side * line[v] * variance
                else:
                    line[v] += side * side * (log_chance - peak)
            if summing:
                spread[j] += lane_sum(total) / (self.factors[k * q + j] * self.factors[k * q + j])

    cdef inline void fill(self, Tile* tile, Py_ssize_t k, bint summing, vec* line,
                          double* spread) noexcept nogil:
        cdef Runs runs
        self.residuals(tile, k)
        if self.likes_runs:
            runs = self.runs(tile)
            fill_runs(&runs, self.precisions + k * self.q * self.q, self.q,
                      tile.work + self.p * tile.pitch, tile, summing, line, spread)
        elif self.gaps or self.censored:
            self.fill_cells(tile, k, summing, line, spread)

    cdef vec* distances(self, Tile* tile, Py_ssize_t k) noexcept nogil:
        """OUT line k of `tile.resp`: -|Uᵀt|² / 2. Returns a line with the rest of l_k."""
        cdef Tile inner = self.inner(tile, self.p)
        cdef vec* rest = tile.work + (self.p + self.q) * tile.pitch
        cdef const real* bands = self.bands + k * self.band_size
        cdef Axes axes = Axes(1, self.q, 0, self.origin, bands, self.origin, True)
        fill_line(rest, tile.n_vecs, self.constants[k])
        self.fill(tile, k, False, rest, NULL)
        inner.resp = tile.resp + k * tile.pitch
        if self.matrices:
            whitened_density(&inner, self.origin, bands, 0, inner.resp)
        else:
            axis_densities(&axes, inner.columns, &inner)
        return rest

    cdef void add_component(self, Tile* tile, Py_ssize_t k, vec* weights) noexcept nogil:
        """The moments count with `weights`, and the conditional covariances with r."""
        cdef Tile inner = self.inner(tile, 0)
        cdef vec* totals = tile.totals + k * self.own_vecs
        self.fill(tile, k, True, tile.resp + k * tile.pitch, <double*> (totals + self.moment_vecs))
        inner.resp = weights
        if self.scatters:
            add_scatter(&self.scatter, &inner, weights, self.origin, totals)
        else:
            add_moments(&self.moments, &inner, totals)

    cdef void log_densities(self, Tile* tile) noexcept nogil:
        cdef Py_ssize_t k, v
        cdef const vec* rest
        cdef vec* line
        self.prepare(tile)
        for k in range(self.n_components):
            rest, line = self.distances(tile, k), tile.resp + k * tile.pitch
            for v in range(tile.n_vecs):
                line[v] += rest[v]

    cdef void accumulate(self, Tile* tile) noexcept nogil:
        cdef Py_ssize_t k
        for k in range(self.n_components):
            self.add_component(tile, k, tile.resp + k * tile.pitch)

    cdef void flush(self, Tile* tile, double* sums) noexcept nogil:
        cdef Py_ssize_t k, n_bytes = self.spread_size * sizeof(double)
        cdef vec* totals
        for k in range(self.n_components):
            totals = tile.totals + k * self.own_vecs
            if self.scatters:
                flush_scatter(&self.scatter, totals, sums)
            else:
                flush_moments(&self.moments, totals, sums)
            memcpy(sums + self.moment_size, totals + self.moment_vecs, n_bytes)
            memset(totals + self.moment_vecs, 0, n_bytes)
            sums += self.own_sums

    cdef tuple statistics(self, const double* counts, const double* sums):
        cdef Py_ssize_t K = self.n_components, p = self.p, q = self.q, d = p + q
        spread = copied(sums + self.moment_size, K, self.spread_size, self.own_sums)
        if not self.scatters:
            second = copied(sums + d, K, d, self.own_sums) + spread
        else:
            second = unpacked_scatter(sums + d, K, d, self.own_sums)
            if self.matrices:
                spread = spread.reshape(K, q, q)
                second[:, p:, p:] += (spread + spread.swapaxes(1, 2)) / 2
            else:
                second.reshape(K, d * d)[:, p * (d + 1)::d + 1] += spread
        return self.finish(copied(sums, K, d, self.own_sums), second)
