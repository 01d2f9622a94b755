# Whitening by a lower-triangular matrix W:
#
#     z = W (x - m),   l = c - |z|²
#
# W is cut into bands of BAND rows. The short band comes first, where rows are shortest. Each
# band is stored column by column, in the order in which it is read.
from vector cimport real, splat, vec

cdef enum:
    BAND = 4


cdef inline int first_band(Py_ssize_t d, int height) noexcept nogil:
    return (d - 1) % height + 1


cdef inline Py_ssize_t packed_size(Py_ssize_t d) noexcept nogil:
    return (d + BAND) * (d + BAND) // 2


cdef void pack_bands(const double* upper, Py_ssize_t d, double scale, real* out) noexcept nogil:
    """OUT out: the bands of W = scale × upperᵀ."""
    cdef Py_ssize_t i, j, top = 0, bottom = first_band(d, BAND)
    while top < d:
        for j in range(bottom):
            for i in range(top, bottom):
                out[0] = <real> (scale * upper[j * d + i])
                out += 1
        top = bottom
        bottom += BAND


cdef struct Strip:
    const vec* x
    Py_ssize_t pitch
    const real* mean
    vec* centred  # x - m for the columns above this band, STRIP vectors each
    vec* out


cdef inline void whiten_band(const Strip* strip, const real* w, Py_ssize_t top, int height,
                             bint more, bint keep, vec* l) noexcept nogil:
    """Rows top to top + height of z: kept in `strip.out`, or squared and taken from `l`."""
    cdef vec z[BAND][STRIP]
    cdef vec t[STRIP]
    cdef vec m
    cdef Py_ssize_t column
    cdef int i, j, s
    for i in range(height):
        for s in range(STRIP):
            # Adding to -0 changes nothing, so the compiler can drop it.
            z[i][s] = -splat(0)
    for column in range(top):
        for i in range(height):
            for s in range(STRIP):
                z[i][s] += splat(w[column * height + i]) * strip.centred[column * STRIP + s]
    for j in range(height):
        m = splat(strip.mean[top + j])
        for s in range(STRIP):
            t[s] = strip.x[(top + j) * strip.pitch + s] - m
        for s in range(STRIP):
            if more:
                strip.centred[(top + j) * STRIP + s] = t[s]
        for i in range(height):
            for s in range(STRIP):
                if i >= j:
                    z[i][s] += splat(w[(top + j) * height + i]) * t[s]
    for i in range(height):
        for s in range(STRIP):
            if keep:
                strip.out[(top + i) * strip.pitch + s] = z[i][s]
            else:
                l[s] -= z[i][s] * z[i][s]


cdef inline void whiten_strips(Tile* tile, const real* mean, const real* bands, real constant,
                               int height, bint more, bint keep, vec* out) noexcept nogil:
    cdef Strip strip = Strip(NULL, tile.pitch, mean, tile.work, NULL)
    cdef Py_ssize_t v, top, d = tile.n_columns
    cdef const vec* x = tile.columns
    cdef vec l[STRIP]
    cdef const real* w
    cdef int s
    for v from 0 <= v < tile.n_vecs by STRIP:
        strip.x = x + v
        strip.out = out + v
        for s in range(STRIP):
            l[s] = splat(constant)
        whiten_band(&strip, bands, 0, height, more, keep, l)
        if not keep:
            for s in range(STRIP):
                strip.out[s] = l[s]
        if more:
            w = bands + height * height
            for top from height <= top < d by BAND:
                # The running sum waits in memory: a band needs every register.
                whiten_band(&strip, w, top, BAND, True, keep, strip.out)
                w += (top + BAND) * BAND


cdef inline void whiten_any(Tile* tile, const real* mean, const real* bands, real constant,
                            bint more, bint keep, vec* out) noexcept nogil:
    cdef int height = first_band(tile.n_columns, BAND)
    if height == 1:
        whiten_strips(tile, mean, bands, constant, 1, more, keep, out)
    elif height == 2:
        whiten_strips(tile, mean, bands, constant, 2, more, keep, out)
    elif height == 3:
        whiten_strips(tile, mean, bands, constant, 3, more, keep, out)
    else:
        whiten_strips(tile, mean, bands, constant, 4, more, keep, out)


cdef void whitened_density(Tile* tile, const real* mean, const real* bands, real constant,
                           vec* line) noexcept nogil:
    """OUT line: l. Uses STRIP vectors of `tile.work` for each column."""
    if tile.n_columns > BAND:
        whiten_any(tile, mean, bands, constant, True, False, line)
    else:
        whiten_any(tile, mean, bands, constant, False, False, line)


cdef void whiten(Tile* tile, const real* mean, const real* bands, vec* lines) noexcept nogil:
    """OUT lines: z, a line for each column. Uses `tile.work` as `whitened_density` does."""
    whiten_any(tile, mean, bands, 0, True, True, lines)
