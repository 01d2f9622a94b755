# Several kernels side by side, each on its own columns. Their log-densities add.
from cpython.ref cimport PyObject

from vector cimport splat, vec


cdef class Joint(Exact):
    """The `parts` have weights of 1. If `weights` has one component more than they do, that is
    noise, and a last column holds its log-density."""

    cdef list parts
    cdef PyObject** handles
    cdef Py_ssize_t n_parts, n_shared

    def __init__(self, weights, parts):
        cdef Kernel part
        cdef Py_ssize_t i, K = len(weights), width = 0
        self.parts = list(parts)
        self.n_parts = len(self.parts)
        self.n_shared = (<Kernel?> self.parts[0]).n_components
        constants = new_zeros(K)
        # Work holds a line for each component, and then each part's own.
        self.work_lines = self.n_shared
        for part in self.parts:
            if part is None or not K - 1 <= part.n_components == self.n_shared <= K:
                raise ValueError("The parts must have the same components.")
            constants[:self.n_shared] += part.offset
            width += part.n_columns
            self.work_lines += part.work_lines
            self.work_vecs += part.work_vecs
            self.total_vecs += part.total_vecs
            self.n_sums += part.n_sums
            self.row_cost += part.row_cost
            self.likes_runs |= part.likes_runs
        self.start(weights, width + K - self.n_shared, constants)
        self.handles = <PyObject**> self.zeros(self.n_parts)
        for i in range(self.n_parts):
            self.handles[i] = <PyObject*> self.parts[i]

    cdef inline Tile first_part(self, Tile* tile) noexcept nogil:
        return window(tile, tile.columns, (<Kernel> self.handles[0]).n_columns,
                      tile.work + self.n_shared * tile.pitch)

    cdef inline void next_part(self, Tile* part, Py_ssize_t i) noexcept nogil:
        """From part `i`."""
        if i + 1 < self.n_parts:
            part.totals += (<Kernel> self.handles[i]).total_vecs
            part[0] = window(
                part, part.columns + part.n_columns * part.pitch,
                (<Kernel> self.handles[i + 1]).n_columns,
                part.work + (<Kernel> self.handles[i]).work_lines * part.pitch
                + (<Kernel> self.handles[i]).work_vecs,
            )

    cdef void log_densities(self, Tile* tile) noexcept nogil:
        cdef Py_ssize_t i, k, v, pitch = tile.pitch, K = self.n_shared
        cdef Tile part = self.first_part(tile)
        part.resp = tile.work
        for k in range(K):
            fill_line(tile.resp + k * pitch, tile.n_vecs, self.constants[k])
        for i in range(self.n_parts):
            (<Kernel> self.handles[i]).log_densities(&part)
            for k in range(K):
                for v in range(k * pitch, k * pitch + tile.n_vecs):
                    tile.resp[v] += tile.work[v]
            self.next_part(&part, i)
        for v in range(tile.n_vecs if K < self.n_components else 0):
            # A NaN must reach every component, or the largest would hide it.
            tile.resp[K * pitch + v] = (
                tile.columns[(self.n_columns - 1) * pitch + v] + splat(self.constants[K])
                + nan_of(tile.resp[v])
            )

    cdef void accumulate(self, Tile* tile) noexcept nogil:
        cdef Py_ssize_t i, k, v
        cdef Tile part = self.first_part(tile)
        if self.n_shared < self.n_components:
            # To a part, a row weighs as much as the noise leaves of it.
            part.weight, part.weighted = tile.work, True
            fill_line(part.weight, tile.n_vecs, 0)
            for k in range(self.n_shared):
                for v in range(tile.n_vecs):
                    part.weight[v] += tile.resp[k * tile.pitch + v]
        for i in range(self.n_parts):
            (<Kernel> self.handles[i]).accumulate(&part)
            self.next_part(&part, i)

    cdef void flush(self, Tile* tile, double* sums) noexcept nogil:
        cdef Py_ssize_t i
        cdef Tile part = self.first_part(tile)
        for i in range(self.n_parts):
            (<Kernel> self.handles[i]).flush(&part, sums)
            sums += (<Kernel> self.handles[i]).n_sums
            self.next_part(&part, i)

    cdef tuple statistics(self, const double* counts, const double* sums):
        cdef Kernel part
        cdef tuple arrays = ()
        for part in self.parts:
            arrays += part.statistics(counts, sums)
            sums += part.n_sums
        return arrays
