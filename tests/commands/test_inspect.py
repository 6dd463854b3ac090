import json
import os
import pickle
import pty
import signal
import subprocess
import sys

import numpy as np
import pytest

from hpcprof.commands import main
from hpcprof.toolbox.pickles.result import Inspection
from hpcprof.views.terminal.inspection import render


class Calls:
    """Pickles as a call."""

    def __init__(self, function, *arguments):
        self.call = function, arguments

    def __reduce__(self):
        return self.call


@pytest.fixture
def inspect(tmp_path, capfd):
    def inspect(obj, *options):
        path = tmp_path / "model.pkl"
        path.write_bytes(obj if isinstance(obj, bytes) else pickle.dumps(obj))
        return main(["inspect", *options, str(path)]), *capfd.readouterr()

    return inspect


def test_code_runs_only_with_load_and_only_in_a_child(inspect, tmp_path):
    made = tmp_path / "made"
    model = [Calls(exec, f"import os; print(os.getpid(), file=open({str(made)!r}, 'w')); print(1)")]
    status, out, err = inspect(model)
    assert (status, err, made.exists()) == (0, "", False)
    assert "  builtins.exec" in out.splitlines()
    assert "not observed" in out

    status, out, err = inspect([*model, np.ones(1000)], "--load", "--json")
    assert int(made.read_text()) != os.getpid()
    figures = json.loads(out)
    assert (status, err) == (0, "1\n")
    assert (figures["buffer_bytes"], figures["largest"][0]["shape"]) == (8000, [1000])
    assert min(figures["load_sec"], figures["pickle_sec"], figures["baseline_bytes"]) > 0


def test_the_peak_shows_what_loading_frees_again(inspect):
    status, out, _ = inspect(Calls(len, Calls(np.ones, 8 << 20)), "--load", "--json")
    figures = json.loads(out)
    assert figures["peak_bytes"] > 60 << 20 > 10 << 20 > figures["held_bytes"]
    assert status == 0


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (b"\x80\x02cno_such_module\nModel\n.", "No module named 'no_such_module'"),
        (Calls(signal.raise_signal, 9), "died of signal 9"),
        (Calls(sys.exit, 3), "exited with status 3"),
        (b"\x80\x04K", "truncated"),
    ],
)
def test_a_failed_load_is_one_line(inspect, model, cause):
    status, out, err = inspect(model, "--load")
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert cause in err


def test_a_missing_file_and_a_directory(tmp_path, capsys):
    assert main(["inspect", str(tmp_path / "none")]) == main(["inspect", str(tmp_path)]) == 2
    missing, directory = capsys.readouterr().err.splitlines()
    assert "No such file" in missing
    assert "not a regular file" in directory


def test_the_text(inspect):
    model = [np.zeros((n, 128)) for n in range(1, 9)]
    brief, verbose = inspect(model)[1], inspect(model, "-v", "--float32")[1]
    assert (brief.count("float64"), verbose.count("float64")) == (5, 8)
    assert "and 3 more" in brief
    assert "8 arrays 36.0 KiB" in " ".join(brief.split())
    assert "total as float32" in verbose
    assert max(map(len, verbose.splitlines()[1:])) <= 80
    assert "1.00 GiB" in render(Inspection(0, 2**30, 1, (), 0, 2**20))


def test_data_that_is_not_understood_never_reads_as_no_arrays(inspect):
    alone, mixed = (
        " ".join(inspect([bytes(4096), *arrays])[1].split()) for arrays in ([], [np.ones(128)])
    )
    assert "arrays not observed" in alone
    assert "0 arrays" not in alone
    assert "1 array found 1.00 KiB" in mixed
    assert "of it, not understood 4.00 KiB" in mixed


def test_names_cannot_drive_the_terminal(inspect):
    assert "\\x1b[2J.x" in inspect(b"\x80\x02c\x1b[2J\nx\n.")[1]


def test_the_help_says_what_loading_means(capsys):
    with pytest.raises(SystemExit):
        main(["inspect", "--help"])
    assert "runs its code" in " ".join(capsys.readouterr().out.split())


def test_a_large_file_has_a_progress_bar_on_a_terminal(tmp_path):
    (tmp_path / "large.pkl").write_bytes(pickle.dumps(np.zeros(5 << 20)))
    screen, terminal = pty.openpty()
    with open(screen, "rb", 0) as screen, open(terminal, "wb") as terminal:
        command = [sys.executable, "-m", "hpcprof", "inspect", "--json", tmp_path / "large.pkl"]
        environment = os.environ | {"TERM": "xterm"}
        out = subprocess.check_output(command, stderr=terminal, env=environment, timeout=60)
        terminal.write(b"\n")
        terminal.flush()
        assert b"Scanning" in screen.read(4096)
    assert json.loads(out)["buffer_bytes"] == 40 << 20
