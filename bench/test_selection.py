"""The sweep over 14 structures and K from 1 to 9, beside R's mclust. Its best BIC is the check."""

import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
from helpers import SHARED, random_mixture

import emcore

#: The least of some runs of Mclust alone, without starting R or reading the file.
SCRIPT = """
suppressMessages(library(mclust)); arguments <- commandArgs(TRUE); set.seed(0)
X <- read.csv(arguments[1])
seconds <- sapply(seq_len(arguments[2]), function(i)
  system.time(found <<- Mclust(X, verbose = FALSE))[["elapsed"]])
cat(min(seconds), format(-found$bic, digits = 15), found$modelName, found$G)
"""
SIMULATED = {"100,000 x 5, apart": (4, 6.0), "100,000 x 5, overlapping": (6, 2.5)}


def load(name, rows):
    if name in SIMULATED:
        K, distance = SIMULATED[name]
        return pd.DataFrame(random_mixture(rows // 10, 5, K, "full", distance)[0])
    if not SHARED.is_dir():
        pytest.skip("../shared/data is absent")
    return pd.read_csv(SHARED / f"{name}.csv").select_dtypes("number")


@pytest.mark.skipif(not shutil.which("Rscript"), reason="needs R with mclust (r-cran-mclust)")
@pytest.mark.parametrize("name", ["faithful", "iris", "diabetes", *SIMULATED])
def test_sweep(name, rows, threads, timed, tables, tmp_path):
    X = load(name, rows)
    X.to_csv(tmp_path / "X.csv", index=False)
    command = ["Rscript", "-e", SCRIPT, tmp_path / "X.csv", "1" if name in SIMULATED else "5"]
    seconds, bic, kind, K = subprocess.check_output(command, text=True).split()

    model = emcore.GaussianMixture(random_state=0, n_threads=threads)
    found, ours = timed(lambda: emcore.select(model, np.asarray(X), covariance_type="all"), name)
    best = found.table_[found.best_index_]
    assert best["bic"] < float(bic) + 1e-3
    tables["Selection: 126 candidates"][name] = {
        "seconds": ours,
        "Mclust": float(seconds),
        "× Mclust": float(seconds) / ours,
        "best": f"{best['covariance_type']} {best['n_components']}, {best['bic']:.2f}",
        "Mclust's": f"{kind} {K}, {float(bic):.2f}",
    }
