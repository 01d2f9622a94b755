# Poisson regression. With z = (1, x - centre), η = b_k·z and μ = exp(η), for each response y:
#
#     l_k = y η - μ,   gradient = Σ r (y - μ) z,   curvature = Σ r μ z zᵀ
from vector cimport EXP_TINY, exp_above, if_greater, if_seen, maximum, real, splat, vec

# Beyond this, far above any count, μ goes on along its tangent, so that it cannot overflow.
cdef double MAX_LOG_RATE = 50


cdef class LogLinear(Exact):
    """The matrix holds x and then y. `levels` is (K, q) and `slopes` (K, q, p)."""

    cdef Py_ssize_t p, q, own_vecs, own_sums
    cdef bint gaps
    cdef const real* levels
    cdef const real* slopes
    cdef const real* centre
    cdef const real* origin
    cdef Scatter scatter

    def __init__(self, weights, levels, slopes, centre, bint gaps):
        cdef Py_ssize_t K = len(weights), p = len(centre), q = levels.shape[1]
        self.p, self.q, self.gaps = p, q, gaps
        self.start(weights, p + q, None)
        self.levels, self.slopes = self.keep(levels, K * q), self.keep(slopes, K * q * p)
        self.centre = self.keep(centre, p)
        self.origin = self.zeros(whole_vectors(p + 1))
        plan_scatter(&self.scatter, K * q, p + 1)
        # Work holds z, two lines of weights, μ for each component and response, and the scatter's.
        self.work_lines = p + 3 + K * q + scatter_lines(&self.scatter)
        self.work_vecs = scatter_vecs(&self.scatter)
        self.own_vecs = p + 1 + self.scatter.total_vecs
        self.own_sums = 2 * (p + 1) + triangle(p + 1)
        self.total_vecs, self.n_sums = K * q * self.own_vecs, K * q * self.own_sums
        self.row_cost = K * (q * (p * (p + 8.0) + 40) + 30)

    cdef void log_densities(self, Tile* tile) noexcept nogil:
        cdef Py_ssize_t j, k, v, p = self.p, q = self.q, pitch = tile.pitch
        cdef vec* rates = tile.work + (p + 3) * pitch
        cdef vec* line
        cdef const vec* y
        cdef vec eta[STRIP]
        cdef vec mu[STRIP]
        cdef vec term, one = splat(1), most = splat(MAX_LOG_RATE)
        cdef int s
        fill_line(tile.work, tile.n_vecs, 1)
        centre_predictors(tile, p, q, self.centre, self.gaps, tile.work + pitch)
        combine(tile, tile.work + pitch, p, self.slopes, self.levels, self.n_components * q, rates)
        for k in range(self.n_components):
            line = tile.resp + k * pitch
            fill_line(line, tile.n_vecs, self.constants[k])
            for j in range(q):
                y = tile.columns + (p + j) * pitch
                for v from 0 <= v < tile.n_vecs by STRIP:
                    for s in range(STRIP):
                        eta[s] = rates[v + s]
                        mu[s] = if_greater(eta[s], most, most, eta[s])
                    exp_above(mu, STRIP, EXP_TINY)
                    for s in range(STRIP):
                        term = y[v + s] * eta[s] - mu[s] * maximum(eta[s] - most + one, one)
                        line[v + s] += if_seen(y[v + s], term) if self.gaps else term
                        rates[v + s] = mu[s]
                rates += pitch

    cdef void accumulate(self, Tile* tile) noexcept nogil:
        cdef Py_ssize_t j, k, v, p = self.p, q = self.q, pitch = tile.pitch
        cdef vec* errors = tile.work + (p + 1) * pitch
        cdef vec* weights = errors + pitch
        cdef const vec* rates = weights + pitch
        cdef Tile inner = window(
            tile, tile.work, p + 1, weights + (1 + self.n_components * q) * pitch
        )
        cdef vec* totals = tile.totals
        cdef const vec* y
        cdef const vec* resp
        for k in range(self.n_components):
            for j in range(q):
                y, resp = tile.columns + (p + j) * pitch, tile.resp + k * pitch
                for v in range(tile.n_vecs):
                    errors[v] = if_seen(y[v], resp[v] * (y[v] - rates[v]))
                    weights[v] = if_seen(y[v], resp[v] * rates[v])
                correlate(tile, errors, 1, tile.work, p + 1, totals, 0)
                add_scatter(&self.scatter, &inner, weights, self.origin, totals + p + 1)
                rates += pitch
                totals += self.own_vecs

    cdef void flush(self, Tile* tile, double* sums) noexcept nogil:
        cdef Py_ssize_t i, d = self.p + 1
        for i in range(self.n_components * self.q):
            flush_lanes(tile.totals + i * self.own_vecs, d, sums + i * self.own_sums)
            flush_scatter(
                &self.scatter, tile.totals + i * self.own_vecs + d, sums + i * self.own_sums + d
            )

    cdef tuple statistics(self, const double* counts, const double* sums):
        cdef Py_ssize_t K = self.n_components, q = self.q, d = self.p + 1
        return (
            copied(sums, K * q, d, self.own_sums).reshape(K, q, d),
            unpacked_scatter(sums + 2 * d, K * q, d, self.own_sums).reshape(K, q, d, d),
        )
