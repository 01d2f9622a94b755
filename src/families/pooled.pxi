# States that are mixtures themselves. With l_km the inner log-densities, weights included:
#
#     l_k = log Σ_m exp(l_km),   share_km = exp(l_km - l_k),   r_km = r_k share_km
from cpython.ref cimport PyObject
from libc.stdint cimport uint16_t
from libc.string cimport memcpy

from vector cimport EXP_NEGLIGIBLE, logarithm, maximum, splat, vec


cdef inline void pool_strips(vec* logs, Py_ssize_t pitch, Py_ssize_t n_mix, int n, vec constant,
                             vec* out) noexcept nogil:
    """For `n` vectors of rows. INOUT logs: a state's lines, which become shares."""
    cdef vec tops[2 * STRIP]
    cdef vec totals[2 * STRIP]
    cdef Py_ssize_t m
    cdef int s
    for s from 0 <= s < n by STRIP:
        strip_top(logs + s, pitch, n_mix, tops + s)
    for s in range(n):
        totals[s] = splat(0)
    for m in range(n_mix):
        exp_strips(logs + m * pitch, tops, totals, n, EXP_NEGLIGIBLE)
    for s in range(n):
        # A total is below 1 only if the top is not finite, and then the top alone must show.
        # So a NaN, which is in every inner line, reaches every state.
        totals[s] = maximum(totals[s], splat(1))
        out[s] = tops[s] + logarithm(totals[s]) + constant
        totals[s] = splat(1) / totals[s]
    for m in range(n_mix):
        for s in range(n):
            logs[m * pitch + s] *= totals[s]


