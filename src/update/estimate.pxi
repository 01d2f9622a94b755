# The Gaussian M-step, from moments about the current means:
#
#     step = first / count,   mean += step,   covariance = (second - first stepᵀ) / divisor
#
# The divisor is the count, except under a prior or with Student-t weights.
# Tied covariance sums both sides of that ratio over components, and spherical over columns.
#
# A step of millions of standard deviations leaves the variance to rounding error. It is then
# raised by a bound on that error: too wide still gains, and the next step is short and exact.
from libc.string cimport memcpy

# Below this a count's inverse overflows, and the component is as good as empty.
cdef double EMPTY = 1e-300


cdef inline void take_step(const double* first, double count, Py_ssize_t d, bint matrices,
                           bint by_column, double rounding, double* mean,
                           double* scatter) noexcept nogil:
    cdef Py_ssize_t i, j, at
    cdef double error
    cdef double inverse = 1 / count
    for i in range(d):
        mean[i] += first[i] * inverse
        at = i * (d + 1) if matrices else i if by_column else 0
        if matrices:
            for j in range(d):
                # In this order the product is the same for (i, j) and (j, i).
                scatter[i * d + j] -= (first[i] * inverse) * (first[j] * inverse) * count
        else:
            scatter[at] -= (first[i] * inverse) * first[i]
        error = rounding * (first[i] * inverse) * first[i]
        if scatter[at] < 10 * error:
            scatter[at] += error if by_column else d * error


cdef inline void divide(double* scatter, Py_ssize_t size, double count, Py_ssize_t step,
                        double ridge) noexcept nogil:
    """Also adds `ridge` to every `step`th entry."""
    cdef Py_ssize_t i
    cdef double inverse = 1 / count
    for i in range(size):
        scatter[i] *= inverse
    for i from 0 <= i < size by step:
        scatter[i] += ridge


def estimate(counts, divisors, first, second, means, covariances, bint matrices, bint shared,
             double ridge, double rounding):
    """The new `(means, covariances)`. A component with no weight keeps its old ones."""
    cdef Py_ssize_t k, K, d
    K, d = means.shape
    cdef bint by_column = second.ndim > 1
    cdef Py_ssize_t size = d * d if matrices else d if by_column else 1
    cdef Py_ssize_t step = d + 1 if matrices else 1, distinct = 1 if shared else K
    new_means, new_covariances = means.copy(), second.copy()
    cdef const double* count = reading(counts, K)
    cdef const double* divisor = reading(divisors, K)
    cdef const double* f = reading(first, K * d)
    cdef const double* old = reading(covariances, distinct * size)
    cdef double* mean = writing(new_means, K * d)
    cdef double* out = writing(new_covariances, distinct * size)
    cdef double total = 0
    for k in range(K):
        total += divisor[k]
        if count[k] > EMPTY:
            take_step(f + k * d, count[k], d, matrices, by_column, rounding, mean + k * d,
                      out + k % distinct * size)
        if shared:
            continue
        if divisor[k] > EMPTY:
            divide(out + k * size, size, divisor[k] * (1 if by_column else d), step, ridge)
        else:
            memcpy(out + k * size, old + k * size, size * sizeof(double))
    if shared:
        divide(out, size, total, step, ridge)
    return new_means, new_covariances
