"""Starting real jobs, with a timeout, and leaving nothing behind.

    job = run_job(["hpcprof", "run", "-o", out, program("x.py")], launcher="mpiexec", ranks=4)
    assert job.returncode == 0, job

    with start_job([PYTHON, program("x.py")], launcher="mpirun", ranks=2) as job:
        job.wait_until(lambda: "ready" in job.stdout)
        job.kill()

These are plain functions, so fixtures of any scope and benchmarks can call them.
"""

import contextlib
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import uuid
from pathlib import Path

from tests.support import processes, slurm
from tests.support.requires import BIN, PATH, requires
from tests.support.waiting import PATIENCE_SEC, wait_until

PYTHON = sys.executable
ROOT = Path(__file__).resolve().parents[2]
PROGRAMS = ROOT / "tests" / "programs"
# The MPI that each launcher starts unless told otherwise.
MPI_OF = {None: "mpich", "mpiexec": "mpich", "mpirun": "openmpi", "srun": "mpich"}
SRUN_MPI = {"mpich": "pmi2", "openmpi": "pmix"}

_SETTLE_SEC = 10

# What a surrounding job or a developer's shell would leak into a test.
_SCRUBBED = (
    *("HPCPROF_", "SLURM_", "SLURMD_", "SBATCH_", "SRUN_", "OMPI_", "PMI_", "PMIX_", "HYDRA_"),
    *("MPI_LOCAL", "MPI4PY_", "TORCHELASTIC_", "PYTEST_", "PYTHONUNBUFFERED"),
    "PYTHONDONTWRITEBYTECODE",  # every rank would compile hpcprof afresh
)


def program(name):
    """The path of a file in tests/programs/."""
    path = PROGRAMS / name
    assert path.exists(), path
    return path


def environment(tmpdir, mpi="mpich"):
    """Keeps traffic on loopback and lets many more ranks than cores share the machine."""
    env = {key: value for key, value in os.environ.items() if not key.startswith(_SCRUBBED)}
    env |= {
        "PATH": PATH,
        "TMPDIR": str(tmpdir),  # concurrent mpiruns collide in a shared one
        "OMP_NUM_THREADS": "1",
        "OPENBLAS_NUM_THREADS": "1",
        "GLOO_SOCKET_IFNAME": "lo",
        "HYDRA_IFACE": "lo",
        "HYDRA_LAUNCHER": "fork",
        "UCX_NET_DEVICES": "lo",
        "FI_TCP_IFACE": "lo",
        "MPIR_CVAR_ENABLE_HEAVY_YIELD": "1",  # a blocked rank naps between polls
        "OMPI_ALLOW_RUN_AS_ROOT": "1",
        "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
        "OMPI_MCA_rmaps_base_oversubscribe": "1",
        "OMPI_MCA_hwloc_base_binding_policy": "none",
        "OMPI_MCA_mpi_yield_when_idle": "1",
        "OMPI_MCA_pml": "ob1",  # probing for fabrics costs each start a second
        "OMPI_MCA_btl": "self,vader,tcp",
        "OMPI_MCA_btl_tcp_if_include": "lo",
        "OMPI_MCA_oob_tcp_if_include": "lo",
        "OMPI_MCA_btl_vader_backing_directory": str(tmpdir),
        "OMPI_MCA_btl_vader_single_copy_mechanism": "none",  # containers refuse the default
    }
    if mpi == "openmpi":
        env["MPI4PY_LIBMPI"] = "libmpi.so.40"
    return env


def launch_line(launcher, ranks, mpi=None):
    """The launcher's own words, which go before the command."""
    if launcher is None:
        assert ranks == 1, "more than one rank takes a launcher"
        return []
    if launcher == "mpiexec":
        requires("mpich")
        return [BIN / "mpiexec", "-n", ranks]
    if launcher == "mpirun":
        requires("openmpi")
        return ["mpirun.openmpi", "-n", ranks]
    assert launcher == "srun", launcher
    plugin = SRUN_MPI[mpi or MPI_OF[launcher]]
    # Left to itself, Slurm puts all ranks but one on the first node.
    spread = [f"--ntasks-per-node={ranks // 2}"] if ranks % 2 == 0 else []
    spread.append(f"--nodes={min(ranks, 2)}")
    return ["srun", f"--mpi={plugin}", f"--ntasks={ranks}", *spread]


