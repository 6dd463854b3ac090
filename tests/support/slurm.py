"""A real two-node Slurm on loopback, private to this process.

`cluster()` starts it on first use and stops it at exit, so tests, the soak and benchmarks all get
it alike. Like a production cluster, it kills what a task leaves behind and enforces `--mem`.
"""

import atexit
import contextlib
import ipaddress
import os
import pwd
import random
import shutil
import socket
import subprocess
import tempfile
import threading
from pathlib import Path

import pytest

from tests.support.requires import PATH, requires
from tests.support.waiting import wait_until

NODES = ("node1", "node2")
CPUS_PER_NODE = 64  # claimed, not real: enough for many sleeping ranks and concurrent jobs
MB_PER_CPU = 2048
GPUS = ("/dev/zero", "/dev/full")  # Slurm only asks that a GPU's device file exists
KILL_WAIT_SEC = 5

_lock = threading.Lock()
_shared = []


def cluster():
    with _lock:
        if not _shared:
            stack = contextlib.ExitStack()
            _shared.append(stack.enter_context(start_cluster()))
            atexit.register(stack.close)
    return _shared[0]


class Cluster:
    def __init__(self, home):
        self.home = home
        self.env = {"SLURM_CONF": str(home / "slurm.conf")}
        # Each node has its own host name where this process may make namespaces (as root).
        self.distinct_hosts = _succeeds(["unshare", "--uts", "--mount", "true"])
        if not self.distinct_hosts:
            # Open MPI names its shared memory after the host, so the nodes' files would collide.
            self.env["OMPI_MCA_btl"] = "self,tcp"

    def command(self, *words, check=True):
        """The output of a Slurm client such as squeue or scancel."""
        done = subprocess.run(
            [str(word) for word in words],
            env={"PATH": PATH, **self.env},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=60,
        )
        assert not check or done.returncode == 0, f"{words}: {done.stderr}"
        return done.stdout

    def queued(self, *filters):
        """The ids of the jobs that have not ended."""
        return self.command("squeue", "--noheader", "--array", "--format=%A", *filters).split()

    def cancel(self, *ids):
        """Kill jobs without the grace period, and wait until their nodes are free."""
        if ids:
            self.command("scancel", "--signal=KILL", "--full", *ids, check=False)
            self.command("scancel", *ids, check=False)
            wanted = set(map(str, ids))
            wait_until(lambda: not wanted & set(self.queued()), what="jobs to end", poll_sec=0.1)


@contextlib.contextmanager
def start_cluster():
    requires("slurm")
    # Slurm binds either to every interface or to the address of the host's name.
    address = socket.gethostbyname(socket.gethostname())
    if not ipaddress.ip_address(address).is_loopback:
        pytest.skip(f"needs a host name on loopback to keep Slurm private, not on {address}")
    with contextlib.ExitStack() as stack:
        home = Path(tempfile.mkdtemp(prefix="slurm-", dir="/tmp"))  # short: it holds sockets
        stack.callback(shutil.rmtree, home, ignore_errors=True)
        started = Cluster(home)
        _configure(home, address)
        try:
            _start_daemons(started, stack)
        except (TimeoutError, AssertionError) as error:
            logs = [f"{log.name}: {log.read_text()[-800:]}" for log in home.glob("*.log")]
            raise RuntimeError("\n".join([f"Slurm did not start: {error}", *logs])) from None
        stack.callback(lambda: started.cancel(*started.queued()))
        yield started


