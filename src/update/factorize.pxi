# From covariance matrices to the factors of their precisions.
from cython.parallel cimport prange
from libc.math cimport INFINITY, sqrt


cdef inline bint worth_threads(int n_threads, Py_ssize_t K, Py_ssize_t d) noexcept:
    return n_threads > 1 and K > 1 and <double> K * d * d * d > 2e5


cdef inline void take_rows(double* row, Py_ssize_t start, Py_ssize_t stop, const double* factors,
                           Py_ssize_t factor_step, const double* rows, Py_ssize_t d,
                           Py_ssize_t count) noexcept nogil:
    """row[start:stop] -= Σ_p factors[p] rows[p, start:stop], four rows to a pass."""
    cdef Py_ssize_t j, p = 0
    cdef double a, b, c, e
    cdef const double* r
    while p + 4 <= count:
        a, b = factors[p * factor_step], factors[(p + 1) * factor_step]
        c, e = factors[(p + 2) * factor_step], factors[(p + 3) * factor_step]
        r = rows + p * d
        for j in range(start, stop):
            row[j] = row[j] - a * r[j] - b * r[d + j] - c * r[2 * d + j] - e * r[3 * d + j]
        p += 4
    while p < count:
        a = factors[p * factor_step]
        for j in range(start, stop):
            row[j] -= a * rows[p * d + j]
        p += 1


cdef bint cholesky(const double* matrix, Py_ssize_t d, double* upper) noexcept nogil:
    """OUT upper: R with RᵀR = matrix. False if the matrix is not positive definite."""
    cdef Py_ssize_t i, j
    cdef double* row
    cdef double scale
    for i in range(d):
        row = upper + i * d
        for j in range(i, d):
            row[j] = matrix[i * d + j]
        take_rows(row, i, d, upper + i, d, upper, d, i)
        if not 0 < row[i] < INFINITY:
            return False
        scale = 1 / sqrt(row[i])
        for j in range(i, d):
            row[j] *= scale
    return True


cdef void invert(const double* upper, Py_ssize_t d, double* inverse) noexcept nogil:
    """Back substitution. INOUT inverse: zero on entry."""
    cdef Py_ssize_t i, j, p
    cdef double* row
    cdef double scale
    for i in range(d - 1, -1, -1):
        row = inverse + i * d
        row[i] = 1
        for p in range(i + 1, d, 4):
            take_rows(row, p, d, upper + i * d + p, 1, inverse + p * d, d, min(4, d - p))
        scale = 1 / upper[i * d + i]
        for j in range(i, d):
            row[j] *= scale


cdef double factor_one(const double* matrix, const double* floor, Py_ssize_t d, double* scratch,
                       double* factor) noexcept nogil:
    cdef Py_ssize_t i, j
    cdef double pressure = 0, precision
    if not cholesky(matrix, d, scratch):
        return INFINITY
    invert(scratch, d, factor)
    if floor != NULL:
        for i in range(d):
            precision = 0
            for j in range(i, d):
                precision += factor[i * d + j] * factor[i * d + j]
            pressure += floor[i] * precision
    return pressure


def factorize(covariances, floor, int n_threads):
    """Upper-triangular U with U Uᵀ = Σ⁻¹, for one matrix or a stack.

    Returns `(factors, pressures, largest pressure)`. A pressure is tr(diag(floor) Σ⁻¹), or
    infinity where Σ is not positive definite. Below 1, Σ exceeds the floor in every direction.
    """
    shape = covariances.shape
    cdef Py_ssize_t k, d = shape[len(shape) - 1], K = shape[0] if len(shape) == 3 else 1
    factors, scratch, pressures = new_zeros(shape), new_array(shape), new_array(K)
    cdef const double* matrix = reading(covariances, K * d * d)
    cdef const double* least = NULL
    if floor is not None:
        least = reading(floor, d)
    cdef double* factor = writing(factors, K * d * d)
    cdef double* work = writing(scratch, K * d * d)
    cdef double* pressure = writing(pressures, K)
    cdef double largest = 0
    if worth_threads(n_threads, K, d):
        for k in prange(K, nogil=True, schedule="dynamic", num_threads=n_threads):
            pressure[k] = factor_one(
                matrix + k * d * d, least, d, work + k * d * d, factor + k * d * d
            )
    else:
        with nogil:
            for k in range(K):
                pressure[k] = factor_one(matrix + k * d * d, least, d, work, factor + k * d * d)
    for k in range(K):
        if not pressure[k] <= largest:
            largest = pressure[k]
    return factors, pressures, largest


def factorize_variances(variances, floor):
    """`(1 / √variances, largest pressure)`. A pressure is floor / variance, as above."""
    cdef Py_ssize_t i, size = variances.size, d = variances.shape[1] if variances.ndim == 2 else 1
    factors = new_array(variances.shape)
    cdef const double* variance = reading(variances, size)
    cdef const double* least = NULL
    if floor is not None:
        least = reading(floor, max(d, len(floor)))
    cdef double* factor = writing(factors, size)
    cdef double largest = 0
    for i in range(size):
        factor[i] = 1 / sqrt(variance[i])
        if not 0 < variance[i] < INFINITY:
            largest = INFINITY
        elif least != NULL:
            largest = max(largest, least[i % d] / variance[i])
    return factors, largest
