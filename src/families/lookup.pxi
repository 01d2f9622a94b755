# Families whose log-density is a sum of entries of a table. A row is a list of pairs (e, x):
#
#     l_k = Σ x table_ke,   sums_ke = Σ_rows r_k x
#
# Lanes are components here, so one addition serves several of them.
from cpython.buffer cimport PyBUF_SIMPLE
from libc.math cimport INFINITY, exp, fmax
from libc.stdint cimport int32_t
from libc.string cimport memcpy, memset

from vector cimport (
    LANES, gather, gather_two, if_equal, if_greater, lane, pick_two, prefetch, real, splat, vec
)

cdef enum:
    # Up to this many products for a row, masks are faster than sums that wait for each other.
    MAX_MASKED = 56


cdef struct Pairs:
    const int32_t* entries
    # Of sparse rows, which have `length` pairs in all. Otherwise every x is 1, and each row has
    # `length` entries, `step` apart.
    const real* counts
    const Py_ssize_t* bounds
    Py_ssize_t length, step


cdef inline void visit_pair(const Pairs* pairs, Py_ssize_t at, bint sparse, bint summing, int width,
                            Py_ssize_t pitch, vec* table, vec* own) noexcept nogil:
    cdef vec* entry = table + pairs.entries[at] * pitch
    cdef vec x = splat(pairs.counts[at] if sparse else 1)
    cdef int b
    for b in range(width):
        if summing:
            entry[b] += x * own[b]
        else:
            own[b] += x * entry[b]


cdef inline void prefetch_pairs(const Pairs* pairs, Py_ssize_t at, Py_ssize_t stop) noexcept nogil:
    """Those of the next tile, past the second-level cache, which the table needs."""
    while at < stop:
        prefetch(pairs.counts + at, 0, 0)
        prefetch(pairs.counts + at + 8, 0, 0)
        prefetch(pairs.entries + at, 0, 0)
        at += 16


cdef inline void visit_block(const Pairs* pairs, Py_ssize_t n_rows, bint sparse, bint summing,
                             int width, Py_ssize_t pitch, vec* table, vec* rows) noexcept nogil:
    """Add each row's entries of `table` to its vectors in `rows`; or if `summing`, the reverse."""
    cdef vec own[4]
    cdef vec other[4]
    cdef Py_ssize_t i, at, stop, step = 1 if sparse else pairs.step, span = pairs.length * step
    cdef Pairs local = pairs[0]  # so that no store can seem to change it
    cdef int b
    for i in range(n_rows):
        for b in range(width):
            own[b] = rows[i * pitch + b] if summing else splat(0)
            other[b] = own[b]
        at = local.bounds[i] if sparse else i
        stop = local.bounds[i + 1] if sparse else i + span
        if sparse and summing:
            prefetch_pairs(&local, at + local.length, stop + local.length)
        # Two at a time, into separate sums, to hide the latency.
        while at + step < stop:
            visit_pair(&local, at, sparse, summing, width, pitch, table, own)
            visit_pair(&local, at + step, sparse, summing, width, pitch, table, other)
            at += 2 * step
        if at < stop:
            visit_pair(&local, at, sparse, summing, width, pitch, table, own)
        if not summing:
            for b in range(width):
                rows[i * pitch + b] = own[b] + other[b]


cdef inline void visit(const Pairs* pairs, Py_ssize_t n_rows, bint sparse, bint summing,
                       Py_ssize_t pitch, vec* table, vec* rows) noexcept nogil:
    cdef Py_ssize_t b = 0
    # With a constant pitch, an entry's address needs no multiplication.
    if pitch == 1:
        visit_block(pairs, n_rows, sparse, summing, 1, 1, table, rows)
        return
    if pitch == 2:
        visit_block(pairs, n_rows, sparse, summing, 2, 2, table, rows)
        return
    while pitch - b >= 4:
        visit_block(pairs, n_rows, sparse, summing, 4, pitch, table + b, rows + b)
        b += 4
    if pitch - b == 3:
        visit_block(pairs, n_rows, sparse, summing, 3, pitch, table + b, rows + b)
    elif pitch - b == 2:
        visit_block(pairs, n_rows, sparse, summing, 2, pitch, table + b, rows + b)
    elif pitch - b == 1:
        visit_block(pairs, n_rows, sparse, summing, 1, pitch, table + b, rows + b)


