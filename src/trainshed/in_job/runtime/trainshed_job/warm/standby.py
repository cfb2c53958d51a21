"""A standby's life: load a framework, and then fork for each agent that asks, until nobody claims it.

It runs in its own folder, whose files `trainshed.runtimes.warm.standbys` describes.
"""

from __future__ import annotations

import fcntl
import gc
import json
import os
import select
import shutil
import signal
import socket
import sys
import time
from contextlib import ExitStack, suppress
from typing import Any, NoReturn

from trainshed_job.warm import audit, library, loading, messages, script, takeover
from trainshed_job.warm.trial import Trial

_LOAD_S = 600
_POLL_S = 1
_REQUEST_S = 5
_PIPE_BYTES = 1 << 16
_LEAST_FREE_SHARE = 0.05  # of the machine's memory
_FIRST_TO_BE_KILLED = "1000"  # so under a container's limit, the standby goes before any job
_READ_AT_START = ("PYTHON", "LD_", "LANG", "LC_", "TZ", "MALLOC_", "GLIBC_")  # by Python, the loader or the C library


def main() -> None:
    """Be the standby. Only its forks return, when their scripts have ended."""
    order = json.loads(sys.argv[1])
    if not getattr(sys.flags, "safe_path", False):
        del sys.path[0]
    signal.alarm(_LOAD_S)  # which ends a process whose import hangs
    standby = Standby(order)
    signal.alarm(0)
    request, connection, descriptors = standby.serve()
    pmi = takeover.enter(request, connection, descriptors)
    path = takeover.become(request, standby.changes_at_start, connection, pmi)
    Trial(standby.loaded, order["first"], order["own"], path, connection, pmi).begin()
    script.run(request["argv"])


