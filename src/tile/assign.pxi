# From log-densities l_k to responsibilities, in place in `tile.resp`.
#
#     top = max_k l_k,   total = Σ_k exp(l_k - top),
#     log p(x) = top + log(total),   r_k = exp(l_k - top) / total.
#
# A row with a NaN or an infinity has no finite l_k, so `top` carries it into the result.
from libc.math cimport INFINITY
from libc.stdint cimport uint64_t

from vector cimport (
    LANES, exp_above, if_equal, if_greater, lane_sum, logarithm, maximum, real, splat, vec
)


cdef inline void strip_top(const vec* logs, Py_ssize_t pitch, Py_ssize_t K,
                           vec* top) noexcept nogil:
    cdef Py_ssize_t k
    cdef int s
    for s in range(STRIP):
        top[s] = logs[s]
    for k in range(1, K):
        for s in range(STRIP):
            top[s] = maximum(top[s], logs[k * pitch + s])


cdef inline void exp_strips(vec* logs, const vec* tops, vec* totals, int n,
                            real cutoff) noexcept nogil:
    cdef vec e[6]
    cdef int s
    for s in range(n):
        e[s] = logs[s] - tops[s]
    exp_above(e, n, cutoff)
    for s in range(n):
        logs[s] = e[s]
        totals[s] += e[s]


cdef void exponentiate(Tile* tile, Py_ssize_t K, real cutoff, vec* tops,
                       vec* totals) noexcept nogil:
    """OUT tops, totals: one line each. Leaves exp(l_k - top), or 0 below `cutoff`."""
    cdef vec top[STRIP]
    cdef Py_ssize_t k, v, pitch = tile.pitch, n_vecs = tile.n_vecs
    cdef vec* logs = tile.resp
    cdef int s
    for v from 0 <= v < n_vecs by STRIP:
        strip_top(logs + v, pitch, K, top)
        for s in range(STRIP):
            tops[v + s] = top[s]
            totals[v + s] = splat(0)
    v = 0
    while v + 2 * STRIP <= n_vecs:
        prefetch_next_tile(tile, v)
        prefetch_next_tile(tile, v + STRIP)
        for k in range(K):
            exp_strips(logs + k * pitch + v, tops + v, totals + v, 2 * STRIP, cutoff)
        v += 2 * STRIP
    if v < n_vecs:
        for k in range(K):
            exp_strips(logs + k * pitch + v, tops + v, totals + v, STRIP, cutoff)


cdef void normalise(Tile* tile, Py_ssize_t K, vec* totals, bint weighted) noexcept nogil:
    """Divide by `totals`, which it overwrites, and add each line to `tile.counts`."""
    cdef Py_ssize_t k, v, n_vecs = tile.n_vecs
    cdef vec count[STRIP]
    cdef vec* line
    cdef int s
    for v in range(n_vecs):
        totals[v] = (tile.weight[v] if weighted else splat(1)) / totals[v]
    for k in range(K):
        line = tile.resp + k * tile.pitch
        for s in range(STRIP):
            count[s] = splat(0)
        for v from 0 <= v < n_vecs by STRIP:
            for s in range(STRIP):
                line[v + s] *= totals[v + s]
                count[s] += line[v + s]
        tile.counts[k] += count[0] + count[1] + count[2]


cdef inline double log_likelihood(const Tile* tile, const vec* tops,
                                  const vec* totals) noexcept nogil:
    cdef Py_ssize_t v
    cdef vec result = splat(0)
    if tile.weighted:
        for v in range(tile.n_vecs):
            result += tile.weight[v] * (tops[v] + logarithm(totals[v]))
    else:
        # Totals lie between 1e-102 and K, so one log can serve a strip.
        for v from 0 <= v < tile.n_vecs by STRIP:
            result += tops[v] + tops[v + 1] + tops[v + 2] + logarithm(
                totals[v] * totals[v + 1] * totals[v + 2]
            )
    return lane_sum(result)


