# The first moment and the lower triangle of the scatter about a point m, with t = x - m:
#
#     first_i = Σ_n r_n t_i,   scatter_ij = Σ_n r_n t_i t_j   (j ≤ i)
#
# As with the moments of single columns, lanes are either rows (all take part) or columns (only
# rows whose r is not zero, packed as √r t). The sums are d first moments, then the triangle.
from libc.math cimport sqrt
from libc.stdint cimport uint16_t
from libc.string cimport memset

from vector cimport LANES, lane_sum, prefetch, real, splat, vec

cdef enum:
    GROUP = 3  # by rows: columns in a block on the diagonal
    DEPTH = 96  # by columns: rows packed at a time
    MAX_LANE_COLUMNS = 56  # beyond this, lanes as columns win even if every row is active
    MAX_LANE_BYTES = 4 * 1024 * 1024  # of all components' sums by rows


# By columns: vectors across a block. It must hold a whole number of bands.
cdef extern from *:
    const int PANEL "(LANES % 4 ? 2 : 3)"


cdef struct Scatter:
    Py_ssize_t n_columns, row_vecs
    # Vectors in `tile.totals`: one that says if the by-columns sums were touched, those sums
    # (first moments, then a square matrix), and the sums by rows.
    Py_ssize_t column_vecs, lane_vecs, total_vecs
    double sparse_below


cdef inline Py_ssize_t triangle(Py_ssize_t n) noexcept nogil:
    return n * (n + 1) // 2


cdef void plan_scatter(Scatter* plan, Py_ssize_t K, Py_ssize_t d) noexcept nogil:
    plan.n_columns = d
    plan.row_vecs = ceil_div(d, LANES)
    plan.column_vecs = (1 + ceil_div(d, BAND) * BAND) * plan.row_vecs
    plan.lane_vecs = d + triangle(d)
    if d > MAX_LANE_COLUMNS or (d > BAND and K * plan.lane_vecs * sizeof(vec) > MAX_LANE_BYTES):
        plan.lane_vecs = 0
    plan.total_vecs = 1 + plan.column_vecs + plan.lane_vecs
    # Cycles for one row, at two multiply-adds a cycle.
    cdef double by_rows = (0.55 * triangle(d) + d) / LANES
    cdef double by_columns = 10 + 3.0 * plan.row_vecs
    cdef Py_ssize_t top
    for top from 0 <= top < d by BAND:
        by_columns += 2.2 * ceil_div(top + BAND, LANES)
    plan.sparse_below = (by_rows - 3) / by_columns


cdef inline Py_ssize_t scatter_lines(const Scatter* plan) noexcept nogil:
    """Lines of `tile.work` that it needs, besides `scatter_vecs`."""
    return plan.n_columns + GROUP if plan.lane_vecs else 0


cdef inline Py_ssize_t scatter_vecs(const Scatter* plan) noexcept nogil:
    return (ceil_div(plan.row_vecs, PANEL) * PANEL + 1) * (DEPTH + 1)


cdef inline void diagonal_block(Tile* tile, const vec* resp, const real* mean, Py_ssize_t top,
                                int height, bint keep_t, bint keep_u, vec* sums) noexcept nogil:
    """Also leaves u = r t, and t, in `tile.work` for the blocks beside and below this one."""
    cdef vec first[BAND]
    cdef vec cross[BAND][BAND]
    cdef vec t[BAND]
    cdef vec u
    cdef Py_ssize_t v, pitch = tile.pitch, d = tile.n_columns
    cdef const vec* x = tile.columns + top * pitch
    cdef vec* work = tile.work
    cdef int i, j
    for i in range(height):
        first[i] = splat(0)
        for j in range(i + 1):
            cross[i][j] = splat(0)
    for v in range(tile.n_vecs):
        for i in range(height):
            t[i] = x[i * pitch + v] - splat(mean[top + i])
            u = resp[v] * t[i]
            first[i] += u
            for j in range(i + 1):
                cross[i][j] += u * t[j]
            if keep_u:
                work[i * pitch + v] = u
            if keep_t:
                work[(GROUP + top + i) * pitch + v] = t[i]
    for i in range(height):
        sums[top + i] += first[i]
        for j in range(i + 1):
            sums[d + triangle(top + i) + top + j] += cross[i][j]


