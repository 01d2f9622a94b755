# The one recursion. With e_t the densities of row t, and p_t the message that arrives there:
#
#     u = p_t ∘ e_t,   c_t = Σ u,   p_next = u A / c_t
#
# Forwards, p_t is the law of the state given earlier rows. Backwards, with Aᵀ, it is the likelihood
# of later rows, up to a factor. Each lane runs through its own stretch of rows.
#
# Underflow takes at most 1e-307 from each u. While every c and p stays above LEAST, that is far
# below the rounding error of the next p. A run that falls lower says so, and is made in logarithms.
from libc.stdint cimport uint8_t

from vector cimport (
    EXP_NEGLIGIBLE, exp_above, if_bit, logarithm, maximum, minimum, positive_lanes, splat, vec
)

# Three of these multiply to a normal number.
cdef double LEAST = 1e-102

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


cdef inline vec move_block(const double* moves, Py_ssize_t K, int width, const vec* u, vec scale,
                           vec* out) noexcept nogil:
    """`width` states of the next message. Returns the least."""
    cdef vec total[MOST_STATES]
    cdef vec least = splat(1)
    cdef Py_ssize_t i
    cdef int j
    for j in range(width):
        total[j] = u[0] * splat(moves[j])
    for i in range(1, K):
        for j in range(width):
            total[j] += u[i] * splat(moves[i * K + j])
    for j in range(width):
        out[j] = total[j] * scale
        least = minimum(out[j], least)
    return least


cdef inline bint scaled_run(const Way* way, Py_ssize_t K, int width, Stride run, vec* message,
                            vec* u) noexcept nogil:
    cdef Py_ssize_t _n, j, k, v = 0, step = way.step
    cdef const double* moves = way.moves
    cdef vec c, scale, low, least = splat(1)
    for _n in range(run.count):
        for k in range(K):
            run.arrivals[k * run.pitch + v] = message[k]
            u[k] = message[k] * run.densities[k * run.pitch + v]
        c = u[0]
        for k in range(1, K):
            c += u[k]
        run.norms[v], scale = c, splat(1) / c
        low = move_block(moves + K - width, K, width, u, scale, message + K - width)
        for j from 0 <= j < K - width by width:
            low = minimum(low, move_block(moves + j, K, width, u, scale, message + j))
        if run.restarts[v]:
            low = if_bit(run.restarts[v], splat(1), low)
            for k in range(K):
                message[k] = if_bit(run.restarts[v], splat(way.restart[k]), message[k])
        least = minimum(minimum(low, c), least)
        v += step
    return positive_lanes(splat(LEAST) - least) == 0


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


cdef inline void log_run(Way way, bint summing, Stride run, vec* message) noexcept nogil:
    cdef Py_ssize_t _n, k, v = 0
    cdef vec* u = message + way.K
    cdef vec top
    for _n in range(run.count):
        top = splat(NEVER)
        for k in range(way.K):
            run.arrivals[k * run.pitch + v] = message[k]
            u[k] = maximum(message[k] + run.densities[k * run.pitch + v], splat(NEVER))
            top = maximum(top, u[k])
        run.norms[v] = top
        for k in range(way.K):
            message[k] = log_move(&way, k, summing, u) - top
        for k in range(way.K if run.restarts[v] else 0):
            message[k] = if_bit(run.restarts[v], splat(way.log_restart[k]), message[k])
        v += way.step


cdef bint take_steps(const Way* way, Mode mode, const Stride* run, vec* message) noexcept nogil:
    """INOUT message: K vectors, and K of scratch. Returns whether the result can be trusted."""
    if mode == SCALED:
        return scaled_steps(way, run, message)
    if mode == LOGS:
        log_run(way[0], True, run[0], message)
    else:
        log_run(way[0], False, run[0], message)
    return True