cdef void pick_best(Tile* tile, Py_ssize_t K, vec* tops, vec* labels) noexcept nogil:
    """OUT tops, labels: the largest l_k and the first k that reaches it."""
    cdef vec top[STRIP]
    cdef vec label[STRIP]
    cdef Py_ssize_t k, v, pitch = tile.pitch
    cdef const vec* logs = tile.resp
    cdef vec index
    cdef int s
    for v from 0 <= v < tile.n_vecs by STRIP:
        prefetch_next_tile(tile, v)
        index = splat(0)
        for s in range(STRIP):
            top[s] = logs[v + s]
            label[s] = index
        for k in range(1, K):
            index += splat(1)
            for s in range(STRIP):
                label[s] = if_greater(logs[k * pitch + v + s], top[s], index, label[s])
                top[s] = maximum(top[s], logs[k * pitch + v + s])
        for s in range(STRIP):
            tops[v + s] = top[s]
            labels[v + s] = label[s]


cdef void mark_best(Tile* tile, Py_ssize_t K, const vec* labels) noexcept nogil:
    """The hard form of `exponentiate`: 1 for each row's label, else 0."""
    cdef Py_ssize_t k, v, n_vecs = tile.n_vecs
    cdef vec* line
    for k in range(K):
        line = tile.resp + k * tile.pitch
        for v in range(n_vecs):
            line[v] = if_equal(labels[v], splat(<real> k), splat(1))


cdef void keep_known(Tile* tile, Py_ssize_t K, vec* labels) noexcept nogil:
    """Rule out every other component for a row whose own is known. `labels` is scratch."""
    cdef Py_ssize_t i, k, v
    cdef vec* line
    cdef vec other
    for i in range(tile.count):
        (<real*> labels)[i] = <real> <int> tile.source.labels[source_row(tile, i)]
    for i in range(tile.count, tile.n_vecs * LANES):
        (<real*> labels)[i] = -1
    for k in range(K):
        line = tile.resp + k * tile.pitch
        for v in range(tile.n_vecs):
            # Above zero unless the label is k or -1.
            other = (labels[v] - splat(<real> k)) * (labels[v] + splat(1))
            line[v] += if_greater(other * other, splat(0), splat(-INFINITY), splat(0))


cdef inline real uniform(uint64_t seed, uint64_t row) noexcept nogil:
    """In (0, 1), from the row's number alone, so that threads cannot change it (SplitMix64)."""
    cdef uint64_t z = seed + row * 0x9E3779B97F4A7C15ULL
    z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9ULL
    z = (z ^ (z >> 27)) * 0x94D049BB133111EBULL
    return <real> ((<Py_ssize_t> ((z ^ (z >> 31)) >> 12) + 0.5) * 2.0 ** -52)


cdef void draw_labels(Tile* tile, Py_ssize_t K, uint64_t seed, vec* totals) noexcept nogil:
    """After `exponentiate`. OUT totals: for each row, a component drawn from its posterior."""
    cdef Py_ssize_t i, k, v
    cdef vec running, label
    for i in range(tile.count):
        (<real*> totals)[i] *= uniform(seed, tile.start + i)
    for v in range(tile.n_vecs):
        running = label = splat(0)
        for k in range(K - 1):
            running += tile.resp[k * tile.pitch + v]
            label += if_greater(totals[v], running, splat(1), splat(0))
        totals[v] = label


cdef void take_given(Tile* tile, Py_ssize_t K, const double* given) noexcept nogil:
    """Weighted responsibilities from a matrix. Each row's weight becomes their sum."""
    cdef Py_ssize_t i, k, v
    cdef vec* line
    given += tile.start * K
    tile.weighted = True
    for v in range(tile.n_vecs):
        tile.weight[v] = splat(0)
    for k in range(K):
        line = tile.resp + k * tile.pitch
        for i in range(tile.count):
            (<real*> line)[i] = <real> given[i * K + k]
        for i in range(tile.count, tile.n_vecs * LANES):
            (<real*> line)[i] = 0
        for v in range(tile.n_vecs):
            tile.weight[v] += line[v]
