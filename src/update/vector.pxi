# A mixture as one vector: log-weights, then the arrays of its components.
from libc.math cimport exp, log
from libc.string cimport memcpy

# Stands in for a weight of 0, so that differences of vectors stay finite.
cdef double TINY = 1e-300


def flatten(weights, *arrays):
    cdef Py_ssize_t k, size, K = len(weights), at = K
    for array in arrays:
        at += array.size
    vector = new_array(at)
    cdef double* out = writing(vector, at)
    cdef const double* weight = reading(weights, K)
    for k in range(K):
        out[k] = log(weight[k] + TINY)
    at = K
    for array in arrays:
        size = array.size
        memcpy(out + at, reading(array, size), size * sizeof(double))
        at += size
    return vector


def unflatten_weights(vector, near):
    """The weights, 0 wherever `near` is; or None if a weight has changed e^30-fold.

    A step that long has left the ground on which it was planned.
    """
    cdef Py_ssize_t k, K = len(near)
    weights = new_array(K)
    cdef const double* logs = reading(vector, max(K, len(vector)))
    cdef const double* before = reading(near, K)
    cdef double* weight = writing(weights, K)
    cdef double total = 0
    for k in range(K):
        weight[k] = exp(logs[k]) if before[k] > 0 else 0
        total += weight[k]
    if not 1e-13 < total < 1e13:
        return None
    for k in range(K):
        weight[k] /= total
    return weights


def weight_gradient(counts, weights, Py_ssize_t size):
    """A vector of `size` zeros, led by the gradient by log-weights: counts - total × weights."""
    cdef Py_ssize_t k, K = len(counts)
    gradient = new_zeros(size)
    cdef const double* count = reading(counts, K)
    cdef const double* weight = reading(weights, K)
    cdef double* out = writing(gradient, max(size, K))
    cdef double total = 0
    for k in range(K):
        total += count[k]
    for k in range(K):
        out[k] = count[k] - total * weight[k]
    return gradient


def normalized(counts):
    """Scaled to sum to 1. On a few numbers, NumPy takes several times as long."""
    cdef Py_ssize_t k, K = len(counts)
    weights = new_array(K)
    cdef const double* count = reading(counts, K)
    cdef double* out = writing(weights, K)
    cdef double total = 0
    for k in range(K):
        total += count[k]
    for k in range(K):
        out[k] = count[k] / total
    return weights
