"""The command as a process among others in a shell."""

import json
import signal
import time

import pytest
from command import FAITHFUL, FAITHFUL_MAXIMUM, fit, run, start

import emcore


def test_help_is_light():
    out, err = start("--help", flags=["-X", "importtime"]).communicate()
    assert b"predict" in out
    assert b"emcore.cli" in err
    assert not any(name in err for name in (b"sklearn", b"duckdb", b"scipy", b"pyarrow"))
    assert run("--version").out == f"emcore {emcore.__version__}\n"


def test_standard_input():
    out, err = start("fit", "-", "-k", 2, "--json").communicate(FAITHFUL.read_bytes())
    assert json.loads(out)["log_likelihood"] == pytest.approx(FAITHFUL_MAXIMUM)
    assert err == b"Using 272 rows of eruptions, waiting.\n"


def test_a_closed_pipe_ends_quietly(tmp_path):
    fit(FAITHFUL, "--save", tmp_path / "m")
    with start("sample", tmp_path / "m", "-n", 50_000) as process:
        assert process.stdout.readline() == b"eruptions,waiting,component\n"
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)


def test_ctrl_c_ends_quietly_and_leaves_nothing(tmp_path):
    def heed():
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    with start("fit", "-", "-k", 2, env={"TMPDIR": str(tmp_path)}, preexec_fn=heed) as process:
        while not list(tmp_path.glob("emcore-*/table")) and process.poll() is None:
            time.sleep(0.01)
        process.send_signal(signal.SIGINT)
        assert (process.wait(), process.stderr.read()) == (-signal.SIGINT, b"")
    assert not list(tmp_path.iterdir())
