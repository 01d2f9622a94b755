# The gradient of the log-likelihood, read off an EM step (Fisher's identity). If the step moves a
# component of weight N by δ and its covariance by Δ, then with P = Σ⁻¹
#
#     ∂/∂mean = N P δ,   ∂/∂Σ = P (D Δ + N δδᵀ) P / 2
#
# D is the divisor of the M-step, usually N.
# Where a floor held the step back, this is the part of the gradient that can be followed.
from cython.parallel cimport prange
from libc.string cimport memset


cdef struct Step:
    Py_ssize_t n_components, n_columns
    const double* counts
    const double* divisors
    const double* factors
    const double* shifts  # δ
    const double* changes  # Δ
    double* by_mean
    double* by_covariance


cdef void product(const double* a, const double* b, Py_ssize_t d, double* out) noexcept nogil:
    """OUT out: -a b."""
    cdef Py_ssize_t i
    memset(out, 0, d * d * sizeof(double))
    for i in range(d):
        take_rows(out + i * d, 0, d, a + i * d, 1, b, d, d)


cdef void precision_of(const double* upper, Py_ssize_t d, double* lower,
                       double* out) noexcept nogil:
    """OUT out: U Uᵀ. `lower` is scratch."""
    cdef Py_ssize_t i, j
    for i in range(d):
        for j in range(d):
            lower[i * d + j] = -upper[j * d + i]
            out[i * d + j] = 0
    for i in range(d):
        take_rows(out + i * d, 0, i + 1, upper + i * d + i, 1, lower + i * d, d, d - i)
        for j in range(i):
            out[j * d + i] = out[i * d + j]


cdef void matrix_gradient(const Step* step, Py_ssize_t index, Py_ssize_t first, Py_ssize_t stop,
                          double* work) noexcept nogil:
    """For covariance `index`, which components `first` to `stop` use. `work` holds 2 d²."""
    cdef Py_ssize_t i, j, k, d = step.n_columns
    cdef double* precision = work
    cdef double* out = step.by_covariance + index * d * d
    cdef const double* change = step.changes + index * d * d
    cdef const double* shift
    cdef double count, divisor
    precision_of(step.factors + index * d * d, d, work + d * d, precision)
    for k in range(first, stop):
        shift = step.shifts + k * d
        count, divisor = step.counts[k], step.divisors[k]
        for i in range(d):
            for j in range(d):
                out[i * d + j] += 0.5 * (divisor * change[i * d + j] + count * shift[i] * shift[j])
                step.by_mean[k * d + j] += count * shift[i] * precision[i * d + j]
    product(out, precision, d, work + d * d)
    product(precision, work + d * d, d, out)


cdef void variance_gradient(const Step* step, bint by_column) noexcept nogil:
    cdef Py_ssize_t j, k, at, d = step.n_columns
    cdef double precision, shift
    for k in range(step.n_components):
        for j in range(d):
            at = k * d + j if by_column else k
            precision = step.factors[at] * step.factors[at]
            shift = step.shifts[k * d + j]
            step.by_mean[k * d + j] = step.counts[k] * precision * shift
            step.by_covariance[at] += 0.5 * precision * (
                precision * (step.divisors[k] * step.changes[at] + step.counts[k] * shift * shift)
            )


def gaussian_gradient(counts, divisors, factors, em_step, out, Py_ssize_t d, bint matrices,
                      bint shared, int n_threads):
    """IN em_step, OUT out (zero on entry): means and then covariances, flat."""
    cdef Py_ssize_t k, K = len(counts), size = factors.size
    cdef Step step
    step.n_components = K
    step.n_columns = d
    step.counts = reading(counts, K)
    step.divisors = reading(divisors, K)
    step.factors = reading(factors, size)
    step.shifts = reading(em_step, K * d + size)
    step.changes = step.shifts + K * d
    step.by_mean = writing(out, K * d + size)
    step.by_covariance = step.by_mean + K * d
    if not matrices:
        variance_gradient(&step, factors.ndim == 2)
        return
    scratch = new_array(2 * size)
    cdef double* work = writing(scratch, 2 * size)
    if shared:
        matrix_gradient(&step, 0, 0, K, work)
    elif worth_threads(n_threads, K, d):
        for k in prange(K, nogil=True, schedule="dynamic", num_threads=n_threads):
            matrix_gradient(&step, k, k, k + 1, work + 2 * k * d * d)
    else:
        for k in range(K):
            matrix_gradient(&step, k, k, k + 1, work)
