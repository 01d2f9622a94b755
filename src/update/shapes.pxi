# M-steps that are roots of a score: a gamma's shape, a t's degrees of freedom, and a negative
# binomial's dispersion. All are written in g(z) = log z - ψ(z), which loses no digits at large z.
from libc.math cimport exp, fabs, lgamma, log, log1p

cdef enum:
    MAX_ROOT_STEPS = 100

# From here on, the asymptotic series below are exact to rounding.
cdef double SERIES_FROM = 16


cdef struct Score:
    double value
    double slope


cdef inline Score digamma_gap(double z) noexcept nogil:
    """g(z) and its derivative."""
    cdef Score g = Score(0, 0)
    cdef double first = z, a, b
    if z < SERIES_FROM:
        while z < SERIES_FROM:
            a = 1 / z
            g.value += a
            g.slope -= a * a
            z += 1
        g.value += log(first / z)
        g.slope += 1 / first - 1 / z
    a = 1 / z
    b = a * a
    g.value += a / 2 + b * (
        1 / 12. - b * (1 / 120. - b * (1 / 252. - b * (1 / 240. - b * (1 / 132.))))
    )
    g.slope -= b * (0.5 + a * (1 / 6. - b * (1 / 30. - b * (1 / 42.))))
    return g


ctypedef Score (*ScoreAt)(double, const void*) noexcept nogil


cdef double falling_root(ScoreAt score, const void* data, double near, double low,
                         double high) noexcept nogil:
    """Where the score goes from above 0 to below, or else the bound that it points to.

    Newton's method on the logarithm. Once the root is bracketed, a step that would leave the
    bracket, or is not half as long as the one before last, gives way to bisection.
    """
    cdef double left = 0, right = 0, x = min(max(near, low), high), step, last = 9, before = 9
    cdef Score here
    cdef int _
    for _ in range(MAX_ROOT_STEPS):
        here = score(x, data)
        if here.value > 0:
            left = x
        else:
            right = x
        if left == high or right == low:
            break
        step = -here.value / (here.slope * x)
        if not (here.slope < 0 and fabs(step) < 3):
            step = 3 if here.value > 0 else -3
        elif fabs(step) < 1e-7:
            return min(max(x * exp(step), low), high)
        if left and right and not (left < x * exp(step) < right and fabs(step) < before / 2):
            step = log(left / x * (right / x)) / 2
            if fabs(step) < 1e-12:
                break
        before, last = last, fabs(step)
        x = min(max(x * exp(step), low), high)
    return x


cdef Score shape_score(double a, const void* data) noexcept nogil:
    cdef const double* c = <const double*> data
    cdef Score g = digamma_gap(a)
    return Score(g.value + log(c[1] + c[2] / a) + c[0], g.slope - c[2] / (a * (c[1] * a + c[2])))


def solve_shapes(terms, near, double low, double high):
    """For each (c, u, v) on the last axis of `terms`, the root of g(a) + c + log(u + v / a)."""
    cdef Py_ssize_t i, n = near.size
    roots = new_array(near.shape)
    cdef const double* c = reading(terms, 3 * n)
    cdef const double* start = reading(near, n)
    cdef double* out = writing(roots, n)
    for i in range(n):
        out[i] = falling_root(shape_score, c + 3 * i, start[i], low, high)
    return roots


# A negative binomial with mean μ and size r = 1 / dispersion has
#
#     l = log Γ(r + x) - log Γ(r) - log x! - x log(1 + r / μ) - r log(1 + μ / r)
#     ∂l/∂r = g(r) - g(r + x) + log(1 + u) - u,   u = (x - μ) / (r + μ)
#
# Its statistics are a histogram over the distinct values of each column.

cdef inline double stirling_rest(double z) noexcept nogil:
    cdef double a = 1 / z, b = a * a
    return a * (1 / 12. - b * (1 / 360. - b * (1 / 1260. - b * (1 / 1680. - b * (1 / 1188.)))))


