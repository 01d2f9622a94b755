# The one recursion. With e_t the densities of row t, and p_t the message that arrives there:
#
#     u = p_t ∘ e_t,   c_t = Σ u,   p_next = u A / c_t
#
# Forwards, p_t is the law of the state given earlier rows. Backwards, with Aᵀ, it is the likelihood
# of later rows, up to a factor. Each lane runs through its own stretch of rows.
#
# Underflow takes at most 1e-307 from each u, so LEAK is added to each u A: the messages are upper
# bounds. While every c and p stays above LEAST, neither is more than rounding error. A run that
# falls lower says so, and is made in logarithms.
#
# Under left-to-right moves p falls lower all the time, and mostly to no effect. The paths that
# begin in a leak have the posterior LEAK / (c Z) at most, where Z is the overlap of the two
# directions. So a pass that runs both may be `lenient` with p, if it checks Z.
from libc.stdint cimport uint8_t

from vector cimport (
    EXP_NEGLIGIBLE, exp_above, if_bit, logarithm, maximum, minimum, positive_lanes, splat, vec
)

# Three of these multiply to a normal number.
cdef double LEAST = 1e-102
cdef double LEAK = 1e-280, LEAST_OVERLAP = 1e-154
# Posteriors that users see must be 0 for an impossible state. With this much overlap, all that
# leaks is below LEAKED, and is cleared.
cdef double AMPLE_OVERLAP = 1e-60, LEAKED = 1e-105
# A division takes longer than a step of few states, so the message is carried on undivided until
# its sum falls below this.
cdef double UNDIVIDED = 1e-20

cdef enum:
    # States whose messages are summed together, in registers.
    FEW_STATES = 8
    MOST_STATES = 12


cdef struct Stride:
    # Each pointer is at the first step. Lines are `pitch` apart.
    Py_ssize_t count, pitch
    const vec* densities  # a line for each state
    vec* arrivals  # OUT: a line for each state
    vec* norms  # OUT: c_t, or in logarithms the largest u
    const uint8_t* restarts  # the lanes in which a sequence ends with this step
    bint lenient


cdef inline vec move_block(const double* moves, Py_ssize_t K, int width, const vec* u, vec leak,
                           vec* out) noexcept nogil:
    """`width` states of the next message. Returns the least."""
    cdef vec total[MOST_STATES]
    cdef vec least = splat(1)
    cdef Py_ssize_t i
    cdef int j
    for j in range(width):
        total[j] = leak + u[0] * splat(moves[j])
    for i in range(1, K):
        for j in range(width):
            total[j] += u[i] * splat(moves[i * K + j])
    for j in range(width):
        out[j] = total[j]
        least = minimum(out[j], least)
    return least


cdef inline bint scaled_run(const Way* way, Py_ssize_t K, int width, Stride run, vec* message,
                            vec* u) noexcept nogil:
    cdef Py_ssize_t _n, j, k, v = 0, step = way.step
    cdef const double* moves = way.moves
    cdef vec total, low, scale = splat(1), leak = splat(LEAK), least = splat(1), lowest = splat(1)
    for _n in range(run.count):
        for k in range(K):
            run.arrivals[k * run.pitch + v] = message[k] * scale
            u[k] = message[k] * run.densities[k * run.pitch + v]
        total = u[0]
        for k in range(1, K):
            total += u[k]
        low = move_block(moves + K - width, K, width, u, leak, message + K - width)
        for j from 0 <= j < K - width by width:
            low = minimum(low, move_block(moves + j, K, width, u, leak, message + j))
        run.norms[v], least = total * scale, minimum(total * scale, least)
        scale, leak = splat(1) / total, splat(LEAK) * total
        low *= scale
        if run.restarts[v] or positive_lanes(splat(UNDIVIDED) - total):
            low = if_bit(run.restarts[v], splat(1), low)
            for k in range(K):
                message[k] = if_bit(run.restarts[v], splat(way.restart[k]), message[k] * scale)
            scale, leak = splat(1), splat(LEAK)
        lowest = minimum(low, lowest)
        v += step
    for k in range(K):
        message[k] *= scale
    return positive_lanes(splat(LEAST) - (least if run.lenient else minimum(lowest, least))) == 0


cdef inline bint scaled_few(const Way* way, int K, const Stride* run, vec* message) noexcept nogil:
    """With a constant K, the message stays in registers."""
    cdef vec own[FEW_STATES]
    cdef vec u[FEW_STATES]
    cdef int k
    for k in range(K):
        own[k] = message[k]
    cdef bint safe = scaled_run(way, K, K, run[0], own, u)
    for k in range(K):
        message[k] = own[k]
    return safe