cdef inline void side_block(const Tile* tile, Py_ssize_t top, Py_ssize_t left, int width,
                            vec* lower) noexcept nogil:
    cdef vec cross[GROUP][4]
    cdef Py_ssize_t v, pitch = tile.pitch
    cdef const vec* u = tile.work
    cdef const vec* t = tile.work + (GROUP + left) * pitch
    cdef int i, j
    for i in range(GROUP):
        for j in range(width):
            cross[i][j] = splat(0)
    for v in range(tile.n_vecs):
        for j in range(width):
            for i in range(GROUP):
                cross[i][j] += u[i * pitch + v] * t[j * pitch + v]
    for i in range(GROUP):
        for j in range(width):
            lower[triangle(top + i) + left + j] += cross[i][j]


cdef void side_blocks(const Tile* tile, Py_ssize_t top, vec* lower) noexcept nogil:
    cdef Py_ssize_t left = 0
    while top - left >= 3:
        if (top - left) % 3 == 0 or top - left == 5:
            side_block(tile, top, left, 3, lower)
            left += 3
        else:
            side_block(tile, top, left, 4, lower)
            left += 4
    if top - left == 2:
        side_block(tile, top, left, 2, lower)
    elif top - left == 1:
        side_block(tile, top, left, 1, lower)


cdef inline void corner_block(Tile* tile, const vec* resp, const real* mean, int height,
                              bint more, vec* sums) noexcept nogil:
    if height == 1:
        diagonal_block(tile, resp, mean, 0, 1, more, False, sums)
    elif height == 2:
        diagonal_block(tile, resp, mean, 0, 2, more, False, sums)
    else:
        diagonal_block(tile, resp, mean, 0, 3, more, False, sums)


cdef void scatter_by_rows(Tile* tile, const vec* resp, const real* mean,
                          vec* sums) noexcept nogil:
    cdef Py_ssize_t top, d = tile.n_columns
    cdef int height = first_band(d, GROUP)
    if d <= GROUP:
        corner_block(tile, resp, mean, height, False, sums)
        return
    corner_block(tile, resp, mean, height, True, sums)
    for top from height <= top < d by GROUP:
        if top + GROUP < d:
            diagonal_block(tile, resp, mean, top, GROUP, True, True, sums)
        else:
            diagonal_block(tile, resp, mean, top, GROUP, False, True, sums)
        side_blocks(tile, top, sums + d)


cdef inline void pack_panel(const Tile* tile, const uint16_t* rows, const real* roots, int count,
                            Py_ssize_t left, int width, const vec* mean, vec* panel,
                            vec* first) noexcept nogil:
    cdef vec total[3]
    cdef vec m[3]
    cdef vec root, value
    cdef const vec* x = tile.rows + left
    cdef const vec* row
    cdef Py_ssize_t n, pitch = tile.row_pitch
    cdef int j
    for j in range(width):
        m[j] = mean[left + j]
        total[j] = splat(0)
    for n in range(count):
        root = splat(roots[n])
        row = x + rows[n] * pitch
        for j in range(width):
            value = root * (row[j] - m[j])
            panel[n * PANEL + j] = value
            total[j] += root * value
    for j in range(width):
        first[left + j] += total[j]


