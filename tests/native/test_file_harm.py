"""Programs behave under the file probe as they do bare, and are still counted rightly."""

import os
import signal

import pytest

import hpcprof
from hpcprof.commands import main
from tests.support.compilers import compile_program
from tests.support.files import profiled
from tests.support.jobs import run_job, start_job

SHARED = ["-shared", "-fPIC"]


def test_errors_closed_descriptors_forks_spawns_signals_and_cancellation(tmp_path):
    binary = compile_program("files/awkward.c", tmp_path, None, flags=["-pthread", "-w"])
    bare = run_job([binary])
    job, _, rows = profiled([binary], tmp_path / "job", status=7)
    assert (bare.returncode, job.stdout, job.stderr) == (7, bare.stdout, "")
    assert "cancelled in write: 1 -1\ncancelled in open: 1\n" in job.stdout
    sizes = {
        path.name: path.stat().st_size for path in (tmp_path / "job").iterdir() if path.is_file()
    }
    assert {name: rows["bytes_written"].get(name, 0) for name in sizes} == sizes
    assert (sizes["parent"], sizes["vforked"], sizes["forks"]) == (6, 2, 20)
    assert rows.loc["signals", "opens"] == sizes["signals"] > 200


@pytest.mark.parametrize("is_ahead", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_beside_another_library_that_wraps_the_same_calls(tmp_path, is_ahead):
    library = compile_program("files/neighbour.c", tmp_path, None, flags=SHARED)
    order = f"{library}:$LD_PRELOAD" if is_ahead else f"$LD_PRELOAD:{library}"
    script = f"LD_PRELOAD={order} dd if=/dev/zero of=out bs=100 count=7 status=none"
    _, _, rows = profiled(["sh", "-c", script], tmp_path / "job")
    assert list(rows.loc["out", ["opens", "writes", "bytes_written"]]) == [1, 7, 700]


@pytest.mark.slow
def test_a_script_of_many_programs_shares_one_ledger(tmp_path):
    script = "for i in $(seq 600); do /bin/echo line >> log; done; ls /proc/$PPID/fd | wc -l"
    job, _, rows = profiled(["sh", "-c", script], tmp_path / "job")
    assert list(rows.loc["log", ["opens", "writes", "bytes_written"]]) == [600, 600, 3000]
    assert int(job.stdout) < 100  # the recorder holds nothing for each of them


@pytest.mark.slow
def test_a_variable_that_leads_elsewhere_is_ignored(tmp_path):
    """As on another node, or in a container, where the path may be some other process's file."""
    script = (
        'size=$(stat -L -c %s "${HPCPROF_FILES#*:*:}"); truncate -s "$size" decoy; '
        'HPCPROF_FILES="$(stat -c %i decoy):1:decoy" /bin/echo a > out; '
        "HPCPROF_FILES=nonsense /bin/echo b >> out"
    )
    _, _, rows = profiled(["sh", "-c", script], tmp_path / "job")
    assert (tmp_path / "job/out").read_text() == "a\nb\n" and rows.loc["out", "writes"] == 0
    assert set((tmp_path / "job/decoy").read_bytes()) == {0}


@pytest.mark.slow
def test_dlopen_still_searches_its_callers_runpath(tmp_path):
    (tmp_path / "plugins").mkdir()
    compile_program("files/neighbour.c", tmp_path / "plugins", None, flags=SHARED, name="a.so")
    flags = [f"-Wl,--enable-new-dtags,-rpath,{tmp_path}/plugins"]
    binary = compile_program("files/loads.c", tmp_path, None, flags=flags)
    profiled([binary, "a.so", "$ORIGIN/plugins/a.so", tmp_path / "plugins/a.so"], tmp_path / "job")


@pytest.mark.parametrize("call", [pytest.param("open", marks=pytest.mark.slow), "write"])
def test_a_rank_that_hangs_is_shown_with_its_file_live_and_after_a_kill(tmp_path, capsys, call):
    stalling = compile_program("faulty_fs.c", tmp_path, None, flags=SHARED)
    os.mkfifo(tmp_path / "fifo")
    (tmp_path / "slow").mkdir()
    env = f"FAULTY_DIR={tmp_path}/slow FAULTY_STALL={tmp_path} FAULTY_WITNESS={tmp_path}/witness"
    script, path = {
        "open": ("exec cat ./fifo", f"{tmp_path}/fifo"),
        "write": (
            f"{env} LD_PRELOAD=$LD_PRELOAD:{stalling} exec dd if=/dev/zero of=slow/out count=1",
            f"{tmp_path}/slow/out",
        ),
    }[call]
    out = tmp_path / "run"

    def place():
        places = hpcprof.load(out).places if (out / "profile.h5").exists() else []
        return len(places) and tuple(places.iloc[0][["file_call", "file"]]) == (call, path)

    command = ["hpcprof", "run", "-o", out, "--interval", "0.1", "sh", "-c", script]
    with start_job(command, cwd=tmp_path) as job:
        job.wait_until(place, poll_sec=0.2)
        job.send_signal(signal.SIGTERM)
        job.wait()
    assert place()
    main(["report", str(out), "--all"])
    assert f"in{call}of{path}" in "".join(capsys.readouterr().out.split())  # long paths wrap