cdef inline double log_rising(double z, double n) noexcept nogil:
    """log Γ(z + n) - log Γ(z), with no cancellation where z is far the larger."""
    if min(z, z + n) < SERIES_FROM:
        return lgamma(z + n) - lgamma(z)
    return (z - 0.5) * log1p(n / z) + n * (log(z + n) - 1) + stirling_rest(z + n) - stirling_rest(z)


cdef void fill_counts(const double* x, Py_ssize_t n, double mean, double r,
                      double* out) noexcept nogil:
    cdef double level = -r * log1p(mean / r), slope = -log1p(r / max(mean, 1e-100)), own = lgamma(r)
    cdef Py_ssize_t i
    for i in range(n):
        if x[i] >= r:
            out[i] = log_rising(x[i] + 1, r - 1) - own
        else:
            out[i] = log_rising(r, x[i]) - lgamma(x[i] + 1)
        out[i] += level + slope * x[i]


cdef struct Histogram:
    const double* x
    const double* weights
    Py_ssize_t n
    double mean


cdef Score dispersion_score(double dispersion, const void* data) noexcept nogil:
    cdef const Histogram* h = <const Histogram*> data
    cdef double r = 1 / dispersion, scale = 1 / (r + h.mean), u, bend, first = 0, second = 0
    cdef Score own = digamma_gap(r), other
    cdef Py_ssize_t i
    for i in range(h.n):
        if h.weights[i] > 0:
            other, u = digamma_gap(r + h.x[i]), (h.x[i] - h.mean) * scale
            if fabs(u) < 1e-3:
                bend = u * u * (u * (1 / 3. - u * (0.25 - 0.2 * u)) - 0.5)
            else:
                bend = log((r + h.x[i]) * scale) - u
            first += h.weights[i] * (own.value - other.value + bend)
            second += h.weights[i] * (own.slope - other.slope + u * u / (r + h.x[i]))
    return Score(-r * r * first, r * r * r * (2 * first + r * second))


cdef const Py_ssize_t* column_starts(starts, Py_ssize_t d, Py_ssize_t size) except NULL:
    cdef const Py_ssize_t* at = indices(starts, d + 1)
    cdef Py_ssize_t j
    for j in range(d):
        if not 0 <= at[j] <= at[j + 1] <= size:
            raise ValueError(f"The values of column {j} are out of bounds.")
    return at


def count_table(levels, starts, means, dispersions):
    """l of each component at each of `levels`. Column j has those from `starts[j]` on."""
    cdef Py_ssize_t j, k, K, d, size = len(levels)
    K, d = means.shape
    table = new_zeros((K, size))
    cdef const Py_ssize_t* at = column_starts(starts, d, size)
    cdef const double* x = reading(levels, size)
    cdef const double* mean = reading(means, K * d)
    cdef const double* spread = reading(dispersions, K * d)
    cdef double* out = writing(table, K * size)
    for k in range(K):
        for j in range(d):
            fill_counts(x + at[j], at[j + 1] - at[j], mean[k * d + j], 1 / spread[k * d + j],
                        out + k * size + at[j])
    return table


def dispersion_step(levels, starts, means, dispersions, histograms, bounds=None):
    """The best dispersions within `bounds`; or without, the slopes of the objective by them."""
    cdef Py_ssize_t j, k, K, d, size = len(levels)
    K, d = means.shape
    result = new_array((K, d))
    cdef const Py_ssize_t* at = column_starts(starts, d, size)
    cdef const double* x = reading(levels, size)
    cdef const double* mean = reading(means, K * d)
    cdef const double* near = reading(dispersions, K * d)
    cdef const double* weights = reading(histograms, K * size)
    cdef double* out = writing(result, K * d)
    cdef double low, high
    cdef Histogram h
    low, high = bounds or (0, 0)
    for k in range(K):
        for j in range(d):
            h = Histogram(x + at[j], weights + k * size + at[j], at[j + 1] - at[j], mean[k * d + j])
            if high:
                out[k * d + j] = falling_root(dispersion_score, &h, near[k * d + j], low, high)
            else:
                out[k * d + j] = dispersion_score(near[k * d + j], &h).value
    return result
