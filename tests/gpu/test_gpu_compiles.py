"""What must hold outside the interpreter, with or without a GPU."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent


def python(*arguments):
    env = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    paths = os.pathsep.join([str(HERE.parent), *sys.path])
    env |= {"CUDA_VISIBLE_DEVICES": "", "PYTHONPATH": paths}
    return subprocess.run(
        [sys.executable, *arguments], env=env, capture_output=True, text=True, check=False
    )


@pytest.mark.parametrize(
    ("kind", "d", "count"), [("full", 16, 6), ("diag", 141, 14), ("spherical", 3, 14)]
)
def test_kernels_compile_for_sm_90(kind, d, count):
    result = python(HERE / "compile_kernels.py", kind, str(d))
    assert result.returncode == 0, result.stderr
    assert len(result.stdout.splitlines()) == count


def test_asking_for_a_gpu_that_is_not_there():
    result = python("-c", "import emcore; emcore.GaussianMixture(device='cuda').fit([[1], [2]])")
    assert "finds 0 CUDA GPUs" in result.stderr
