# A standard normal known only to exceed z. With Q its upper tail and h = φ(z) / Q(z), it has
#
#     mean h   and variance 1 - h (h - z).
#
# All comes from Mills' ratio Q / φ at |z|, which neither underflows nor cancels.
from libc.math cimport M_PI, sqrt

from vector cimport EXP_TINY, exp_above, if_greater, logarithm, maximum, splat, vec

cdef enum:
    N_MILLS = 21

# Chebyshev fit of (z + 5) Q(z) / φ(z) in (z - 5) / (z + 5), on z ≥ 0. Relative error 1e-14.
cdef double MILLS[N_MILLS]
MILLS[:] = [
    1.928081047153155, -1.667866595189004, 1.241547061574326, -0.7859110755442706,
    0.41364471571726663, -0.17325473413163245, 0.052125502627931745, -0.007503282387761824,
    -0.0019999635896028245, 0.0013658567626610896, -0.00014882582534704047,
    -0.00012472752163456962, 4.179409297615408e-05, 9.957211451187888e-06,
    -6.9071964031699354e-06, -8.116423823085914e-07, 1.0480390817398877e-06,
    7.51618250974457e-08, -1.4132065095303555e-07, -6.008005167118734e-09,
    1.2016010334237469e-08,
]


cdef inline vec mills_ratio(vec z) noexcept nogil:
    cdef vec inverse = splat(1) / (z + splat(5)), t = (z - splat(5)) * inverse
    # Even and odd terms apart, which halves the chain of dependent steps.
    cdef vec even = splat(MILLS[N_MILLS - 1]), odd = splat(0)
    cdef int i
    for i in range(N_MILLS - 3, -1, -2):
        even = even * (t * t) + splat(MILLS[i])
        odd = odd * (t * t) + splat(MILLS[i + 1])
    return (even + odd * t) * inverse


cdef inline void tails(const vec* z, Py_ssize_t n, vec* log_chance, vec* mean,
                       vec* variance) noexcept nogil:
    """In short loops, so that the processor can overlap the long chains of several vectors."""
    cdef vec zero = splat(0), one = splat(1), density, part
    cdef Py_ssize_t v
    for v in range(n):
        mean[v] = mills_ratio(maximum(z[v], -z[v]))
    for v in range(n):
        density = splat(-0.5) * z[v] * z[v]
        exp_above(&density, 1, EXP_TINY)
        variance[v] = density * splat(1 / sqrt(2 * M_PI))
    for v in range(n):
        # Q / φ above zero, and Q below.
        part = if_greater(z[v], zero, mean[v], one - variance[v] * mean[v])
        mean[v] = if_greater(z[v], zero, one, variance[v]) / part
        variance[v] = maximum(one - mean[v] * (mean[v] - z[v]), zero)
        log_chance[v] = part
    for v in range(n):
        log_chance[v] = logarithm(log_chance[v]) - if_greater(
            z[v], zero, splat(0.5) * (z[v] * z[v] + splat(LOG_2PI)), zero
        )
