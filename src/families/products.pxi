# The two matrix products of a tile whose lines are features t_f:
#
#     combine:   out_k = c_k + Σ_f a_kf t_f        correlate:   sums_kf += Σ_rows r_k t_f
from vector cimport real, splat, vec


cdef inline void combine_block(const Tile* tile, const vec* t, Py_ssize_t width, const real* a,
                               const real* c, int height, vec* out) noexcept nogil:
    cdef vec total[4][STRIP]
    cdef Py_ssize_t f, v, pitch = tile.pitch
    cdef int k, s
    for v from 0 <= v < tile.n_vecs by STRIP:
        for k in range(height):
            for s in range(STRIP):
                total[k][s] = splat(c[k])
        for f in range(width):
            for k in range(height):
                for s in range(STRIP):
                    total[k][s] += splat(a[k * width + f]) * t[f * pitch + v + s]
        for k in range(height):
            for s in range(STRIP):
                out[k * pitch + v + s] = total[k][s]


cdef void combine(const Tile* tile, const vec* t, Py_ssize_t width, const real* a, const real* c,
                  Py_ssize_t height, vec* out) noexcept nogil:
    cdef Py_ssize_t k = 0, pitch = tile.pitch
    while height - k >= 4 and height - k != 5:
        combine_block(tile, t, width, a + k * width, c + k, 4, out + k * pitch)
        k += 4
    if height - k >= 3:
        combine_block(tile, t, width, a + k * width, c + k, 3, out + k * pitch)
        k += 3
    if height - k == 2:
        combine_block(tile, t, width, a + k * width, c + k, 2, out + k * pitch)
    elif height - k == 1:
        combine_block(tile, t, width, a + k * width, c + k, 1, out + k * pitch)


cdef inline void correlate_block(const Tile* tile, const vec* r, int height, const vec* t,
                                 int width, vec* sums, Py_ssize_t step) noexcept nogil:
    cdef vec total[3][4]
    cdef Py_ssize_t v, pitch = tile.pitch
    cdef int k, f
    for k in range(height):
        for f in range(width):
            total[k][f] = splat(0)
    for v in range(tile.n_vecs):
        for f in range(width):
            for k in range(height):
                total[k][f] += r[k * pitch + v] * t[f * pitch + v]
    for k in range(height):
        for f in range(width):
            sums[k * step + f] += total[k][f]


cdef inline void correlate_band(const Tile* tile, const vec* r, Py_ssize_t height, const vec* t,
                                int width, vec* sums, Py_ssize_t step) noexcept nogil:
    cdef Py_ssize_t k = 0, pitch = tile.pitch
    while height - k >= 3 and height - k != 4:
        correlate_block(tile, r + k * pitch, 3, t, width, sums + k * step, step)
        k += 3
    while height - k >= 2:
        correlate_block(tile, r + k * pitch, 2, t, width, sums + k * step, step)
        k += 2
    if k < height:
        correlate_block(tile, r + k * pitch, 1, t, width, sums + k * step, step)


cdef void correlate(const Tile* tile, const vec* r, Py_ssize_t height, const vec* t,
                    Py_ssize_t width, vec* sums, Py_ssize_t step) noexcept nogil:
    """The sums of line k of `r` begin at `sums + k * step`."""
    cdef Py_ssize_t f = 0, pitch = tile.pitch
    while width - f >= 4:
        correlate_band(tile, r, height, t + f * pitch, 4, sums + f, step)
        f += 4
    if width - f >= 2:
        correlate_band(tile, r, height, t + f * pitch, 2, sums + f, step)
        f += 2
    if f < width:
        correlate_band(tile, r, height, t + f * pitch, 1, sums + f, step)
