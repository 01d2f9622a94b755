# What a pass does with each tile.
from libc.stdint cimport uint64_t

from vector cimport EXP_NEGLIGIBLE, EXP_TINY, LANES, logarithm, real, splat, vec

cdef enum Task:
    # Those before LIKELIHOOD sum the kernel's statistics, and differ in the responsibilities.
    SOFT_STATISTICS
    HARD_STATISTICS
    DRAWN_STATISTICS
    GIVEN_STATISTICS
    LIKELIHOOD
    SCORES
    LABELS
    POSTERIOR
    LOG_JOINT
    FILTERED  # only of a chain


cdef struct Job:
    Task task
    uint64_t seed
    const double* given
    void* out  # up to LIKELIHOOD, the weighted responsibilities, or NULL


cdef void write_matrix(const Tile* tile, Py_ssize_t K, real offset, real* out) noexcept nogil:
    cdef const real* resp = <const real*> tile.resp
    cdef Py_ssize_t i, k, pitch = tile.pitch * LANES
    out += tile.start * K
    for i in range(tile.count):
        for k in range(K):
            out[i * K + k] = resp[k * pitch + i] + offset


cdef inline void fill_line(vec* line, Py_ssize_t n_vecs, real value) noexcept nogil:
    cdef Py_ssize_t v
    for v in range(n_vecs):
        line[v] = splat(value)


cdef double run_tile(Kernel kernel, Tile* tile, const Job* job) noexcept nogil:
    """Do the job on a loaded tile. Returns its log-likelihood, less the kernel's offset."""
    cdef vec tops[MAX_TILE_VECS]
    cdef vec totals[MAX_TILE_VECS]
    cdef Py_ssize_t i, v, K = kernel.n_components
    cdef Task task = job.task
    cdef real* out = <real*> job.out
    cdef double result

    kernel.log_densities(tile)
    if tile.source.labels != NULL:
        keep_known(tile, K, tops)
    if task == HARD_STATISTICS or task == GIVEN_STATISTICS or task == LABELS or task == LOG_JOINT:
        pick_best(tile, K, tops, totals)
        if task == LABELS:
            for i in range(tile.count):
                (<Py_ssize_t*> out)[tile.start + i] = <Py_ssize_t> (<real*> totals)[i]
        elif task == LOG_JOINT:
            write_matrix(tile, K, <real> kernel.offset, out)
        elif task == HARD_STATISTICS:
            mark_best(tile, K, totals)
        fill_line(totals, tile.n_vecs, 1)
    else:
        exponentiate(tile, K, EXP_TINY if task == POSTERIOR else EXP_NEGLIGIBLE, tops, totals)
    result = log_likelihood(tile, tops, totals)

    if task == SCORES:
        for v in range(tile.n_vecs):
            tops[v] += logarithm(totals[v]) + splat(<real> kernel.offset)
        for i in range(tile.count):
            out[tile.start + i] = (<real*> tops)[i]
    elif task == POSTERIOR:
        normalise(tile, K, totals, False)
        write_matrix(tile, K, 0, out)
    elif task <= LIKELIHOOD:
        if task == DRAWN_STATISTICS:
            draw_labels(tile, K, job.seed, totals)
            mark_best(tile, K, totals)
            fill_line(totals, tile.n_vecs, 1)
        elif task == GIVEN_STATISTICS:
            take_given(tile, K, job.given)
        normalise(tile, K, totals, tile.weighted and task != GIVEN_STATISTICS)
        if out != NULL:
            write_matrix(tile, K, 0, out)
        if task != LIKELIHOOD:
            kernel.accumulate(tile)
    return result
