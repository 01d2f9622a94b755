"""Further timings within a test, since pytest-benchmark takes only one."""

import time


def least(function, rounds=1):
    """`(the last result, the least seconds taken)`."""
    times = []
    for _ in range(rounds):
        started = time.perf_counter()
        result = function()
        times.append(time.perf_counter() - started)
    return result, min(times)
