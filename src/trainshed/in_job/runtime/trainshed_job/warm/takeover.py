"""Making a standby's fork the process that the agent would have started."""

from __future__ import annotations

import os
import socket
import sys
import threading
import time
from contextlib import suppress
from typing import Any

from trainshed_job import startup
from trainshed_job.warm import library, loading, messages, randomness

_AGENT = 1  # its process id in the host's namespace
_POLL_S = 0.0005


def enter(request: dict[str, Any], connection: socket.socket, descriptors: list[int]) -> int | None:
    """Move into the host's sandbox, as a child of its agent. Returns the descriptor that is set aside for PMI."""
    output, folder, *namespaces = descriptors
    try:
        own = [os.stat(f"/proc/self/ns/{kind}") for kind in request["namespaces"]]
        for descriptor, present in zip(namespaces, own):
            if not os.path.samestat(os.fstat(descriptor), present):
                library.join_namespace(descriptor)
        os.fchdir(folder)
        os.dup2(output, 1)
        os.dup2(output, 2)
        for descriptor in descriptors:
            os.close(descriptor)
        _become_agents_child()
        os.setsid()
        _announce(request["filter"], connection)
        if os.geteuid():  # it has gained them with a user namespace, and would lose them by running a program
            library.drop_capabilities()
    except OSError as error:
        messages.give_up(connection, f"a loaded process cannot enter the job's sandbox here ({error.strerror})")
    return os.open(os.devnull, os.O_RDONLY) if request["uses_pmi"] else None


def become(
    request: dict[str, Any],
    changes_at_start: dict[str, str | None],
    connection: socket.socket,
    pmi: int | None,
) -> list[str]:
    """Take the job's variables, command and import path, and forget the standby's own. Returns its import path."""
    variables = request["variables"] if pmi is None else {**request["variables"], "PMI_FD": str(pmi)}
    command = [sys.executable, *request["options"], *request["argv"]]
    try:
        library.show_as(command, variables)
    except OSError as error:
        messages.give_up(connection, f"a loaded process cannot take the job's command line here ({error.strerror})")
    if hasattr(sys, "orig_argv"):
        sys.orig_argv[:] = command
    os.environ.__class__ = os._Environ  # so that CUDA_VISIBLE_DEVICES is not taken for a choice among earlier GPUs
    os.environ.clear()
    os.environ.update(variables)
    loading.apply(changes_at_start)
    startup.hook_process()
    _renew_identity()
    randomness.reseed()
    standbys_path = list(sys.path)
    given = dict.fromkeys(os.path.abspath(entry) for entry in variables["PYTHONPATH"].split(os.pathsep))
    sys.path[:] = [*given, *(entry for entry in standbys_path if entry not in given)]
    if not getattr(sys.flags, "safe_path", False):
        sys.path.insert(0, os.path.dirname(os.path.realpath(request["argv"][0])))
    return standbys_path


def _become_agents_child() -> None:
    """Go on in an orphan, which the agent adopts. Only the children of this process are in the host's PID namespace."""
    child = os.fork()
    if child:
        os.waitpid(child, 0)
        os._exit(0)
    if os.fork():
        os._exit(0)
    while os.getppid() != _AGENT:
        time.sleep(_POLL_S)


def _announce(calls_filter: list[Any] | None, connection: socket.socket) -> None:
    """Tell the agent this process's id, and hand it the system calls that it answers for its other children."""
    listeners = []
    if calls_filter:
        call, flags, program = calls_filter
        listeners.append(library.install_filter(call, flags, bytes.fromhex(program)))
    messages.send(connection, {"pid": os.getpid()}, listeners)
    for listener in listeners:
        os.close(listener)


def _renew_identity() -> None:
    """Renew what modules have noted of the process that imported them."""
    with suppress(AttributeError):
        threading.main_thread()._set_native_id()  # type: ignore[attr-defined]
    modules: dict[str, Any] = sys.modules
    if "platform" in modules:
        modules["platform"]._uname_cache = None  # with the host's name
    if "logging" in modules:
        is_in_seconds = isinstance(modules["logging"]._startTime, float)
        modules["logging"]._startTime = time.time() if is_in_seconds else time.time_ns()
    if "multiprocessing.process" in modules:
        modules["multiprocessing.process"].current_process().authkey = os.urandom(32)
    if "trainshed_job.probe.ledger" in modules:
        modules["trainshed_job.probe.ledger"].ledger.__init__()