cdef class Table(Exact):
    """`table` has the shape (K, entries). One more entry, all zeros, stands for a gap."""

    cdef Py_ssize_t n_entries, across
    cdef vec* table

    cdef int fill(self, weights, Py_ssize_t n_columns, table, double pairs) except -1:
        self.start(weights, n_columns, None)
        cdef Py_ssize_t e, k, K = self.n_components
        self.n_entries = table.shape[1]
        self.across = ceil_div(K, LANES)
        cdef const double* given = reading(table, K * self.n_entries)
        self.total_vecs = (self.n_entries + 1) * self.across
        cdef real* out = self.zeros(self.total_vecs * LANES)
        self.table = <vec*> out
        for e in range(self.n_entries):
            for k in range(K):
                out[e * self.across * LANES + k] = given[k * self.n_entries + e]
        self.work_vecs = MAX_TILE_ROWS * self.across
        self.n_sums = K * self.n_entries
        self.row_cost = pairs * (12.0 + 4 * K) + 30 * K
        return 0

    cdef void to_lines(self, Tile* tile) noexcept nogil:
        """From `tile.work`, where lanes are components."""
        cdef Py_ssize_t k, v, K = self.n_components
        cdef Py_ssize_t step = self.across * LANES, n_vecs = tile.n_vecs
        cdef const real* rows = <const real*> tile.work
        cdef vec* line
        cdef vec* other
        cdef vec constant, following, first, second
        memset(tile.work + tile.count * self.across, 0,
               (n_vecs * LANES - tile.count) * self.across * sizeof(vec))
        for k from 0 <= k < K by 2:
            # Of an odd K, the last is written twice.
            line, other = tile.resp + k * tile.pitch, tile.resp + min(k + 1, K - 1) * tile.pitch
            constant, following = splat(self.constants[k]), splat(self.constants[min(k + 1, K - 1)])
            for v in range(n_vecs):
                gather_two(rows + v * LANES * step + k, step, &first, &second)
                other[v] = following + second
                line[v] = constant + first

    cdef void from_lines(self, Tile* tile) noexcept nogil:
        cdef Py_ssize_t i, b, k, step = tile.pitch * LANES, across = self.across
        cdef Py_ssize_t whole = self.n_components // LANES, n = tile.count
        cdef const real* resp = <const real*> tile.resp
        cdef vec* rows = tile.work
        for b in range(whole):
            for i from 0 <= i < n by 2:
                gather_two(resp + b * LANES * step + i, step, rows + i * across + b,
                           rows + (i + 1) * across + b)
        for k in range(whole * LANES, self.n_components):
            for i in range(n):
                (<real*> (rows + i * across))[k] = resp[k * step + i]

    cdef void flush(self, Tile* tile, double* sums) noexcept nogil:
        cdef Py_ssize_t e, k, K = self.n_components
        for e in range(self.n_entries):
            for k in range(K):
                sums[e * K + k] = (<real*> (tile.totals + e * self.across))[k]
        memset(tile.totals, 0, self.total_vecs * sizeof(vec))

    cdef tuple statistics(self, const double* counts, const double* sums):
        return (copied(sums, self.n_entries, self.n_components, self.n_components).T,)


