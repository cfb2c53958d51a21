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

_FIXED_ANSWERS = {
    "init": "cmd=response_to_init pmi_version=1 pmi_subversion=1 rc=0",
    "get_maxes": "cmd=maxes kvsname_max=256 keylen_max=64 vallen_max=1024",
    "get_appnum": "cmd=appnum appnum=0",
    "get_universe_size": "cmd=universe_size size=-1",
    "finalize": "cmd=finalize_ack",
}


def _world_name(plan: HostPlan) -> str:
    """The same on all of a job's hosts, and unlike any other job's: MPICH names its shared memory after it."""
    return digest([plan.env["TRAINING_JOB_NAME"], plan.addresses, plan.processes[0].env.get("MASTER_PORT")])


def remove_shared_memory(plan: HostPlan) -> None:
    """MPICH 5 leaves these files to MPI_Finalize, which a rank that is killed never reaches."""
    number = 2166136261
    for byte in _world_name(plan).encode():  # FNV-1a
        number = (number ^ byte) * 16777619 % 2**32
    for kind in ("shm", "vci"):
        Path(f"/dev/shm/mpich_{kind}_{number:x}_{list(plan.addresses).index(plan.host.name)}").unlink(missing_ok=True)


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
        self._connections.append(PmiConnection(self, rank, ours))
        return self._connections[-1], theirs

    def release(self, values: dict[str, str]) -> None:
        self.values |= values
        for connection in self._connections:
            connection.answer("cmd=barrier_out")


class PmiConnection:
    def __init__(self, server: PmiServer, rank: int, channel: socket.socket) -> None:
        self.descriptor = channel.fileno()
        self.abort_code: int | None = None  # MPI_Abort only asks; ending the rank is the launcher's work
        self._server = server
        self._rank = rank
        self._channel = channel
        self._unfinished = b""
        self._unshared: dict[str, str] = {}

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
            self._handle(dict(word.partition("=")[::2] for word in line.decode("latin-1").split()))
        return len(data)

    def answer(self, line: str) -> None:
        with suppress(ConnectionError):
            self._channel.sendall(f"{line}\n".encode("latin-1"))

    def _handle(self, request: dict[str, str]) -> None:
        command, key = request.get("cmd"), request.get("key", "")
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
            code = request.get("exitcode", "")
            self.abort_code = (int(code) % 256 if code.removeprefix("-").isdecimal() else 0) or 1
        elif command or "endcmd" in request:
            self.answer(f"cmd={command or 'spawn'}_result rc=1 msg=not_supported_by_trainshed")