class Standby:
    """The process that has loaded the framework."""

    def __init__(self, order: dict[str, Any]) -> None:
        """Load what `order` names."""
        if not os.path.samefile(".", order["folder"]):
            os.chdir(order["folder"])
            _refuse("its Python changes the working folder as it starts")
        if not hasattr(sys, "addaudithook"):
            _refuse("that needs Python 3.8")
        if not library.is_preloaded():
            _refuse("that needs a Python that uses glibc")
        self._order = order
        self._listener = socket.socket(fileno=order["listener"])
        self.changes_at_start = loading.changes_since(_initial_variables())  # by Python and by Trainshed's hooks
        self._hashes = _hashes({**_initial_variables(), "LD_PRELOAD": order["preloads"]})  # without our library
        self._usual_oom_score = _swap_oom_score(_FIRST_TO_BE_KILLED)
        loading.apply({"LD_PRELOAD": order["preloads"]})
        audit.install()
        script.prepare_quick_exit()
        self.loaded = loading.Loaded(_refuse)
        try:
            self.loaded.load(order["first"], order["later"], order["working_folder"])
        except Exception as error:
            _refuse(f"its import fails with {type(error).__name__}")
        self.loaded.output = _printed_at_start(order["streams"]) + self.loaded.output
        self.loaded.stamp_files(order["environment"])
        script.spare_what_is_loaded()
        gc.collect()
        gc.freeze()  # so that no fork's collector visits these objects, and thereby copies their pages
        with open("/proc/self/statm") as pages:
            _write("loaded", str(int(pages.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")))

    def serve(self) -> tuple[dict[str, Any], socket.socket, list[int]]:
        """Answer agents. Returns only in a fork, with an agent's request, its connection and its descriptors."""
        while True:
            with suppress(ChildProcessError):
                while os.waitpid(-1, os.WNOHANG)[0]:
                    pass
            if select.select([self._listener], [], [], _POLL_S)[0]:
                with suppress(OSError):  # the agent has gone, or there is no room for a fork
                    taken = self._answer(self._listener.accept()[0])
                    if taken:
                        return taken
            elif not _is_claimed() or _is_memory_short():
                self._end()

    def _answer(self, connection: socket.socket) -> tuple[dict[str, Any], socket.socket, list[int]] | None:
        """Refuse a request, or fork. Returns it only in the fork."""
        with ExitStack() as unless_forked:  # no later fork may inherit what belongs to this job
            unless_forked.enter_context(connection)
            connection.settimeout(_REQUEST_S)
            request, descriptors = messages.receive(connection)
            connection.settimeout(None)
            for descriptor in descriptors:
                unless_forked.callback(os.close, descriptor)
            changed = self.loaded.changed_file()
            if changed:
                messages.send(connection, {"cold": f"{changed} has changed since {self._order['first']} was loaded"})
                self._end()
            refusal = self._refusal(request)
            if refusal:
                messages.send(connection, refusal)
            if refusal or os.fork():
                return None
            unless_forked.pop_all()
        _swap_oom_score(self._usual_oom_score)
        self._listener.close()
        for descriptor in self._order["held"]:
            os.close(descriptor)
        return request, connection, descriptors

    def _refusal(self, request: dict[str, Any]) -> dict[str, Any] | None:
        """The answer to a request for which this process would not do."""
        framework = self._order["first"]
        if request["first"] not in sys.modules:
            return {"cold": f"{request['first']} was not loaded"}
        hashes = _hashes({**request["variables"], "PYTHONPATH": request["shared_path"]})
        different = {name for name, _ in hashes.items() ^ self._hashes.items()}
        read = sorted(name for name in different if self.loaded.depends_on(name) or name.startswith(_READ_AT_START))
        for name in read:
            if name in request["own_names"]:
                return {"cold": f"{name} names a place of the job, and is read as {framework} loads", "unfit": True}
        if read:
            return {"cold": f"{framework} was loaded with another value of {', '.join(read)}"}
        # These are read long after the script has imported the framework, when it could no longer start again.
        for name in sorted(self.loaded.read_later.intersection(request["may_set"])):
            return {"cold": f"the script may set {name}, which {framework} reads as it loads", "unfit": True}
        return None

    def _end(self) -> NoReturn:
        shutil.rmtree(self._order["folder"], ignore_errors=True)
        os._exit(0)


def _initial_variables() -> dict[str, str]:
    """The variables with which this process was started."""
    with open("/proc/self/environ", "rb") as file:
        entries = [os.fsdecode(entry).partition("=") for entry in file.read().split(b"\0") if entry]
    return {name: value for name, _, value in entries}


def _hashes(variables: dict[str, str | None]) -> dict[str, int]:
    """What variables are compared by. Their values may be one job's secrets, which later jobs must not be handed."""
    return {name: hash(value) for name, value in variables.items() if value is not None}


def _swap_oom_score(score: str) -> str:
    """Set how readily the kernel kills this process when memory runs out, and return the setting before."""
    with open("/proc/self/oom_score_adj", "r+b", buffering=0) as file:
        before = file.read().decode()
        file.write(score.encode())
    return before


def _printed_at_start(pipe: int) -> bytes:
    """What Python and the .pth files have printed, to the pipe that the streams were before the import."""
    os.set_blocking(pipe, False)
    with suppress(BlockingIOError):
        return os.read(pipe, _PIPE_BYTES)
    return b""


def _is_claimed() -> bool:
    """Whether a claim's job runs, or has ended within the claim's seconds. Claims that have lapsed are removed."""
    is_claimed = False
    with suppress(FileNotFoundError):  # the home has been deleted
        for entry in list(os.scandir("claims")):
            with suppress(FileNotFoundError), open(entry.path) as claim:
                try:
                    fcntl.flock(claim, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    os.utime(entry.path)
                seconds = float(claim.read() or _POLL_S)  # it is empty while it is being made
                if time.time() <= os.stat(entry.path).st_mtime + seconds + _POLL_S:
                    is_claimed = True
                else:
                    os.unlink(entry.path)
    return is_claimed


def _is_memory_short() -> bool:
    with open("/proc/meminfo") as file:
        sizes = {name: int(size) for name, size, *_ in map(str.split, file)}
    return sizes["MemAvailable:"] < _LEAST_FREE_SHARE * sizes["MemTotal:"]


def _write(name: str, text: str) -> None:
    with open(f"{name}.partial", "w", errors="backslashreplace") as file:
        file.write(text)
    os.replace(f"{name}.partial", name)


def _refuse(reason: str) -> NoReturn:
    """End, and leave the reason for which this framework cannot be kept."""
    try:
        _write("refusal", reason)
    finally:
        os._exit(1)
