# Viterbi's pass. A block adds nothing up but its share of the path's log-probability, so one that
# was given a wrong border is run again alone. With maxima that happens: a probe's lanes can meet by
# chance, and two paths can be equally good.
from cpython.exc cimport PyErr_CheckSignals
from libc.stdint cimport int32_t
from libc.string cimport memcpy, memset

from vector cimport LANES


cdef class Decoder(Trellis):
    # For each block: the message that leaves it, the states in which its path begins and ends, and
    # its share.
    cdef double* exits
    cdef int32_t* ends
    cdef double* shares

    cdef bint hands_on(self, Block* block, Py_ssize_t b, int backward,
                       double* logs) noexcept nogil:
        """It only notes the message, which `solve` checks."""
        get_message(block, arrivals_at(block, 0, self.n_steps - 1), block.pitch, LANES - 1,
                    self.exits + b * block.K)
        return True

    cdef void finish_block(self, Block* block, Py_ssize_t b, double* sums) noexcept nogil:
        cdef int32_t* states = <int32_t*> block.arrivals[1]
        cdef int32_t* ends = self.ends + 2 * b
        trace_block(block, self.message(1, b * LANES + 1), ends[1], states)
        ends[0], ends[1] = states[0], states[self.n_steps * LANES - 1]
        write_path(block, states, self.source.n_rows, <Py_ssize_t*> self.job.out)
        Trellis.finish_block(self, block, b, sums)
        self.shares[b] = sums[0]

    cdef int redo(self, Py_ssize_t b, int32_t last_state) except -1:
        self.ends[2 * b + 1] = last_state
        with nogil:
            self.run_block(b, 0, self.partial)
        return PyErr_CheckSignals()

    cdef int solve(self) except -1:
        cdef Py_ssize_t b, n = self.n_blocks, K = self.chain.n_states
        self.exits = <double*> self.reserve(n * K * sizeof(double), False)
        self.shares = <double*> self.reserve(n * sizeof(double), False)
        self.ends = <int32_t*> self.reserve(2 * n * sizeof(int32_t), False)
        memset(self.ends, 255, 2 * n * sizeof(int32_t))
        self.find_borders(True)
        self.run()
        for b in range(1, n):
            if not agree(self.exits + (b - 1) * K, self.message(0, b * LANES), K, 10):
                memcpy(self.message(0, b * LANES), self.exits + (b - 1) * K, K * sizeof(double))
                self.redo(b, -1)
        for b in range(n - 2, -1, -1):
            if self.ends[2 * b + 1] != self.ends[2 * b + 2]:
                self.redo(b, self.ends[2 * b + 2])
        self.total[0] = 0
        for b in range(n):
            self.total[0] += self.shares[b]
        return 0
