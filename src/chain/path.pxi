# Paths of states: the likeliest one through a block, traced back from its end; and random ones.
from cpython.buffer cimport PyBUF_WRITABLE
from libc.stdint cimport int32_t

from vector cimport LANES, gather, if_equal, if_greater, maximum, pick, real, splat, vec


cdef struct Place:
    # One step of a block: p and e, with states `pitch` apart.
    const real* arrivals
    const real* densities
    Py_ssize_t pitch


cdef inline Place place_at(const Block* block, Py_ssize_t t) noexcept nogil:
    cdef const vec* densities = block.tiles[t // block.tile_steps].resp + t % block.tile_steps
    return Place(<real*> arrivals_at(block, 0, t), <const real*> densities, block.pitch * LANES)


cdef inline int32_t best_state(Place place, Py_ssize_t lane, Py_ssize_t K,
                               const double* later) noexcept nogil:
    """`later` is what each state has to gain from later rows; NULL for nothing."""
    cdef double value, top = 4 * NEVER
    cdef int32_t k, best = 0
    for k in range(K):
        value = place.arrivals[k * place.pitch + lane] + place.densities[k * place.pitch + lane]
        value += later[k] if later != NULL else 0
        best = k if value > top else best
        top = max(top, value)
    return best


cdef inline int32_t state_before(const Block* block, Place place, Py_ssize_t t, Py_ssize_t lane,
                                 int32_t after) noexcept nogil:
    if block.cuts[t + 1] >> lane & 1:
        return best_state(place, lane, block.K, NULL)
    return best_state(place, lane, block.K, block.ways[1].log_matrix + after * block.K)


cdef inline vec best_before(Place place, Py_ssize_t K, const double* columns,
                            const int32_t* after) noexcept nogil:
    """`state_before` in all lanes. Without `after`, they all use the first of `columns`."""
    cdef vec value, index = splat(0), best = splat(0), top = splat(4 * NEVER)
    cdef Py_ssize_t k, at
    for k in range(K):
        at = k * (place.pitch // LANES)
        value = (<const vec*> place.arrivals)[at] + (<const vec*> place.densities)[at]
        value += splat(columns[k]) if after == NULL else pick(<const real*> columns + k, after, K)
        best, top = if_greater(value, top, index, best), maximum(top, value)
        index += splat(1)
    return best


cdef inline void trace_tile(const Block* block, Py_ssize_t K, bint few, Py_ssize_t t,
                            int32_t* states) noexcept nogil:
    """Back from step t to the start of its tile, given the states after t.

    With `few` states it is quicker to answer for each that may follow, since no step then waits
    for the one before.
    """
    cdef const double* columns = block.ways[1].log_matrix
    cdef Place place = place_at(block, t)
    cdef Py_ssize_t _n, j, lane
    cdef int32_t* own = states + t * LANES
    cdef vec found, after = gather(own + LANES, 1)
    for _n in range(t % block.tile_steps + 1):
        if block.cuts[t + 1]:
            for lane in range(LANES):
                own[lane] = state_before(block, place, t, lane, own[LANES + lane])
            after = gather(own, 1)
        else:
            found = splat(0) if few else best_before(place, K, columns, own + LANES)
            for j in range(K if few else 0):
                found += if_equal(after, splat(j), best_before(place, K, columns + j * K, NULL))
            after = found
            for lane in range(LANES):
                own[lane] = <int32_t> (<real*> &found)[lane]
        t, own = t - 1, own - LANES
        place.arrivals, place.densities = place.arrivals - LANES, place.densities - LANES


cdef void trace_block(const Block* block, const double* borders, int32_t last_state,
                      int32_t* states) noexcept nogil:
    """OUT states: LANES for each step.

    The block ends in `last_state`; or if that is -1, in the best by the backward `borders`.
    """
    cdef Py_ssize_t lane, K = block.K, last = block.n_steps - 1, t = last
    cdef Place place = place_at(block, last)
    cdef int32_t state
    for lane in range(LANES):
        states[last * LANES + lane] = best_state(place, lane, K, borders + lane * K)
    if last_state >= 0:
        states[last * LANES + LANES - 1] = last_state
    while t > 0:
        if K == 2:
            trace_tile(block, 2, True, t - 1, states)
        elif K == 3:
            trace_tile(block, 3, True, t - 1, states)
        else:
            trace_tile(block, K, False, t - 1, states)
        t = (t - 1) // block.tile_steps * block.tile_steps
    # Each lane ended in a guess. From the true state, its path soon joins the one traced.
    for lane in range(LANES - 2, -1, -1):
        t, state = last, states[lane + 1]
        while t >= 0 and states[t * LANES + lane] != state:
            states[t * LANES + lane] = state
            t -= 1
            if t >= 0:
                state = state_before(block, place_at(block, t), t, lane, state)


cdef void write_path(const Block* block, const int32_t* states, Py_ssize_t n_rows,
                     Py_ssize_t* out) noexcept nogil:
    cdef Py_ssize_t lane, row, t
    for lane in range(LANES):
        row = block.first + lane * (block.n_steps - 1)
        for t in range(1, min(block.n_steps, n_rows - row)):
            out[row + t] = states[t * LANES + lane]


def draw_path(running, uniforms):
    """States from numbers in [0, 1). `running` holds the running sums of K + 1 rows of K
    probabilities, of which row 0 gives the first state, and row k + 1 the one after k."""
    cdef Py_ssize_t t, low, high, middle, n = len(uniforms), K = running.shape[1], state = 0
    cdef const double* sums = reading(running, (K + 1) * K)
    cdef const double* marks = reading(uniforms, n)
    path = new_array(n, "intp")
    cdef Py_ssize_t* out = <Py_ssize_t*> address(path, n, sizeof(Py_ssize_t), False, PyBUF_WRITABLE)
    cdef double mark
    with nogil:
        for t in range(n):
            low, high, mark = 0, K - 1, marks[t] * sums[state * K + K - 1]
            while low < high:
                middle = (low + high) // 2
                if sums[state * K + middle] > mark:
                    high = middle
                else:
                    low = middle + 1
            out[t], state = low, low + 1
    return path
