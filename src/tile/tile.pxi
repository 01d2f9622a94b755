# A tile is a few hundred rows, held in cache while all of the E-step runs on them.
from libc.stdint cimport uint16_t, uint64_t
from libc.stdlib cimport calloc, free, malloc

from vector cimport LANES, count_bits, lowest_bit, positive_lanes, real, vec

cdef enum:
    # Vectors of rows in a register block. Tiles are padded to whole strips.
    STRIP = 3
    CACHE_LINE = 64
    # A whole number of strips at every vector width.
    ROW_UNIT = 96
    MAX_TILE_ROWS = 4 * ROW_UNIT
    MAX_TILE_VECS = 2 * ROW_UNIT  # at two lanes


cdef struct Panel:
    # A matrix of any layout. Steps count elements.
    const char* data
    char kind  # as in the struct module
    Py_ssize_t itemsize, n_columns, row_step, column_step


cdef struct Source:
    const Panel* panels  # side by side
    Py_ssize_t n_panels, n_rows, n_columns
    const double* weights  # NULL if all are 1
    double weight_scale
    const Py_ssize_t* labels  # each row's component, or -1; NULL if none is known


cdef struct Tile:
    const Source* source
    Py_ssize_t start, count  # the rows of the source that it holds
    # Rows from one lane to the next. Unless it is 1, each lane runs through adjacent rows.
    Py_ssize_t lane_step
    Py_ssize_t n_vecs  # vectors in use in each line below
    Py_ssize_t pitch  # vectors from one line to the next
    bint weighted  # false if `weight` is all 1 and was not filled
    vec* weight  # one line; 0 on padding
    Py_ssize_t n_columns
    bint is_window  # whether `columns` are other than the source's
    vec* columns  # a line for each column: lanes are rows
    vec* resp  # a line for each component: log-densities, then weighted responsibilities
    vec* counts  # a running sum of each line of `resp`

    bint has_rows
    Py_ssize_t row_vecs, row_pitch
    vec* rows  # the same values with lanes as columns, filled on demand

    uint16_t* active  # for each component, room for a list of its rows
    int* n_active

    vec* work  # the kernel's scratch
    vec* totals  # the kernel's running sums, zero at the start of a block


cdef inline Py_ssize_t ceil_div(Py_ssize_t a, Py_ssize_t b) noexcept nogil:
    return (a + b - 1) // b


cdef inline Py_ssize_t padded_pitch(Py_ssize_t n_vecs) noexcept nogil:
    """An odd number of cache lines, so that successive lines spread over all cache sets."""
    return (ceil_div(n_vecs * sizeof(vec), CACHE_LINE) | 1) * CACHE_LINE // sizeof(vec)


cdef inline Py_ssize_t source_row(const Tile* tile, Py_ssize_t i) noexcept nogil:
    """Of place i in a line. Lanes that run past an end of the source repeat the row there."""
    if tile.lane_step == 1:
        return tile.start + i
    return max(0, min(tile.start + i // LANES + i % LANES * tile.lane_step, tile.source.n_rows - 1))


cdef inline Tile window(const Tile* tile, vec* columns, Py_ssize_t n_columns,
                        vec* work) noexcept nogil:
    """The same rows with other columns, no more of them than the source has."""
    cdef Tile part = tile[0]
    part.columns = columns
    part.n_columns = n_columns
    part.row_vecs = ceil_div(n_columns, LANES)
    part.is_window = True
    part.work = work
    return part


cdef class Memory:
    """Cache-aligned memory that lives as long as this object."""

    cdef void* block
    cdef char* start

    def __dealloc__(self):
        free(self.block)


cdef Memory allocate(size_t n_bytes, bint zeroed):
    cdef Memory memory = Memory.__new__(Memory)
    memory.block = calloc(n_bytes + CACHE_LINE, 1) if zeroed else malloc(n_bytes + CACHE_LINE)
    if memory.block == NULL:
        raise MemoryError(f"Cannot allocate {n_bytes / 1e6:,.0f} MB for the E-step.")
    memory.start = <char*> memory.block + CACHE_LINE - <size_t> memory.block % CACHE_LINE
    return memory


cdef inline uint64_t active_bits(const vec* line, Py_ssize_t n_vecs) noexcept nogil:
    """One bit for each of the first 64 rows whose responsibility is not zero."""
    cdef uint64_t bits = 0
    cdef int v
    if n_vecs >= 64 // LANES:
        for v in range(64 // LANES):
            bits |= positive_lanes(line[v]) << (v * LANES)
    else:
        for v in range(n_vecs):
            bits |= positive_lanes(line[v]) << (v * LANES)
    return bits


cdef inline double active_share(const Tile* tile, const vec* line) noexcept nogil:
    """An estimate of the share of rows that count for a component."""
    return count_bits(active_bits(line, tile.n_vecs)) / <double> min(64, tile.count)


cdef int list_active(const Tile* tile, const vec* line, uint16_t* rows) noexcept nogil:
    cdef int first = 0, n = 0
    cdef uint64_t bits
    while first < tile.count:
        bits = active_bits(line + first // LANES, tile.n_vecs - first // LANES)
        while bits:
            rows[n] = first + lowest_bit(bits)
            bits &= bits - 1
            n += 1
        first += 64
    return n
