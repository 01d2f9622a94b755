"""A description of this installation, for bug reports and benchmarks."""

import platform
from importlib.metadata import version

from emcore import _native


def show_config() -> None:
    """Print the versions in use, the CPU level of the kernels and the number of threads."""
    lines = {
        "emcore": _native.cpu.VERSION,
        "python": f"{platform.python_version()} on {platform.system()} {platform.machine()}",
        **{name: version(name) for name in ("numpy", "scipy", "scikit-learn")},
        "CPU level": f"{_native.level} (of {', '.join(_native.LEVELS)})",
        "OpenMP": "yes" if _native.cpu.has_openmp() else "no",
        "threads": _native.thread_count(),
    }
    for name, value in lines.items():
        print(f"{name:>12}: {value}")
