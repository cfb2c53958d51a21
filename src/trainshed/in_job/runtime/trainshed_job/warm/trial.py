"""A warm script's trial, which lasts until it imports its framework.

Until then the script may still do something that would have changed the import. So it may do nothing that could not
be done a second time. Before any such deed the fork gives up, and the agent drops its output and starts a cold one.
"""

from __future__ import annotations

import _posixsubprocess
import os
import socket
import stat
import sys
import warnings
from contextlib import suppress
from importlib.machinery import ModuleSpec, PathFinder
from types import FrameType, ModuleType
from typing import Any, NoReturn

from trainshed_job import supply
from trainshed_job.warm import audit, loading, messages, randomness

_WRITING = os.O_WRONLY | os.O_RDWR
_EVENTS_OF_DEEDS = {
    "runs a program": "subprocess.Popen os.system os.exec os.fork os.forkpty os.posix_spawn trainshed.spawn",
    "changes a file": "os.mkdir os.remove os.rename os.rmdir os.link os.symlink os.truncate os.chmod os.chown os.utime",
    "opens a database": "sqlite3.connect",
    "uses the network": "socket.bind socket.connect socket.sendto socket.sendmsg",
    "sends a signal": "os.kill os.killpg signal.pthread_kill",
    "starts a thread": "_thread.start_new_thread _thread.start_joinable_thread",
}
_DEEDS = {event: deed for deed, events in _EVENTS_OF_DEEDS.items() for event in events.split()}

_usual_fork_exec = _posixsubprocess.fork_exec


class Trial:
    """Hides the framework's modules, and is the import hook that gives them back."""

    def __init__(
        self,
        loaded: loading.Loaded,
        framework: str,
        own_packages: list[str],
        standbys_path: list[str],
        connection: socket.socket,
        pmi: int | None,
    ) -> None:
        self._loaded = loaded
        self._framework = framework
        self._standbys_path = standbys_path
        self._connection = connection
        self._pmi = pmi
        self._modules = {name: sys.modules.get(name) for name in loaded.sought if name not in own_packages}
        self._hidden = {name: module for name, module in sys.modules.items() if name.split(".", 1)[0] in own_packages}
        self._finders = list(sys.meta_path)
        self._surroundings = _surroundings()
        self._random_states = randomness.global_states()
        self._packages = list(map(loading.stamp, standbys_path))
        self._variables = {os.fsencode(name): os.fsencode(value) for name, value in os.environ.items()}
        self._changed_variables: dict[bytes, bytes | None] = {}

    def begin(self) -> None:
        self._check_import_path()
        for name in self._hidden:
            del sys.modules[name]
        sys.meta_path.insert(0, self)
        _posixsubprocess.fork_exec = _audited_fork_exec
        audit.listen(self._on_event)

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        """Find a hidden package. That ends nothing, since libraries also ask only whether one is there."""
        if name not in self._hidden:
            return None
        module = self._hidden[name]
        spec = ModuleSpec(name, self, origin=getattr(module, "__file__", None))  # type: ignore[arg-type]
        spec.submodule_search_locations = list(getattr(module, "__path__", []))
        return spec

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        """End the trial. If the script has passed it, wait until the job starts, and do what the import did."""
        audit.listen(None)
        _posixsubprocess.fork_exec = _usual_fork_exec
        sys.meta_path.remove(self)
        self._check_variables()
        self._check_import_path()
        self._check_import_system()
        if _surroundings() != self._surroundings:
            self._give_up("changes its folder or its cores")
        if self._loaded.draws and randomness.global_states() != self._random_states:
            self._give_up("seeds or draws random numbers")
        self._wait_for_start()
        sys.modules.update(self._hidden)
        loading.apply(self._loaded.changes)
        for folder in self._loaded.folders:
            with suppress(OSError):
                os.makedirs(folder, exist_ok=True)
        os.write(2, self._loaded.output)
        for warning in self._loaded.warnings:
            warnings.warn_explicit(*warning)

    def _on_event(self, event: str, args: tuple[Any, ...]) -> None:
        if event in ("os.putenv", "os.unsetenv"):
            self._changed_variables[os.fsencode(args[0])] = os.fsencode(args[1]) if args[1:] else None
            return
        if event == "sys.excepthook":  # the script has failed, and the agent learns that from the closed connection
            os._exit(1)
        deed = _deed(event, args)
        if deed and not _is_importing_a_library():  # which does the same in every process
            self._give_up(deed)

    def _check_variables(self) -> None:
        for name, value in self._changed_variables.items():
            if value != self._variables.get(name) and self._loaded.depends_on(os.fsdecode(name)):
                self._give_up(f"sets {os.fsdecode(name)}")

    def _check_import_path(self) -> None:
        """Give up if one of the job's own folders holds a module that the framework's import would have taken."""
        last = self._standbys_path[-1]
        end = sys.path.index(last) if last in sys.path else len(sys.path)
        for position, folder in enumerate(sys.path):
            if folder in self._standbys_path:
                continue
            for entry in _entries(folder):
                name = entry.name.partition(".")[0]
                if name not in self._loaded.sought:
                    continue
                was_missing = name in self._modules and self._modules[name] is None
                if (was_missing and entry.is_dir()) or (_is_module(entry) and (was_missing or position < end)):
                    reason = f"{entry.path} shadows a module that is loaded with {self._framework}"
                    messages.give_up(self._connection, reason)

    def _check_import_system(self) -> None:
        """Give up if the script has changed what an import would find, or is waiting to patch what it finds."""
        if list(map(loading.stamp, self._standbys_path)) != self._packages:
            self._give_up("changes the installed packages")
        for name, module in self._modules.items():
            if module is None:  # the framework has only looked for it, and must have found what the script has
                is_same = name not in sys.modules or _is_from(name, self._standbys_path)
            else:
                is_same = sys.modules.get(name) is module
            if not is_same:
                self._give_up(f"replaces the module {name}")
        ahead = sys.meta_path[: sys.meta_path.index(PathFinder)] if PathFinder in sys.meta_path else sys.meta_path
        if any(finder not in self._finders for finder in ahead):
            self._give_up("adds an import hook")

    def _wait_for_start(self) -> None:
        try:
            messages.send(self._connection, {"ready": True})
            _, descriptors = messages.receive(self._connection)
        except OSError:  # the agent has not waited so long
            os._exit(1)
        self._connection.close()
        if self._pmi is not None:
            os.dup2(descriptors[0], self._pmi)
            os.close(descriptors[0])

    def _give_up(self, deed: str) -> NoReturn:
        audit.listen(None)
        messages.give_up(self._connection, f"the script {deed} before it imports {self._framework}")


