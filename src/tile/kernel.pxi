# What a family provides to the tile loop. It sees weights, not where they came from.

cdef class Kernel:
    """The K components of one family, at fixed parameters. Shared by all threads."""

    cdef Py_ssize_t n_components, n_columns
    cdef Py_ssize_t n_sums  # float64 statistics that `flush` writes
    cdef Py_ssize_t work_lines, work_vecs  # scratch: lines of a tile, and further vectors
    cdef Py_ssize_t total_vecs  # size of `tile.totals`
    cdef double row_cost  # rough operations for one row, to size blocks
    # Left out of every log-density, which then has more digits for what tells components apart.
    cdef double offset
    # What rounding took from each component's additive constant. The error is the same in
    # every row, so in float32 it would not average out of the log-likelihood.
    cdef double* slack

    cdef void log_densities(self, Tile* tile) noexcept nogil:
        """IN tile.columns. OUT tile.resp: log(weight × density) - offset."""

    cdef void accumulate(self, Tile* tile) noexcept nogil:
        """IN tile.resp: weighted responsibilities. INOUT tile.totals."""

    cdef void flush(self, Tile* tile, double* sums) noexcept nogil:
        """OUT sums: `tile.totals` in float64. Leaves `tile.totals` zero."""

    cdef tuple statistics(self, const double* counts, const double* sums):
        """The sums over all rows as the family's arrays."""
        raise NotImplementedError
