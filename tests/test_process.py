"""Living in a process: imports, signals, forks, threads and memory."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from helpers import ROOT, faithful, random_mixture
from threadpoolctl import threadpool_info, threadpool_limits

import emcore
from emcore import GaussianMixture, _native

linux = pytest.mark.skipif(sys.platform != "linux", reason="uses fork or /proc")


def python(code, *flags, cwd=ROOT / "tests", **env):
    return subprocess.run(
        [sys.executable, *flags, "-c", code],
        cwd=cwd,
        env=os.environ | env,
        capture_output=True,
        text=True,
        timeout=120,
        check=False,
    )


def output(code, **env):
    result = python(code, **env)
    assert result.returncode == 0, result.stderr
    return result.stdout.strip()


def test_import_loads_no_heavy_library():
    code = "import sys, emcore; print({'sklearn', 'scipy', 'torch'} & set(sys.modules))"
    assert output(code) == "set()"


def test_importing_the_unbuilt_source_folder_explains_itself():
    assert "holds no compiled modules" in python("import emcore", "-S", cwd=ROOT).stderr


def test_the_environment_chooses_level_and_threads():
    shown = output(
        "import emcore; emcore.show_config()", EMCORE_CPU_LEVEL="baseline", OMP_NUM_THREADS="1"
    )
    assert "CPU level: baseline" in shown
    assert "threads: 1" in shown
    assert "runs only" in python("import emcore", EMCORE_CPU_LEVEL="avx9").stderr


def test_threadpoolctl_limits_threads():
    with threadpool_limits(1):
        assert _native.thread_count() == 1


def test_whole_fits_repeat_at_any_thread_count_and_from_python_threads():
    X, _ = random_mixture(60_000, 4, 3, "full", distance=5.0)

    def fit(n_threads):
        return GaussianMixture(3, random_state=0, n_threads=n_threads).fit(X).covariances_

    expected, pools = fit(1), threadpool_info()
    with ThreadPoolExecutor(4) as pool:
        for covariances in pool.map(fit, [1, 2, 3, 5, None, 10**6]):
            np.testing.assert_array_equal(covariances, expected)
    assert threadpool_info() == pools


@linux
def test_a_forked_child_fits_after_its_parent():
    code = """
import multiprocessing, numpy as np, emcore
X = np.random.default_rng(0).normal(size=(100_000, 3))
def fit():
    return emcore.GaussianMixture(1, n_threads=2).fit(X).log_likelihood_
parent = fit()
with multiprocessing.get_context("fork").Pool(1) as pool:
    print(pool.apply_async(fit).get(60) == parent)
"""
    assert output(code) == "True"


@linux
def test_ctrl_c_is_seen_inside_one_pass():
    # The rows are one row repeated, so many that a single E-step would outlast the test.
    code = """
import os, signal, threading, numpy as np, emcore
model = emcore.GaussianMixture(
    8, reg_covar=1.0, tol=0, weights_init=np.full(8, 1 / 8), means_init=np.eye(8, 64),
    precisions_init=np.tile(np.eye(64), (8, 1, 1)))
threading.Timer(0.5, os.kill, [os.getpid(), signal.SIGINT]).start()
signal.signal(signal.SIGINT, signal.default_int_handler)
try:
    model.fit(np.broadcast_to(np.ones(64), (10**10, 64)))
except KeyboardInterrupt:
    print("stopped", hasattr(model, "means_"))
"""
    assert output(code) == "stopped False"


@linux
def test_ten_million_rows_need_under_50_mb():
    code = """
import numpy as np
from emcore import GaussianMixture
def kilobytes(field):
    return int(open("/proc/self/status").read().split(field + ":")[1].split()[0])
rng = np.random.default_rng(0)
X = rng.standard_normal((10_000_000, 8))
for k, centre in enumerate(rng.normal(scale=5, size=(16, 8))):
    X[k::16] += centre
before = kilobytes("VmRSS")
GaussianMixture(16, random_state=0).fit(X)
print(kilobytes("VmHWM") - before)
"""
    assert int(output(code)) < 50_000


def test_verbose_shows_a_bar(capsys):
    GaussianMixture(2, random_state=0).fit(faithful())
    assert capsys.readouterr() == ("", "")
    GaussianMixture(2, random_state=0, verbose=2).fit(faithful())
    shown = capsys.readouterr()
    assert shown.out == ""
    assert "iterations/s" in shown.err
    assert "log-likelihood -1,130.264" in shown.err


def test_the_demo_runs():
    shown = output(f"import runpy; runpy.run_path({str(ROOT / 'examples' / 'demo.py')!r})")
    assert "log-likelihood -1130.264" in shown
    assert "converged: True" in shown


def test_public_names_load():
    assert all(getattr(emcore, name).__name__.endswith(name) for name in emcore.__all__)
    assert not hasattr(emcore, "nothing")


def test_the_gpu_without_its_extra_says_what_to_install():
    code = """
import sys, emcore
model = emcore.GaussianMixture(device="cuda")
sys.modules["triton"] = None
model.fit([[1], [2]])
"""
    assert "Install the gpu extra" in python(code).stderr
