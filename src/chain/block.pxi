# A block is LANES stretches of rows, one in each lane, held in tiles while all its work is done.
#
# A stretch shares its first row with the one before, and that row counts only there. Only the
# first lane's message is known at the outset, so the others start from a guess. Then each lane
# starts again from where its neighbour ended, until it meets its earlier path. A chain soon forgets
# its start, so that takes few steps; and if it never does, LANES rounds are exact all the same.
from libc.math cimport exp, log
from libc.stdint cimport uint8_t
from libc.string cimport memset

from vector cimport EXP_TINY, LANES, maximum, positive_lanes, real, splat, vec

cdef enum:
    ALL_LANES = 255
    GLANCE = 12  # steps between two looks at whether paths have met

# Messages that differ by less than this share are the same but for rounding.
cdef double SAME = 1e-13


cdef struct Block:
    const Way* ways
    const Sequences* sequences
    Mode mode
    bint lenient
    vec overlap  # the least so far
    Py_ssize_t K, n_steps, tile_steps, pitch
    Py_ssize_t first  # the row at step 0 of lane 0
    Tile* tiles  # `resp` holds the densities, as shares of `tops`
    vec* arrivals[2]  # forwards and backwards: for each tile, a line for each state
    # For each step.
    vec* tops
    vec* norms[2]
    uint8_t* cuts  # the lanes in which it begins a sequence; all, at both ends
    vec* message
    vec* lines  # scratch: one for each state, and two more
    # Running sums: how often each state begins a sequence, and each move is made.
    vec* firsts
    vec* flows


cdef inline vec* arrivals_at(const Block* block, int backward, Py_ssize_t t) noexcept nogil:
    return (
        block.arrivals[backward] + t // block.tile_steps * block.K * block.pitch
        + t % block.tile_steps
    )


cdef void find_densities(Kernel kernel, Tile* tile, Mode mode, vec* tops) noexcept nogil:
    """OUT tops: each row's largest log-density. OUT tile.resp: each density over that one."""
    cdef vec spare[MAX_TILE_VECS]
    cdef Py_ssize_t k, v, K = kernel.n_components
    cdef vec* line
    if tile.source.labels == NULL and kernel.looks_up:
        kernel.densities(tile, mode != SCALED, tops)
        return
    kernel.log_densities(tile)
    if tile.source.labels != NULL:
        keep_known(tile, K, spare)
    if mode == SCALED:
        exponentiate(tile, K, EXP_TINY, tops, spare)
        return
    for v from 0 <= v < tile.n_vecs by STRIP:
        strip_top(tile.resp + v, tile.pitch, K, tops + v)
    for k in range(K):
        line = tile.resp + k * tile.pitch
        for v in range(tile.n_vecs):
            line[v] = maximum(line[v] - tops[v], splat(NEVER))


cdef void weigh_lanes(Tile* tile, const Sequences* sequences, bint first) noexcept nogil:
    """Each row has its sequence's weight; but 0 if it is shared, or past the end."""
    cdef Py_ssize_t lane, v, s, row, stop, n = tile.n_vecs, n_rows = tile.source.n_rows
    cdef real* out = <real*> tile.weight
    cdef double weight
    tile.weighted = (
        first or sequences.weights != NULL or tile.start + (LANES - 1) * tile.lane_step + n > n_rows
    )
    if not tile.weighted:
        return
    for lane in range(LANES):
        row, v = tile.start + lane * tile.lane_step, first
        s = sequence_of(sequences, row + v)
        out[lane] = 0
        while v < n:
            weight, stop = 0, n
            if row + v < n_rows:
                weight = 1 if sequences.weights == NULL else sequences.weights[s] * sequences.scale
                stop, s = min(n, sequences.bounds[s + 1] - row), s + 1
            while v < stop:
                out[v * LANES + lane] = weight
                v += 1


cdef void load_lanes(Kernel kernel, Block* block, Py_ssize_t t) noexcept nogil:
    """The tile that begins at step t."""
    cdef Tile* tile = block.tiles + t // block.tile_steps
    cdef Py_ssize_t k, lane, v, n_real
    tile.start, tile.lane_step = block.first + t, block.n_steps - 1
    tile.n_vecs = min(block.tile_steps, block.n_steps - t)
    tile.count = tile.n_vecs * LANES
    read_panels(tile)
    weigh_lanes(tile, block.sequences, t == 0)
    find_densities(kernel, tile, block.mode, block.tops + t)
    # Rows past the end are sequences of their own, which must not seem impossible.
    for lane in range(LANES):
        n_real = tile.source.n_rows - tile.start - lane * tile.lane_step
        for v in range(max(n_real, 0), tile.n_vecs):
            for k in range(block.K):
                (<real*> (tile.resp + k * tile.pitch + v))[lane] = block.mode == SCALED
    for k in range(block.K if tile.start < 0 else 0):
        (<real*> (tile.resp + k * tile.pitch))[0] = block.mode == SCALED


