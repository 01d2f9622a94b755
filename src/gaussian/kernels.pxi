# The Gaussian kernels. With U the upper Cholesky factor of a precision matrix,
#
#     log(w N(x)) = log w + log|U| - (d/2) log 2π - |Uᵀ(x - m)|² / 2
#
# and the half goes into the factors as 1/√2. Each kernel returns (first, second): moments about
# the means that it was given, in the shape of its own covariances.
from libc.math cimport M_PI, M_SQRT1_2, fabs, log

from vector cimport real, splat, vec


cdef double log_determinant(const double* diagonal, Py_ssize_t d, Py_ssize_t step) noexcept:
    """Of the factor as the kernel holds it, so that its rounding leaves a true density."""
    cdef double total = 0, product = 1
    cdef Py_ssize_t j
    for j in range(d):
        product *= <real> (M_SQRT1_2 * diagonal[j * step])
        if not 1e-100 < product < 1e100:
            total += log(product)
            product = 1
    return total + log(product) - 0.5 * d * log(M_PI)


cdef inline double moved(double second, double count, double first_i, double first_j,
                         double gap_i, double gap_j) noexcept:
    """Σ r (t_i + gap_i)(t_j + gap_j), from the moments of t."""
    return second + first_i * gap_j + gap_i * (first_j + count * gap_j)


cdef void mirror(double* matrix, Py_ssize_t d) noexcept:
    """Copy the lower triangle to the upper, a cache line of columns at a time."""
    cdef Py_ssize_t i, j, top
    for top in range(0, d, 8):
        for j in range(min(top + 8, d)):
            for i in range(max(top, j + 1), min(top + 8, d)):
                matrix[j * d + i] = matrix[i * d + j]


cdef class Gaussian(Kernel):
    cdef object given_means
    cdef const double* exact_means
    cdef Py_ssize_t pitch  # reals from one rounded mean to the next
    cdef real* means
    cdef real* factors
    cdef Memory memory

    cdef int start(self, weights, means, Py_ssize_t factor_size) except -1:
        cdef Py_ssize_t j, k, K, d
        K, d = means.shape
        if K < 1 or d < 1:
            raise ValueError(f"Expected at least one component and column, got {K} and {d}.")
        self.n_components = K
        self.n_columns = d
        self.work_is_spent = True
        self.given_means = means
        self.exact_means = reading(means, K * d)
        self.weights = reading(weights, K)
        self.pitch = whole_vectors(d)
        cdef Py_ssize_t size = K * self.pitch + whole_vectors(factor_size) + whole_vectors(K)
        self.memory = allocate(size * sizeof(real) + K * sizeof(double), True)
        self.means = <real*> self.memory.start
        self.factors = self.means + K * self.pitch
        self.constants = self.factors + whole_vectors(factor_size)
        self.slack = <double*> (self.means + size)
        for k in range(K):
            for j in range(d):
                self.means[k * self.pitch + j] = <real> self.exact_means[k * d + j]
        return 0

    cdef inline double rounding(self, Py_ssize_t k, Py_ssize_t j) noexcept:
        """From the true mean to the rounded one, about which the sums were taken."""
        return self.means[k * self.pitch + j] - self.exact_means[k * self.n_columns + j]

    cdef object first_moments(self, const double* counts, const double* sums, Py_ssize_t step):
        cdef Py_ssize_t j, k, K = self.n_components, d = self.n_columns
        first = new_array((K, d))
        cdef double* out = writing(first, K * d)
        for k in range(K):
            for j in range(d):
                out[k * d + j] = sums[k * step + j] + counts[k] * self.rounding(k, j)
        return first


