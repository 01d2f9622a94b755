# From the messages p (forwards) and b (backwards) to what is known of each row's state:
#
#     filtered   f_t = p_t ∘ e_t / c_t
#     smoothed   γ_t = p_t ∘ r_t,   r_t = e_t ∘ b_t / Σ p_t ∘ e_t ∘ b_t
#     moves      ξ_ij = Σ_t f_(t-1),i A_ij r_tj
#
# Each function works on the tile that begins at step t, and tiles are taken in order.
from libc.math cimport INFINITY
from libc.stdint cimport uint8_t, uint64_t
from libc.string cimport memcpy

from vector cimport (
    EXP_TINY, LANES, exp_above, if_bit, if_greater, lane_sum, maximum, minimum,
    real, splat, vec
)


cdef void find_scores(Block* block, Tile* tile, Py_ssize_t t, vec* last) noexcept nogil:
    """Make `tops + log(norms)` each row's log-density given earlier ones.

    In logarithms, p lacks the divisor of the step before. INOUT last: that divisor.
    OUT block.lines: p ∘ e, over its largest.
    """
    cdef vec totals[MAX_TILE_VECS]
    cdef Py_ssize_t k, v, at
    cdef vec* norms = block.norms[0] + t
    cdef const vec* p = arrivals_at(block, 0, t)
    cdef Tile joint = tile[0]
    if block.mode == LOGS:
        joint.resp = block.lines
        for k in range(block.K):
            for at in range(k * tile.pitch, k * tile.pitch + tile.n_vecs):
                joint.resp[at] = maximum(p[at] + tile.resp[at], splat(NEVER))
        exponentiate(&joint, block.K, EXP_TINY, norms, totals)
    for v in range(tile.n_vecs):
        block.tops[t + v] += if_greater(norms[v], splat(NEVER / 2), norms[v], splat(-INFINITY))
        norms[v] = splat(1)
        if block.mode == LOGS:
            norms[v] = totals[v] / if_bit(block.cuts[t + v], splat(1), last[0])
            last[0] = totals[v]


cdef void filter_tile(Block* block, Tile* tile, Py_ssize_t t) noexcept nogil:
    """OUT tile.resp: f."""
    cdef vec totals[MAX_TILE_VECS]
    cdef Py_ssize_t k, v, at
    cdef const vec* p = arrivals_at(block, 0, t)
    fill_line(totals, tile.n_vecs, 0)
    for k in range(block.K):
        for v in range(tile.n_vecs):
            at = k * tile.pitch + v
            tile.resp[at] = p[at] * tile.resp[at] if block.mode == SCALED else block.lines[at]
            totals[v] += tile.resp[at]
    normalise(tile, block.K, totals, False)


cdef inline void smooth_scaled(Block* block, Tile* tile, Py_ssize_t t, bint summing) noexcept nogil:
    """OUT tile.resp: γ. If `summing`, it is weighted, r replaces b, and `block.lines` holds f, one
    step late."""
    cdef vec scales[MAX_TILE_VECS]
    cdef vec shares[MAX_TILE_VECS]
    cdef vec total[STRIP]
    cdef vec count, ratio, arrival, density, c, inverse, overlap = block.overlap
    cdef Py_ssize_t k, v, at, n = tile.n_vecs, pitch = tile.pitch, K = block.K
    cdef const vec* p = arrivals_at(block, 0, t)
    cdef vec* b = arrivals_at(block, 1, t)
    cdef vec* e = tile.resp
    cdef vec* f = block.lines
    cdef bint weighted = summing and tile.weighted
    cdef int s
    for v from 0 <= v < n by STRIP:
        for s in range(STRIP):
            total[s] = splat(0)
        for k in range(K):
            for s in range(STRIP):
                at = k * pitch + v + s
                total[s] += p[at] * e[at] * b[at]
        for s in range(STRIP):
            c = block.norms[0][t + v + s]
            inverse, overlap = splat(1) / (total[s] * c), minimum(total[s], overlap)
            scales[v + s] = tile.weight[v + s] * (c * inverse) if weighted else c * inverse
            shares[v + s] = total[s] * inverse
    block.overlap = overlap
    for k in range(K):
        count = splat(0)
        for v in range(n):
            at = k * pitch + v
            arrival, density = p[at], e[at]
            ratio = density * scales[v] * b[at]
            e[at] = arrival * ratio
            if summing:
                count += arrival * ratio
                b[at], f[at + 1] = ratio, arrival * shares[v] * density
        tile.counts[k] += count


cdef inline Py_ssize_t next_cut(const uint8_t* cuts, Py_ssize_t v, Py_ssize_t n) noexcept nogil:
    """The first step from v on at which a sequence begins, or n."""
    cdef uint64_t eight = 0
    while v + 8 <= n:
        memcpy(&eight, cuts + v, 8)
        if eight:
            break
        v += 8
    while v < n and not cuts[v]:
        v += 1
    return v


cdef void add_firsts(Block* block, Tile* tile, Py_ssize_t t) noexcept nogil:
    """Where a sequence begins, γ counts as a start, and r makes no move."""
    cdef const uint8_t* cuts = block.cuts + t
    cdef Py_ssize_t k, at, v = next_cut(cuts, 0, tile.n_vecs)
    cdef vec* r = arrivals_at(block, 1, t)
    cdef vec nothing = splat(0 if block.mode == SCALED else NEVER)
    while v < tile.n_vecs:
        for k in range(block.K):
            at = k * tile.pitch + v
            block.firsts[k] += if_bit(cuts[v], tile.resp[at], splat(0))
            r[at] = if_bit(cuts[v], nothing, r[at])
        v = next_cut(cuts, v + 1, tile.n_vecs)


