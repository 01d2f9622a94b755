# The M-step for covariances λ_k D_k A_k D_kᵀ, whose volumes λ, shapes A (diagonal, |A| = 1) or axes
# D are tied between components (Celeux & Govaert 1995). From the free estimates S_k and their
# counts n_k, it lowers
#
#     Σ_k n_k Σ_j (log v_kj + s_kj / v_kj),   v_k = λ_k A_k,   s_k = diag(D_kᵀ S_k D_k)
#
# A component's own axes are those of S_k, in the order of their variances. Common axes are turned
# a pair at a time (Flury & Gautschi 1986), which with one matrix is Jacobi's method.
from libc.math cimport copysign, exp, fabs, hypot, log, sqrt
from libc.string cimport memcpy, memset

cdef enum:
    MAX_ROUNDS = 200

# Iterations end when nothing moves by more than this share.
cdef double SETTLED = 1e-10
# The operations after which common axes are left to the next M-step.
cdef double TURNING_COST = 3e7


cdef struct Ties:
    Py_ssize_t K, d
    char volume, shape  # E for equal, V for varying; and a shape may be I, for round
    const double* counts
    double* volumes  # λ; INOUT where the shape is equal
    double* common  # scratch: d


cdef void share_shape(const Ties* ties, const double* s, double* v) noexcept nogil:
    """Given the volumes the shape is a mean, and given the shape so are the volumes."""
    cdef Py_ssize_t _round, j, k, K = ties.K, d = ties.d
    cdef double total, volume, moved
    for _round in range(MAX_ROUNDS):
        total = moved = 0
        memset(ties.common, 0, d * sizeof(double))
        for k in range(K):
            total += ties.counts[k]
            for j in range(d):
                ties.common[j] += ties.counts[k] / ties.volumes[k] * s[k * d + j]
        for j in range(d):
            ties.common[j] = total / ties.common[j]
        for k in range(K if ties.volume == b"V" else 0):
            volume = 0
            for j in range(d):
                volume += s[k * d + j] * ties.common[j]
            moved = max(moved, fabs(volume / (d * ties.volumes[k]) - 1))
            ties.volumes[k] = volume / d
        if moved < SETTLED:
            break
    for k in range(K):
        for j in range(d):
            v[k * d + j] = ties.volumes[k] / ties.common[j]


cdef void share_volume(const Ties* ties, const double* s, double* v) noexcept nogil:
    cdef Py_ssize_t j, k, d = ties.d
    cdef double logs, volume = 0, total = 0
    for k in range(ties.K):
        logs = 0
        for j in range(d):
            logs += log(s[k * d + j])
        ties.volumes[k] = exp(logs / d)
        volume, total = volume + ties.counts[k] * ties.volumes[k], total + ties.counts[k]
    for k in range(ties.K):
        for j in range(d):
            v[k * d + j] = s[k * d + j] * (volume / (total * ties.volumes[k]))


cdef void tie_variances(const Ties* ties, const double* s, double* v) noexcept nogil:
    if ties.shape != b"V":
        share_shape(ties, s, v)
    elif ties.volume == b"E":
        share_volume(ties, s, v)
    else:
        memcpy(v, s, ties.K * ties.d * sizeof(double))


cdef inline void turn_lines(double* first, double* second, Py_ssize_t n, Py_ssize_t step, double c,
                            double s) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(n):
        first[i * step], second[i * step] = (
            c * first[i * step] + s * second[i * step], c * second[i * step] - s * first[i * step]
        )


cdef double turn_axes(double* matrices, Py_ssize_t K, Py_ssize_t d, const double* weights,
                      double* axes) noexcept nogil:
    """Turn each pair of `axes` (rows), and the `matrices` with them, to the least Σ w_kj s_kj; or
    without `weights`, until one matrix is diagonal. Returns about what that gained."""
    cdef Py_ssize_t k, p, q
    cdef double along, across, w, radius, c, s, gain = 0
    cdef double* m
    for p in range(d):
        for q in range(p + 1, d):
            along = across = 0
            for k in range(K):
                m = matrices + k * d * d
                w = 1 if weights == NULL else weights[k * d + q] - weights[k * d + p]
                along += w * (m[p * d + p] - m[q * d + q]) / 2
                across += w * m[p * d + q]
            # The sum falls by along (cos 2θ - 1) + across sin 2θ.
            radius = hypot(along, across)
            if not radius > 0:
                continue
            if along >= 0:
                c = sqrt(0.5 + 0.5 * along / radius)
                s = 0.5 * across / (radius * c)
            else:
                s = copysign(sqrt(0.5 - 0.5 * along / radius), across)
                c = 0.5 * across / (radius * s)
            if weights == NULL:
                gain += across * across / fabs(matrices[p * d + p] * matrices[q * d + q])
            else:
                gain += 2 * radius * s * s
            turn_lines(axes + p * d, axes + q * d, d, 1, c, s)
            for k in range(K):
                m = matrices + k * d * d
                turn_lines(m + p * d, m + q * d, d, 1, c, s)
                turn_lines(m + p, m + q, d, d, c, s)
    return gain


