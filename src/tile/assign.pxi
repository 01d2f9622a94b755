# From log-densities l_k to responsibilities, in place in `tile.resp`.
#
#     top = max_k l_k,   total = Σ_k exp(l_k - top),
#     log p(x) = top + log(total),   r_k = exp(l_k - top) / total.
#
# A row with a NaN or an infinity has no finite l_k, so `top` carries it into the result.
from vector cimport (
    exp_above, if_equal, if_greater, lane_sum, log_from_one, maximum, real, splat, vec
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


cdef double log_likelihood(const Tile* tile, const vec* tops, const vec* totals) noexcept nogil:
    cdef Py_ssize_t v
    cdef vec result = splat(0)
    if tile.weighted:
        for v in range(tile.n_vecs):
            result += tile.weight[v] * (tops[v] + log_from_one(totals[v]))
    else:
        # Totals lie in [1, K], so one log can serve a strip.
        for v from 0 <= v < tile.n_vecs by STRIP:
            result += tops[v] + tops[v + 1] + tops[v + 2] + log_from_one(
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