cdef void find_cuts(Block* block) noexcept nogil:
    cdef Py_ssize_t lane, n = block.n_steps
    memset(block.cuts, 0, n)
    for lane in range(LANES):
        mark_cuts(block.sequences, block.first + lane * (n - 1), n, 1 << lane, block.cuts)
    block.cuts[0] = block.cuts[n] = ALL_LANES


cdef void put_message(Block* block, Py_ssize_t lane, const double* logs) noexcept nogil:
    cdef Py_ssize_t k
    for k in range(block.K):
        (<real*> (block.message + k))[lane] = exp(logs[k]) if block.mode == SCALED else logs[k]


cdef void get_message(const Block* block, const vec* lines, Py_ssize_t pitch, Py_ssize_t lane,
                      double* logs) noexcept nogil:
    """OUT logs: whatever the mode, and with 0 for the largest."""
    cdef Py_ssize_t k
    cdef double top = NEVER
    for k in range(block.K):
        logs[k] = (<const real*> (lines + k * pitch))[lane]
        if block.mode == SCALED:
            logs[k] = log(logs[k]) if logs[k] > 0 else NEVER
        top = max(top, logs[k])
    for k in range(block.K):
        logs[k] -= top


cdef Py_ssize_t advance(Block* block, int backward, Py_ssize_t t, Py_ssize_t most) noexcept nogil:
    """Take steps from t, within one tile. Returns how many, or 0 if they cannot be trusted."""
    cdef Tile* tile = block.tiles + t // block.tile_steps
    cdef Py_ssize_t v = t % block.tile_steps
    cdef Stride run = Stride(
        min(most, v + 1 if backward else tile.n_vecs - v), block.pitch, tile.resp + v,
        arrivals_at(block, backward, t), block.norms[backward] + t, block.cuts + t + 1 - backward,
        block.lenient,
    )
    return run.count if take_steps(block.ways + backward, block.mode, &run, block.message) else 0


cdef bint has_met(const Block* block, const vec* earlier) noexcept nogil:
    cdef Py_ssize_t k
    cdef vec own, gap, size
    for k in range(block.K):
        own = block.message[k]
        gap = own - earlier[k * block.pitch]
        size = own if block.mode == SCALED else splat(10) + maximum(own, -own)
        if positive_lanes(maximum(gap, -gap) - splat(SAME) * size):
            return False
    return True


cdef bint settle(Block* block, int backward) noexcept nogil:
    """After a first run from guesses, make every lane follow on from its neighbour."""
    cdef Py_ssize_t _round, k, lane, t, n, last = block.n_steps - 1, step = 1 - 2 * backward
    cdef const real* starts = <real*> arrivals_at(block, backward, backward * last)
    cdef const real* ends = <real*> arrivals_at(block, backward, last - backward * last)
    for _round in range(LANES - 1):
        for k in range(block.K):
            t = k * block.pitch * LANES
            for lane in range(LANES):
                (<real*> (block.message + k))[lane] = (
                    ends[t + lane - step] if 0 <= lane - step < LANES else starts[t + lane]
                )
        t = backward * last
        while 0 <= t <= last:
            if has_met(block, arrivals_at(block, backward, t)):
                return True
            n = advance(block, backward, t, GLANCE)
            if n == 0:
                return False
            t += step * n
    return True


cdef bint run_forward(Kernel kernel, Block* block, const double* borders) noexcept nogil:
    """IN borders: each lane's first message, as logarithms."""
    cdef Py_ssize_t lane, t = 0
    for lane in range(LANES):
        put_message(block, lane, borders + lane * block.K)
    while t < block.n_steps:
        load_lanes(kernel, block, t)
        if not advance(block, 0, t, block.tile_steps):
            return False
        t += block.tile_steps
    return settle(block, 0)


cdef bint run_backward(Block* block, const double* borders) noexcept nogil:
    cdef Py_ssize_t k, lane, n, t = block.n_steps - 1
    for lane in range(LANES):
        put_message(block, lane, borders + lane * block.K)
    for k in range(block.K if block.mode == SCALED and not block.lenient else 0):
        if positive_lanes(splat(LEAST) - block.message[k]):
            return False
    while t >= 0:
        n = advance(block, 1, t, block.tile_steps)
        if n == 0:
            return False
        t -= n
    return settle(block, 1)