def principal_axes(matrices):
    """Of each matrix: its eigenvectors as rows, the widest first."""
    cdef Py_ssize_t _round, j, k, K = len(matrices), d = matrices.shape[1]
    turned, result = matrices.copy(), new_zeros((K, d, d))
    cdef double* m = writing(turned, K * d * d)
    cdef double* axes = writing(result, K * d * d)
    for k in range(K):
        for j in range(d):
            axes[(k * d + j) * d + j] = 1
        for _round in range(MAX_ROUNDS):
            # The next round would find the square of this.
            if not turn_axes(m + k * d * d, 1, d, NULL, axes + k * d * d) > 1e-16:
                break
    return result


cdef void into_axes(const double* axes, double* matrix, Py_ssize_t d, double* work) noexcept nogil:
    """`work` holds 2 d²."""
    cdef Py_ssize_t i, j
    product(axes, matrix, d, work)
    for i in range(d):
        for j in range(d):
            work[d * d + i * d + j] = work[j * d + i]
    product(axes, work + d * d, d, matrix)


cdef void from_axes(const double* axes, const double* v, Py_ssize_t d, double* out) noexcept nogil:
    cdef Py_ssize_t a, i, j
    memset(out, 0, d * d * sizeof(double))
    for i in range(d):
        for a in range(d):
            for j in range(i + 1):
                out[i * d + j] += v[a] * axes[a * d + i] * axes[a * d + j]
        for j in range(i):
            out[j * d + i] = out[i * d + j]


cdef void tie_matrices(const Ties* ties, double* matrices, double* axes, bint common,
                       double* work) noexcept nogil:
    """`work` holds 2 K d + 2 d²."""
    cdef Py_ssize_t i, k, left, K = ties.K, d = ties.d, step = 0 if common else d * d
    cdef double* s = work
    cdef double* v = work + K * d
    cdef double total = 0
    for k in range(K):
        into_axes(axes + k * step, matrices + k * d * d, d, v + K * d)
        total += ties.counts[k]
    left = min(MAX_ROUNDS, 2 + <Py_ssize_t> (TURNING_COST / (6.0 * K * d * d * d))) if common else 0
    while True:
        for i in range(K * d):
            s[i] = fabs(matrices[i * d + i % d])
        tie_variances(ties, s, v)
        if left == 0:
            break
        for i in range(K * d):
            s[i] = ties.counts[i // d] / v[i]
        left = left - 1 if turn_axes(matrices, K, d, s, axes) > SETTLED * SETTLED * total else 0
    for k in range(K):
        from_axes(axes + k * step, v + k * d, d, matrices + k * d * d)


def tie(covariances, counts, bytes pattern, axes=None):
    """`pattern` is mclust's name. Matrices need `axes` as rows: each one's own, or one set from
    which to seek the common ones, which it overwrites."""
    cdef Py_ssize_t k, K = len(counts), size = covariances.size
    cdef Py_ssize_t d = size // K if axes is None else covariances.shape[1]
    cdef bint common = pattern[2] == b"E"
    result = covariances.copy()
    scratch = new_array(K + d + (0 if axes is None else 2 * d * (K + d)))
    cdef double* out = writing(result, K * d if axes is None else K * d * d)
    cdef double* work = writing(scratch, scratch.size)
    cdef Ties ties = Ties(K, d, pattern[0], pattern[1], reading(counts, K), work, work + K)
    for k in range(K):
        ties.volumes[k] = 1
    if axes is None:
        tie_variances(&ties, reading(covariances, size), out)
    else:
        tie_matrices(&ties, out, writing(axes, d * d if common else size), common, work + K + d)
    return result
