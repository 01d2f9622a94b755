# Where other programs hold the cores, a thread can wait milliseconds for its turn, and the rest
# wait with it. That is many times a brief pass, so those then run on one thread for a while.
# Results do not depend on the number of threads, so the clock may decide.
from posix.time cimport CLOCK_MONOTONIC, clock_gettime, timespec

cdef double BRIEF_COST = 1e8
# In seconds: the least delay that counts, and the longest time on one thread that follows.
cdef double STALL = 5e-4, LONGEST_REST = 0.25
cdef double crowded_until = 0


cdef inline double now() noexcept nogil:
    cdef timespec time
    clock_gettime(CLOCK_MONOTONIC, &time)
    return time.tv_sec + 1e-9 * time.tv_nsec


cdef inline bint is_crowded() noexcept nogil:
    return now() < crowded_until


cdef void note_round(double elapsed, const double* durations, Py_ssize_t count) noexcept nogil:
    """Blocks are alike, so the quickest shows what one thread would have taken."""
    global crowded_until
    cdef Py_ssize_t i
    cdef double quickest = elapsed
    for i in range(count):
        quickest = min(quickest, durations[i])
    cdef double delay = elapsed - 2 * count * quickest
    if delay > STALL:
        crowded_until = now() + min(20 * delay, LONGEST_REST)