def _audited_fork_exec(*args: Any) -> int:
    """Stands in for the call by which multiprocessing and joblib start a Python, of which no audit event tells."""
    sys.audit("trainshed.spawn")
    return _usual_fork_exec(*args)


def _deed(event: str, args: tuple[Any, ...]) -> str | None:
    """What an audit event does that must not be done twice, in words."""
    if event != "open" and event not in _DEEDS:
        return None
    path = audit.path_in(args)
    if "__pycache__" in path or (event == "os.mkdir" and os.path.isdir(path)):
        return None
    if event != "open":
        return _DEEDS[event]
    if path in ("", os.devnull):
        return None
    if args[2] & _WRITING:  # its arguments are the path, the mode and the flags
        return "writes a file"
    with suppress(OSError):
        return "reads a pipe" if stat.S_ISFIFO(os.stat(path).st_mode) else None
    return None


def _is_importing_a_library() -> bool:
    frame: FrameType | None = sys._getframe()
    while frame and (frame.f_code.co_name != "<module>" or supply.is_users(frame)):
        frame = frame.f_back
    return frame is not None


def _is_from(name: str, folders: list[str]) -> bool:
    """Whether the module that has been imported under this name is the one that these folders hold."""
    spec = getattr(sys.modules[name], "__spec__", None)
    found = PathFinder.find_spec(name, folders)
    return bool(spec and found and found.origin == spec.origin)


def _surroundings() -> tuple[object, ...]:
    """What else an import may take note of."""
    return os.getcwd(), os.sched_getaffinity(0)


def _entries(folder: str) -> list[os.DirEntry[str]]:
    with suppress(OSError, TypeError):
        return list(os.scandir(folder or "."))
    return []


def _is_module(entry: os.DirEntry[str]) -> bool:
    """Whether an import would take this entry before a module of its name that comes later on the path."""
    if entry.is_dir():
        return os.path.exists(f"{entry.path}/__init__.py")
    return entry.name.endswith((".py", ".pyc", ".so", "matplotlibrc"))