cdef class Diagonal(Gaussian):
    """Factors of shape (K, d), or (K,) for spherical components."""

    cdef Axes axes
    cdef Moments moments

    def __init__(self, weights, means, factors):
        cdef Py_ssize_t j, k, K, d
        K, d = means.shape
        cdef bint by_column = factors.ndim == 2
        cdef const double* given = reading(factors, K * d if by_column else K)
        self.start(weights, means, K * whole_vectors(d))
        for k in range(K):
            if by_column:
                for j in range(d):
                    self.factors[k * self.pitch + j] = <real> (M_SQRT1_2 * given[k * d + j])
                self.slack[k] = log_determinant(given + k * d, d, 1)
            else:
                self.factors[k] = <real> (0.5 * given[k] * given[k])
                self.slack[k] = 0.5 * d * log(self.factors[k] / M_PI)
        self.set_constants()
        self.axes = Axes(K, d, self.pitch, self.means, self.factors, self.constants, by_column)
        self.total_vecs = plan_moments(&self.moments, K, d, self.means, 2)
        self.n_sums = 2 * K * d
        self.row_cost = K * (8.0 * d + 30)

    cdef void log_densities(self, Tile* tile) noexcept nogil:
        axis_densities(&self.axes, tile.columns, tile)

    cdef void accumulate(self, Tile* tile) noexcept nogil:
        add_moments(&self.moments, tile, tile.totals)

    cdef void flush(self, Tile* tile, double* sums) noexcept nogil:
        flush_moments(&self.moments, tile.totals, sums)

    cdef tuple statistics(self, const double* counts, const double* sums):
        cdef Py_ssize_t j, k, K = self.n_components, d = self.n_columns
        cdef bint by_column = self.axes.by_column
        second = new_zeros([K, d] if by_column else [K])
        cdef double* out = writing(second, K * d if by_column else K)
        cdef double first, gap
        for k in range(K):
            for j in range(d):
                first = sums[2 * k * d + j]
                gap = self.rounding(k, j)
                out[k * d + j if by_column else k] += moved(
                    sums[(2 * k + 1) * d + j], counts[k], first, first, gap, gap
                )
        return self.first_moments(counts, sums, 2 * d), second


cdef class Full(Gaussian):
    """Factors of shape (K, d, d); or (d, d), which all share, with their scatters summed."""

    cdef Scatter scatter
    cdef Py_ssize_t band_size
    cdef bint shared

    def __init__(self, weights, means, factors):
        cdef Py_ssize_t k, K, d
        K, d = means.shape
        self.shared = factors.ndim == 2
        cdef Py_ssize_t distinct = 1 if self.shared else K
        cdef const double* given = reading(factors, distinct * d * d)
        self.band_size = 0 if self.shared else packed_size(d)
        self.start(weights, means, distinct * packed_size(d))
        for k in range(distinct):
            pack_bands(given + k * d * d, d, M_SQRT1_2, self.factors + k * self.band_size)
        for k in range(K):
            self.slack[k] = log_determinant(given + k % distinct * d * d, d, d + 1)
        self.set_constants()
        plan_scatter(&self.scatter, K, d)
        self.work_lines = scatter_lines(&self.scatter)
        self.work_vecs = scatter_vecs(&self.scatter) + STRIP * d
        self.total_vecs = K * self.scatter.total_vecs
        self.n_sums = K * (d + triangle(d))
        self.row_cost = K * (2.0 * d * (d + 3) + 30)

    cdef void log_densities(self, Tile* tile) noexcept nogil:
        cdef Py_ssize_t k
        for k in range(self.n_components):
            whitened_density(tile, self.means + k * self.pitch, self.factors + k * self.band_size,
                             self.constants[k], tile.resp + k * tile.pitch)

    cdef void accumulate(self, Tile* tile) noexcept nogil:
        cdef Py_ssize_t k
        for k in range(self.n_components):
            add_scatter(&self.scatter, tile, tile.resp + k * tile.pitch,
                        self.means + k * self.pitch, tile.totals + k * self.scatter.total_vecs)

    cdef void flush(self, Tile* tile, double* sums) noexcept nogil:
        cdef Py_ssize_t k, size = self.n_sums // self.n_components
        for k in range(self.n_components):
            flush_scatter(&self.scatter, tile.totals + k * self.scatter.total_vecs, sums + k * size)

    cdef tuple statistics(self, const double* counts, const double* sums):
        cdef Py_ssize_t i, j, k, K = self.n_components, d = self.n_columns
        cdef Py_ssize_t size = self.n_sums // K
        second = new_zeros([d, d] if self.shared else [K, d, d])
        cdef double* start = writing(second, (1 if self.shared else K) * d * d)
        cdef double* out
        cdef const double* first
        for k in range(K):
            out = start if self.shared else start + k * d * d
            first = sums + k * size
            for i in range(d):
                for j in range(i + 1):
                    out[i * d + j] += moved(first[d + triangle(i) + j], counts[k], first[i],
                                            first[j], self.rounding(k, i), self.rounding(k, j))
            mirror(out, d)
        return self.first_moments(counts, sums, size), second


