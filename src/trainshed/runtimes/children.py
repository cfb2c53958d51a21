"""Collecting the ends of the processes that a runtime has started as children of its caller."""

import os
from collections.abc import Iterator, Sequence

from trainshed.runtimes.api import RunningProcess


def reap(started: Sequence[RunningProcess]) -> Iterator[RunningProcess]:
    """Those of the started processes that have ended. Orphans that the caller has adopted are collected too."""
    running = {process.pid: process for process in started if process.returncode is None}
    while True:
        try:
            pid, status = os.waitpid(-1, os.WNOHANG)
        except ChildProcessError:
            return
        if pid == 0:
            return
        process = running.pop(pid, None)
        if process:
            process.returncode = os.waitstatus_to_exitcode(status)
            yield process
