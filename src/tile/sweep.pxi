# The one tile loop, and the threads around it.
#
# Rows are cut into blocks whose bounds depend on the problem alone. Each block yields its own
# float64 sums, and these are added in block order, so the result has the same bits at any
# thread count. Blocks run in rounds, which bound both the memory for their sums and the time
# until a Ctrl-C is seen.
from cpython.exc cimport PyErr_CheckSignals
from cython.parallel cimport prange, threadid
from libc.stdint cimport uint16_t
from libc.string cimport memset

from vector cimport LANES, lane_sum, real, vec

cdef enum:
    MIN_BLOCK_ROWS = 768  # repays the flush of a block's sums
    MAX_BLOCK_ROWS = 8192  # bounds the rounding error of float32 running sums
    MIN_BLOCKS = 64  # keeps many threads level
    TILE_BYTES = 48 * 1024
    ROUND_BYTES = 12 * 1024 * 1024

cdef double MIN_BLOCK_COST = 2e5  # repays waking a thread
cdef double FLUSH_COST = 100  # for each sum, many times over
cdef double ROUND_COST = 4e9  # for each thread: a small fraction of a second


cdef class Sweep:
    """One pass over a matrix. A block's sums are: log-likelihood, K counts, the kernel's own."""

    cdef Kernel kernel
    cdef Source source
    cdef Job job
    cdef Py_ssize_t tile_rows, n_units, n_blocks, round_blocks, width
    cdef int n_threads
    cdef Tile* tiles
    cdef double* total
    cdef double* partial
    cdef double* durations
    cdef list memory

    cdef int prepare(self, Kernel kernel, X, weights, double weight_scale, labels, Task task,
                     int n_threads) except -1:
        cdef tuple matrices = X if isinstance(X, tuple) else (X,)
        self.memory = []
        cdef Panel* panels = <Panel*> self.reserve(len(matrices) * sizeof(Panel), False)
        open_source(&self.source, panels, matrices, weights, weight_scale, labels)
        if self.source.n_columns != kernel.n_columns:
            raise ValueError(f"Expected {kernel.n_columns} columns, got {self.source.n_columns}.")
        cdef int thread
        self.kernel = kernel
        self.job.task = task
        self.width = 1 + kernel.n_components + (kernel.n_sums if task < LIKELIHOOD else 0)
        self.plan(n_threads)
        self.tiles = <Tile*> self.reserve(self.n_threads * sizeof(Tile), False)
        self.total = <double*> self.reserve(self.width * sizeof(double), True)
        self.partial = <double*> self.reserve(
            self.round_blocks * (self.width + 1) * sizeof(double), False
        )
        self.durations = self.partial + self.round_blocks * self.width
        for thread in range(self.n_threads):
            self.equip(&self.tiles[thread])
        return 0

    cdef void plan(self, int n_threads) except *:
        cdef Kernel kernel = self.kernel
        cdef Py_ssize_t n = self.source.n_rows
        cdef double fewest = max(<double> MIN_BLOCK_ROWS, MIN_BLOCK_COST / kernel.row_cost)
        cdef double most = min(<double> MAX_BLOCK_ROWS, ROUND_COST / kernel.row_cost)
        fewest = min(fewest, max(most, <double> ROW_UNIT))
        if self.job.task < LIKELIHOOD:
            # A row may touch few of the sums, as with sparse counts, but a flush touches all.
            fewest = max(fewest, FLUSH_COST * kernel.n_sums / kernel.row_cost)
        self.size_tiles()
        self.n_units = ceil_div(n, ROW_UNIT)
        self.n_blocks = 1
        while n >= 2 * fewest * self.n_blocks and (
            self.n_blocks < MIN_BLOCKS or n > most * self.n_blocks
        ):
            self.n_blocks *= 2
        self.plan_rounds(n_threads, kernel.row_cost)

    cdef void size_tiles(self) noexcept:
        cdef Py_ssize_t lines = self.kernel.n_columns + self.kernel.n_components
        self.tile_rows = ROW_UNIT * max(2, min(
            MAX_TILE_ROWS // ROW_UNIT, TILE_BYTES // (ROW_UNIT * lines * sizeof(real))
        ))

    cdef void plan_rounds(self, int n_threads, double row_cost) noexcept:
        self.n_threads = max(1, min(n_threads, self.n_blocks))
        if row_cost * self.source.n_rows < BRIEF_COST and is_crowded():
            self.n_threads = 1
        cdef double each = min(
            ROUND_COST * self.n_blocks / (row_cost * max(self.source.n_rows, 1)),
            ROUND_BYTES / (<double> self.n_threads * self.width * sizeof(double)),
        )
        self.round_blocks = min(self.n_blocks, self.n_threads * max(1, <Py_ssize_t> each))

    cdef char* reserve(self, size_t n_bytes, bint zeroed) except NULL:
        cdef Memory memory = allocate(n_bytes, zeroed)
        self.memory.append(memory)
        return memory.start

    cdef int equip(self, Tile* tile) except -1:
        cdef Kernel kernel = self.kernel
        cdef Py_ssize_t K = kernel.n_components, d = kernel.n_columns
        tile.source = &self.source
        tile.n_columns = d
        tile.is_window = False
        tile.lane_step = 1
        tile.pitch = padded_pitch(self.tile_rows // LANES)
        tile.row_vecs = ceil_div(d, LANES)
        tile.row_pitch = padded_pitch(tile.row_vecs)
        cdef Py_ssize_t lines = (1 + d + K + kernel.work_lines) * tile.pitch + kernel.work_vecs
        cdef Py_ssize_t scratch = lines + self.tile_rows * tile.row_pitch
        tile.weight = <vec*> self.reserve(
            scratch * sizeof(vec) + K * (sizeof(int) + MAX_TILE_ROWS * sizeof(uint16_t)), False
        )
        tile.columns = tile.weight + tile.pitch
        tile.resp = tile.columns + d * tile.pitch
        tile.work = tile.resp + K * tile.pitch
        tile.rows = tile.weight + lines
        tile.n_active = <int*> (tile.weight + scratch)
        tile.active = <uint16_t*> (tile.n_active + K)
        tile.counts = <vec*> self.reserve(
            (K + (kernel.total_vecs if self.job.task < LIKELIHOOD else 0)) * sizeof(vec), True
        )
        tile.totals = tile.counts + K
        return 0

    cdef void run_block(self, Py_ssize_t block, int thread, double* sums) noexcept nogil:
        # A private copy: neighbouring tiles would share a cache line.
        cdef Tile tile = self.tiles[thread]
        cdef Py_ssize_t k, K = self.kernel.n_components
        cdef Py_ssize_t start = block * self.n_units // self.n_blocks * ROW_UNIT
        cdef Py_ssize_t stop = min(
            (block + 1) * self.n_units // self.n_blocks * ROW_UNIT, self.source.n_rows
        )
        cdef double result = 0
        while start < stop:
            load_tile(&tile, start, min(self.tile_rows, stop - start))
            result += run_tile(self.kernel, &tile, &self.job)
            start += tile.count
        for k in range(K):
            sums[1 + k] = lane_sum(tile.counts[k])
            result += sums[1 + k] * self.kernel.slack[k]
        sums[0] = result
        memset(tile.counts, 0, K * sizeof(vec))
        if self.job.task < LIKELIHOOD:
            self.kernel.flush(&tile, sums + 1 + K)

    cdef void merge(self, Py_ssize_t n_blocks, Py_ssize_t part, Py_ssize_t parts) noexcept nogil:
        cdef Py_ssize_t block, i, width = self.width
        cdef Py_ssize_t start = part * width // parts, stop = (part + 1) * width // parts
        cdef double* total = self.total
        cdef const double* partial = self.partial
        for block in range(n_blocks):
            for i in range(start, stop):
                total[i] += partial[block * width + i]

    cdef void run_round(self, Py_ssize_t first, Py_ssize_t count) noexcept nogil:
        cdef Py_ssize_t i
        cdef double began
        if self.n_threads == 1:
            for i in range(count):
                self.run_block(first + i, 0, self.partial + i * self.width)
        else:
            began = now()
            for i in prange(count, schedule="dynamic", num_threads=self.n_threads):
                self.durations[i] = now()
                self.run_block(first + i, threadid(), self.partial + i * self.width)
                self.durations[i] = now() - self.durations[i]
            note_round(now() - began, self.durations, count)
        if self.n_threads == 1 or count * self.width < 32768:
            self.merge(count, 0, 1)
        else:
            for i in prange(self.n_threads, schedule="static", num_threads=self.n_threads):
                self.merge(count, i, self.n_threads)

    cdef int run(self) except -1:
        cdef Py_ssize_t i, first = 0
        while first < self.n_blocks:
            with nogil:
                self.run_round(first, min(self.round_blocks, self.n_blocks - first))
            PyErr_CheckSignals()
            first += self.round_blocks
        if self.source.weight_scale != 1:
            for i in range(self.width):
                self.total[i] *= self.source.weight_scale
        return 0
