"""`hpcprof run` once its input is checked: the recorder as the program's parent.

This thread only waits for signals and for the program. Whatever can stall or fail is on another.
"""

import signal
import threading
from typing import NoReturn

from hpcprof.record.job.description import Job
from hpcprof.record.launch import closing, file_probe
from hpcprof.record.launch import program as programs
from hpcprof.record.launch.child import Child, end_as
from hpcprof.record.launch.signals import FORWARDED, Forwarder
from hpcprof.record.notices import say
from hpcprof.record.outcome import STOPPING, Closing, Outcome
from hpcprof.record.recorder import loop as recording
from hpcprof.store import facts
from hpcprof.wire import protocol

LAST_BATCH_SEC = 5.0


def supervise(job: Job, program: programs.Program) -> NoReturn:
    signal_mask = signal.pthread_sigmask(signal.SIG_BLOCK, {*FORWARDED, signal.SIGCHLD})
    given = programs.launch_environment()  # first: the recorder may take the last descriptors
    recorder = _create_recorder(job, program)
    settings = recorder.settings() if recorder else job.settings(job.wanted_directory, 0)
    if recorder and job.launch.launcher not in facts.TORCH_LAUNCHERS:
        settings = settings._replace(may_start_ranks="pytorch" in settings.collectors)
    files, before_exec = file_probe.prepare(recorder, program)
    address = recorder.inbox.address if recorder else ""
    env = programs.environment(given, program, address, settings, files)
    env.pop(protocol.TRACE_VARIABLE, None)  # of a job that submitted this one
    if recorder and job.config.trace:
        env[protocol.TRACE_VARIABLE] = recorder.start_trace()
    if recorder and programs.takes_timer_signal(program, settings):
        recorder.sheet.fact(facts.NATIVE_SAMPLING, "timer signal")
    child = Child(program, env, signal_mask, before_exec)
    forwarder = Forwarder(child.pid)  # first: a signal that its witness misses would come twice
    child.release()
    thread = _start(recorder, child.pid) if recorder else None
    outcome = _wait(child, forwarder, recorder)
    try:
        if recorder and thread:
            _finish(recorder, thread, outcome)
            if job.launch.launcher == "hydra":
                from hpcprof.record.launch import hydra  # no other job pays for it

                hydra.spare_other_ranks(recorder, outcome)
    finally:
        end_as(outcome)


def _create_recorder(job: Job, program: programs.Program) -> recording.Recorder | None:
    try:
        recorder = recording.Recorder(job)
    except (OSError, RuntimeError) as error:
        if job.launch.rank == 0:
            say(f"warning: cannot record ({error}); the job goes on")
        return None
    _explain_missing_probe(recorder, program)
    return recorder


def _explain_missing_probe(recorder: recording.Recorder, program: programs.Program) -> None:
    job = recorder.job
    reason = programs.why_no_probe(program) if job.config.collectors["mpi"] else "switched off"
    if reason:
        recorder.sheet.fact(facts.MPI_NOT_OBSERVED, reason)
    if program.is_container_runtime and job.launch.rank == 0:
        say(
            "MPI calls and regions cannot be seen from outside a container; install hpcprof in "
            f"the image and put it last: {program.name} ... IMAGE hpcprof run PROGRAM"
        )


def _start(recorder: recording.Recorder, pid: int) -> threading.Thread | None:
    def record() -> None:
        try:
            from hpcprof.record.recorder.process_tree import ProcessTree  # not ahead of the program

            recorder.run(ProcessTree(pid), not_the_programs=0)
        except Exception as error:
            recorder.warnings.add(f"recording stopped ({type(error).__name__}: {error})")
        finally:
            recorder.last_batch_sent.set()

    thread = threading.Thread(target=record, daemon=True)
    try:
        thread.start()
    except RuntimeError as error:
        recorder.warnings.add(f"cannot record ({error})")
        return None
    return thread


def _wait(child: Child, forwarder: Forwarder, recorder: recording.Recorder | None) -> Outcome:
    # Under nohup, a hang-up stops nothing.
    stoppers = {number for number in STOPPING if signal.getsignal(number) != signal.SIG_IGN}
    outcome = None
    while outcome is None:
        number = signal.sigwait({*FORWARDED, signal.SIGCHLD})
        if number == signal.SIGCHLD:
            outcome = child.poll()
            # A signal to the whole group may have ended the program before we took our copy.
            stopping = signal.sigpending() & stoppers if outcome else set()
        else:
            if recorder and number in stoppers:
                recorder.note_stop(number)
            stopping = {signal.Signals(n) for n in forwarder.forward(number) & stoppers - {number}}
        if recorder and stopping:
            recorder.note_stop(min(stopping))
    if recorder:
        recorder.note_end(outcome)
    forwarder.close()
    return outcome


def _finish(recorder: recording.Recorder, thread: threading.Thread, outcome: Outcome) -> None:
    if recorder.last_batch_sent.wait(LAST_BATCH_SEC):
        thread.join(recording.CLOSE_SEC + 1)
    else:
        problem = f"writing to {recorder.directory} has stalled, so the run lacks its end"
        recorder.warnings.add(problem, touch_files=False)
    if recorder.delivery.abandon_writer() and outcome.status == 0:
        problem = "the writer did not finish in time; `hpcprof recover` closes the profile"
        recorder.warnings.add(problem, touch_files=False)
    job = recorder.job
    if job.launch.rank == 0 and recorder.claimed and not job.config.quiet:
        elapsed_sec = outcome.ended_at - recorder.start
        own = Closing(False, elapsed_sec, recorder.peak_bytes, outcome.status, outcome.signal)
        say(*closing.lines(job, str(recorder.directory), recorder.delivery.closing or own))
