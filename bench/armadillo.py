"""Armadillo as a peer, where a C++ compiler and the library are installed."""

import ctypes
import subprocess
import tempfile
from functools import cache
from pathlib import Path

import numpy as np


@cache
def library():
    with tempfile.TemporaryDirectory() as folder:
        target = Path(folder, "peer.so")
        flags = ["-O3", "-march=native", "-fopenmp", "-DARMA_NO_DEBUG", "-shared", "-fPIC"]
        source = Path(__file__).with_suffix(".cpp")
        try:
            command = ["c++", *flags, source, "-o", target, "-larmadillo"]
            subprocess.run(command, check=True, capture_output=True)
        except (OSError, subprocess.CalledProcessError):
            return None
        peer = ctypes.CDLL(str(target))
    array, size = np.ctypeslib.ndpointer(np.float64, flags="C"), ctypes.c_long
    peer.fit.argtypes = [array, size, size, size, array, array, array, ctypes.c_bool, size]
    peer.fit.restype = ctypes.c_bool
    return peer


def fit(X, start, n_steps):
    """The means after `n_steps`."""
    weights, means, covariances = start
    means = means.copy()
    full = covariances.ndim == 3
    if not library().fit(X, *X.shape, len(weights), weights, means, covariances, full, n_steps):
        raise RuntimeError("Armadillo's fit failed")
    return means
