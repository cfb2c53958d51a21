"""The launcher's side of PMI 1, the protocol by which MPICH's ranks find each other, for ranks on one host.

A job's agent does the same for the job's own ranks, in another process and with code that a job cannot import.
"""

from __future__ import annotations

import contextlib
import os
import socket
import threading
from pathlib import Path

_FNV_BASIS = 2166136261
_FNV_PRIME = 16777619
_FIXED_ANSWERS = {
    "init": "cmd=response_to_init pmi_version=1 pmi_subversion=1 rc=0",
    "get_maxes": "cmd=maxes kvsname_max=256 keylen_max=64 vallen_max=1024",
    "get_appnum": "cmd=appnum appnum=0",
    "get_universe_size": "cmd=universe_size size=-1",
    "finalize": "cmd=finalize_ack",
}


class PmiServer:
    """Serves each rank on a thread of its own, through a socket that the rank inherits."""

    def __init__(self, size: int) -> None:
        self.aborted: list[int] = []  # the ranks that have called MPI_Abort, which asks the launcher to end all
        self.began: set[int] = set()  # the ranks that have begun to start MPI, which waits for all the others
        self._name = os.urandom(8).hex()
        self._values = {"PMI_process_mapping": f"(vector,(0,1,{size}))"}
        self._barrier = threading.Barrier(size)

    def connect(self, rank: int) -> socket.socket:
        """Start to serve a rank, and return the socket that it is to inherit."""
        ours, theirs = socket.socketpair()
        threading.Thread(target=self._serve, args=(rank, ours), name="pmi", daemon=True).start()
        return theirs

    def close(self) -> None:
        """End the threads, and remove MPICH's files in /dev/shm, which only MPI_Finalize would."""
        self._barrier.abort()
        name_hash = _FNV_BASIS
        for byte in self._name.encode():  # FNV-1a, as in MPICH
            name_hash = (name_hash ^ byte) * _FNV_PRIME % 2**32
        for kind in ("shm", "vci"):
            Path(f"/dev/shm/mpich_{kind}_{name_hash:x}_0").unlink(missing_ok=True)

    def _serve(self, rank: int, channel: socket.socket) -> None:
        """Answer a rank's requests until it ends. Both are lines of KEY=VALUE words."""
        with channel, channel.makefile(encoding="latin-1") as lines:  # noqa: SIM117
            with contextlib.suppress(ConnectionError, threading.BrokenBarrierError):
                for line in lines:
                    words = [word.partition("=") for word in line.split()]
                    answer = self._answer(rank, {key: value for key, _, value in words})
                    if answer:
                        channel.sendall(f"{answer}\n".encode("latin-1"))

    def _answer(self, rank: int, request: dict[str, str]) -> str | None:
        command = request.get("cmd", "")
        if command == "init":
            self.began.add(rank)
        if command == "get_my_kvsname":
            return f"cmd=my_kvsname kvsname={self._name}"
        if command == "put":
            self._values[request["key"]] = request.get("value", "")
            return "cmd=put_result rc=0"
        if command == "get":
            value = self._values.get(request["key"])
            return "cmd=get_result rc=1 msg=not_found" if value is None else f"cmd=get_result rc=0 value={value}"
        if command == "barrier_in":
            self._barrier.wait()
            return "cmd=barrier_out"
        if command == "abort":
            self.aborted.append(rank)
            return None
        if command or "endcmd" in request:  # a request to spawn has many lines, and one answer
            return _FIXED_ANSWERS.get(command, f"cmd={command or 'spawn'}_result rc=1 msg=not_supported_by_trainshed")
        return None
