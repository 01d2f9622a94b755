# Moments of each column about each component's mean, with t = x - m:
#
#     first_kj = Σ_n r_nk t_j,   second_kj = Σ_n r_nk t_j²
#
# They are summed in one of two ways, whichever is cheaper for a component on a tile. With lanes
# as rows, every row takes part. With lanes as columns, only rows whose r is not zero do.
from libc.stdint cimport uint16_t
from libc.string cimport memset

from vector cimport LANES, lane_sum, real, splat, vec

cdef enum:
    MOMENT_BLOCK = 4
    # Sums by lanes of rows are LANES times larger, and must still fit in cache.
    MAX_LANE_SUM_BYTES = 256 * 1024


cdef struct Moments:
    Py_ssize_t n_components, n_columns, row_vecs
    const real* means  # row_vecs vectors for each component
    int orders  # 1 for first moments only, else 2
    # For each component and order, `tile.totals` holds row_vecs vectors by columns, then
    # `lane_vecs` by rows: n_columns, or 0 where that way is never taken.
    Py_ssize_t lane_vecs
    double sparse_below  # the share of active rows below which lanes are columns


cdef Py_ssize_t plan_moments(Moments* plan, Py_ssize_t K, Py_ssize_t d, const real* means,
                             int orders) noexcept nogil:
    """Returns the number of vectors that it needs in `tile.totals`."""
    plan.n_components = K
    plan.n_columns = d
    plan.row_vecs = ceil_div(d, LANES)
    plan.means = means
    plan.orders = orders
    # Cycles for one row. A block takes four however narrow it is, and listing a row about three.
    cdef double by_rows = 4.0 * ceil_div(d, MOMENT_BLOCK) / LANES
    cdef double by_columns = 4.0 * ceil_div(plan.row_vecs, MOMENT_BLOCK) + 3
    plan.sparse_below = (by_rows - 1.5) / by_columns
    plan.lane_vecs = d if K * d * orders * sizeof(vec) <= MAX_LANE_SUM_BYTES else 0
    return K * orders * (plan.row_vecs + plan.lane_vecs)


cdef struct Lines:
    # What a block reads: for each of `count` steps, a responsibility and values `across` apart.
    const vec* x
    Py_ssize_t count, along, across
    const vec* resp
    const uint16_t* rows  # the steps to take, if lanes are columns


cdef inline void moment_block(const Lines* lines, const real* mean, int width, bint by_columns,
                              bint squares, vec* first, vec* second) noexcept nogil:
    cdef vec m[MOMENT_BLOCK]
    cdef vec s1[MOMENT_BLOCK]
    cdef vec s2[MOMENT_BLOCK]
    cdef vec r, t, u
    cdef const vec* x
    cdef Py_ssize_t i
    cdef int j
    for j in range(width):
        m[j] = (<const vec*> mean)[j] if by_columns else splat(mean[j])
        s1[j] = splat(0)
        s2[j] = splat(0)
    for i in range(lines.count):
        if by_columns:
            r = splat((<const real*> lines.resp)[lines.rows[i]])
            x = lines.x + lines.rows[i] * lines.along
        else:
            r = lines.resp[i]
            x = lines.x + i
        for j in range(width):
            t = (x[j] if by_columns else x[j * lines.across]) - m[j]
            u = r * t
            s1[j] += u
            if squares:
                s2[j] += u * t
    for j in range(width):
        first[j] += s1[j]
        if squares:
            second[j] += s2[j]


cdef inline void moment_columns(const Lines* lines, const real* mean, Py_ssize_t width,
                                bint by_columns, bint squares, vec* first,
                                vec* second) noexcept nogil:
    if width >= MOMENT_BLOCK:
        moment_block(lines, mean, MOMENT_BLOCK, by_columns, squares, first, second)
    elif width == 3:
        moment_block(lines, mean, 3, by_columns, squares, first, second)
    elif width == 2:
        moment_block(lines, mean, 2, by_columns, squares, first, second)
    else:
        moment_block(lines, mean, 1, by_columns, squares, first, second)


cdef inline void add_moments_of(const Moments* plan, Tile* tile, bint squares,
                                vec* totals) noexcept nogil:
    cdef Py_ssize_t j, k, d = plan.n_columns, row_vecs = plan.row_vecs
    cdef Py_ssize_t size = row_vecs + plan.lane_vecs
    cdef Lines lines = Lines(NULL, tile.n_vecs, tile.row_pitch, tile.pitch, NULL, NULL)
    cdef bint any_listed = False
    cdef vec* sums
    for k in range(plan.n_components):
        lines.resp = tile.resp + k * tile.pitch
        tile.n_active[k] = 0
        if plan.lane_vecs == 0 or (
            plan.sparse_below > 0 and active_share(tile, lines.resp) < plan.sparse_below
        ):
            tile.n_active[k] = list_active(tile, lines.resp, tile.active + k * MAX_TILE_ROWS)
            need_rows(tile, tile.active + k * MAX_TILE_ROWS, tile.n_active[k])
            any_listed = True
            continue
        for j from 0 <= j < d by MOMENT_BLOCK:
            lines.x = tile.columns + j * tile.pitch
            sums = totals + k * plan.orders * size + row_vecs + j
            moment_columns(&lines, plan.means + k * row_vecs * LANES + j, d - j, False, squares,
                           sums, sums + size)
    if not any_listed:
        return
    # Columns outermost, so that their part of the tile stays in the first-level cache.
    for j from 0 <= j < row_vecs by MOMENT_BLOCK:
        lines.x = tile.rows + j
        for k in range(plan.n_components):
            lines.count = tile.n_active[k]
            if lines.count:
                lines.resp = tile.resp + k * tile.pitch
                lines.rows = tile.active + k * MAX_TILE_ROWS
                sums = totals + k * plan.orders * size + j
                moment_columns(&lines, plan.means + (k * row_vecs + j) * LANES, row_vecs - j,
                               True, squares, sums, sums + size)


cdef void add_moments(const Moments* plan, Tile* tile, vec* totals) noexcept nogil:
    if plan.orders == 2:
        add_moments_of(plan, tile, True, totals)
    else:
        add_moments_of(plan, tile, False, totals)


cdef void flush_moments(const Moments* plan, vec* totals, double* sums) noexcept nogil:
    """OUT sums: n_columns values for each component and order."""
    cdef Py_ssize_t i, j, d = plan.n_columns, size = plan.row_vecs + plan.lane_vecs
    for i in range(plan.n_components * plan.orders):
        for j in range(d):
            sums[i * d + j] = (<real*> (totals + i * size))[j]
        for j in range(plan.lane_vecs):
            sums[i * d + j] += lane_sum(totals[i * size + plan.row_vecs + j])
    memset(totals, 0, plan.n_components * plan.orders * size * sizeof(vec))
