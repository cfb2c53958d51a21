"""A home's standbys: starting, claiming, listing and ending them.

Each has a folder with these files:

    record     what it loads. It is written last, so a folder without it is passed over
    lock       held for as long as it lives
    socket     at which agents ask it to fork
    end        a FIFO, on which any byte makes the kernel end it, even in the middle of an import
    claims/    one file for each run that wants it, with the seconds for which it waits after that run's job
    loaded     its resident memory, once it has loaded the framework
    refusal    why the framework cannot be kept, if it has ended for that reason
"""

import fcntl
import json
import os
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct

from trainshed.core import wire
from trainshed.core.warm import Loading
from trainshed.runtimes import usage
from trainshed.system import machine, paths
from trainshed.system.files import atomic_file, remove_tree
from trainshed.system.locks import is_locked, locked, try_lock

LIBRARY = paths.JOB_RUNTIME / "trainshed_job" / "warm" / f"libtrainshed-{os.uname().machine}.so"

_PROGRAM = "__import__('trainshed_job.warm.standby').warm.standby.main()"  # which leaves no name in __main__
_MOST = 4
_MEMORY_FOR_EACH = 4 << 30  # of the machine's; a standby takes about a tenth of that
_REFUSAL_S = 600  # for so long, a framework that could not be kept is not tried again
_END_S = 5
_POLL_S = 0.005


class Record(Struct, frozen=True):
    """What a standby loads."""

    key: str
    framework: str
    environment: str
    boot: str  # of its machine, since several may share a home


class Claim(NamedTuple):
    """A run's wish that a standby waits."""

    run: str
    until: float | None  # None while its job runs


class Standby(NamedTuple):
    """A standby of this machine, which may have ended."""

    folder: Path
    record: Record

    @property
    def is_alive(self) -> bool:
        return is_locked(self.folder / "lock")

    @property
    def memory(self) -> int | None:
        """Its resident bytes. None while it loads."""
        with suppress(OSError, ValueError):
            return int((self.folder / "loaded").read_text())
        return None

    @property
    def refusal(self) -> str | None:
        """Why it has lately found that its framework cannot be kept."""
        file = self.folder / "refusal"
        with suppress(OSError):
            if time.time() < file.stat().st_mtime + _REFUSAL_S:
                return file.read_text()
        return None

    def claims(self) -> list[Claim]:
        claims = []
        for file in sorted(self.folder.glob("claims/*")):
            with suppress(OSError, ValueError):
                is_running = is_locked(file, against=fcntl.LOCK_EX)
                claims.append(Claim(file.name, None if is_running else file.stat().st_mtime + float(file.read_text())))
        return claims

    def claim(self, run: str, seconds: float) -> None:
        """Have it wait for as long as this process lives, and then for so many seconds."""
        with suppress(FileNotFoundError):  # it has just ended
            descriptor = os.open(self.folder / "claims" / run, os.O_RDWR | os.O_CREAT, 0o600)
            fcntl.flock(descriptor, fcntl.LOCK_SH)
            os.write(descriptor, _claim_text(seconds))

    def change_claim(self, run: str, seconds: float) -> None:
        """Change a run's seconds, which go on counting from its job's end."""
        with suppress(FileNotFoundError), (self.folder / "claims" / run).open("r+b", buffering=0) as file:
            before = os.fstat(file.fileno())
            file.write(_claim_text(seconds))
            os.utime(file.fileno(), ns=(before.st_atime_ns, before.st_mtime_ns))

    def connect(self) -> socket.socket:
        """A connection on which it answers once it has loaded. Raises OSError if it has ended."""
        connection = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        with _socket_address(self.folder) as address, ExitStack() as on_error:
            on_error.enter_context(connection)
            connection.connect(address)
            on_error.pop_all()
        return connection

    def end(self) -> None:
        """End it, and remove its folder. The jobs that it has forked go on."""
        with suppress(OSError), open(os.open(self.folder / "end", os.O_WRONLY | os.O_NONBLOCK), "wb") as fifo:
            fifo.write(b"\n")
        deadline = time.monotonic() + _END_S
        while self.is_alive and time.monotonic() < deadline:
            time.sleep(_POLL_S)
        with suppress(OSError):  # it may be removing the folder itself
            remove_tree(self.folder)


def in_folder(folder: Path) -> list[Standby]:
    """This boot's standbys, the oldest first."""
    standbys = []
    for file in sorted(folder.glob("*/record")):
        with suppress(OSError, ValueError):
            record = wire.decode(file.read_bytes(), Record)
            if record.boot == _boot():
                standbys.append(Standby(file.parent, record))
    return standbys


def living(home: Path) -> list[Standby]:
    return [standby for standby in in_folder(paths.standbys(home)) if standby.is_alive]


