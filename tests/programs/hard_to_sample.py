"""What a sampler might disturb, or be disturbed by. It prints what it sees."""

import asyncio
import ctypes
import os
import signal
import sys
import threading
import time
import traceback

from naps import naps

import hpcprof


def holds_the_gil():
    usleep, worst = ctypes.PyDLL(None).usleep, 0
    for seconds in naps(0.4):
        worst = min(worst, usleep(round(seconds * 1e6)))  # -1 if a signal interrupts it
    print("usleep:", worst)


def own_profiler():
    ticks = []
    print("SIGPROF:", signal.signal(signal.SIGPROF, lambda *_: ticks.append(1)))
    signal.setitimer(signal.ITIMER_PROF, 0.005, 0.005)
    while len(ticks) < 10:
        pass
    signal.setitimer(signal.ITIMER_PROF, 0)
    signal.signal(signal.SIGPROF, signal.SIG_DFL)


def blocked_signal():
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR2])
    os.kill(os.getpid(), signal.SIGUSR2)  # fatal, were another thread to take it
    print("took:", signal.sigwait([signal.SIGUSR2]))


def ping(depth):
    if depth:
        pong(depth - 1)
    else:
        for seconds in naps(0.2):
            time.sleep(seconds)


def pong(depth):
    return ping(depth)


def größe():
    for seconds in naps(0.2):
        time.sleep(seconds)


async def coroutine():
    for seconds in naps(0.2):
        time.sleep(seconds)


@hpcprof.region("sync", wait=True)
def waits():
    for seconds in naps(0.3):
        time.sleep(seconds)


def short_lived_code():
    """More places than the tree holds, each freed while the sampler may be looking at it."""
    for number in range(100):
        calls = "".join(f"def f{i}(): f{i + 1}()\n" for i in range(40))
        code = compile(f"{calls}def f40(): time.sleep(nap)\nf0()", f"made{number}.py", "exec")
        for seconds in naps(0.008, looks=1):
            exec(code, {"time": time, "nap": seconds})


def forks():
    if not (child := os.fork()):
        time.sleep(0.1)
        sys.exit(7)
    print("child:", os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))


sys.setrecursionlimit(10_000)
holds_the_gil()
own_profiler()
blocked_signal()
ping(2000)
größe()
asyncio.run(coroutine())
waits()
sys.stdout.flush()
forks()
short_lived_code()
print("threads:", threading.active_count(), "frames:", len(traceback.extract_stack()), flush=True)
os.execvp("sh", ["sh", "-c", "sleep 0.1; echo after exec"])
