"""Timing helpers, and the tables of ratios printed after pytest-benchmark's own."""

import time
from collections import defaultdict

import pytest
from threadpoolctl import threadpool_limits

TABLES = defaultdict(lambda: defaultdict(dict))


def pytest_addoption(parser):
    parser.addoption("--threads", type=int, default=2, help="for emcore and every peer")
    parser.addoption(
        "--rows", type=int, default=1_000_000, help="for families, gaps, Bayesian and HMMs"
    )


@pytest.fixture
def rows(request):
    return request.config.getoption("--rows")


@pytest.fixture(autouse=True)
def threads(request):
    count = request.config.getoption("--threads")
    with threadpool_limits(count):
        yield count


@pytest.fixture
def tables():
    """`tables[title][row][column] = value`. Rows outlive a test, so peers can be compared."""
    return TABLES


@pytest.fixture
def timed(benchmark):
    """Calls a function for about `budget` seconds: `(its result, the least seconds taken)`.

    A budget of 0 calls it once.
    """

    def run(function, group, budget=1.5):
        benchmark.group = str(group)
        # Let the last peer's BLAS threads stop spinning.
        time.sleep(0.3)
        if not budget:
            return benchmark.pedantic(function), benchmark.stats.stats.min
        started = time.perf_counter()
        result = function()
        first = time.perf_counter() - started
        benchmark.pedantic(function, rounds=max(1, min(200, int(budget / first))))
        return result, min(first, benchmark.stats.stats.min)

    return run


def cell(value):
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3g}"
    return str(value)


def pytest_terminal_summary(terminalreporter):
    for title, rows in TABLES.items():
        columns = list(dict.fromkeys(column for row in rows.values() for column in row))
        terminalreporter.section(title)
        terminalreporter.line("| Case | " + " | ".join(columns) + " |")
        terminalreporter.line("|---" * (len(columns) + 1) + "|")
        for name, row in rows.items():
            cells = (cell(row.get(column, "")) for column in columns)
            terminalreporter.line(f"| {name} | " + " | ".join(cells) + " |")
