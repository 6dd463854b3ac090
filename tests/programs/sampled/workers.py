"""Python at work in a thread, a forked worker and a spawned one, and asleep in the main thread."""

import hashlib
import multiprocessing
import os
import threading
import time

BLOCK = bytes(1 << 22)


def digest(seconds):
    until = time.thread_time() + seconds
    while time.thread_time() < until:
        hashlib.sha512(BLOCK)


def in_thread():
    digest(0.15)


def in_forked():
    digest(0.15)


def in_spawned():
    digest(0.15)


def in_main():
    digest(0.3)
    time.sleep(0.3)


if __name__ == "__main__":
    while not os.path.exists(os.environ["GO"]):
        time.sleep(0.01)
    in_main()
    for worker in (
        multiprocessing.get_context("fork").Process(target=in_forked),
        multiprocessing.get_context("spawn").Process(target=in_spawned),
        threading.Thread(target=in_thread),
    ):
        worker.start()
        worker.join()
