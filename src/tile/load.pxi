# Reading rows of any layout and number type into a tile, so that no input is copied whole.
from cpython.buffer cimport PyBUF_RECORDS_RO, PyBuffer_Release, PyObject_GetBuffer
from libc.stdint cimport int16_t, int32_t, int64_t, uint8_t, uint16_t

from vector cimport LANES, gather, load_unaligned, prefetch, real, splat, vec

ctypedef fused stored:
    double
    float
    int64_t
    int32_t
    int16_t
    uint16_t
    uint8_t


cdef int open_source(Source* source, X, weights, double weight_scale, labels) except -1:
    cdef Py_buffer view
    PyObject_GetBuffer(X, &view, PyBUF_RECORDS_RO)
    try:
        if view.ndim != 2 or view.format[0] not in b"dfqlihHB":
            raise ValueError(f"The kernels cannot read {X.dtype} of shape {X.shape}.")
        source.data = <const char*> view.buf
        source.kind = view.format[0]
        source.itemsize = view.itemsize
        source.n_rows = view.shape[0]
        source.n_columns = view.shape[1]
        source.row_step = view.strides[0] // view.itemsize
        source.column_step = view.strides[1] // view.itemsize
    finally:
        PyBuffer_Release(&view)
    source.weights = NULL
    if weights is not None:
        source.weights = reading(weights, source.n_rows)
    source.weight_scale = weight_scale
    source.labels = NULL
    if labels is not None:
        source.labels = indices(labels, source.n_rows)
    return 0


cdef inline void transpose_narrow(Tile* tile, const stored* x, int d) noexcept nogil:
    """Contiguous rows of a constant, small length: the compiler finds the shuffles."""
    cdef real* out = <real*> tile.columns
    cdef Py_ssize_t i, j, pitch = tile.pitch * LANES
    for i in range(tile.count):
        for j in range(d):
            out[j * pitch + i] = <real> x[i * d + j]


cdef inline void transpose(Tile* tile, const stored* x, Py_ssize_t step) noexcept nogil:
    cdef Py_ssize_t i, j, v, d = tile.source.n_columns, across = tile.source.column_step
    cdef Py_ssize_t pitch = tile.pitch, whole = tile.count // LANES
    cdef vec* out = tile.columns
    if step == 1:
        for j in range(d):
            for v in range(whole):
                out[j * pitch + v] = gather(x + j * across + v * LANES, 1)
    else:
        for v in range(whole):
            for j in range(d):
                out[j * pitch + v] = gather(x + j * across + v * LANES * step, step)
    for i in range(whole * LANES, tile.count):
        for j in range(d):
            (<real*> (out + j * pitch))[i] = <real> x[j * across + i * step]


cdef void read_columns(Tile* tile, const stored* x) noexcept nogil:
    cdef Py_ssize_t d = tile.source.n_columns, step = tile.source.row_step
    cdef bint contiguous = step == d and tile.source.column_step == 1
    x += tile.start * step
    if contiguous and d == 2:
        transpose_narrow(tile, x, 2)
    elif contiguous and d == 4:
        transpose_narrow(tile, x, 4)
    else:
        transpose(tile, x, step)


cdef void pad(Tile* tile) noexcept nogil:
    """Repeat the first row up to a whole strip. Its weight there is 0."""
    cdef Py_ssize_t i, j
    cdef real* line
    for j in range(tile.source.n_columns):
        line = <real*> (tile.columns + j * tile.pitch)
        for i in range(tile.count, tile.n_vecs * LANES):
            line[i] = line[0]


cdef void read_weights(Tile* tile) noexcept nogil:
    cdef real* out = <real*> tile.weight
    cdef const double* weights = tile.source.weights
    cdef double scale = 1 / tile.source.weight_scale
    cdef Py_ssize_t i
    for i in range(tile.count):
        out[i] = 1 if weights == NULL else <real> (weights[tile.start + i] * scale)
    for i in range(tile.count, tile.n_vecs * LANES):
        out[i] = 0


cdef void load_tile(Tile* tile, Py_ssize_t start, Py_ssize_t count) noexcept nogil:
    cdef const Source* source = tile.source
    tile.start = start
    tile.count = count
    tile.n_vecs = ceil_div(count, STRIP * LANES) * STRIP
    tile.has_rows = False
    if source.kind == b"d":
        read_columns(tile, <const double*> source.data)
    elif source.kind == b"f":
        read_columns(tile, <const float*> source.data)
    elif source.kind == b"B":
        read_columns(tile, <const uint8_t*> source.data)
    elif source.kind == b"H":
        read_columns(tile, <const uint16_t*> source.data)
    elif source.itemsize == 2:
        read_columns(tile, <const int16_t*> source.data)
    elif source.itemsize == 4:
        read_columns(tile, <const int32_t*> source.data)
    else:
        read_columns(tile, <const int64_t*> source.data)
    cdef bint padded = count < tile.n_vecs * LANES
    if padded:
        pad(tile)
    tile.weighted = padded or source.weights != NULL
    if tile.weighted:
        read_weights(tile)


cdef inline void fill_row(Tile* tile, Py_ssize_t i, bint direct) noexcept nogil:
    cdef Py_ssize_t j, v, d = tile.n_columns, whole = d // LANES, step = tile.pitch * LANES
    cdef vec* row = tile.rows + i * tile.row_pitch
    cdef const real* x
    row[tile.row_vecs - 1] = splat(0)
    if direct:
        x = <const real*> tile.source.data + (tile.start + i) * tile.source.row_step
        for v in range(whole):
            row[v] = load_unaligned(x + v * LANES)
    x = <const real*> tile.columns + i
    if not direct:
        for v in range(whole):
            row[v] = gather(x + v * LANES * step, step)
    for j in range(whole * LANES, d):
        (<real*> row)[j] = x[j * step]


cdef void need_rows(Tile* tile, const uint16_t* listed, int n_listed) noexcept nogil:
    """Fill at least the listed rows of `tile.rows`, with zeros after the last column."""
    cdef const Source* source = tile.source
    cdef Tile own = tile[0]  # so that no store can seem to change it
    cdef Py_ssize_t i
    if tile.is_window:
        # Its columns may serve one component alone.
        for i in range(n_listed):
            fill_row(&own, listed[i], False)
    elif not tile.has_rows:
        tile.has_rows = True
        if source.column_step == 1 and source.kind in b"fd" and source.itemsize == sizeof(real):
            for i in range(own.count):
                fill_row(&own, i, True)
        else:
            for i in range(own.count):
                fill_row(&own, i, False)


cdef inline void prefetch_next_tile(const Tile* tile, Py_ssize_t v) noexcept nogil:
    """Ask for the strip at vector `v` of the next tile, so that it arrives during this one."""
    cdef const Source* source = tile.source
    cdef Py_ssize_t row_bytes = source.row_step * source.itemsize, at = 0
    cdef const char* strip = source.data + (tile.start + tile.count + v * LANES) * row_bytes
    if source.row_step == source.n_columns:
        while at < STRIP * LANES * row_bytes:
            prefetch(strip + at, 0, 2)
            at += CACHE_LINE