cdef void smooth_logs(Block* block, Tile* tile, Py_ssize_t t, bint summing,
                      vec* totals) noexcept nogil:
    """The same, with f and r as logarithms. OUT totals: the factor that r lacks."""
    cdef vec tops[MAX_TILE_VECS]
    cdef Py_ssize_t k, v, at, n = tile.n_vecs, pitch = tile.pitch, K = block.K
    cdef const vec* p = arrivals_at(block, 0, t)
    cdef vec* b = arrivals_at(block, 1, t)
    cdef vec* f = block.lines
    fill_line(tops, n, NEVER)
    for k in range(K):
        for v in range(n):
            at = k * pitch + v
            f[at + 1], b[at] = p[at] + tile.resp[at], b[at] + tile.resp[at]
            tile.resp[at], tops[v] = p[at] + b[at], maximum(tops[v], f[at + 1])
    for k in range(K if summing else 0):
        for v in range(n):
            f[k * pitch + v + 1] -= tops[v]
    exponentiate(tile, K, EXP_TINY, tops, totals)
    for k in range(K if summing else 0):
        for v in range(n):
            b[k * pitch + v] -= tops[v]
    normalise(tile, K, totals, summing and tile.weighted)


cdef void add_log_moves(Block* block, const vec* f, const vec* r, const vec* scales,
                        Py_ssize_t n) noexcept nogil:
    cdef vec terms[STRIP]
    cdef vec total, move
    cdef const Way* way = block.ways
    cdef const vec* source
    cdef Py_ssize_t at, j, v
    cdef int s
    for j in range(block.K):
        for at in range(way.bounds[j], way.bounds[j + 1]):
            source, move = f + way.sources[at] * block.pitch, splat(way.log_moves[at])
            total = splat(0)
            for v from 0 <= v < n by STRIP:
                for s in range(STRIP):
                    # It exceeds 0 only in an impossible sequence, where it must stay finite.
                    terms[s] = minimum(source[v + s] + r[j * block.pitch + v + s] + move, splat(0))
                exp_above(terms, STRIP, EXP_TINY)
                for s in range(STRIP):
                    total += terms[s] * scales[v + s]
            block.flows[way.sources[at] * block.K + j] += total


cdef inline void clear_below(vec* line, Py_ssize_t n_vecs, double least) noexcept nogil:
    cdef Py_ssize_t v
    for v in range(n_vecs):
        line[v] = if_greater(line[v], splat(least), line[v], splat(0))


cdef void clear_leaks(Tile* tile, Py_ssize_t K) noexcept nogil:
    cdef Py_ssize_t k
    for k in range(K):
        clear_below(tile.resp + k * tile.pitch, tile.n_vecs, LEAKED)


cdef void drop_negligible(Tile* tile, Py_ssize_t K) noexcept nogil:
    """Kernels skip rows that weigh 0. A state that is rare in the whole tile keeps its own best."""
    cdef vec top = splat(1)
    cdef Py_ssize_t k, v
    cdef vec* line
    for k in range(K):
        line, top = tile.resp + k * tile.pitch, splat(0)
        for v in range(tile.n_vecs):
            top = maximum(top, line[v])
        clear_below(line, tile.n_vecs, 1e-19 * lane_sum(top))


cdef void smooth_tile(Block* block, Tile* tile, Py_ssize_t t, bint summing) noexcept nogil:
    """OUT tile.resp: γ. If `summing`, it is weighted, and the chain's own sums are added to."""
    cdef vec scales[MAX_TILE_VECS]
    cdef Py_ssize_t k, K = block.K
    cdef vec* f = block.lines
    if block.mode == LOGS:
        smooth_logs(block, tile, t, summing, scales)
    elif summing:
        smooth_scaled(block, tile, t, True)
    else:
        smooth_scaled(block, tile, t, False)
    if not summing:
        return
    add_firsts(block, tile, t)
    # The last f of a tile waits in the message, to be the first of the next.
    for k in range(K):
        f[k * tile.pitch] = block.message[k] if t else splat(0)
        block.message[k] = f[k * tile.pitch + tile.n_vecs]
    if block.mode == LOGS:
        add_log_moves(block, f, arrivals_at(block, 1, t), scales, tile.n_vecs)
    else:
        # `flush_chain` supplies the factor A.
        correlate(tile, f, K, arrivals_at(block, 1, t), K, block.flows, K)


cdef void flush_chain(Block* block, double* sums) noexcept nogil:
    """OUT sums: `firsts`, and then `flows`."""
    cdef Py_ssize_t i, K = block.K
    flush_lanes(block.firsts, K + K * K, sums)
    for i in range(K * K if block.mode == SCALED else 0):
        sums[K + i] *= block.ways.moves[i]


cdef void write_lanes(const Tile* tile, const vec* lines, Py_ssize_t width, bint first,
                      real* out) noexcept nogil:
    """To a matrix with a row for each of the source's. In the `first` tile, one row is shared."""
    cdef Py_ssize_t k, lane, row, v, pitch = tile.pitch * LANES
    for lane in range(LANES):
        row = tile.start + lane * tile.lane_step
        for v in range(first, min(tile.n_vecs, tile.source.n_rows - row)):
            for k in range(width):
                out[(row + v) * width + k] = (<const real*> lines)[k * pitch + v * LANES + lane]
