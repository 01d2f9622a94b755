# A pass of a chain over a matrix: first the borders, and then the blocks, as in any sweep.
#
# After the kernel's, a block's sums are the chain's own.
from cpython.exc cimport PyErr_CheckSignals
from cython.parallel cimport prange, threadid
from libc.stdint cimport uint8_t
from libc.string cimport memset

from vector cimport (
    LANES, flush_subnormals, lane_sum, logarithm, positive_lanes, real, restore_mode, splat, vec
)

cdef enum:
    # A longer lane repays its borders better, and a shorter one stays in cache.
    MIN_LANE_STEPS = 1024
    MAX_LANE_STEPS = 16384
    USUAL_BLOCK_BYTES = 4 * 1024 * 1024
    MAX_BLOCK_BYTES = 24 * 1024 * 1024
    FIRST_REACH = 24
    SCOUTS = 8  # one border in so many is probed first
    SPARSE_COLUMNS = 8  # from here on, the kernels gain by skipping rows


cdef class Trellis(Sweep):
    cdef Chain chain
    cdef Sequences sequences
    cdef Py_ssize_t n_steps
    cdef Block* blocks  # one for each thread
    cdef Walker* walkers
    # In each direction: the message at the border of every lane, and what is known of each block's.
    cdef double* borders[2]
    cdef uint8_t* known[2]
    cdef Py_ssize_t* reaches
    cdef double* last_arrival
    cdef bint tries_lenience, lenient
    cdef bint refuted  # whether a block has found that a short cut of this pass was wrong

    cdef void plan(self, int n_threads) except *:
        cdef Kernel kernel = self.kernel
        cdef Py_ssize_t n = self.source.n_rows, K = kernel.n_components
        cdef double cost = kernel.row_cost + 6.0 * K * K + 100
        kernel.tabulate(n)
        self.size_tiles()
        cdef Py_ssize_t tile_steps = self.tile_rows // LANES
        cdef Py_ssize_t step_bytes = sizeof(vec) * (self.tile_vecs() // tile_steps + 2 * K + 3)
        cdef Py_ssize_t most = max(2 * tile_steps, min(
            max(USUAL_BLOCK_BYTES // step_bytes, MIN_LANE_STEPS), MAX_LANE_STEPS,
            MAX_BLOCK_BYTES // step_bytes,
        ))
        cdef double fewest = LANES * max(256.0, 4 * MIN_BLOCK_COST / (LANES * cost))
        self.n_blocks = ceil_div(n, LANES * (most - STRIP))
        if self.n_blocks > 1 or n >= 2 * fewest:
            self.n_blocks += self.n_blocks % 2
        self.n_steps = ceil_div(ceil_div(n, LANES * self.n_blocks) + 1, STRIP) * STRIP
        self.n_blocks = ceil_div(n, LANES * (self.n_steps - 1))
        self.width += K + K * K if self.job.task < LIKELIHOOD else 0
        self.plan_rounds(n_threads, cost)

    cdef Py_ssize_t tile_vecs(self) noexcept:
        """What each tile of a block keeps until its rows are summed."""
        cdef Kernel kernel = self.kernel
        cdef Py_ssize_t pitch = padded_pitch(self.tile_rows // LANES)
        cdef Py_ssize_t size = (1 + kernel.n_components) * pitch
        if self.job.task < LIKELIHOOD:
            size += kernel.n_columns * pitch
            size += 0 if kernel.work_is_spent else kernel.work_lines * pitch + kernel.work_vecs
        return size

    cdef int equip_chain(self, Chain chain, bounds, weights) except -1:
        cdef Py_ssize_t backward, thread, K = chain.n_states
        cdef Py_ssize_t n_borders = self.n_blocks * LANES + 1
        if K != self.kernel.n_components:
            raise ValueError(f"The chain has {K} states, but there are {self.kernel.n_components}.")
        self.chain = chain
        # A likelihood needs no backward run but to be lenient, so that must be likely to pay.
        self.tries_lenience = self.first_mode() == SCALED and chain.least_move < 10 * LEAST and (
            self.job.task in (SOFT_STATISTICS, POSTERIOR)
            or (self.job.task == LIKELIHOOD and not chain.returns())
        )
        open_sequences(&self.sequences, bounds, weights, self.source.weight_scale,
                       self.source.n_rows)
        for backward in range(2):
            self.borders[backward] = <double*> self.reserve(n_borders * K * sizeof(double), True)
            self.known[backward] = <uint8_t*> self.reserve(self.n_blocks + 1, True)
        self.reaches = <Py_ssize_t*> self.reserve(2 * self.n_blocks * sizeof(Py_ssize_t), True)
        self.blocks = <Block*> self.reserve(self.n_threads * sizeof(Block), False)
        self.walkers = <Walker*> self.reserve(self.n_threads * sizeof(Walker), False)
        self.last_arrival = <double*> self.reserve(K * sizeof(double), True)
        for thread in range(self.n_threads):
            self.equip_block(self.blocks + thread, self.tiles + thread)
            self.walkers[thread] = Walker(
                NULL, NULL, self.first_mode(),
                <double*> self.reserve(LANES * K * sizeof(double), False),
            )
        return 0

    cdef inline Mode first_mode(self) noexcept nogil:
        return BEST if self.job.task == LABELS else self.chain.first_mode()

    cdef inline bint runs_back(self) noexcept nogil:
        return self.lenient or self.job.task == SOFT_STATISTICS or self.job.task == POSTERIOR

    cdef int equip_block(self, Block* block, const Tile* shared) except -1:
        cdef Kernel kernel = self.kernel
        cdef Py_ssize_t i, K = kernel.n_components, S = self.n_steps, pitch = shared.pitch
        cdef Py_ssize_t n_tiles = ceil_div(S, self.tile_rows // LANES), size = self.tile_vecs()
        cdef bint summing = self.job.task < LIKELIHOOD
        block.ways, block.sequences = self.chain.ways, &self.sequences
        block.K, block.n_steps, block.tile_steps = K, S, self.tile_rows // LANES
        block.pitch = pitch
        block.tiles = <Tile*> self.reserve(n_tiles * sizeof(Tile) + S + 1, False)
        block.cuts = <uint8_t*> (block.tiles + n_tiles)
        block.firsts = <vec*> self.reserve((K + K * K) * summing * sizeof(vec), True)
        block.flows = block.firsts + K
        cdef vec* at = <vec*> self.reserve(
            (n_tiles * (size + 2 * K * pitch) + 3 * S + (2 + pitch) * K + 1) * sizeof(vec), False
        )
        for i in range(n_tiles):
            block.tiles[i] = shared[0]
            block.tiles[i].weight, block.tiles[i].resp = at, at + pitch
            if summing:
                block.tiles[i].columns = at + (1 + K) * pitch
            if summing and not kernel.work_is_spent:
                block.tiles[i].work = at + (1 + K + kernel.n_columns) * pitch
            at += size
        for i in range(2):
            block.arrivals[i], block.norms[i] = at, at + n_tiles * K * pitch
            at += n_tiles * K * pitch + S
        block.tops, block.message, block.lines = at, at + S, at + S + 2 * K
        return 0

    cdef inline Py_ssize_t border_row(self, Py_ssize_t border) noexcept nogil:
        return border * (self.n_steps - 1) - 1

    cdef inline double* message(self, int backward, Py_ssize_t border) noexcept nogil:
        return self.borders[backward] + border * self.chain.n_states

    cdef void find_border(self, Py_ssize_t task, int thread, Py_ssize_t reach) noexcept nogil:
        """Probe from `reach` rows off. If that is 0, walk on through all that are unknown."""
        cdef Block block = self.blocks[thread]
        cdef Tile tile = self.tiles[thread]
        cdef Walker walker = self.walkers[thread]
        cdef int backward = task % 2, step = 1 - 2 * backward
        cdef Py_ssize_t b = task // 2, at = b * LANES
        cdef unsigned mode = flush_subnormals()
        walker.block, walker.tile, block.lenient = &block, &tile, self.lenient
        if reach:
            self.known[backward][b] = probe(
                self.kernel, &walker, backward, self.border_row(at), &reach,
                LANES * self.n_steps // 2, self.message(backward, at),
            )
            self.reaches[task] = reach
        else:
            at -= step * LANES
            while not self.known[backward][(at - 1) // LANES if backward else at // LANES + 1]:
                carry(self.kernel, &walker, backward, self.border_row(at),
                      self.border_row(at + step), self.message(backward, at),
                      self.message(backward, at + step))
                at += step
        restore_mode(mode)

    cdef int find_each(self, list tasks, Py_ssize_t forward, Py_ssize_t backward) except -1:
        """A task is twice its block, and 1 more if backward. Each direction has its reach."""
        cdef Py_ssize_t i, n = len(tasks)
        cdef Py_ssize_t* listed = <Py_ssize_t*> self.reserve(n * sizeof(Py_ssize_t), False)
        for i in range(n):
            listed[i] = tasks[i]
        for i in prange(n, nogil=True, schedule="dynamic", num_threads=self.n_threads,
                        use_threads_if=n > 1):
            self.find_border(listed[i], threadid(), backward if listed[i] % 2 else forward)
        PyErr_CheckSignals()
        return 0

    cdef int find_borders(self, bint probing) except -1:
        """Scouts show how far off the other probes should start, and whether they are worth it."""
        cdef Py_ssize_t i, n = self.n_blocks
        for i in range(2):
            memset(self.known[i], UNKNOWN, n + 1)
            self.known[i][0] = self.known[i][n] = EXACT
        if n == 1:
            return 0
        tasks = list(range(2, 2 * n, 1 if self.runs_back() or self.job.task == LABELS else 2))
        if probing:
            scouts = [i for i in tasks if i // 2 % SCOUTS == 1]
            self.find_each(scouts, FIRST_REACH, FIRST_REACH)
            found = [i for i in scouts if self.known[i % 2][i // 2]]
            reaches = [sorted([self.reaches[i] for i in found if i % 2 == way]) for way in range(2)]
            usual = [own[len(own) // 2] if own else 0 for own in reaches]
            rest = [i for i in tasks if i // 2 % SCOUTS != 1 and usual[i % 2]]
            self.find_each(rest, usual[0], usual[1])
        return self.find_each([
            i for i in tasks
            if not self.known[i % 2][i // 2] and self.known[i % 2][i // 2 + 2 * (i % 2) - 1]
        ], 0, 0)

    cdef bint hands_on(self, Block* block, Py_ssize_t b, int backward,
                       double* logs) noexcept nogil:
        """Whether the message that leaves a block is the one that the next was given."""
        b += 1 - backward
        if not (self.known[backward][b] == PROBED or (self.lenient and 0 < b < self.n_blocks)):
            return True
        get_message(block, arrivals_at(block, backward, (1 - backward) * (self.n_steps - 1)),
                    block.pitch, (1 - backward) * (LANES - 1), logs)
        return agree(logs, self.message(backward, b * LANES), block.K, 10)

    cdef double finish_tile(self, Block* block, Py_ssize_t t, vec* last) noexcept nogil:
        """Returns its log-likelihood, less the kernel's offset."""
        cdef Tile* tile = block.tiles + t // block.tile_steps
        cdef Task task = self.job.task
        cdef Py_ssize_t v
        if block.mode != SCALED:
            find_scores(block, tile, t, last)
        cdef double result = log_likelihood(tile, block.tops + t, block.norms[0] + t)
        if task == SCORES:
            for v in range(t, t + tile.n_vecs):
                block.tops[v] += logarithm(block.norms[0][v]) + splat(self.kernel.offset)
            write_lanes(tile, block.tops + t, 1, t == 0, <real*> self.job.out)
        elif task == FILTERED:
            filter_tile(block, tile, t)
        elif self.runs_back():
            smooth_tile(block, tile, t, task == SOFT_STATISTICS)
        if self.job.out != NULL and self.lenient:
            clear_leaks(tile, block.K)
        if self.job.out != NULL and task != SCORES and task != LABELS:
            write_lanes(tile, tile.resp, block.K, t == 0, <real*> self.job.out)
        if task == SOFT_STATISTICS:
            if tile.n_columns >= SPARSE_COLUMNS:
                drop_negligible(tile, block.K)
            self.kernel.accumulate(tile)
        return result

    cdef bint find_messages(self, Block* block, Py_ssize_t b, double* logs) noexcept nogil:
        cdef Py_ssize_t first = b * LANES
        cdef bint both = self.runs_back()
        block.first, block.mode = self.border_row(first), self.first_mode()
        block.lenient, block.overlap = self.lenient, splat(1)
        find_cuts(block)
        while not (
            run_forward(self.kernel, block, self.message(0, first))
            and (not both or run_backward(block, self.message(1, first + 1)))
        ):
            if self.lenient:
                return False
            block.mode = LOGS
        return self.hands_on(block, b, 0, logs) and (not both or self.hands_on(block, b, 1, logs))

    cdef void run_block(self, Py_ssize_t b, int thread, double* sums) noexcept nogil:
        cdef Block block = self.blocks[thread]
        cdef unsigned mode = flush_subnormals()
        cdef double least = LEAST_OVERLAP if self.job.out == NULL else AMPLE_OVERLAP
        if not self.refuted and self.find_messages(&block, b, self.walkers[thread].logs):
            self.finish_block(&block, b, sums)
            if self.lenient and positive_lanes(splat(least) - block.overlap):
                self.refuted = True
        else:
            self.refuted = True
        restore_mode(mode)

    cdef void finish_block(self, Block* block, Py_ssize_t b, double* sums) noexcept nogil:
        cdef Py_ssize_t k, t, K = block.K, S = self.n_steps
        cdef Task task = self.job.task
        cdef vec last = splat(1)
        if b == self.n_blocks - 1:
            t = self.source.n_rows - 2 - block.first
            get_message(block, arrivals_at(block, 0, t % (S - 1) + 1), block.pitch, t // (S - 1),
                        self.last_arrival)
        sums[0] = 0
        for t from 0 <= t < S by block.tile_steps:
            sums[0] += self.finish_tile(block, t, &last)
        for k in range(K):
            sums[1 + k] = lane_sum(block.tiles.counts[k])
            block.tiles.counts[k] = splat(0)
        if task == SOFT_STATISTICS:
            self.kernel.flush(block.tiles, sums + 1 + K)
            flush_chain(block, sums + 1 + K + self.kernel.n_sums)

    cdef int solve(self) except -1:
        """With every short cut first, and at last with none, which cannot be refuted."""
        cdef int attempt
        for attempt in range(not self.tries_lenience, 3):
            memset(self.total, 0, self.width * sizeof(double))
            self.lenient, self.refuted = attempt == 0, False
            self.find_borders(attempt < 2)
            self.run()
            if not self.refuted:
                break
        return 0