class Job:
    """A started command. Its output can be read at any time, also after it is cleaned up."""

    def __init__(self, argv, env, cwd, scratch, timeout, stdin, pass_fds):
        self.argv, self.cwd, self.timeout = argv, Path(cwd), timeout
        self.tag = uuid.uuid4().hex
        self.leftovers = []  # the command lines of what was still alive at clean-up
        self._scratch, self._kept = scratch, {}
        (scratch / "stdin").write_text(stdin)
        with (
            open(scratch / "stdin", "rb") as source,
            open(scratch / "stdout", "ab") as out,
            open(scratch / "stderr", "ab") as err,
        ):
            self.process = subprocess.Popen(
                argv,
                env=env | {processes.TAG: self.tag},
                cwd=cwd,
                stdin=source,
                stdout=out,
                stderr=err,
                pass_fds=pass_fds,
                start_new_session=True,
            )
        self.pid = self.process.pid

    @property
    def stdout(self):
        return self._read("stdout")

    @property
    def stderr(self):
        return self._read("stderr")

    @property
    def returncode(self):
        """None while it runs; minus the signal's number if one ended it."""
        return self.process.poll()

    @property
    def slurm_id(self):
        """The job's id, while srun runs."""
        (job_id,) = slurm.cluster().queued(f"--name={self._scratch.name}")
        return job_id

    def processes(self):
        """All that the job started and that still lives, as psutil.Process objects."""
        return processes.tagged(self.tag)

    def send_signal(self, signum):
        """Signal the launcher, or the command if there is none."""
        self.process.send_signal(signum)

    def kill(self):
        """SIGKILL everything at once, as the loss of a node would."""
        processes.kill_tagged(self.tag)
        self.process.wait(30)

    def wait(self, timeout=None):
        try:
            return self.process.wait(timeout or self.timeout)
        except subprocess.TimeoutExpired as error:
            raise TimeoutError(f"still running after {error.timeout:g} s: {self}") from None

    def wait_until(self, condition, timeout=None, *, poll_sec=0.05):
        """As wait_until, but fails at once, showing the output, if the job ends first."""

        def met():
            ended = self.returncode is not None
            result = condition()
            assert result or not ended, f"the job ended first: {self}"
            return result

        try:
            return wait_until(met, timeout or self.timeout, what="a condition", poll_sec=poll_sec)
        except TimeoutError as error:
            raise TimeoutError(f"{error}: {self}") from None

    def clean_up(self):
        self.leftovers = [processes.command_line(process) for process in self.processes()]
        self.kill()
        processes.remove_mpich_litter()
        self._kept = {"stdout": self.stdout, "stderr": self.stderr}

    def _read(self, name):
        if name in self._kept:
            return self._kept[name]
        return (self._scratch / name).read_bytes().decode(errors="replace")

    def __repr__(self):
        return (
            f"{shlex.join(self.argv)}\nstatus: {self.returncode}\n"
            f"stdout:\n{self.stdout[-3000:]}\nstderr:\n{self.stderr[-3000:]}"
        )


@contextlib.contextmanager
def start_job(
    command,
    *,
    launcher=None,
    ranks=1,
    options=(),
    mpi=None,
    env=None,
    cwd=None,
    timeout=PATIENCE_SEC,
    stdin="",
    pass_fds=(),
):
    """Start `command` and yield its Job. On the way out, whatever is left of it is killed.

    `launcher` is None, "mpiexec" (the mpich wheel's), "mpirun" (Open MPI's) or "srun" (on the test
    cluster), and `options` are more words for it. `mpi` chooses mpi4py's library, "mpich" or
    "openmpi", where the launcher's own is not wanted. In `env`, None removes a variable. `cwd`
    defaults to a directory that is deleted afterwards. `timeout` bounds each wait.
    """
    argv = [str(word) for word in (*launch_line(launcher, ranks, mpi), *options, *command)]
    # Not under pytest's tmp_path: launchers put sockets here, whose paths hold 107 bytes.
    scratch = Path(tempfile.mkdtemp(prefix="job-"))
    with contextlib.ExitStack() as stack:
        stack.callback(shutil.rmtree, scratch, ignore_errors=True)
        (scratch / "tmp").mkdir()
        (scratch / "cwd").mkdir()
        merged = environment(scratch / "tmp", mpi or MPI_OF[launcher])
        if launcher == "srun":
            cluster = slurm.cluster()
            merged |= cluster.env | {"SLURM_JOB_NAME": scratch.name}
            # An srun that was killed keeps its allocation.
            stack.callback(lambda: cluster.cancel(*cluster.queued(f"--name={scratch.name}")))
        merged |= env or {}
        merged = {key: str(value) for key, value in merged.items() if value is not None}
        job = Job(argv, merged, cwd or scratch / "cwd", scratch, timeout, stdin, pass_fds)
        stack.callback(job.clean_up)
        yield job


def run_job(command, *, check=False, settle=False, **settings):
    """Run `command` to its end, as start_job does, and return its Job. `check` wants status 0.

    `settle` is for tests of `leftovers`: a helper ends when it sees that its recorder has gone,
    and for that it has to get a core.
    """
    with start_job(command, **settings) as job:
        job.wait()
        if settle:
            with contextlib.suppress(TimeoutError):
                wait_until(lambda: not job.processes(), _SETTLE_SEC)
    assert not check or job.returncode == 0, job
    return job
