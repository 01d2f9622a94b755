# The first half of the Gaussian M-step.
from libc.math cimport INFINITY


def recentre(counts, first, second, means, bint matrices, bint shared):
    """From moments about `means` to the new means and the scatter about those.

        step = first / count,   mean += step,   scatter = second - first stepᵀ

    `second` holds `matrices` or their diagonals or traces, one for each component or one
    `shared` sum. Returns `(means, scatter, smallest count)`; an empty component stays put.
    """
    cdef Py_ssize_t i, j, k, K, d
    K, d = means.shape
    cdef Py_ssize_t size = d * d if matrices else d if second.ndim == 2 else 1
    new_means, scatter = means.copy(), second.copy()
    cdef const double* count = reading(counts, K)
    cdef const double* f = reading(first, K * d)
    cdef double* mean = writing(new_means, K * d)
    cdef double* out = writing(scatter, size if shared else K * size)
    cdef double smallest = INFINITY, inverse
    for k in range(K):
        smallest = min(smallest, count[k])
        # Below this the inverse overflows; the component is as good as empty.
        if count[k] > 1e-300:
            inverse = 1 / count[k]
            for i in range(d):
                mean[i] += f[i] * inverse
                if matrices:
                    for j in range(d):
                        out[i * d + j] -= (f[i] * inverse) * (f[j] * inverse) * count[k]
                else:
                    out[i if size > 1 else 0] -= (f[i] * inverse) * f[i]
        f += d
        mean += d
        out += 0 if shared else size
    return new_means, scatter, smallest