cdef inline void outer_block(const real* band, const vec* panel, int count, int width, vec* out,
                             Py_ssize_t pitch) noexcept nogil:
    cdef vec cross[BAND][3]
    cdef Py_ssize_t n, done = 0
    cdef int i, j
    for i in range(BAND):
        prefetch(out + i * pitch, 1, 3)
        prefetch(out + i * pitch + width - 1, 1, 3)
        for j in range(3):
            cross[i][j] = splat(0)
    if width == 1:
        # Four sums would wait on each other, so three rows go at a time.
        done = count - count % 3
        for n from 0 <= n < done by 3:
            for j in range(3):
                for i in range(BAND):
                    cross[i][j] += splat(band[(n + j) * PANEL * LANES + i]) * panel[(n + j) * PANEL]
        for i in range(BAND):
            cross[i][0] += cross[i][1] + cross[i][2]
    for n in range(done, count):
        for i in range(BAND):
            for j in range(width):
                cross[i][j] += splat(band[n * PANEL * LANES + i]) * panel[n * PANEL + j]
    for i in range(BAND):
        for j in range(width):
            out[i * pitch + j] += cross[i][j]


cdef void scatter_packed(const Scatter* plan, Tile* tile, const uint16_t* rows,
                         const real* roots, int count, const vec* mean, vec* sums) noexcept nogil:
    cdef Py_ssize_t left, top, width, pitch = plan.row_vecs
    cdef Py_ssize_t panel_size = PANEL * (DEPTH + 1), across = PANEL * LANES
    cdef const real* band
    cdef vec* panel
    cdef vec* out
    # A band may reach past the last column, into stale values: their sums are never flushed.
    # Right to left, since a panel meets only its own bands and those of later panels.
    left = (pitch - 1) // PANEL * PANEL
    while left >= 0:
        panel = tile.work + left // PANEL * panel_size
        if pitch - left >= PANEL:
            pack_panel(tile, rows, roots, count, left, PANEL, mean, panel, sums)
        elif pitch - left == 2:
            pack_panel(tile, rows, roots, count, left, 2, mean, panel, sums)
        else:
            pack_panel(tile, rows, roots, count, left, 1, mean, panel, sums)
        for top from left * LANES <= top < plan.n_columns by BAND:
            band = <const real*> (tile.work + top // across * panel_size) + top % across
            out = sums + (1 + top) * pitch + left
            width = min(pitch, ceil_div(top + BAND, LANES)) - left
            if width >= PANEL:
                outer_block(band, panel, count, PANEL, out, pitch)
            elif width == 2:
                outer_block(band, panel, count, 2, out, pitch)
            else:
                outer_block(band, panel, count, 1, out, pitch)
        left -= PANEL


cdef void add_scatter(const Scatter* plan, Tile* tile, const vec* resp, const real* mean,
                      vec* totals) noexcept nogil:
    """IN mean: aligned, with zeros up to a whole vector."""
    if plan.lane_vecs and (plan.sparse_below <= 0 or active_share(tile, resp) >= plan.sparse_below):
        scatter_by_rows(tile, resp, mean, totals + 1 + plan.column_vecs)
        return
    cdef real roots[DEPTH]
    cdef int n, count, done = 0, n_active = list_active(tile, resp, tile.active)
    while done < n_active:
        (<real*> totals)[0] = 1
        count = min(DEPTH, n_active - done)
        need_rows(tile, tile.active + done, count)
        for n in range(count):
            roots[n] = (<const real*> resp)[tile.active[done + n]]
        for n in range(count):
            roots[n] = <real> sqrt(roots[n])
        scatter_packed(plan, tile, tile.active + done, roots, count, <const vec*> mean, totals + 1)
        done += count


cdef void flush_scatter(const Scatter* plan, vec* totals, double* sums) noexcept nogil:
    cdef Py_ssize_t i, j, d = plan.n_columns
    cdef vec* by_rows = totals + 1 + plan.column_vecs
    cdef const real* line
    if (<real*> totals)[0]:
        for j in range(d):
            sums[j] = (<real*> (totals + 1))[j]
        for i in range(d):
            line = <const real*> (totals + 1 + (1 + i) * plan.row_vecs)
            for j in range(i + 1):
                sums[d + triangle(i) + j] = line[j]
        memset(totals, 0, (1 + plan.column_vecs) * sizeof(vec))
    else:
        memset(sums, 0, (d + triangle(d)) * sizeof(double))
    for i in range(plan.lane_vecs):
        sums[i] += lane_sum(by_rows[i])
        by_rows[i] = splat(0)
