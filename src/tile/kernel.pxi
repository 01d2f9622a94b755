# What a family provides to the tile loop. It sees weights, not where they came from.
from libc.math cimport INFINITY, isfinite, log

from vector cimport real, vec


cdef class Kernel:
    """The K components of one family, at fixed parameters. Shared by all threads."""

    cdef Py_ssize_t n_components, n_columns
    cdef readonly Py_ssize_t n_sums  # float64 statistics that `flush` writes
    cdef Py_ssize_t work_lines, work_vecs  # scratch: lines of a tile, and further vectors
    cdef bint work_is_spent  # whether `accumulate` reads nothing that `log_densities` left there
    cdef bint looks_up
    cdef Py_ssize_t total_vecs  # size of `tile.totals`
    cdef readonly double row_cost  # rough operations for one row, to size blocks
    # Left out of every log-density, which then has more digits for what tells components apart.
    cdef double offset
    # What rounding took from each component's additive constant. The error is the same in
    # every row, so in float32 it would not average out of the log-likelihood.
    cdef double* slack
    cdef const double* weights
    cdef real* constants  # each component's additive constant, with its log-weight, less `offset`
    cdef readonly bint likes_runs  # whether it is faster if rows with the same gaps are adjacent

    cdef void set_constants(self) noexcept:
        """IN slack: each component's additive constant."""
        cdef Py_ssize_t k
        cdef double exact
        self.offset = -INFINITY
        for k in range(self.n_components):
            self.slack[k] += log(self.weights[k])
            self.offset = max(self.offset, self.slack[k])
        for k in range(self.n_components):
            exact = self.slack[k] - self.offset
            self.constants[k] = <real> exact
            self.slack[k] = exact - self.constants[k] if isfinite(exact) else 0

    cdef void log_densities(self, Tile* tile) noexcept nogil:
        """IN tile.columns. OUT tile.resp: log(weight × density) - offset."""

    cdef int tabulate(self, Py_ssize_t n_rows) except -1:
        """Set `looks_up`, if a table of densities would pay for so many rows."""
        return 0

    cdef void densities(self, Tile* tile, bint logs, vec* tops) noexcept nogil:
        """If it `looks_up`: what `find_densities` gives, at less cost."""

    cdef void accumulate(self, Tile* tile) noexcept nogil:
        """IN tile.resp: weighted responsibilities. INOUT tile.totals."""

    cdef void flush(self, Tile* tile, double* sums) noexcept nogil:
        """OUT sums: `tile.totals` in float64. Leaves `tile.totals` zero."""

    cdef tuple statistics(self, const double* counts, const double* sums):
        """The sums over all rows as the family's arrays."""
        return ()
