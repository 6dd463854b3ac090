"""The two lines with which `hpcprof run` ends."""

import shlex

from hpcprof.record.job.description import Job
from hpcprof.record.outcome import Closing
from hpcprof.text import format_bytes, format_seconds, signal_name


def lines(job: Job, directory: str, closing: Closing) -> tuple[str, str]:
    size, took = job.launch.size, format_seconds(closing.elapsed_sec)
    subject = job.program
    if size > 1 and (closing.status or closing.signal or not closing.whole):
        subject += f", rank {closing.failed_rank} of {size},"
    elif size > 1:
        subject += f" on {size} ranks"
    if closing.signal:
        outcome = f"died of {signal_name(closing.signal)} after {took}"
    elif closing.status:
        outcome = f"exited with status {closing.status} after {took}"
    else:
        outcome = f"finished in {took}"
    peak = format_bytes(closing.peak_bytes) if closing.peak_bytes >= 0 else "not observed"
    if size > 1 and closing.whole and closing.peak_bytes >= 0:
        peak += f" on rank {closing.peak_rank}"
    if job.working_directory:
        directory = directory.removeprefix(f"{job.working_directory}/")
    return (
        f"{subject} {outcome}; peak memory {peak}",
        f"see: hpcprof report {shlex.quote(directory)}",
    )
