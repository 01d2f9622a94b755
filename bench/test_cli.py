"""`emcore fit` on a long CSV file, beside a script that reads it and fits. Both are processes."""

import json
import os
import subprocess
import sys

import polars as pl
import pytest
from clocks import least
from problems import Shape, simulate

SHAPES = [Shape(5_000_000, 2, 3, "full"), Shape(5_000_000, 8, 4, "full")]
#: Each leaves the rows in X.
READERS = {
    "polars": "import polars; X = polars.read_csv(path).to_numpy()",
    "pyarrow": "import numpy, pyarrow.csv; X = numpy.asarray(pyarrow.csv.read_csv(path))",
    "pandas": "import pandas; X = pandas.read_csv(path).to_numpy()",
}
SCRIPT = """
import sys, emcore
path, K = sys.argv[1], int(sys.argv[2])
{}
print(emcore.GaussianMixture(K, random_state=0).fit(X).log_likelihood_)
"""
ROUNDS = 3


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_fit(shape, timed, tables, threads, tmp_path):
    path = tmp_path / "rows.csv"
    pl.DataFrame(simulate(shape)[0]).write_csv(path, float_precision=6)
    limits = dict.fromkeys(["OMP_NUM_THREADS", "POLARS_MAX_THREADS"], str(threads))

    def output(*args):
        command = [sys.executable, *map(str, args)]
        # Not from the project's folder, whose sources would hide an installed package.
        return subprocess.check_output(command, env=os.environ | limits, cwd=tmp_path)

    def command():
        return json.loads(output("-m", "emcore", "fit", path, "-k", shape.K, "--json"))

    try:
        _, once = timed(command, shape, budget=0)
        report, seconds = least(command, ROUNDS - 1)
        seconds, theirs = min(seconds, once), {}
        for name, reader in READERS.items():
            script = SCRIPT.format(reader)
            printed, theirs[name] = least(lambda s=script: output("-c", s, path, shape.K), ROUNDS)
            assert report["log_likelihood"] == pytest.approx(float(printed), rel=1e-9)
    finally:
        path.unlink()
    ratio = seconds / min(theirs.values())
    row = {"emcore fit": seconds, **theirs, "ratio to the fastest": ratio}
    tables["Seconds to read a CSV file and fit, as a whole process"][shape] = row
    assert ratio <= 1.3
