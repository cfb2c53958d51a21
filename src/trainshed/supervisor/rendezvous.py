"""Where MPI's ranks meet to start. It knows who is missing, and so never hangs silently."""

import math
import time
from collections.abc import Mapping

from trainshed.core.events import Arrived, Began, Departed, Release
from trainshed.core.failure import Failure, FailureKind
from trainshed.core.reporter import Reporter
from trainshed.core.text import duration_text, some_of

_HINT = "Every rank must call hvd.init(), or import mpi4py.MPI, if any does."


def _seconds(variables: Mapping[str, str], name: str, default: float) -> float:
    """One of Horovod's limits on a wait in a collective, which holds for this wait too. 0 means no limit."""
    if variables.get("HOROVOD_STALL_CHECK_DISABLE") == "1":
        return math.inf
    try:
        return float(variables[name]) or math.inf
    except (KeyError, ValueError):
        return default


class Rendezvous:
    """Joins the barriers of all hosts' agents into one."""

    def __init__(self, hosts: Mapping[int, str], variables: Mapping[str, str], reporter: Reporter) -> None:
        """`hosts` has the host of each rank."""
        self._hosts = hosts
        self._reporter = reporter
        self._warn_after = _seconds(variables, "HOROVOD_STALL_CHECK_TIME_SECONDS", 60)
        self._fail_after = _seconds(variables, "HOROVOD_STALL_SHUTDOWN_TIME_SECONDS", 600)
        self._begun: dict[int, float] = {}  # rank -> when
        self._waiting: set[int] = set()
        self._departed: set[int] = set()
        self._values: dict[str, str] = {}

    def note(self, event: Began | Arrived | Departed) -> None:
        match event:
            case Began(rank):
                self._begun.setdefault(rank, time.monotonic())
            case Arrived(rank, values):
                self._waiting.add(rank)
                self._values |= values
            case Departed(rank):
                self._departed.add(rank)

    def decide(self) -> Release | Failure | None:
        """Let the waiting ranks go, give up on them, or neither."""
        if self._begun and len(self._begun) < len(self._hosts):
            return self._judge(sorted(self._hosts.keys() - self._begun.keys()))
        if self._waiting and len(self._waiting | self._departed) == len(self._hosts):
            release = Release(self._values)
            self._waiting = set()
            self._values = {}
            return release
        return None

    def _judge(self, missing: list[int]) -> Failure | None:
        """The failure of a rank that has not begun to start MPI, once there is no point in waiting for it."""
        gone = self._departed.intersection(missing)
        if gone:
            return self._blame(min(gone), "ended without starting MPI, and the others cannot start without it")
        waited = time.monotonic() - min(self._begun.values())
        if waited > self._fail_after:
            return self._blame(missing[0], f"has not started MPI after {duration_text(waited)}")
        if waited > self._warn_after:
            self._reporter.warn(f"MPI cannot start until rank {some_of(list(map(str, missing)))} does. {_HINT}")
        return None

    def _blame(self, rank: int, message: str) -> Failure:
        return Failure(FailureKind.SCRIPT, message, time.time(), self._hosts[rank], rank, hint=_HINT)
