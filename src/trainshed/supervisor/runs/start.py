"""Starting a run: its folder is staged, it is recorded, and its process is launched."""

import gc
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import Struct

from trainshed.core.errors import InputError, JobNotFoundError
from trainshed.core.sagemaker import Kind
from trainshed.store.database import Store, open_store
from trainshed.store.records import RunRecord
from trainshed.store.runs import NewRun
from trainshed.supervisor.runs.kinds import manager_of
from trainshed.system import paths, processes
from trainshed.system.files import remove_tree
from trainshed.system.locks import locked, try_lock
from trainshed.system.paths import SERVER_VARIABLE, RunPaths
from trainshed.system.scratch import sweep

if TYPE_CHECKING:
    from trainshed.system.fork_server import ForkServer

_RESERVE_BYTES = 256 * 1024  # enough for SQLite to record a verdict
_ABANDONED_AFTER_S = 60
_LOCK_PATIENCE_S = 2  # readers hold the lock for moments, and so does a run's process after its verdict
_LOCK_POLL_S = 0.01
_UNREAPED: list[subprocess.Popen[bytes]] = []  # the children of `relaunch`, each of which soon forks and ends

_fork_server: "ForkServer | None" = None


class Staged(Struct, frozen=True):
    """A run's folder under a provisional name, with the lock that its process will inherit."""

    paths: RunPaths
    lock: int


@contextmanager
def staging(home: Path) -> Iterator[Staged]:
    """A new folder for a run. Unless the run is recorded meanwhile, the folder is removed afterwards."""
    area = home / "staging"
    sweep(area, lambda left: RunPaths(left).lock, _ABANDONED_AFTER_S)  # after submitters that were killed
    paths = RunPaths(area / os.urandom(8).hex())
    try:
        with locked(paths.lock) as lock:
            write_reserve(paths)
            yield Staged(paths, lock)
    finally:
        remove_tree(paths.folder)


def write_reserve(paths: RunPaths) -> None:
    """Take the room that the verdict will need, should the disk fill up."""
    paths.reserve.write_bytes(os.urandom(_RESERVE_BYTES))  # zeros would take no room on some file systems


def record(new: NewRun, staged: Staged, store: Store, home: Path) -> int:
    """Add the run's row, name its folder, and return its id. The caller's transaction has seen the name free."""
    with store.transaction():
        run = store.runs.add(new)
        folder = RunPaths.of(home, new.name, new.kind).folder
        folder.parent.mkdir(exist_ok=True)
        staged.paths.folder.rename(folder)
    return run


@contextmanager
def resuming(run: RunRecord, home: Path, refusal: InputError) -> Iterator[None]:
    """Hold the lock of a run that has ended while the block reopens it, and then launch its process.

    Raises `refusal` if somebody keeps the lock.
    """
    with open_store(home) as store:
        lock = take_lock(run, store, home)
    if lock is None:
        raise refusal
    try:
        yield
        launch(run.kind, run.name, lock, home)
    finally:
        os.close(lock)


def take_lock(run: RunRecord, store: Store, home: Path) -> int | None:
    """Lock a run that has ended, to start it again. None if somebody keeps the lock.

    Raises `JobNotFoundError` if `rm` has come first.
    """
    deadline = time.monotonic() + _LOCK_PATIENCE_S
    while True:
        with store.transaction():  # `rm` deletes the lock's file and the row in one
            if not store.runs.with_id(run.id):
                raise JobNotFoundError(f'No job is named "{run.name}".')
            lock = try_lock(RunPaths.of(home, run.name, run.kind).lock)
        if lock is not None or time.monotonic() > deadline:
            return lock
        time.sleep(_LOCK_POLL_S)


def launch_often() -> None:
    """Declare that this process will have threads, or an open store, while it launches many runs."""
    global _fork_server  # noqa: PLW0603
    processes.forbid_forking()
    if sys.platform == "linux":
        from trainshed.system.fork_server import ForkServer  # a single job does without

        _fork_server = ForkServer("trainshed.supervisor.runs.preloaded", label=str(paths.home()))


def launch(kind: Kind, name: str, lock: int, home: Path) -> None:
    """Start the process of a recorded run, and pass it the run's lock. No store may be open, since this may fork."""
    args = [str(home), kind, name, str(lock)]
    with _streams(kind, name, home) as stdio:
        if _fork_server:
            _fork_server.run(__name__, args, stdio, keep=[lock])
        else:
            wait = processes.launch(__name__, args, stdio, keep=[lock])
            wait()


def relaunch(kind: Kind, name: str, lock: int, home: Path, variables: dict[str, str], folder: str, umask: int) -> None:
    """As `launch`, as if from another shell. It never forks, and does not wait for the new Python to load."""
    _UNREAPED[:] = [process for process in _UNREAPED if process.poll() is None]
    shell = {"env": variables, "cwd": folder if os.path.isdir(folder) else "/", "umask": umask}
    with _streams(kind, name, home) as stdio:
        _UNREAPED.append(processes.spawn(__name__, [str(home), kind, name, str(lock)], stdio, [lock], **shell))


@contextmanager
def _streams(kind: Kind, name: str, home: Path) -> Iterator[tuple[int, int, int]]:
    """The stdin, stdout and stderr of a run's process."""
    with open(os.devnull, "r+b") as nothing, RunPaths.of(home, name, kind).crash_log.open("ab") as errors:
        yield nothing.fileno(), nothing.fileno(), errors.fileno()


def main(args: list[str]) -> None:
    """The submitter's child. It forks the run's process and ends, so that the submitter owns no part of the run."""
    home, kind, name, lock = args
    processes.reset_signals()
    if SERVER_VARIABLE in os.environ:
        from trainshed.system import server_port  # only the API's runs need sockets

        server_port.hold(os.environ)
    processes.fork(lambda: _manage(Path(home), Kind(kind), name, int(lock)))


def _manage(home: Path, kind: Kind, name: str, lock: int) -> None:
    gc.disable()  # imports make many objects and no garbage
    manager = import_module(manager_of(kind).module)
    gc.freeze()
    gc.enable()
    with open_store(home) as store:
        run = store.runs.find(kind, name)
        assert run  # its lock keeps `rm` away
        manager.manage(store, run, home, lock)
