"""The launcher's side of PMI 1, the protocol by which MPICH's ranks find each other.

Each rank inherits a socket. It puts its addresses, waits at a barrier, and gets the others'. Values and barriers
pass through the supervisor, so MPI needs no ssh, no daemon and no port of ours, and ranks are ordinary children.
"""

import socket
from collections.abc import Callable
from contextlib import suppress

from trainshed.vocabulary.events import Arrived

_FIXED_ANSWERS = {
    "init": "cmd=response_to_init pmi_version=1 pmi_subversion=1 rc=0",
    "get_maxes": "cmd=maxes kvsname_max=256 keylen_max=64 vallen_max=1024",
    "get_appnum": "cmd=appnum appnum=0",
    "get_my_kvsname": "cmd=my_kvsname kvsname=trainshed",
    "get_universe_size": "cmd=universe_size size=-1",
    "finalize": "cmd=finalize_ack",
}


class PmiServer:
    """Serves the ranks of one host."""

    def __init__(self, hosts: int, per_host: int, tell_supervisor: Callable[[Arrived], None]) -> None:
        self.values = {"PMI_process_mapping": f"(vector,(0,{hosts},{per_host}))"}
        self.tell_supervisor = tell_supervisor
        self._connections: list[PmiConnection] = []

    def connect(self, rank: int) -> tuple["PmiConnection", socket.socket]:
        """Our end for a rank, and the end that it is to inherit."""
        ours, theirs = socket.socketpair()
        self._connections.append(PmiConnection(self, rank, ours))
        return self._connections[-1], theirs

    def release(self, values: dict[str, str]) -> None:
        self.values |= values
        for connection in self._connections:
            connection.answer("cmd=barrier_out")


class PmiConnection:
    def __init__(self, server: PmiServer, rank: int, channel: socket.socket) -> None:
        self.descriptor = channel.fileno()
        self._server = server
        self._rank = rank
        self._channel = channel
        self._unfinished = b""
        self._unshared: dict[str, str] = {}

    def pump(self) -> int:
        """Read once, and answer. Returns 0 at the end."""
        data = b""
        with suppress(ConnectionError):
            data = self._channel.recv(1 << 16)
        *lines, self._unfinished = (self._unfinished + data).split(b"\n")
        for line in lines:
            self._handle(dict(word.partition("=")[::2] for word in line.decode("latin-1").split()))
        return len(data)

    def answer(self, line: str) -> None:
        with suppress(ConnectionError):
            self._channel.sendall(f"{line}\n".encode("latin-1"))

    def _handle(self, request: dict[str, str]) -> None:
        command, key = request.get("cmd"), request.get("key", "")
        if command in _FIXED_ANSWERS:
            self.answer(_FIXED_ANSWERS[command])
        elif command == "put":
            self._server.values[key] = self._unshared[key] = request.get("value", "")
            self.answer("cmd=put_result rc=0")
        elif command == "get":
            value = self._server.values.get(key)
            self.answer("cmd=get_result rc=1 msg=not_found" if value is None else f"cmd=get_result rc=0 value={value}")
        elif command == "barrier_in":
            self._server.tell_supervisor(Arrived(self._rank, self._unshared))
            self._unshared = {}
        elif command != "abort" and (command or "endcmd" in request):  # an aborting rank exits by itself
            self.answer(f"cmd={command or 'spawn'}_result rc=1 msg=not_supported_by_trainshed")
