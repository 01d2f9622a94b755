# Student's t is a normal whose precision is scaled by a hidden u ~ Gamma(ν/2, ν/2). For a row with
# o values seen, at squared distance δ, and with L = log(1 + δ/ν):
#
#     l = (the normal's constant) + g_o - (ν + o) L / 2
#     E u = (ν + o) / (ν + δ),   E log u = h_o - L
#
# The moments are weighted by r E u. Two more statistics follow them: Σ r E u, Σ r (E log u - E u).
from vector cimport LANES, if_seen, logarithm, real, splat, vec


cdef class Student(Residual):
    """`tables` is (2, K, q + 1): g and h by the number of values seen.

    `dimensions` is 1 for each column that counts in that number, and else 0.
    """

    cdef const real* dofs
    cdef const real* tables
    cdef const real* dimensions
    cdef Py_ssize_t n_dimensions

    def __init__(self, weights, means, factors, bint gaps, finish, dofs, tables, dimensions):
        Residual.__init__(self, weights, means, factors, gaps, False, finish)
        cdef Py_ssize_t K = self.n_components
        self.dofs = self.keep(dofs, K)
        self.tables = self.keep(tables, 2 * K * (self.q + 1))
        self.dimensions = self.keep(dimensions, self.q)
        self.n_dimensions = sum([value != 0 for value in dimensions.tolist()])
        # After the normal's own lines: o, and E u and E log u - E u for each component.
        self.own_lines += 1 + 2 * K
        self.work_lines += 1 + 2 * K
        self.total_vecs += 2 * K
        self.n_sums += 2 * K
        self.row_cost += 60.0 * K

    cdef inline vec* expectations(self, Tile* tile, Py_ssize_t k) noexcept nogil:
        return tile.work + (self.q + 2 + 2 * k) * tile.pitch

    cdef void look_up(self, Tile* tile, const real* table, const vec* seen,
                      vec* line) noexcept nogil:
        cdef Py_ssize_t i
        if self.gaps:
            for i in range(tile.n_vecs * LANES):
                (<real*> line)[i] = table[<int> (<const real*> seen)[i]]
        else:
            fill_line(line, tile.n_vecs, table[self.n_dimensions])

    cdef void log_densities(self, Tile* tile) noexcept nogil:
        cdef Py_ssize_t j, k, v, K = self.n_components, q = self.q, pitch = tile.pitch
        cdef vec* seen = tile.work + (q + 1) * pitch
        cdef const vec* rest
        cdef vec* line
        cdef vec* u
        cdef vec dof, inverse, stretch, logs
        self.prepare(tile)
        fill_line(seen, tile.n_vecs, 0 if self.gaps else self.n_dimensions)
        for j in range(q if self.gaps else 0):
            for v in range(tile.n_vecs if self.dimensions[j] else 0):
                seen[v] += if_seen(tile.columns[j * pitch + v], splat(1))
        for k in range(K):
            rest, line = self.distances(tile, k), tile.resp + k * pitch
            u = self.expectations(tile, k)
            dof, inverse = splat(self.dofs[k]), splat(1 / self.dofs[k])
            self.look_up(tile, self.tables + k * (q + 1), seen, u)
            self.look_up(tile, self.tables + (K + k) * (q + 1), seen, u + pitch)
            for v in range(tile.n_vecs):
                stretch = splat(1) - splat(2) * inverse * line[v]
                # The logarithm of a NaN or an infinity is finite, and must not hide it.
                logs = logarithm(stretch) + splat(0) * stretch
                line[v] = rest[v] + u[v] - splat(0.5) * (dof + seen[v]) * logs
                u[v] = (dof + seen[v]) * inverse / stretch
                u[pitch + v] -= logs + u[v]

    cdef void accumulate(self, Tile* tile) noexcept nogil:
        cdef Py_ssize_t k, v, K = self.n_components
        cdef const vec* resp
        cdef vec* u
        for k in range(K):
            resp, u = tile.resp + k * tile.pitch, self.expectations(tile, k)
            correlate(tile, resp, 1, u, 2, tile.totals + K * self.own_vecs + 2 * k, 0)
            for v in range(tile.n_vecs):
                u[v] *= resp[v]
            self.add_component(tile, k, u)

    cdef void flush(self, Tile* tile, double* sums) noexcept nogil:
        cdef Py_ssize_t K = self.n_components
        Residual.flush(self, tile, sums)
        flush_lanes(tile.totals + K * self.own_vecs, 2 * K, sums + K * self.own_sums)

    cdef tuple statistics(self, const double* counts, const double* sums):
        cdef Py_ssize_t K = self.n_components
        return Residual.statistics(self, counts, sums) + (
            copied(sums + K * self.own_sums, K, 2, 2),
        )
