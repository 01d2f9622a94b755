# The passes of a chain that Python can ask for. The kernel's weights are all 1, and sequence s has
# the rows of X from bounds[s] up to bounds[s + 1]. A total is finite if every row was possible.
from cpython.buffer cimport PyBUF_WRITABLE

CHAIN_TASKS = {"scores": SCORES, "path": LABELS, "posterior": POSTERIOR, "filtered": FILTERED}


def chain_accumulate(Kernel kernel not None, X, Chain chain not None, bounds, weights,
                     double weight_scale, double total_weight, bint moments, int n_threads,
                     labels=None, out=None):
    """The fused E-step: `(log_likelihood, (counts, *the kernel's statistics, moves))`.

    `moves` counts the first states in row 0, and the moves from state i in row i + 1. Without
    `moments` there are no arrays. The sequences' weights are divided by `weight_scale`, which is no
    less than any. OUT out: the posterior, times the divided weights.
    """
    cdef Trellis trellis = Trellis.__new__(Trellis)
    cdef Py_ssize_t K = chain.n_states
    cdef Task task = SOFT_STATISTICS if moments else LIKELIHOOD
    trellis.prepare(kernel, X, None, weight_scale, labels, task, n_threads)
    trellis.equip_chain(chain, bounds, weights)
    if out is not None and moments:
        trellis.job.out = writing(out, trellis.source.n_rows * K)
    trellis.solve()
    total = trellis.total[0] + kernel.offset * total_weight
    if not moments:
        return total, ()
    return total, (*summed(trellis), copied(trellis.total + 1 + K + kernel.n_sums, K + 1, K, K))


def chain_evaluate(Kernel kernel not None, X, Chain chain not None, bounds, str what,
                   int n_threads, labels=None, out=None):
    """`(total, values, arrival)`: one of CHAIN_TASKS for each row.

    The total of a "path" is its own. `arrival` is the logarithm of the last state's law, given the
    rows before the last, up to a constant.
    """
    cdef Task task = CHAIN_TASKS[what]
    cdef Trellis trellis = Decoder.__new__(Decoder) if task == LABELS else Trellis.__new__(Trellis)
    trellis.prepare(kernel, X, None, 1, labels, task, n_threads)
    trellis.equip_chain(chain, bounds, None)
    cdef Py_ssize_t n = trellis.source.n_rows, K = chain.n_states
    cdef bint wide = task == POSTERIOR or task == FILTERED
    if out is None:
        out = new_array([n, K] if wide else [n], "intp" if task == LABELS else "f8")
    trellis.job.out = address(
        out, n * K if wide else n, sizeof(Py_ssize_t) if task == LABELS else sizeof(double),
        task != LABELS, PyBUF_WRITABLE,
    )
    trellis.solve()
    return trellis.total[0] + kernel.offset * n, out, copied(trellis.last_arrival, 1, K, K)[0]
