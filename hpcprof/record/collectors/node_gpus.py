"""One recorder asks NVML on behalf of all of the job's recorders on its node.

NVML's queries take the driver's lock, which the job's CUDA calls need too. So the first recorder
to bind a socket that is named after the run loads NVML, and answers the others from a cache. When
it ends, the next one to ask takes its place.
"""

import contextlib
import json
import os
import socket
import threading
import time
import zlib
from pathlib import Path
from typing import Any

from hpcprof.system import proc
from hpcprof.system.nvml import Device, Nvml, Reading, permitted_device_files
from hpcprof.system.sockets import pid_of_own_user

FRESH_SEC = 0.5  # ranks tick at the same moments, so one answer serves them all
PATIENCE_SEC = 10.0  # NVML can take seconds to start
_MAX_MESSAGE_BYTES = 1 << 20


class _Answers:
    """NVML's answers, as JSON values. A recorder that asks again gets a new one."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._nvml: Nvml | None = None
        self._started: tuple[str | None, list[Device]] | None = None
        self._cache: dict[tuple[str, str], tuple[float, set[int], Any]] = {}

    def give(self, asker: int, question: str, uuid: str) -> Any:
        with self._lock:
            self._started = self._started or self._start()
            devices = [device.uuid for device in self._started[1]]
            if question == "devices" or self._nvml is None:
                return self._started if question == "devices" else None
            when, askers, answer = self._cache.get((question, uuid), (0.0, {asker}, None))
            if asker in askers or time.monotonic() > when + FRESH_SEC:
                if question == "processes":
                    answer = {device: self._nvml.processes(device) for device in devices}
                else:
                    answer = self._nvml.reading(uuid) if uuid in devices else None
                when, askers = time.monotonic(), set()
            self._cache[question, uuid] = when, askers | {asker}, answer
            return answer

    def _start(self) -> tuple[str | None, list[Device]]:
        try:
            nvml = Nvml()
        except ImportError:
            return "nvidia-ml-py is not installed", []
        if (refusal := nvml.start()) is not None:
            return refusal, []
        self._nvml = nvml
        return None, nvml.devices()


class NodeGpus:
    def __init__(self, directory: Path, rank: int) -> None:
        # Ranks that see other devices, or other pids, form a group of their own.
        group = repr((directory, os.geteuid(), proc.pid_space(), permitted_device_files()))
        self._address = f"\0hpcprof-gpus-{zlib.crc32(group.encode()):08x}"
        self._rank = rank
        self._own: _Answers | None = None

    def devices(self) -> tuple[str | None, list[Device]]:
        """Why NVML did not start, as `Nvml.start` gives it, and the devices."""
        refusal, devices = self._ask("devices")
        return refusal, [Device(*device) for device in devices]

    def processes(self) -> dict[str, dict[int, int | None] | None]:
        """By UUID and pid, the bytes held. None for a device that lists no processes."""
        listed = self._ask("processes") or {}
        return {uuid: None if pairs is None else dict(pairs) for uuid, pairs in listed.items()}

    def reading(self, uuid: str) -> Reading:
        return Reading(*self._ask("reading", uuid) or ())

    def _ask(self, question: str, uuid: str = "") -> Any:
        for _ in range(3):  # the one that answers may end, or another may be first to follow it
            if self._own is not None:
                break
            try:
                return self._ask_another(question, uuid)
            except (ConnectionError, ValueError):
                self._try_to_serve()
            except OSError:
                break
        self._own = self._own or _Answers()  # with no one to answer, this rank asks for itself
        return self._own.give(self._rank, question, uuid)

    def _ask_another(self, question: str, uuid: str) -> Any:
        with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as connection:
            connection.settimeout(PATIENCE_SEC)
            connection.connect(self._address)
            if pid_of_own_user(connection) is None:
                raise PermissionError
            connection.send(json.dumps([self._rank, question, uuid]).encode())
            return json.loads(connection.recv(_MAX_MESSAGE_BYTES))

    def _try_to_serve(self) -> None:
        listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        try:
            listener.bind(self._address)
        except OSError:
            listener.close()
            time.sleep(0.01)  # the one that was first is about to listen
            return
        listener.listen(1024)
        self._own = _Answers()
        threading.Thread(target=_serve, args=(listener, self._own), daemon=True).start()


def _serve(listener: socket.socket, answers: _Answers) -> None:
    # After any fault the socket closes, and another recorder takes over.
    with listener, contextlib.suppress(Exception):
        while True:
            with listener.accept()[0] as connection, contextlib.suppress(OSError, ValueError):
                if pid_of_own_user(connection) is not None:
                    connection.settimeout(1)  # the question follows the connection at once
                    answer = answers.give(*json.loads(connection.recv(_MAX_MESSAGE_BYTES)))
                    connection.send(json.dumps(answer).encode())
