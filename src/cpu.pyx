"""What this processor and its OpenMP runtime offer. Built with baseline flags."""

cdef extern from * nogil:
    """
    #ifdef __x86_64__
    #define has(feature) __builtin_cpu_supports(feature)
    #else
    #define has(feature) 0
    #endif
    #define HAS_AVX2 (has("avx2") && has("fma") && has("bmi") && has("popcnt"))
    #define HAS_AVX512 (has("avx512f") && has("avx512dq") && has("avx512vl") && has("avx512bw"))

    #ifdef _OPENMP
    #include <omp.h>
    #define HAS_OPENMP 1
    #else
    #define HAS_OPENMP 0
    #define omp_get_max_threads() 1
    #endif
    """
    const bint HAS_AVX2
    const bint HAS_AVX512
    const bint HAS_OPENMP
    const char* EMCORE_VERSION
    int omp_get_max_threads()

VERSION = EMCORE_VERSION.decode()


def levels():
    """The builds of the kernels that can run here, slowest first."""
    found = ["baseline"]
    if HAS_AVX2:
        found.append("avx2")
        if HAS_AVX512:
            found.append("avx512")
    return found


def has_openmp():
    return HAS_OPENMP


def openmp_threads():
    """OpenMP's limit for the calling thread, which OMP_NUM_THREADS and threadpoolctl set."""
    return omp_get_max_threads()
