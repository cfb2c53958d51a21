"""Ending every process that a host started, daemons included."""

import os
import signal
import sys
import time
from contextlib import suppress

MARK = "TRAINSHED_HOST_ID"  # inherited by all of a host's processes; the only trace where orphans are not adopted

_PATIENCE_S = 30  # a process that is stuck in the kernel cannot be ended by anyone


def sweep(host_id: str, *, private: bool) -> None:
    """Kill and reap all descendants. `private` says that the caller is the first process of its PID namespace."""
    deadline = time.monotonic() + _PATIENCE_S
    while time.monotonic() < deadline:
        if not _reap() and sys.platform == "linux":
            return  # orphans come to us, so no child means no descendant
        if private and os.getpid() == 1:
            with suppress(ProcessLookupError):
                os.kill(-1, signal.SIGKILL)
        elif not _kill_descendants(host_id):
            _reap()
            return
        time.sleep(0.002)


def _reap() -> bool:
    """Collect the children that have ended. Returns whether any is left."""
    try:
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    except ChildProcessError:
        return False
    return True


def _kill_descendants(host_id: str) -> bool:
    import psutil

    found = set(psutil.Process().children(recursive=True))
    if sys.platform != "linux":
        marked = (p for p in psutil.process_iter(["environ"]) if (p.info["environ"] or {}).get(MARK) == host_id)
        found.update(marked)
    for process in found:
        with suppress(psutil.Error):
            process.kill()
    return bool(found)
