# Cython takes `real` and `vec` for doubles and so emits plain arithmetic on them;
# the C compiler sees the true types.
from libc.stdint cimport int32_t, uint64_t


cdef extern from "vector.h" nogil:
    ctypedef double real
    ctypedef double vec
    const int LANES
    const real EXP_TINY
    const real EXP_NEGLIGIBLE

    vec splat(real x)
    real lane(vec v, int i)
    vec load_unaligned(const real* p)
    vec gather(...)
    void gather_two(const real* p, Py_ssize_t step, vec* first, vec* second)
    vec pick(const real* p, const int32_t* at, Py_ssize_t step)
    void pick_two(const real* p, const int32_t* at, Py_ssize_t step, vec* first, vec* second)
    double lane_sum(vec v)
    vec if_greater(vec a, vec b, vec yes, vec no)
    vec if_equal(vec a, vec b, vec yes)
    vec if_seen(vec x, vec value)
    vec maximum(vec a, vec b)
    vec minimum(vec a, vec b)
    vec if_bit(uint64_t bits, vec yes, vec no)
    unsigned flush_subnormals()
    void restore_mode(unsigned mode)
    uint64_t positive_lanes(vec v)
    void exp_above(vec* x, int n, real cutoff)
    vec logarithm(vec x)

    int lowest_bit "__builtin_ctzll" (uint64_t bits)
    int count_bits "__builtin_popcountll" (uint64_t bits)
    void prefetch "__builtin_prefetch" (const void* address, int write, int locality)
