import contextlib
import fcntl
import os
import pty
import re
import signal
import struct
import subprocess
import termios
import time

import pytest

import hpcprof
from hpcprof.analysis.following import has_ended
from hpcprof.commands import main
from hpcprof.store import rundir, schema
from hpcprof.views.terminal import plain, watch
from tests.support.full_run import JOB, MIB, SEC, full_run, region
from tests.support.jobs import PYTHON, program, start_job
from tests.support.matrix import slow
from tests.support.simulated import SimulatedRun
from tests.support.waiting import wait_until

HOSTILE = "<b>[red]=1+1\x1b[2J"
SHOWN = "<b>[red]=1+1\\x1b[2J"
ENTER, LEAVE, HOME = "\x1b[?1049h", "\x1b[?1049l", "\x1b[H"
WATCH = [PYTHON, "-m", "hpcprof", "watch", "--interval", "0.2"]


class Terminal:
    """`hpcprof watch` as the foreground job of a pseudo-terminal of 24 by 80."""

    def __init__(self, stack, directory):
        self.fd, self.theirs = pty.openpty()
        stack.callback(os.close, self.fd)
        stack.callback(os.close, self.theirs)
        os.set_blocking(self.fd, False)
        self.resize(24, 80)
        self.settings, self._bytes = termios.tcgetattr(self.theirs), b""
        env = {k: v for k, v in os.environ.items() if k not in ("COLUMNS", "LINES", "NO_COLOR")}
        self.process = subprocess.Popen(
            ["setsid", "--ctty", *WATCH, directory],
            env=env | {"TERM": "xterm"},
            **dict.fromkeys(("stdin", "stdout", "stderr"), self.theirs),
        )
        stack.callback(self.process.wait, 30)
        stack.callback(self.process.kill)

    def resize(self, rows, columns):
        fcntl.ioctl(self.fd, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

    @property
    def raw(self):
        with contextlib.suppress(BlockingIOError):
            while data := os.read(self.fd, 65536):
                self._bytes += data
        return self._bytes.decode(errors="replace")

    @property
    def frames(self):
        """The screens that have been drawn in full."""
        return [without_escapes(frame) for frame in self.raw.split(HOME)[1:-1]]

    def wait_for_frame(self, pattern):
        def match():
            assert self.process.poll() is None, self.raw
            return next((f for f in self.frames if re.search(pattern, f, re.S)), None)

        return wait_until(match, what=pattern)

    def end(self):
        """The exit status, and what stays on the screen."""
        wait_until(lambda: self.raw and self.process.poll() is not None)
        assert self.raw.count(ENTER) == self.raw.count(LEAVE) == 1
        assert "\x1b[?25h" in self.raw.split(HOME)[-1]  # the cursor is back
        assert termios.tcgetattr(self.theirs) == self.settings
        return self.process.returncode, without_escapes(self.raw.split(LEAVE)[1])


def without_escapes(text):
    return re.sub(r"\x1b\[[0-9;?]*[a-zA-Z]|\r", "", text)


def live_run(directory, n_ranks=8):
    """A minute in. Rank 5 works in "solve" while the others wait for it."""
    run = SimulatedRun(directory, n_ranks, ranks_per_node=4)
    run.fact("job", JOB)
    run.fact("memory_limit", {"bytes": 1024 * MIB, "source": "cgroup"})
    run.sheets[0].fact("time_limit", {"end_unix_sec": time.time() + 5400, "limit_sec": 7200})
    for sheet in run.sheets:
        slow = sheet.rank == 5
        wait, rss = (1.0, 660 * MIB) if slow else (30.0, 100 * MIB)
        run.status(
            sheet.rank, 60.0, interval_sec=60.0, wait_sec=wait, rss_bytes=rss, peak_bytes=rss
        )
        sheet.put(0, schema.MpiStatus(sheet.rank, n_ranks, 0, 0, 60 * SEC, round(wait * SEC), 1))
        sheet.put(0, region("solve" if slow else "reduce", -1, 50.0, wait, open_ns=SEC))
        sheet.put(0, schema.Phase("train", 2, 50.0, 2000.0, 1000 / 40 + 1000 / 10))
        sheet.put(0, schema.Epoch("train", 0, 45.0, 40.0, 1000.0))
        sheet.put(1, schema.Epoch("train", 1, 55.0, 10.0, 1000.0))
        for slot in range(7):
            sec = 10.0 * slot
            point = schema.Resource(sec, 100.0, rss, sec, wait * sec / 60, 0, 0, schema.NAN, -1)
            sheet.put(slot, point)
    run.cut()
    return run


@pytest.mark.slow
def test_a_real_job_from_before_its_start_to_its_kill(tmp_path):
    directory = tmp_path / "results" / "run"
    command = ["hpcprof", "run", "-o", directory, program("watched.py"), HOSTILE, 10**5, 0.2]
    with contextlib.ExitStack() as stack:
        terminal = Terminal(stack, directory)
        pipe = stack.enter_context(start_job([*WATCH, directory]))
        wait_until(lambda: "waiting for a run" in terminal.raw and "waiting" in pipe.stderr)
        job = stack.enter_context(start_job(command, launcher="mpiexec", ranks=2))

        frame = terminal.wait_for_frame(f"running.*Where the ranks are.*{re.escape(SHOWN)}.*Rates")
        epochs = int(re.search(r"train +(\d+)", frame)[1])
        frame = terminal.wait_for_frame(rf"train +(?!{epochs} )\d+ .*Slowest ranks")
        assert (len(frame.split("\n")), {len(line) for line in frame.split("\n")}) == (24, {80})
        pipe.wait_until(lambda: pipe.stdout.count("samples/s") >= 2)

        job.kill()
        status, left = terminal.end()
        assert (status, pipe.wait()) == (0, 0)
        assert "\x1b[2J" not in terminal.raw
    assert re.search(r"State +killed", left)
    assert "Where the ranks were" in left
    assert re.search(r"Slowest ranks.*\n.*\n +\S+ +1 ", left), left
    *running, last = pipe.stdout.splitlines()
    assert all(re.match(r"\d\d:\d\d:\d\d running", line) for line in running[:2])
    assert re.match(r"\d\d:\d\d:\d\d killed", last)
    assert "\x1b" not in pipe.stdout


@pytest.mark.parametrize(
    ("how", "status"), [(b"q", 0), slow(b"\x03", 130), slow(signal.SIGTERM, 143)]
)
def test_leaving_gives_the_terminal_back(tmp_path, how, status):
    live_run(tmp_path / "run")
    with contextlib.ExitStack() as stack:
        terminal = Terminal(stack, tmp_path / "run")
        terminal.wait_for_frame("running")
        terminal.resize(10, 60)
        terminal.wait_for_frame(r"\A(?:[^\n]{60}\n){9}[^\n]{60}\Z")
        if isinstance(how, bytes):
            os.write(terminal.fd, how)
        else:
            terminal.process.send_signal(how)
        assert terminal.end()[0] == status


def test_the_screen_holds_the_figures(tmp_path, monkeypatch):
    now = time.time()
    monkeypatch.setattr(time, "time", lambda: now)  # the screen counts down
    run = hpcprof.load(live_run(tmp_path / "run").directory)
    lines = watch.screen(run, 80, 24)
    assert len(lines) <= 24
    text = " ".join(plain(lines).split())
    for expected in (
        "Time [####............] 25% of 2h00m, 1h30m left",
        "Memory [###############.] 94% of 1.00 GiB: 960 MiB on node0001",
        "- straggler",
        "- rank 5: in solve",
        "- ranks 0-4,6-7: in reduce",
        "sustained last epoch train 2 50.0 s 500 320 800",
        "memory node0001 5 59.0 s +97% 1.00 s",
    ):
        assert expected in text


@pytest.mark.parametrize("height", [1, 8, 16])
def test_a_short_terminal_keeps_the_top(tmp_path, height):
    run = hpcprof.load(live_run(tmp_path / "run").directory)
    lines = plain(watch.screen(run, 60, height)).splitlines()
    assert lines[0].startswith("Job")
    assert len(lines) <= height
    assert max(map(len, lines)) <= 60


def test_what_a_large_run_keeps_says_its_age_and_goes_when_a_rank_ends(tmp_path, monkeypatch):
    monkeypatch.setattr(watch, "_MANY_RANKS", 2)
    job = live_run(tmp_path / "run")
    run = hpcprof.load(job.directory)

    def shown(elapsed_sec, **status):
        job.status(0, elapsed_sec, **status)
        job.cut([0])
        run.refresh()
        return plain(watch.screen(run, 80)) + watch.line(run)

    assert " old" not in shown(60.0)
    text = shown(62.0)
    assert "running for 1m02s" in text and "Findings  2.00 s old; " in text
    assert "rank 5 works most (2.00 s old)" in text
    assert " old" not in shown(62.5, ended=1, exit_status=0)


def test_a_run_with_no_batch_yet(tmp_path):
    run = hpcprof.load(SimulatedRun(tmp_path / "run", 2).directory)
    assert not has_ended(run)
    assert "no rank has reported yet" in plain(watch.screen(run, 80, 24))
    assert "no rank has reported yet" in watch.line(run)


def test_an_end_just_after_the_last_reading_is_no_kill(tmp_path):
    simulated = SimulatedRun(tmp_path / "run", 1)
    simulated.status(0, 5.0, start_unix_sec=time.time() - 3600)
    simulated.cut()
    run = hpcprof.load(simulated.directory)
    assert run.state == "killed"
    simulated.status(0, 6.0, ended=1, exit_status=0)
    simulated.cut(last=True)
    assert (has_ended(run), run.state) == (True, "complete")


def test_a_finished_run_gets_one_line_and_a_pointer_to_its_requeue(tmp_path, capsys):
    run = full_run(tmp_path / "cnn")
    live_run(tmp_path / "cnn.4711-0r1")
    assert main(["watch", str(run)]) == 0
    out, err = capsys.readouterr()
    assert re.fullmatch(r"\S+ complete after 10.\d s \| train 888.9 samples/s .*\n", out)
    assert err == f"hpcprof: a later launch went to {run}.4711-0r1\n"


def test_waiting_on_a_parent_of_runs_names_one(tmp_path, capsys, monkeypatch):
    def ctrl_c(seconds):
        raise KeyboardInterrupt

    rundir.claim(tmp_path / "n2", "launch", 0)
    monkeypatch.setattr("hpcprof.commands.watch.time.sleep", ctrl_c)
    assert main(["watch", str(tmp_path)]) == 130
    assert f"such as {tmp_path / 'n2'}\n" in capsys.readouterr().err


def test_bad_input_is_refused_and_not_waited_for(tmp_path, capsys):
    (tmp_path / "notes.txt").write_text("not a profile")
    assert main(["watch", str(tmp_path / "notes.txt")]) == 2
    assert main(["watch", "--interval", "0"]) == 2
    assert capsys.readouterr().err.count("\n") == 2
