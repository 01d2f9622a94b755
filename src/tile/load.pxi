# Reading rows of any layout and number type into a tile, so that no input is copied whole.
from cpython.buffer cimport PyBUF_RECORDS_RO, PyBuffer_Release, PyObject_GetBuffer
from libc.stdint cimport int16_t, int32_t, int64_t, uint8_t, uint16_t

from vector cimport LANES, gather, gather_two, load_unaligned, prefetch, real, splat, vec

ctypedef fused stored:
    double
    float
    int64_t
    int32_t
    int16_t
    uint16_t
    uint8_t


cdef Py_ssize_t open_panel(Panel* panel, X) except -1:
    """Returns its rows."""
    cdef Py_buffer view
    PyObject_GetBuffer(X, &view, PyBUF_RECORDS_RO)
    try:
        if view.ndim != 2 or view.format[0] not in b"dfqlihHB":
            raise ValueError(f"The kernels cannot read {X.dtype} of shape {X.shape}.")
        panel.data = <const char*> view.buf
        panel.kind = view.format[0]
        panel.itemsize = view.itemsize
        panel.n_columns = view.shape[1]
        panel.row_step = view.strides[0] // view.itemsize
        panel.column_step = view.strides[1] // view.itemsize
        return view.shape[0]
    finally:
        PyBuffer_Release(&view)


cdef int open_source(Source* source, Panel* panels, tuple matrices, weights, double weight_scale,
                     labels) except -1:
    cdef Py_ssize_t i, n_rows
    source.panels, source.n_panels, source.n_columns = panels, len(matrices), 0
    for i in range(source.n_panels):
        n_rows = open_panel(panels + i, matrices[i])
        if i and n_rows != source.n_rows:
            raise ValueError(f"Expected {source.n_rows} rows in each matrix, got {n_rows}.")
        source.n_rows = n_rows
        source.n_columns += panels[i].n_columns
    source.weights = NULL
    if weights is not None:
        source.weights = reading(weights, source.n_rows)
    source.weight_scale = weight_scale
    source.labels = NULL
    if labels is not None:
        source.labels = indices(labels, source.n_rows)
    return 0


cdef inline void transpose_narrow(Tile* tile, const stored* x, int d, vec* lines) noexcept nogil:
    """Contiguous rows of a constant, small length: the compiler finds the shuffles."""
    cdef real* out = <real*> lines
    cdef Py_ssize_t i, j, pitch = tile.pitch * LANES
    for i in range(tile.count):
        for j in range(d):
            out[j * pitch + i] = <real> x[i * d + j]


cdef inline void transpose(Tile* tile, const Panel* panel, const stored* x,
                           vec* out) noexcept nogil:
    cdef Py_ssize_t i, j, v, d = panel.n_columns, step = panel.row_step, across = panel.column_step
    cdef Py_ssize_t pitch = tile.pitch, whole = tile.count // LANES, paired = 0
    cdef Py_ssize_t apart = tile.lane_step * step
    cdef Py_ssize_t along = step * (LANES if tile.lane_step == 1 else 1)
    if stored is double and sizeof(real) == 8 and across == 1:
        paired = d - d % 2
    if tile.lane_step != 1 and (
        tile.start < 0 or tile.start + whole + (LANES - 1) * tile.lane_step > tile.source.n_rows
    ):
        whole = 0
    if apart == 1:
        for j in range(d):
            for v in range(whole):
                out[j * pitch + v] = gather(x + j * across + v * LANES, 1)
    elif d == 1:
        for v in range(whole):
            out[v] = gather(x + v * along, apart)
    else:
        for v in range(whole):
            for j from 0 <= j < paired by 2:
                gather_two(<const real*> x + j + v * along, apart, out + j * pitch + v,
                           out + (j + 1) * pitch + v)
            for j in range(paired, d):
                out[j * pitch + v] = gather(x + j * across + v * along, apart)
    for i in range(whole * LANES, tile.count):
        v = source_row(tile, i) - tile.start
        for j in range(d):
            (<real*> (out + j * pitch))[i] = <real> x[j * across + v * step]


