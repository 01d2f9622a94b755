# Limited-memory BFGS whose first guess at the inverse Hessian is EM's own: the matrix H that takes
# a gradient g to the EM step f. H is never formed. Each remembered move keeps
#
#     s = the move,   y = the fall in g,   h = H y = the fall in f
#
# and the two-loop recursion needs H only on g and on the y's.
from libc.math cimport fabs

cdef enum:
    MAX_MOVES = 64

# The most by which the last move may stretch EM's step in the directions not yet explored.
cdef double MAX_STRETCH = 1e3


cdef inline double inner(const double* a, const double* b, Py_ssize_t n) noexcept nogil:
    cdef double sums[8]
    cdef Py_ssize_t i, j, whole = n - n % 8
    for j in range(8):
        sums[j] = 0
    for i in range(0, whole, 8):
        for j in range(8):
            sums[j] += a[i + j] * b[i + j]
    for i in range(whole, n):
        sums[0] += a[i] * b[i]
    return sums[0] + sums[1] + sums[2] + sums[3] + sums[4] + sums[5] + sums[6] + sums[7]


cdef inline void add_multiple(double* out, double factor, const double* x,
                              Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(n):
        out[i] += factor * x[i]


def dot(a, b):
    cdef Py_ssize_t n = len(a)
    return inner(reading(a, n), reading(b, n), n)


def secant_step(list moves, em_step, gradient):
    """The quasi-Newton step. `moves` holds `(s, y, h, s·y)`, oldest first."""
    cdef Py_ssize_t i, n = len(em_step), count = len(moves)
    cdef const double* s[MAX_MOVES]
    cdef const double* y[MAX_MOVES]
    cdef double curvature[MAX_MOVES]
    cdef double alpha[MAX_MOVES]
    cdef double stretch = 1
    cdef const double* h
    if count > MAX_MOVES:
        raise ValueError(f"At most {MAX_MOVES} moves can be remembered.")
    rest, result = gradient.copy(), em_step.copy()
    cdef double* q = writing(rest, n)
    cdef double* z = writing(result, n)
    for i in range(count - 1, -1, -1):
        move = moves[i]
        s[i], y[i], h = reading(move[0], n), reading(move[1], n), reading(move[2], n)
        curvature[i] = move[3]
        alpha[i] = inner(s[i], q, n) / curvature[i]
        add_multiple(q, -alpha[i], y[i], n)
        add_multiple(z, -alpha[i], h, n)
        if i == count - 1:
            stretch = min(MAX_STRETCH, max(1.0, curvature[i] / fabs(inner(y[i], h, n))))
    for i in range(n):
        z[i] *= stretch
    for i in range(count):
        add_multiple(z, alpha[i] - inner(y[i], z, n) / curvature[i], s[i], n)
    return result