cdef class Pooled(Exact):
    """The `parts` hold the states' components in order, as many states each, with the weights
    that they have within their state.

    The statistics are the components' counts, and then `stack` of a list of the parts' own.
    """

    cdef list parts
    cdef object stack
    cdef PyObject** handles
    cdef Py_ssize_t n_parts, n_inner, n_mix, list_vecs

    def __init__(self, weights, parts, stack):
        cdef Kernel part, first = parts[0]
        cdef Py_ssize_t i, K = len(weights), size = first.n_components
        self.parts, self.stack = list(parts), stack
        self.n_parts = len(self.parts)
        self.n_inner = self.n_parts * size
        if K < 1 or K % self.n_parts or self.n_inner % K:
            raise ValueError("Each part must hold whole states.")
        self.n_mix = self.n_inner // K
        # A tile has lists of active rows for the states alone, so the parts need longer ones.
        self.list_vecs = ceil_div(
            size * (sizeof(int) + MAX_TILE_ROWS * sizeof(uint16_t)), sizeof(vec)
        )
        # Work holds those lists, a line of row weights, the shares, and then each part's own.
        # All parts but the first have a copy of the columns before theirs.
        self.work_vecs = self.list_vecs
        self.work_lines = 1 + self.n_inner + (self.n_parts - 1) * first.n_columns
        self.total_vecs = self.n_sums = self.n_inner
        self.row_cost = 30.0 * K
        constants = new_zeros(K)
        for i, part in enumerate(self.parts):
            if part is None or part.n_components != size or part.n_columns != first.n_columns:
                raise ValueError("The parts must have as many components, and the same columns.")
            constants[i * size // self.n_mix:] = part.offset
            self.work_lines += part.work_lines
            self.work_vecs += part.work_vecs
            self.total_vecs += part.total_vecs
            self.n_sums += part.n_sums
            self.row_cost += part.row_cost
            self.likes_runs |= part.likes_runs
        self.start(weights, first.n_columns, constants)
        self.handles = <PyObject**> self.zeros(self.n_parts)
        for i in range(self.n_parts):
            self.handles[i] = <PyObject*> self.parts[i]

    cdef inline Tile first_part(self, Tile* tile) noexcept nogil:
        cdef Tile part = tile[0]
        part.n_active = <int*> tile.work
        part.active = <uint16_t*> (part.n_active + self.n_inner // self.n_parts)
        part.resp = tile.work + self.list_vecs + tile.pitch
        part.work = part.resp + self.n_inner * tile.pitch
        part.totals = tile.totals + self.n_inner
        return part

    cdef inline void next_part(self, Tile* part, Py_ssize_t i) noexcept nogil:
        """From part `i`."""
        if i + 1 < self.n_parts:
            part.resp += (<Kernel> self.handles[i]).n_components * part.pitch
            part.totals += (<Kernel> self.handles[i]).total_vecs
            part.columns = (part.work + (<Kernel> self.handles[i]).work_lines * part.pitch
                            + (<Kernel> self.handles[i]).work_vecs)
            part.work = part.columns + self.n_columns * part.pitch

    cdef void log_densities(self, Tile* tile) noexcept nogil:
        cdef Py_ssize_t i, k, v, pitch = tile.pitch
        cdef Tile part = self.first_part(tile)
        cdef vec* logs = part.resp
        cdef vec* out
        # A kernel may overwrite its columns, so no two can have the same.
        for i in range(self.n_parts - 1):
            self.next_part(&part, i)
            for k in range(self.n_columns):
                memcpy(part.columns + k * pitch, tile.columns + k * pitch,
                       tile.n_vecs * sizeof(vec))
        part = self.first_part(tile)
        for i in range(self.n_parts):
            (<Kernel> self.handles[i]).log_densities(&part)
            self.next_part(&part, i)
        for k in range(self.n_components):
            v, out = 0, tile.resp + k * pitch
            while v + 2 * STRIP <= tile.n_vecs:
                pool_strips(logs + v, pitch, self.n_mix, 2 * STRIP, splat(self.constants[k]),
                            out + v)
                v += 2 * STRIP
            if v < tile.n_vecs:
                pool_strips(logs + v, pitch, self.n_mix, STRIP, splat(self.constants[k]), out + v)
            logs += self.n_mix * pitch

    cdef void accumulate(self, Tile* tile) noexcept nogil:
        cdef Py_ssize_t i, k, v, n_vecs = tile.n_vecs, n_states = self.n_components // self.n_parts
        cdef Tile part = self.first_part(tile)
        cdef vec count[STRIP]
        cdef vec* line
        cdef const vec* state
        cdef int s
        for i in range(self.n_inner):
            line, state = part.resp + i * tile.pitch, tile.resp + i // self.n_mix * tile.pitch
            for s in range(STRIP):
                count[s] = splat(0)
            for v from 0 <= v < n_vecs by STRIP:
                for s in range(STRIP):
                    line[v + s] *= state[v + s]
                    count[s] += line[v + s]
            tile.totals[i] += count[0] + count[1] + count[2]
        for i in range(self.n_parts):
            if self.n_parts > 1:
                # To a part, a row weighs as much as its states hold of it.
                part.weight, part.weighted = tile.work + self.list_vecs, True
                fill_line(part.weight, n_vecs, 0)
                for k in range(i * n_states, (i + 1) * n_states):
                    for v in range(n_vecs):
                        part.weight[v] += tile.resp[k * tile.pitch + v]
            (<Kernel> self.handles[i]).accumulate(&part)
            self.next_part(&part, i)

    cdef void flush(self, Tile* tile, double* sums) noexcept nogil:
        cdef Py_ssize_t i
        cdef Tile part = self.first_part(tile)
        flush_lanes(tile.totals, self.n_inner, sums)
        sums += self.n_inner
        for i in range(self.n_parts):
            (<Kernel> self.handles[i]).flush(&part, sums)
            sums += (<Kernel> self.handles[i]).n_sums
            self.next_part(&part, i)

    cdef tuple statistics(self, const double* counts, const double* sums):
        cdef Kernel part
        cdef const double* own = sums
        inner_counts, each = copied(sums, self.n_components, self.n_mix, self.n_mix), []
        sums += self.n_inner
        for part in self.parts:
            each.append(part.statistics(own, sums))
            own += part.n_components
            sums += part.n_sums
        return (inner_counts, *self.stack(each))