cdef bint scaled_steps(const Way* way, const Stride* run, vec* message) noexcept nogil:
    cdef Py_ssize_t K = way.K
    if K > FEW_STATES:
        if K >= MOST_STATES and ceil_div(K, MOST_STATES) * 3 <= ceil_div(K, FEW_STATES) * 2:
            return scaled_run(way, K, MOST_STATES, run[0], message, message + K)
        return scaled_run(way, K, FEW_STATES, run[0], message, message + K)
    if K == 1:
        return scaled_few(way, 1, run, message)
    if K == 2:
        return scaled_few(way, 2, run, message)
    if K == 3:
        return scaled_few(way, 3, run, message)
    if K == 4:
        return scaled_few(way, 4, run, message)
    if K == 5:
        return scaled_few(way, 5, run, message)
    if K == 6:
        return scaled_few(way, 6, run, message)
    if K == 7:
        return scaled_few(way, 7, run, message)
    return scaled_few(way, 8, run, message)


cdef inline vec log_move(const Way* way, Py_ssize_t j, bint summing, const vec* u) noexcept nogil:
    """log Σ_i exp(u_i) A_ij, or only its largest term."""
    cdef vec term, best = splat(NEVER), second = splat(2 * NEVER), total = splat(0)
    cdef Py_ssize_t at
    for at in range(way.bounds[j], way.bounds[j + 1]):
        term = u[way.sources[at]] + splat(way.log_moves[at])
        if summing:
            second = maximum(second, minimum(best, term))
        best = maximum(best, term)
    if summing and positive_lanes(second - best - splat(EXP_NEGLIGIBLE)):
        for at in range(way.bounds[j], way.bounds[j + 1]):
            term = u[way.sources[at]] + splat(way.log_moves[at]) - best
            exp_above(&term, 1, EXP_NEGLIGIBLE)
            total += term
        best += logarithm(total)
    return best


cdef inline void best_block(const double* logs, Py_ssize_t K, int width, const vec* u, vec top,
                            vec* out) noexcept nogil:
    """The largest terms of `width` states, where most moves are possible."""
    cdef vec best[FEW_STATES]
    cdef Py_ssize_t i
    cdef int j
    for j in range(width):
        best[j] = splat(NEVER)
    for i in range(K):
        for j in range(width):
            best[j] = maximum(best[j], u[i] + splat(logs[i * K + j]))
    for j in range(width):
        out[j] = best[j] - top


cdef inline void log_run(Way way, Py_ssize_t K, bint summing, int width, Stride run, vec* message,
                         vec* u) noexcept nogil:
    """With a `width` of 0, it takes only the possible moves."""
    cdef Py_ssize_t _n, j, k, v = 0
    cdef vec top
    for _n in range(run.count):
        top = splat(NEVER)
        for k in range(K):
            run.arrivals[k * run.pitch + v] = message[k]
            u[k] = maximum(message[k] + run.densities[k * run.pitch + v], splat(NEVER))
            top = maximum(top, u[k])
        run.norms[v] = top
        for k in range(0 if width else K):
            message[k] = log_move(&way, k, summing, u) - top
        for k in range(ceil_div(K, width) if width else 0):
            j = min(k * width, K - width)
            best_block(way.log_matrix + j, K, width, u, top, message + j)
        for k in range(K if run.restarts[v] else 0):
            message[k] = if_bit(run.restarts[v], splat(way.log_restart[k]), message[k])
        v += way.step


cdef inline void best_few(const Way* way, int K, const Stride* run, vec* message) noexcept nogil:
    cdef vec own[4]
    cdef vec u[4]
    cdef int k
    for k in range(K):
        own[k] = message[k]
    log_run(way[0], K, False, K, run[0], own, u)
    for k in range(K):
        message[k] = own[k]


cdef bint take_steps(const Way* way, Mode mode, const Stride* run, vec* message) noexcept nogil:
    """INOUT message: K vectors, and K of scratch. Returns whether the result can be trusted."""
    cdef Py_ssize_t K = way.K
    if mode == SCALED:
        return scaled_steps(way, run, message)
    if mode == LOGS:
        log_run(way[0], K, True, 0, run[0], message, message + K)
    elif K == 2:
        best_few(way, 2, run, message)
    elif K == 3:
        best_few(way, 3, run, message)
    elif K == 4:
        best_few(way, 4, run, message)
    elif K == 1 or 3 * way.bounds[K] < K * K:
        log_run(way[0], K, False, 0, run[0], message, message + K)
    elif K < FEW_STATES:
        log_run(way[0], K, False, 4, run[0], message, message + K)
    else:
        log_run(way[0], K, False, FEW_STATES, run[0], message, message + K)
    return True
