# A hidden Markov chain, and the sequences that it runs over. Nothing here knows of emissions.
from libc.math cimport exp, log
from libc.stdint cimport int32_t, uint8_t

cdef enum Mode:
    SCALED  # probabilities
    LOGS  # their logarithms
    BEST  # logarithms, with the largest term in place of each sum: Viterbi's recursion

# Stands for log 0, so that differences stay finite.
cdef double NEVER = -1e300


cdef struct Way:
    # The chain in one direction of time. Backwards, the moves are transposed, and restarts are 1.
    Py_ssize_t K
    int step  # 1 or -1
    const double* moves  # from i to j at i K + j
    const double* log_matrix  # their logarithms
    const double* restart
    const double* log_restart
    # The moves that are possible. Those to j are from bounds[j] up to bounds[j + 1].
    const Py_ssize_t* bounds
    const int32_t* sources
    const double* log_moves


cdef class Chain:
    """Row 0 of `laws` is the law of the first state, unless `log_start` gives its logarithm. Row
    i + 1 is the law of the state after i."""

    cdef Way ways[2]
    cdef readonly Py_ssize_t n_states
    cdef Py_ssize_t n_moves
    cdef double least_move
    cdef list memory

    def __init__(self, laws, log_start=None):
        cdef Py_ssize_t i, K = len(laws) - 1
        if K < 1:
            raise ValueError("Expected at least one state.")
        cdef const double* moves = reading(laws, (K + 1) * K) + K
        logs = new_array(K) if log_start is None else log_start
        cdef double* start = writing(logs, K)
        for i in range(K if log_start is None else 0):
            start[i] = log(moves[i - K]) if moves[i - K] > 0 else NEVER
        self.n_states, self.n_moves, self.memory = K, 0, []
        self.least_move = 1
        for i in range(K * K):
            self.n_moves += moves[i] > 0
            self.least_move = min(self.least_move, moves[i])
        self.lay_out(0, start, moves, K, 1)
        self.lay_out(1, NULL, moves, 1, K)

    cdef int lay_out(self, int backward, const double* log_start, const double* given,
                     Py_ssize_t down, Py_ssize_t across) except -1:
        cdef Py_ssize_t i, j, n = 0, K = self.n_states
        cdef Memory memory = allocate(8 * (2 * K * K + 3 * K + 1) + 12 * self.n_moves, False)
        self.memory.append(memory)
        cdef double* moves = <double*> memory.start
        cdef double* restart = moves + 2 * K * K
        cdef double* log_moves = restart + 2 * K
        cdef Py_ssize_t* bounds = <Py_ssize_t*> (log_moves + self.n_moves)
        cdef int32_t* sources = <int32_t*> (bounds + K + 1)
        for j in range(K):
            restart[K + j] = 0 if backward else max(log_start[j], NEVER)
            restart[j], bounds[j] = exp(restart[K + j]), n
            for i in range(K):
                moves[i * K + j] = given[i * down + j * across]
                moves[(K + i) * K + j] = log(moves[i * K + j]) if moves[i * K + j] > 0 else NEVER
                if moves[i * K + j] > 0:
                    sources[n], log_moves[n] = i, moves[(K + i) * K + j]
                    n += 1
        bounds[K] = n
        self.ways[backward] = Way(K, 1 - 2 * backward, moves, moves + K * K, restart, restart + K,
                                  bounds, sources, log_moves)
        return 0

    cdef bint returns(self) except -1:
        """Whether every state can reach every other."""
        cdef Py_ssize_t at, j, backward
        cdef const Way* way
        for backward in range(2):
            way, found, waiting = self.ways + backward, {0}, [0]
            while waiting and len(found) < self.n_states:
                j = waiting.pop()
                for at in range(way.bounds[j], way.bounds[j + 1]):
                    if way.sources[at] not in found:
                        found.add(way.sources[at])
                        waiting.append(way.sources[at])
            if len(found) < self.n_states:
                return False
        return True

    cdef inline Mode first_mode(self) noexcept nogil:
        """In logarithms only the possible moves cost time, so with very few they are faster."""
        return SCALED if self.n_states * self.n_states < 24 * self.n_moves else LOGS


cdef struct Sequences:
    const Py_ssize_t* bounds  # sequence s has the rows from bounds[s] up to bounds[s + 1]
    Py_ssize_t count
    const double* weights  # NULL if all are 1
    double scale  # multiplies them


cdef int open_sequences(Sequences* sequences, bounds, weights, double weight_scale,
                        Py_ssize_t n_rows) except -1:
    cdef Py_ssize_t s, count = len(bounds) - 1
    cdef const Py_ssize_t* at = indices(bounds, count + 1)
    cdef bint rising = count > 0 and at[0] == 0 and at[count] == n_rows
    for s in range(count):
        rising &= at[s] < at[s + 1]
    if not rising:
        raise ValueError(f"The bounds of the sequences must rise from 0 to {n_rows}.")
    sequences[0] = Sequences(at, count, NULL, 1 / weight_scale)
    if weights is not None:
        sequences.weights = reading(weights, count)
    return 0


cdef inline Py_ssize_t sequence_of(const Sequences* sequences, Py_ssize_t row) noexcept nogil:
    """Or the nearest, for a row past either end."""
    cdef Py_ssize_t middle, low = 0, high = sequences.count
    while high - low > 1:
        middle = (low + high) // 2
        if sequences.bounds[middle] <= row:
            low = middle
        else:
            high = middle
    return low


cdef void mark_cuts(const Sequences* sequences, Py_ssize_t first, Py_ssize_t n, uint8_t bits,
                    uint8_t* cuts) noexcept nogil:
    """Set `bits` for each of n rows that begins a sequence. Past the end, every row does."""
    cdef Py_ssize_t t, s = sequence_of(sequences, first)
    while s < sequences.count and sequences.bounds[s] < first + n:
        if sequences.bounds[s] >= first:
            cuts[sequences.bounds[s] - first] |= bits
        s += 1
    for t in range(max(sequences.bounds[sequences.count] - first, 0), n):
        cuts[t] |= bits
