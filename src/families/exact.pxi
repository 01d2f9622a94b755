# The base of the kernels that exist only in float64, where `real` is double. They read NumPy
# arrays of parameters in place.
from libc.math cimport NAN
from libc.string cimport memcpy

from vector cimport if_equal, if_seen, lane_sum, real, splat, vec


cdef class Exact(Kernel):
    cdef list kept

    cdef int start(self, weights, Py_ssize_t n_columns, constants) except -1:
        """`constants`: each component's additive one, or None for zeros."""
        cdef Py_ssize_t K = len(weights)
        if K < 1:
            raise ValueError("Expected at least one component.")
        self.kept = []
        self.n_components = K
        self.n_columns = n_columns
        self.weights = self.keep(weights, K)
        self.constants = self.zeros(2 * K)
        self.slack = <double*> self.constants + K
        if constants is not None:
            memcpy(self.slack, reading(constants, K), K * sizeof(double))
        self.set_constants()
        return 0

    cdef const real* keep(self, array, Py_ssize_t size) except? NULL:
        self.kept.append(array)
        return <const real*> reading(array, size)

    cdef real* zeros(self, Py_ssize_t size) except NULL:
        cdef Memory memory = allocate(size * sizeof(real), True)
        self.kept.append(memory)
        return <real*> memory.start

    cdef void flush(self, Tile* tile, double* sums) noexcept nogil:
        flush_lanes(tile.totals, self.n_sums, sums)


cdef void flush_lanes(vec* totals, Py_ssize_t n, double* sums) noexcept nogil:
    """Each sum is one vector of `totals`."""
    cdef Py_ssize_t i
    for i in range(n):
        sums[i] = lane_sum(totals[i])
        totals[i] = splat(0)


cdef object copied(const double* values, Py_ssize_t n_rows, Py_ssize_t n_columns,
                   Py_ssize_t step):
    """A matrix whose rows begin `step` values apart."""
    cdef Py_ssize_t i
    matrix = new_array((n_rows, n_columns))
    cdef double* out = writing(matrix, n_rows * n_columns)
    for i in range(n_rows):
        memcpy(out + i * n_columns, values + i * step, n_columns * sizeof(double))
    return matrix


cdef inline vec nan_of(vec x) noexcept nogil:
    """NaN where x is, and elsewhere 0."""
    return if_equal(if_seen(x, splat(1)), splat(0), splat(NAN))


cdef class Tabulated(Exact):
    """Column k is the log-density under component k, worked out elsewhere."""

    def __init__(self, weights):
        self.start(weights, len(weights), None)
        self.row_cost = 30.0 * self.n_components

    cdef void log_densities(self, Tile* tile) noexcept nogil:
        cdef Py_ssize_t k, v, pitch = tile.pitch
        cdef vec bad
        for v in range(tile.n_vecs):
            # A NaN must reach every component, or the largest would hide it.
            bad = splat(0)
            for k in range(self.n_components):
                bad += nan_of(tile.columns[k * pitch + v])
            for k in range(self.n_components):
                tile.resp[k * pitch + v] = (
                    tile.columns[k * pitch + v] + splat(self.constants[k]) + bad
                )