cdef class Codes(Table):
    """Column j holds codes from 0, for the entries from `starts[j]` to `starts[j + 1]`.

    Any other value, such as NaN, is a gap.
    """

    cdef const Py_ssize_t* starts
    # Of a single column, for each entry: its K densities over the largest, and the log of that.
    # Then the same with logarithms.
    cdef real* shares
    # With very few entries, each is summed under a mask, in `tile.totals` from here on; or else 0.
    cdef Py_ssize_t masked_at

    def __init__(self, weights, table, starts):
        cdef Py_ssize_t j, d = len(starts) - 1
        self.fill(weights, d, table, d)
        self.kept.append(starts)
        self.starts = indices(starts, d + 1)
        for j in range(d):
            if not 0 <= self.starts[j] <= self.starts[j + 1] <= self.n_entries < 2**31:
                raise ValueError(f"The entries of column {j} are not in the table.")
        self.work_is_spent = True

    cdef inline Pairs pairs(self, Tile* tile) noexcept nogil:
        """`log_densities` puts each column's entries in its place."""
        return Pairs(<int32_t*> tile.columns, NULL, NULL, self.n_columns, 2 * tile.pitch * LANES)

    cdef inline void find_entries(self, Tile* tile) noexcept nogil:
        cdef Py_ssize_t i, j, v, n_vecs = tile.n_vecs
        cdef vec first, size, code, gap = splat(self.n_entries)
        cdef vec* x
        cdef int32_t entries[MAX_TILE_ROWS]
        for j in range(self.n_columns):
            x = tile.columns + j * tile.pitch
            first, size = splat(self.starts[j]), splat(self.starts[j + 1] - self.starts[j])
            for v in range(n_vecs):
                code = if_greater(size, x[v], x[v] + first, gap)
                code = if_greater(splat(0), x[v], gap, code)
                for i in range(LANES):
                    entries[v * LANES + i] = <int32_t> lane(code, i)
            memcpy(x, entries, n_vecs * LANES * sizeof(int32_t))

    cdef void log_densities(self, Tile* tile) noexcept nogil:
        cdef Pairs pairs = self.pairs(tile)
        self.find_entries(tile)
        visit(&pairs, tile.count, False, False, self.across, self.table, tile.work)
        self.to_lines(tile)

    cdef int tabulate(self, Py_ssize_t n_rows) except -1:
        cdef Py_ssize_t e, k, K = self.n_components
        cdef const real* logs
        cdef double top
        if self.looks_up or self.n_columns > 1 or n_rows < 8 * self.n_entries:
            return 0
        cdef Py_ssize_t at, size = (self.n_entries + 1) * (K + 1)
        self.shares = self.zeros(2 * size + 1)
        for e in range(self.n_entries + 1):
            logs, top = <real*> (self.table + e * self.across), -INFINITY
            for k in range(K):
                top = max(top, logs[k] + self.constants[k])
            for k in range(K):
                at = e * (K + 1) + k
                self.shares[size + at] = fmax(logs[k] + self.constants[k] - top, NEVER)
                self.shares[at] = exp(self.shares[size + at])
            at = e * (K + 1) + K
            self.shares[at] = self.shares[size + at] = top
        self.looks_up = True
        if self.n_entries * (K + 2) <= MAX_MASKED:
            self.masked_at = self.total_vecs
            self.total_vecs += self.n_entries * K
            self.work_lines = self.n_entries
        return 0

    cdef void densities(self, Tile* tile, bint logs, vec* tops) noexcept nogil:
        cdef Py_ssize_t k, v, K = self.n_components, n_vecs = tile.n_vecs
        cdef const int32_t* entries = <int32_t*> tile.columns
        cdef const real* shares
        cdef vec* line
        cdef vec* other
        cdef vec first, second
        self.find_entries(tile)
        for k from 0 <= k <= K by 2:
            line = tile.resp + k * tile.pitch if k < K else tops
            other = line + tile.pitch if k + 1 < K else tops
            shares = self.shares + logs * (self.n_entries + 1) * (K + 1) + k
            for v in range(n_vecs):
                pick_two(shares, entries + v * LANES, K + 1, &first, &second)
                other[v] = second
                line[v] = first

    cdef void accumulate(self, Tile* tile) noexcept nogil:
        cdef Pairs pairs = self.pairs(tile)
        cdef Py_ssize_t e, v, n_vecs = tile.n_vecs, K = self.n_components
        cdef vec* mask
        if not self.masked_at:
            self.from_lines(tile)
            visit(&pairs, tile.count, False, True, self.across, tile.totals, tile.work)
            return
        for e in range(self.n_entries):
            mask = tile.work + e * tile.pitch
            for v in range(n_vecs):
                mask[v] = if_equal(gather(pairs.entries + v * LANES, 1), splat(e), splat(1))
        correlate(tile, tile.work, self.n_entries, tile.resp, K, tile.totals + self.masked_at, K)

    cdef void flush(self, Tile* tile, double* sums) noexcept nogil:
        if self.masked_at:
            flush_lanes(tile.totals + self.masked_at, self.n_sums, sums)
        else:
            Table.flush(self, tile, sums)


cdef class Sparse(Table):
    """It holds the rows itself, in compressed form, and runs on a matrix with no columns.

    The caller vouches that `bounds` rise and that `entries` are in the table.
    """

    cdef Pairs whole

    def __init__(self, weights, table, bounds, entries, counts):
        cdef Py_ssize_t size = len(counts)
        self.fill(weights, 0, table, <double> size / max(1, len(bounds) - 1))
        self.kept += [bounds, entries]
        self.whole.bounds = indices(bounds, len(bounds))
        self.whole.entries = <const int32_t*> address(entries, size, 4, False, PyBUF_SIMPLE)
        self.whole.counts = self.keep(counts, size)

    cdef inline Pairs pairs(self, Tile* tile) noexcept nogil:
        cdef const Py_ssize_t* bounds = self.whole.bounds + tile.start
        cdef Py_ssize_t length = bounds[tile.count] - bounds[0]
        return Pairs(self.whole.entries, self.whole.counts, bounds, length, 0)

    cdef void log_densities(self, Tile* tile) noexcept nogil:
        cdef Pairs pairs = self.pairs(tile)
        visit(&pairs, tile.count, True, False, self.across, self.table, tile.work)
        self.to_lines(tile)

    cdef void accumulate(self, Tile* tile) noexcept nogil:
        cdef Pairs pairs = self.pairs(tile)
        self.from_lines(tile)
        visit(&pairs, tile.count, True, True, self.across, tile.totals, tile.work)
