"""The launcher's side of PMI 1, the protocol by which MPICH's ranks find each other.

Each rank inherits a socket. It puts its addresses, waits at a barrier, and gets the others'. Values and barriers
pass through the supervisor, so MPI needs no ssh, no daemon and no port of ours, and ranks are ordinary children.
"""

import socket
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from trainshed.core.events import Arrived, Began, Event
from trainshed.core.plan import HostPlan
from trainshed.runtimes.keys import digest

_FNV_BASIS = 2166136261
_FNV_PRIME = 16777619
_FIXED_ANSWERS = {
    "init": "cmd=response_to_init pmi_version=1 pmi_subversion=1 rc=0",
    "get_maxes": "cmd=maxes kvsname_max=256 keylen_max=64 vallen_max=1024",
    "get_appnum": "cmd=appnum appnum=0",
    "get_universe_size": "cmd=universe_size size=-1",
    "finalize": "cmd=finalize_ack",
}


def _world_name(plan: HostPlan) -> str:
    """A name that is the same on all of a job's hosts, and no other job's. MPICH names its shared memory after it."""
    return digest([plan.job, plan.addresses, plan.processes[0].env.get("MASTER_PORT")])


def remove_shared_memory(plan: HostPlan) -> None:
    """Remove the host's files in /dev/shm. MPICH 5 leaves that to MPI_Finalize, which a killed rank never reaches."""
    world_hash = _FNV_BASIS
    for byte in _world_name(plan).encode():  # FNV-1a, as in MPICH
        world_hash = (world_hash ^ byte) * _FNV_PRIME % 2**32
    host_index = list(plan.addresses).index(plan.host.name)
    for kind in ("shm", "vci"):
        Path(f"/dev/shm/mpich_{kind}_{world_hash:x}_{host_index}").unlink(missing_ok=True)


class PmiServer:
    """Serves the ranks of one host."""

    def __init__(self, plan: HostPlan, tell_supervisor: Callable[[Event], None]) -> None:
        self.answers = _FIXED_ANSWERS | {"get_my_kvsname": f"cmd=my_kvsname kvsname={_world_name(plan)}"}
        self.values = {"PMI_process_mapping": f"(vector,(0,{len(plan.addresses)},{len(plan.processes)}))"}
        self.tell_supervisor = tell_supervisor
        self._connections: list[PmiConnection] = []

    def connect(self, rank: int) -> tuple["PmiConnection", socket.socket]:
        """Our end for a rank, and the end that it is to inherit."""
        ours, theirs = socket.socketpair()
        connection = PmiConnection(self, rank, ours)
        self._connections.append(connection)
        return connection, theirs

    def release(self, values: dict[str, str]) -> None:
        """Let the ranks out of a barrier, with the values that all the job's ranks had put before it."""
        self.values |= values
        for connection in self._connections:
            connection.answer("cmd=barrier_out")


class PmiConnection:
    """Our end of one rank's socket. Requests and answers are lines of KEY=VALUE words."""

    def __init__(self, server: PmiServer, rank: int, channel: socket.socket) -> None:
        self.descriptor = channel.fileno()
        self.abort_code: int | None = None  # MPI_Abort only asks; ending the rank is the launcher's work
        self._server = server
        self._rank = rank
        self._channel = channel
        self._unfinished = b""  # the start of a line
        self._unshared: dict[str, str] = {}  # what the rank has put since the last barrier

    def pump(self) -> int | None:
        """Read what has come, if anything, and answer. Returns 0 at the end."""
        try:
            data = self._channel.recv(1 << 16, socket.MSG_DONTWAIT)
        except BlockingIOError:
            return None
        except ConnectionError:
            return 0
        *lines, self._unfinished = (self._unfinished + data).split(b"\n")
        for line in lines:
            self._handle(_parse(line))
        return len(data)

    def answer(self, line: str) -> None:
        with suppress(ConnectionError):
            self._channel.sendall(f"{line}\n".encode("latin-1"))

    def _handle(self, request: dict[str, str]) -> None:
        command = request.get("cmd")
        key = request.get("key", "")
        if command == "init":
            self._server.tell_supervisor(Began(self._rank))
        if command in self._server.answers:
            self.answer(self._server.answers[command])
        elif command == "put":
            self._server.values[key] = self._unshared[key] = request.get("value", "")
            self.answer("cmd=put_result rc=0")
        elif command == "get":
            value = self._server.values.get(key)
            self.answer("cmd=get_result rc=1 msg=not_found" if value is None else f"cmd=get_result rc=0 value={value}")
        elif command == "barrier_in":
            self._server.tell_supervisor(Arrived(self._rank, self._unshared))
            self._unshared = {}
        elif command == "abort":
            self.abort_code = _exit_status(request.get("exitcode", ""))
        elif command or "endcmd" in request:
            self.answer(f"cmd={command or 'spawn'}_result rc=1 msg=not_supported_by_trainshed")


def _parse(line: bytes) -> dict[str, str]:
    words = (word.partition("=") for word in line.decode("latin-1").split())
    return {key: value for key, _, value in words}


def _exit_status(code: str) -> int:
    """The status that stands for the code given to MPI_Abort. It is never 0, since an abort is a failure."""
    if not code.removeprefix("-").isdecimal():
        return 1
    return int(code) % 256 or 1