cdef void read_columns(Tile* tile, const Panel* panel, const stored* x, vec* out) noexcept nogil:
    cdef Py_ssize_t d = panel.n_columns
    cdef bint contiguous = panel.row_step == d and panel.column_step == tile.lane_step == 1
    x += tile.start * panel.row_step
    if contiguous and d == 2:
        transpose_narrow(tile, x, 2, out)
    elif contiguous and d == 4:
        transpose_narrow(tile, x, 4, out)
    else:
        transpose(tile, panel, x, out)


cdef void read_panel(Tile* tile, const Panel* panel, vec* out) noexcept nogil:
    if panel.kind == b"d":
        read_columns(tile, panel, <const double*> panel.data, out)
    elif panel.kind == b"f":
        read_columns(tile, panel, <const float*> panel.data, out)
    elif panel.kind == b"B":
        read_columns(tile, panel, <const uint8_t*> panel.data, out)
    elif panel.kind == b"H":
        read_columns(tile, panel, <const uint16_t*> panel.data, out)
    elif panel.itemsize == 2:
        read_columns(tile, panel, <const int16_t*> panel.data, out)
    elif panel.itemsize == 4:
        read_columns(tile, panel, <const int32_t*> panel.data, out)
    else:
        read_columns(tile, panel, <const int64_t*> panel.data, out)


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


cdef void read_panels(Tile* tile) noexcept nogil:
    cdef const Source* source = tile.source
    cdef Py_ssize_t i, first = 0
    tile.has_rows = False
    for i in range(source.n_panels):
        read_panel(tile, source.panels + i, tile.columns + first * tile.pitch)
        first += source.panels[i].n_columns


cdef void load_tile(Tile* tile, Py_ssize_t start, Py_ssize_t count) noexcept nogil:
    tile.start = start
    tile.count = count
    tile.n_vecs = ceil_div(count, STRIP * LANES) * STRIP
    read_panels(tile)
    cdef bint padded = count < tile.n_vecs * LANES
    if padded:
        pad(tile)
    tile.weighted = padded or tile.source.weights != NULL
    if tile.weighted:
        read_weights(tile)


cdef inline void fill_row(Tile* tile, Py_ssize_t i, bint direct) noexcept nogil:
    cdef Py_ssize_t j, v, d = tile.n_columns, whole = d // LANES, step = tile.pitch * LANES
    cdef vec* row = tile.rows + i * tile.row_pitch
    cdef const real* x
    row[tile.row_vecs - 1] = splat(0)
    if direct:
        x = <const real*> tile.source.panels.data + (tile.start + i) * tile.source.panels.row_step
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
    cdef const Panel* panel = tile.source.panels
    cdef Tile own = tile[0]  # so that no store can seem to change it
    cdef Py_ssize_t i
    if tile.is_window:
        # Its columns may serve one component alone.
        for i in range(n_listed):
            fill_row(&own, listed[i], False)
    elif not tile.has_rows:
        tile.has_rows = True
        if tile.source.n_panels == panel.column_step == tile.lane_step == 1 and panel.kind == (
            c"d" if sizeof(real) == 8 else c"f"
        ):
            for i in range(own.count):
                fill_row(&own, i, True)
        else:
            for i in range(own.count):
                fill_row(&own, i, False)


cdef inline void prefetch_next_tile(const Tile* tile, Py_ssize_t v) noexcept nogil:
    """Ask for the strip at vector `v` of the next tile, so that it arrives during this one."""
    cdef const Panel* panel
    cdef const char* strip
    cdef Py_ssize_t i, at, row_bytes
    for i in range(tile.source.n_panels if tile.lane_step == 1 else 0):
        panel = tile.source.panels + i
        if panel.row_step == panel.n_columns:
            at, row_bytes = 0, panel.row_step * panel.itemsize
            strip = panel.data + (tile.start + tile.count + v * LANES) * row_bytes
            while at < STRIP * LANES * row_bytes:
                prefetch(strip + at, 0, 2)
                at += CACHE_LINE
