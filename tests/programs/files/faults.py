"""faults.py NAME: three seconds of one fault in the use of files, or of something that is none."""

import os
import socket
import sys
import time

MIB = 1 << 20


def for_a_while():
    end = time.monotonic() + 3
    while time.monotonic() < end:
        yield


def many_opens():
    for _ in for_a_while():
        for _ in range(100):
            os.close(os.open("log", os.O_WRONLY | os.O_CREAT))


def tiny_writes():
    fd = os.open("out", os.O_WRONLY | os.O_CREAT)
    for _ in for_a_while():
        for i in range(100):
            os.pwrite(fd, b"12345678", 8 * i)


def same_file():
    fd, block = os.open("input", os.O_RDONLY), bytearray(4 * MIB)
    for _ in for_a_while():
        os.preadv(fd, [block], 0)


def one_writer():
    from mpi4py import MPI

    comm, block = MPI.COMM_WORLD, bytes(16 * MIB)
    fd = os.open("out", os.O_WRONLY | os.O_CREAT) if comm.rank == 0 else -1
    end = time.monotonic() + 3
    while comm.bcast(time.monotonic() < end):
        for _ in range(8 if comm.rank == 0 else 0):
            os.pwrite(fd, block, 0)


def sockets():
    ends, block = [end.detach() for end in socket.socketpair()], bytes(64 << 10)
    for _ in for_a_while():
        os.write(ends[0], block)
        os.read(ends[1], len(block))


globals()[sys.argv[1]]()