def _configure(home, address):
    user = pwd.getpwuid(os.geteuid()).pw_name
    controller_port, *node_ports = _unused_ports(address, 1 + len(NODES))
    settings = {
        "ClusterName": "tests",
        "SlurmUser": user,
        "SlurmdUser": user,
        "SlurmctldHost": f"{socket.gethostname().partition('.')[0]}({address})",
        "SlurmctldPort": controller_port,
        "CommunicationParameters": "NoInAddrAny,NoCtldInAddrAny",
        # A requeued job waits until its old credentials have expired: 120 s by default.
        "AuthInfo": f"socket={home}/munge.socket,cred_expire=10",
        "StateSaveLocation": home / "controller",
        "SlurmctldPidFile": home / "controller" / "pid",
        "SlurmdSpoolDir": home / "%n",
        "SlurmdPidFile": home / "%n" / "pid",
        "TmpFS": home / "%n",
        "PlugStackConfig": home / "no-plugins.conf",
        # MPICH names its shared memory after the job, so clusters on one host must differ.
        "FirstJobId": random.SystemRandom().randrange(1000, 60_000_000),
        "MailProg": "/bin/true",
        # Cgroups would need the host's consent. The process tree, polling and an epilog stand in.
        "ProctrackType": "proctrack/linuxproc",
        "TaskEpilog": Path(__file__).resolve().with_name("task_epilog.sh"),
        "JobAcctGatherType": "jobacct_gather/linux",
        "JobAcctGatherFrequency": "task=1",
        "JobAcctGatherParams": "OverMemoryKill",
        "KillWait": KILL_WAIT_SEC,
        "SelectType": "select/cons_tres",
        "SelectTypeParameters": "CR_CPU_Memory",
        "DefMemPerCPU": MB_PER_CPU,
        "GresTypes": "gpu",
        "SlurmdParameters": "config_overrides",
        # Start jobs at once. Only the backfill pass starts heterogeneous ones.
        "SchedulerParameters": "sched_interval=1,batch_sched_delay=0,bf_interval=1",
        "MessageTimeout": 30,
        "MinJobAge": 3600,
        "ReturnToService": 2,
    }
    lines = [f"{key}={value}" for key, value in settings.items()]
    lines += [
        f"NodeName={node} NodeAddr={address} Port={port} Gres=gpu:{len(GPUS)} "
        f"CPUs={CPUS_PER_NODE} RealMemory={CPUS_PER_NODE * MB_PER_CPU}"
        for node, port in zip(NODES, node_ports, strict=True)
    ]
    lines.append("PartitionName=all Nodes=ALL Default=YES DefaultTime=30")
    (home / "slurm.conf").write_text("\n".join(lines) + "\n")
    (home / "gres.conf").write_text("".join(f"Name=gpu File={path}\n" for path in GPUS))
    # Some cgroup plugin is loaded whether used or not, and only v1 leaves the host alone.
    (home / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
    (home / "hosts").write_text(f"{address} {' '.join(NODES)}\n{Path('/etc/hosts').read_text()}")
    (home / "munge.key").touch(mode=0o600)
    (home / "munge.key").write_bytes(os.urandom(128))
    for name in ("controller", *NODES):
        (home / name).mkdir()


def _start_daemons(started, stack):
    home, daemons = started.home, []

    def spawn(name, words, stdin=subprocess.DEVNULL):
        with open(home / f"{name}.log", "ab") as log:
            process = subprocess.Popen(
                # A signal that is ignored here (under nohup, say) would be ignored in every job.
                ["env", "--default-signal", *words],
                env={"PATH": PATH, **started.env},
                cwd=home,
                stdin=stdin,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        stack.callback(_stop, process)
        daemons.append(process)

    def ready(condition):
        assert all(daemon.poll() is None for daemon in daemons), "a daemon exited"
        return condition()

    files = [f"--{kind}-file={home}/munge.{kind}" for kind in ("key", "pid", "seed")]
    files.append(f"--socket={home}/munge.socket")
    # Without --force, munged objects to a socket that other users cannot reach.
    spawn("munge", ["munged", "--foreground", "--force", "--origin=127.0.0.1", *files])
    wait_until(lambda: ready((home / "munge.socket").exists), what="munged")
    spawn("controller", ["slurmctld", "-D"])
    for node in NODES:
        slurmd = ["slurmd", "-D", "-N", node]
        if started.distinct_hosts:
            rename = f'hostname {node} && mount --no-mtab --bind hosts /etc/hosts && exec "$@"'
            slurmd = ["unshare", "--uts", "--mount", "sh", "-c", rename, "sh", *slurmd]
        spawn(node, slurmd)
    # If this process is killed outright, the pipe closes and the daemons follow it.
    pids = [str(daemon.pid) for daemon in daemons]
    spawn("guard", ["sh", "-c", 'read -r _; kill "$@"', "sh", *pids], stdin=subprocess.PIPE)

    def idle():
        states = started.command("sinfo", "--noheader", "--Node", "--format=%t", check=False)
        return states.split() == ["idle"] * len(NODES)

    wait_until(lambda: ready(idle), what="idle nodes", poll_sec=0.1)


def _stop(process):
    process.terminate()
    try:
        process.wait(5)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()
    if process.stdin:
        process.stdin.close()


def _unused_ports(address, count):
    """Below the range that the kernel hands out, so that no client takes one in the meantime."""
    ports = set()
    while len(ports) < count:
        port = random.SystemRandom().randrange(10_000, 32_000)
        with socket.socket() as trial, contextlib.suppress(OSError):
            trial.bind((address, port))
            ports.add(port)
    return sorted(ports)


def _succeeds(words):
    return (
        bool(shutil.which(words[0])) and not subprocess.run(words, capture_output=True).returncode
    )