def start(loading: Loading, home: Path, run: str, seconds: float) -> None:
    """Start a standby with this run's claim, unless the same is being loaded or there is no room. Raises OSError."""
    folder = paths.standbys(home)
    with locked(folder.with_suffix(".lock")):
        _remove_the_ended(folder)
        others = living(home)
        same = next((each for each in others if each.record.key == loading.key and each.memory is None), None)
        if same:
            same.claim(run, seconds)
        elif _make_room(others):
            record = Record(loading.key, loading.first, loading.environment, _boot())
            standby = Standby(folder / str(time.time_ns()), record)
            (standby.folder / "claims").mkdir(mode=0o700, parents=True)
            standby.claim(run, seconds)
            _spawn(loading, standby.folder)
            with atomic_file(standby.folder / "record", durable=False) as file:
                file.write(wire.encode(record))


def claimed_by(run: str, home: Path) -> list[Standby]:
    return [standby for standby in living(home) if (standby.folder / "claims" / run).exists()]


def withdraw_claims(run: str, home: Path) -> None:
    """Take a run's claims back, and end the standbys that only it has wanted."""
    for standby in claimed_by(run, home):
        with suppress(OSError):  # it then ends when its time is up
            (standby.folder / "claims" / run).unlink()
            if all(claim.until and claim.until < time.time() for claim in standby.claims()):
                standby.end()


def _claim_text(seconds: float) -> bytes:
    """Always of one length, so that a single write replaces it."""
    return f"{seconds:020.3f}".encode()


def _remove_the_ended(folder: Path) -> None:
    """Remove the folders of those that have ended, but for recent refusals."""
    refusals = {standby.folder for standby in in_folder(folder) if standby.refusal}
    for each in set(folder.glob("*")) - refusals:
        if not is_locked(each / "lock"):
            with suppress(OSError):
                remove_tree(each)


def _make_room(standbys: list[Standby]) -> bool:
    """End those that would end soonest, until there is room for one more. A running job's claim is respected."""
    most = min(_MOST, max(1, machine.usable_memory() // _MEMORY_FOR_EACH))
    ends = {standby: [claim.until for claim in standby.claims()] for standby in standbys}
    idle = {standby: max(filter(None, times), default=0) for standby, times in ends.items() if None not in times}
    excess = max(0, len(standbys) + 1 - most)
    if excess > len(idle):
        return False
    for standby in sorted(idle, key=lambda standby: idle[standby])[:excess]:
        standby.end()
    return True


def _spawn(loading: Loading, folder: Path) -> None:
    """Start the process. Its socket listens from now on, so agents can wait there while it loads."""
    with ExitStack() as stack:

        def held(descriptor: int | None) -> list[int]:
            """The descriptor, which is closed here once the standby has its copy."""
            if descriptor is None:
                return []
            stack.callback(os.close, descriptor)
            return [descriptor]

        listener = stack.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET))
        with _socket_address(folder) as address:
            listener.bind(address)
        listener.listen(socket.SOMAXCONN)
        os.mkfifo(folder / "end", 0o600)
        (end,) = held(os.open(folder / "end", os.O_RDWR))
        (library,) = held(os.open(LIBRARY, os.O_RDONLY))  # the loader would split a path that has a space
        reader, writer = os.pipe()  # Python sets its streams up by their kind, and a rank's are a pipe
        held(writer)
        descriptors = [end, library, *held(reader), *held(try_lock(folder / "lock"))]
        descriptors += held(usage.hold(Path(loading.environment)))
        preloads = loading.variables.get("LD_PRELOAD")
        order = {name: getattr(loading, name) for name in ("environment", "working_folder", "first", "later", "own")}
        order |= {"listener": listener.fileno(), "held": descriptors, "streams": reader, "preloads": preloads}
        order["folder"] = str(folder.absolute())
        process = subprocess.Popen(
            [*loading.command, "-c", _PROGRAM, json.dumps(order)],
            env=loading.variables | {"LD_PRELOAD": f"/proc/self/fd/{library}:{preloads or ''}"},
            cwd=folder,
            stdin=subprocess.DEVNULL,
            stdout=writer,
            stderr=writer,
            pass_fds=[listener.fileno(), *descriptors],
            start_new_session=True,
        )
        fcntl.fcntl(end, fcntl.F_SETOWN, process.pid)  # it gets SIGIO, which ends a process
        fcntl.fcntl(end, fcntl.F_SETFL, os.O_ASYNC)


@contextmanager
def _socket_address(folder: Path) -> Iterator[str]:
    """A path to a folder's socket that is short enough for an address, wherever the home is."""
    descriptor = os.open(folder, os.O_PATH)
    try:
        yield f"/proc/self/fd/{descriptor}/socket"
    finally:
        os.close(descriptor)


def _boot() -> str:
    with suppress(OSError):
        return Path("/proc/sys/kernel/random/boot_id").read_text()
    return ""
