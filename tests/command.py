"""Running the command line, in this process or as users do."""

import csv
import io
import json
import os
import subprocess
import sys
from contextlib import redirect_stderr, redirect_stdout
from typing import NamedTuple

from helpers import ROOT

from emcore.cli import main

FAITHFUL = ROOT / "examples" / "faithful.csv"
#: Of two components with full covariance, as mclust and scikit-learn find it.
FAITHFUL_MAXIMUM = -1130.26396


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        def refuse(token):
            raise AssertionError(f"{token} is not JSON")

        assert self.status == 0, self.err
        return json.loads(self.out, parse_constant=refuse)

    def rows(self, separator=","):
        assert self.status == 0, self.err
        return list(csv.reader(io.StringIO(self.out, newline=""), delimiter=separator))

    def refuses(self, *words):
        *_, last = lines = self.err.splitlines()
        assert self.status != 0
        assert not self.out
        assert [line for line in lines if line.startswith("emcore: error: ")] == [last]
        assert all(word in last for word in words), last
        return True


def run(*args):
    out, err = io.TextIOWrapper(io.BytesIO(), "utf-8", newline=""), io.StringIO()
    with redirect_stdout(out), redirect_stderr(err):
        status = main([str(arg) for arg in args])
    out.seek(0)
    return Outcome(status, out.read(), err.getvalue())


def fit(path, *args, k=2):
    return run("fit", path, "-k", k, "--json", *args)


def start(*args, flags=(), **keywords):
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    command = [sys.executable, *flags, "-m", "emcore", *map(str, args)]
    return subprocess.Popen(command, env=os.environ | keywords.pop("env", {}), **pipes | keywords)
