# Log-densities of components whose axes are the columns:
#
#     l_k = c_k - Σ_j (a_kj (x_j - m_kj))²
#
# The difference is taken first, so no offset or distance between clusters costs precision.
from vector cimport LANES, real, splat, vec

cdef enum:
    COMPONENT_BLOCK = 3


cdef struct Axes:
    Py_ssize_t n_components, n_columns
    Py_ssize_t pitch  # reals from one component's means, or scales, to the next
    const real* means
    const real* scales  # a_kj; or, if not `by_column`, a_k² for each component
    const real* constants
    bint by_column


cdef inline void distance_block(const Axes* axes, Py_ssize_t first, int height, bint by_column,
                                const vec* x, Tile* tile) noexcept nogil:
    cdef vec q[COMPONENT_BLOCK][STRIP]
    cdef vec t
    cdef Py_ssize_t j, v, pitch = tile.pitch, step = axes.pitch, d = axes.n_columns
    cdef const real* means = axes.means + first * step
    cdef const real* scales = axes.scales + first * (step if by_column else 1)
    cdef const real* constants = axes.constants + first
    cdef vec* out = tile.resp + first * pitch
    cdef int k, s
    for v from 0 <= v < tile.n_vecs by STRIP:
        for k in range(height):
            for s in range(STRIP):
                q[k][s] = splat(0)
        for j in range(d):
            for k in range(height):
                for s in range(STRIP):
                    t = x[j * pitch + v + s] - splat(means[k * step + j])
                    if by_column:
                        t *= splat(scales[k * step + j])
                    q[k][s] += t * t
        for k in range(height):
            for s in range(STRIP):
                t = q[k][s] if by_column else q[k][s] * splat(scales[k])
                out[k * pitch + v + s] = splat(constants[k]) - t


cdef inline void distance_blocks(const Axes* axes, bint by_column, const vec* x,
                                 Tile* tile) noexcept nogil:
    cdef Py_ssize_t k = 0, K = axes.n_components
    # Four components go as two pairs: one alone has too few sums to hide the latency.
    while K - k >= COMPONENT_BLOCK and K - k != 4:
        distance_block(axes, k, COMPONENT_BLOCK, by_column, x, tile)
        k += COMPONENT_BLOCK
    while K - k >= 2:
        distance_block(axes, k, 2, by_column, x, tile)
        k += 2
    if k < K:
        distance_block(axes, k, 1, by_column, x, tile)


cdef void axis_densities(const Axes* axes, const vec* x, Tile* tile) noexcept nogil:
    """IN x: a line for each column. OUT tile.resp."""
    if axes.by_column:
        distance_blocks(axes, True, x, tile)
    else:
        distance_blocks(axes, False, x, tile)


cdef inline Py_ssize_t whole_vectors(Py_ssize_t n) noexcept nogil:
    return ceil_div(n, LANES) * LANES