cdef class Tied(Gaussian):
    """One factor of shape (d, d): one whitening and one scatter, both about a common centre.

    That loses `reach`² roundings, where `reach` is the largest whitened distance from the centre
    to a mean. `Full` takes the same arguments and loses nothing.
    """

    cdef readonly double reach
    cdef Axes axes
    cdef Moments moments
    cdef Scatter scatter
    cdef real* centre
    cdef real* bands

    def __init__(self, weights, means, factor):
        cdef Py_ssize_t k, K, d
        K, d = means.shape
        cdef const double* given = reading(factor, d * d)
        self.start(weights, means, (K + 1) * whole_vectors(d) + K + packed_size(d))
        self.centre = self.factors + K * self.pitch
        cdef real* ones = self.centre + self.pitch
        self.bands = ones + K
        pack_bands(given, d, M_SQRT1_2, self.bands)
        self.whiten_means(given)
        cdef double log_scale = log_determinant(given, d, d + 1)
        for k in range(K):
            ones[k] = 1
            self.slack[k] = log_scale
        self.set_constants()
        self.axes = Axes(K, d, self.pitch, self.factors, ones, self.constants, False)
        plan_scatter(&self.scatter, 1, d)
        self.total_vecs = self.scatter.total_vecs + plan_moments(&self.moments, K, d, self.means, 1)
        self.work_lines = d + GROUP
        self.work_vecs = scatter_vecs(&self.scatter) + STRIP * d
        self.n_sums = K * d + d + triangle(d)
        self.row_cost = K * (6.0 * d + 30) + 2.0 * d * (d + 3)

    cdef void whiten_means(self, const double* upper) noexcept:
        cdef Py_ssize_t i, j, k, K = self.n_components, d = self.n_columns
        cdef double total, weight = 0
        for k in range(K):
            weight += self.weights[k]
        for j in range(d):
            total = 0
            for k in range(K):
                total += self.weights[k] * self.exact_means[k * d + j]
            self.centre[j] = <real> (total / weight)
        for k in range(K):
            for i in range(d):
                total = 0
                for j in range(i + 1):
                    total += <real> (M_SQRT1_2 * upper[j * d + i]) * (
                        self.exact_means[k * d + j] - self.centre[j]
                    )
                self.factors[k * self.pitch + i] = <real> total
                self.reach = max(self.reach, fabs(total))

    cdef void log_densities(self, Tile* tile) noexcept nogil:
        cdef vec* whitened = tile.work + STRIP * self.n_columns
        whiten(tile, self.centre, self.bands, whitened)
        axis_densities(&self.axes, whitened, tile)

    cdef void accumulate(self, Tile* tile) noexcept nogil:
        cdef Py_ssize_t v
        if not tile.weighted:
            for v in range(tile.n_vecs):
                tile.weight[v] = splat(1)
        add_scatter(&self.scatter, tile, tile.weight, self.centre, tile.totals)
        add_moments(&self.moments, tile, tile.totals + self.scatter.total_vecs)

    cdef void flush(self, Tile* tile, double* sums) noexcept nogil:
        flush_moments(&self.moments, tile.totals + self.scatter.total_vecs, sums)
        flush_scatter(&self.scatter, tile.totals, sums + self.n_components * self.n_columns)

    cdef tuple statistics(self, const double* counts, const double* sums):
        cdef Py_ssize_t i, j, k, K = self.n_components, d = self.n_columns
        first = self.first_moments(counts, sums, d)
        second = new_array((d, d))
        cdef const double* f = reading(first, K * d)
        cdef const double* m = self.exact_means
        cdef double* out = writing(second, d * d)
        # The scatter about the centre, less what moving each component's there would add.
        for i in range(d):
            for j in range(i + 1):
                out[i * d + j] = sums[K * d + d + triangle(i) + j]
            for k in range(K):
                for j in range(i + 1):
                    out[i * d + j] -= moved(0, counts[k], f[k * d + i], f[k * d + j],
                                            m[k * d + i] - self.centre[i],
                                            m[k * d + j] - self.centre[j])
        mirror(out, d)
        return first, second
