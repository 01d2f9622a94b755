# The messages at the borders of blocks. They are the checkpoints: given them, blocks are
# independent, and need no memory but their own.
#
# A probe runs towards a border from a little way off, with another start in each lane. If the lanes
# arrive together, the chain has forgotten all that lies further off. The block before the border
# later confirms that. Where the chain does not forget, a walk carries the message from border to
# border.
from libc.math cimport fabs
from libc.stdint cimport uint8_t
from libc.string cimport memcpy, memset

from vector cimport LANES, real, splat, vec

cdef enum Knowledge:
    UNKNOWN
    PROBED
    EXACT


cdef struct Walker:
    Block* block  # lends its first tile
    Tile* tile  # of adjacent rows
    Mode mode  # the first to try
    double* logs  # INOUT: the message of each lane


cdef bint walk_tile(Kernel kernel, Walker* walker, int backward, Py_ssize_t first,
                    Py_ssize_t count) noexcept nogil:
    """Take every lane through the same rows. Returns whether the result can be trusted."""
    cdef vec tops[MAX_TILE_VECS]
    cdef uint8_t cuts[MAX_TILE_ROWS + 1]
    cdef Block* block = walker.block
    cdef Py_ssize_t k, lane, v, n, at, done = 0, pitch = block.pitch
    cdef vec* densities = block.tiles.resp
    cdef Stride run
    load_tile(walker.tile, first, count)
    find_densities(kernel, walker.tile, block.mode, tops)
    memset(cuts, 0, count + 1)
    mark_cuts(block.sequences, first, count + 1, ALL_LANES, cuts)
    for lane in range(LANES):
        put_message(block, lane, walker.logs + lane * block.K)
    while done < count:
        n = min(block.tiles.n_vecs, count - done)
        at = count - done - n if backward else done
        for k in range(block.K):
            for v in range(n):
                densities[k * pitch + v] = splat((<real*> (walker.tile.resp + k * pitch))[at + v])
        v = backward * (n - 1)
        run = Stride(n, pitch, densities + v, block.arrivals[0] + v, block.norms[0] + v,
                     <uint8_t*> cuts + at + v + 1 - backward, block.lenient)
        if not take_steps(block.ways + backward, block.mode, &run, block.message):
            return False
        done += n
    for lane in range(LANES):
        get_message(block, block.message, 1, lane, walker.logs + lane * block.K)
    return True


cdef void walk(Kernel kernel, Walker* walker, int backward, Py_ssize_t row,
               Py_ssize_t goal) noexcept nogil:
    """Turn the messages that arrive at `row` into those that arrive at `goal`."""
    cdef Py_ssize_t count, first
    walker.block.tiles.n_vecs = min(walker.block.tile_steps, walker.block.n_steps)
    walker.block.mode = walker.mode
    while row != goal:
        count = min(walker.block.tile_steps * LANES, row - goal if backward else goal - row)
        first = row - count + 1 if backward else row
        if walk_tile(kernel, walker, backward, first, count):
            row += -count if backward else count
        else:
            walker.block.mode = LOGS


cdef void start_lanes(Walker* walker, const double* logs) noexcept nogil:
    cdef Py_ssize_t k, lane, K = walker.block.K
    cdef double top = NEVER
    for k in range(K):
        top = max(top, logs[k])
    for lane in range(LANES):
        for k in range(K):
            walker.logs[lane * K + k] = logs[k] - top


cdef bint agree(const double* first, const double* second, Py_ssize_t K,
                double slack) noexcept nogil:
    cdef Py_ssize_t k
    for k in range(K):
        if fabs(first[k] - second[k]) > slack * SAME * (10 + fabs(first[k])):
            return False
    return True


cdef inline Py_ssize_t origin(const Sequences* sequences, int backward,
                              Py_ssize_t row) noexcept nogil:
    """The end of its sequence from which messages come to a row."""
    return sequences.bounds[sequence_of(sequences, row) + backward] - backward


cdef Knowledge probe(Kernel kernel, Walker* walker, int backward, Py_ssize_t goal,
                     Py_ssize_t* reach, Py_ssize_t most, double* out) noexcept nogil:
    """From `reach` rows off, and further until that is enough or exceeds `most`."""
    cdef Py_ssize_t i, lane, K = walker.block.K
    cdef Py_ssize_t source = origin(walker.block.sequences, backward, goal)
    cdef Knowledge found = UNKNOWN
    while found == UNKNOWN and reach[0] <= most:
        if (source - goal if backward else goal - source) <= 2 * reach[0]:
            start_lanes(walker, walker.block.ways[backward].log_restart)
            walk(kernel, walker, backward, source, goal)
            found = EXACT
            break
        for i in range(LANES * K):
            walker.logs[i] = -8 * uniform(0, i + 1)
        walk(kernel, walker, backward, goal + (2 * backward - 1) * reach[0], goal)
        found = PROBED
        for lane in range(1, LANES):
            if not agree(walker.logs, walker.logs + lane * K, K, 0.2):
                found = UNKNOWN
        if found == UNKNOWN:
            reach[0] *= 2
    if found != UNKNOWN:
        memcpy(out, walker.logs, K * sizeof(double))
    return found


cdef void carry(Kernel kernel, Walker* walker, int backward, Py_ssize_t row, Py_ssize_t goal,
                const double* message, double* out) noexcept nogil:
    """From the message at `row` to that at `goal`. Either may lie past an end of the data."""
    cdef const Sequences* sequences = walker.block.sequences
    cdef Py_ssize_t source = origin(sequences, backward, goal)
    if not 0 <= goal < sequences.bounds[sequences.count]:
        return
    if source <= row if backward else source >= row:
        row, message = source, walker.block.ways[backward].log_restart
    start_lanes(walker, message)
    walk(kernel, walker, backward, row, goal)
    memcpy(out, walker.logs, walker.block.K * sizeof(double))
