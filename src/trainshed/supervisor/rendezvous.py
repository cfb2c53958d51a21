"""The barrier at which MPI's ranks exchange addresses. It knows who is missing, and so never hangs silently."""

import math
import time
from collections.abc import Callable, Mapping

from trainshed.vocabulary.events import Arrived, Release
from trainshed.vocabulary.failure import Failure, FailureKind
from trainshed.vocabulary.text import duration_text, some_of

_HINT = "Every rank must call hvd.init(), or import mpi4py.MPI, if any does."


def _seconds(variables: Mapping[str, str], name: str, default: float) -> float:
    """The settings that limit a wait in a collective hold for this one too. 0 means never."""
    try:
        return math.inf if variables.get("HOROVOD_STALL_CHECK_DISABLE") == "1" else float(variables[name]) or math.inf
    except (KeyError, ValueError):
        return default


class Rendezvous:
    def __init__(self, hosts: Mapping[int, str], variables: Mapping[str, str], warn: Callable[[str], None]) -> None:
        """`hosts` has the host of each rank."""
        self._hosts = hosts
        self._warn = warn
        self._warn_after = _seconds(variables, "HOROVOD_STALL_CHECK_TIME_SECONDS", 60)
        self._fail_after = _seconds(variables, "HOROVOD_STALL_SHUTDOWN_TIME_SECONDS", 600)
        self._waiting: dict[int, float] = {}  # rank -> since when
        self._departed: set[int] = set()
        self._values: dict[str, str] = {}
        self._has_met = False

    def arrive(self, arrival: Arrived) -> None:
        self._waiting[arrival.rank] = time.monotonic()
        self._values |= arrival.values

    def depart(self, rank: int) -> None:
        self._departed.add(rank)

    def decide(self) -> Release | Failure | None:
        """Let the waiting ranks go, give up on them, or neither."""
        if not self._waiting:
            return None
        missing = sorted(self._hosts.keys() - self._waiting.keys() - self._departed)
        if self._departed and not self._has_met:
            return self._blame(
                min(self._departed), "ended without starting MPI, and the others cannot start without it"
            )
        if not missing:
            release = Release(self._values)
            self._waiting, self._values, self._has_met = {}, {}, True
            return release
        waited = 0 if self._has_met else time.monotonic() - min(self._waiting.values())  # later ones are MPI_Finalize
        if waited > self._fail_after:
            return self._blame(missing[0], f"has not started MPI after {duration_text(waited)}")
        if waited > self._warn_after:
            self._warn(f"MPI cannot start until rank {some_of(list(map(str, missing)))} does. {_HINT}")
        return None

    def _blame(self, rank: int, message: str) -> Failure:
        return Failure(FailureKind.SCRIPT, message, time.time(), self._hosts[rank], rank, hint=_HINT)
