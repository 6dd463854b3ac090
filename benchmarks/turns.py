"""When each thread of a job had a core, from the kernel's own record of its switches."""

import re
import subprocess

import pandas as pd

# It takes no samples, and needs no privilege.
RECORD = ["perf", "record", "-qBN", "--switch-events", "-e", "dummy:u", "-k", "monotonic", "--"]
_SHOW = ["perf", "script", "--show-switch-events", "--ns", "-F", "comm,pid,tid,time"]
_SWITCH = re.compile(r"^ *(.*?) +(\d+)/(\d+) +([\d.]+): PERF_RECORD_SWITCH (IN|OUT)", re.MULTILINE)


def read(folder):
    """A row for each turn on a core: name, pid, tid, start_sec and end_sec, in order of time."""
    text = subprocess.run(_SHOW, cwd=folder, capture_output=True, text=True, check=True).stdout
    columns = {"name": str, "pid": int, "tid": int, "start_sec": float, "way": str}
    switches = pd.DataFrame(_SWITCH.findall(text), columns=list(columns)).astype(columns)
    following = switches.groupby("tid").shift(-1)
    turns = switches.assign(end_sec=following["start_sec"])
    return turns[(turns["way"] == "IN") & (following["way"] == "OUT")].drop(columns="way")
