# The passes over a matrix that Python can ask for. X is an array, or a tuple of them side by side.
from cpython.buffer cimport PyBUF_WRITABLE

from vector cimport real

TASKS = {"scores": SCORES, "labels": LABELS, "posterior": POSTERIOR, "log_joint": LOG_JOINT}


cdef tuple summed(Sweep sweep):
    """After the run: `(counts, *the kernel's statistics)`."""
    cdef Py_ssize_t k, K = sweep.kernel.n_components
    counts = new_array(K)
    cdef double* out = writing(counts, K)
    for k in range(K):
        out[k] = sweep.total[1 + k]
    if sweep.job.task == LIKELIHOOD:
        return (counts,)
    return (counts,) + sweep.kernel.statistics(out, sweep.total + 1 + K)


def accumulate(Kernel kernel not None, X, weights, double weight_scale, double total_weight,
               bint hard, bint moments, int n_threads, labels=None, seed=None, out=None):
    """The fused E-step: `(log_likelihood, (counts, *the kernel's statistics))`.

    Weights are divided by `weight_scale` on the way in, to keep them inside float32's range.
    Without `moments` there are only counts. With a `seed`, each row goes whole to a component
    drawn from its posterior. OUT out: the responsibilities, times the divided weights.
    """
    cdef Sweep sweep = Sweep.__new__(Sweep)
    cdef Task task = HARD_STATISTICS if hard else SOFT_STATISTICS if moments else LIKELIHOOD
    if seed is not None:
        task, sweep.job.seed = DRAWN_STATISTICS, seed
    sweep.prepare(kernel, X, weights, weight_scale, labels, task, n_threads)
    if out is not None:
        sweep.job.out = address(
            out, sweep.source.n_rows * kernel.n_components, sizeof(real), True, PyBUF_WRITABLE
        )
    sweep.run()
    return sweep.total[0] + kernel.offset * total_weight, summed(sweep)


def accumulate_given(Kernel kernel not None, X, resp, int n_threads):
    """As `accumulate`, under any weighted responsibilities. The total is finite if all rows are."""
    cdef Sweep sweep = Sweep.__new__(Sweep)
    sweep.prepare(kernel, X, None, 1, None, GIVEN_STATISTICS, n_threads)
    sweep.job.given = reading(resp, sweep.source.n_rows * kernel.n_components)
    sweep.run()
    return sweep.total[0], summed(sweep)


def evaluate(Kernel kernel not None, X, str what, int n_threads, out=None):
    """`(total, values)`: one of TASKS for each row. `total` is finite if all rows were."""
    cdef Sweep sweep = Sweep.__new__(Sweep)
    cdef Task task = TASKS[what]
    sweep.prepare(kernel, X, None, 1, None, task, n_threads)
    cdef Py_ssize_t n = sweep.source.n_rows, K = kernel.n_components
    cdef bint wide = task == POSTERIOR or task == LOG_JOINT
    if out is None:
        out = new_array([n, K] if wide else [n], "intp" if task == LABELS else f"f{sizeof(real)}")
    sweep.job.out = address(
        out, n * K if wide else n, sizeof(Py_ssize_t) if task == LABELS else sizeof(real),
        task != LABELS, PyBUF_WRITABLE,
    )
    sweep.run()
    return sweep.total[0], out
