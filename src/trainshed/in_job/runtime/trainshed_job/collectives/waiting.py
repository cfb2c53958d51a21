"""Waits for other ranks. A short wait ends at once, a long one costs no CPU, and none lasts silently for ever."""

from __future__ import annotations

import ctypes
import math
import os
import sys
import time
from typing import Callable, Collection, Sequence

from trainshed_job.collectives.errors import CollectiveError, name_ranks

_yield = ctypes.CDLL(None).sched_yield  # unlike os.sched_yield, it lets go of the GIL
CHECK_EVERY_S = 0.25
_IN_FLIGHT_S = 1.0  # what a rank sent before it ended may still be on its way
_LONGEST_SLEEP_S = 0.005
_DEFAULT_WARNING_S = 60
_DEFAULT_FAILURE_S = 600


def _limit(name: str, default: float) -> float:
    """The seconds that one of Horovod's stall variables gives. There is no limit if it is 0, or checks are off."""
    if os.environ.get("HOROVOD_STALL_CHECK_DISABLE") == "1":
        return math.inf
    try:
        return float(os.environ.get(name) or default) or math.inf
    except ValueError:
        raise ValueError(f"{name} must be a number of seconds, not {os.environ[name]!r}.") from None


def has_ended(rank: int) -> bool:
    """Whether a rank's process has ended. The agent leaves a file for each that has."""
    return os.path.exists(f"{os.environ.get('TRAINSHED_DEPARTED', '')}/{rank}")


class Watchdog:
    """Waits for other ranks, and warns or raises when they stall or have ended.

    `activity` says what this rank is waiting in, for the messages. If only a subset of the job's ranks take part,
    `subset` lists them, and absent ranks are given to the methods as places in that list.
    """

    def __init__(self, rank: int, activity: Callable[[], str], subset: Sequence[int] | None = None) -> None:
        self._rank = rank
        self._subset = subset
        self._activity = activity
        self._warn_every = _limit("HOROVOD_STALL_CHECK_TIME_SECONDS", _DEFAULT_WARNING_S)
        self._fail_after = _limit("HOROVOD_STALL_SHUTDOWN_TIME_SECONDS", _DEFAULT_FAILURE_S)
        self._warned_at = -math.inf
        self._departed_at: dict[int, float] = {}

    def job_rank(self, place: int) -> int:
        """The number in the whole job of the rank at this place among those that take part."""
        return self._subset[place] if self._subset else place

    def check(self, waited: float, absent: Collection[int]) -> None:
        """Warn, or raise, about the ranks that are being waited for."""
        absent = [self.job_rank(place) for place in absent]
        now = time.monotonic()
        for rank in filter(has_ended, absent):
            self._departed_at.setdefault(rank, now)
        gone = [rank for rank in absent if min(waited, now - self._departed_at.get(rank, now)) > _IN_FLIGHT_S]
        if gone:
            other_cure = "" if self._subset else ", or have each call hvd.join() when it is done"
            raise CollectiveError(
                f"{name_ranks(gone)} finished without taking part in {self._activity()}, for which rank {self._rank}"
                f" waits. Give every rank the same number of steps{other_cure}."
            )
        if waited > min(self._fail_after, self._warn_every):
            stall = f"rank {self._rank} has waited {waited:.0f} s for {name_ranks(absent)} in {self._activity()}"
            if waited > self._fail_after:
                raise CollectiveError(f"{stall}. If that is normal, raise HOROVOD_STALL_SHUTDOWN_TIME_SECONDS.")
            if now - self._warned_at > self._warn_every:
                self._warned_at = now
                print(f"trainshed: warning: {stall}", file=sys.stderr)

    def wait(self, is_done: Callable[[], bool], absent: Callable[[], Collection[int]], spin_s: float) -> None:
        """Wait until `is_done()`, and now and then `check` on the ranks that `absent()` names.

        For `spin_s` it spins, giving the core to whoever wants it. Then it sleeps a small share of the time waited.
        """
        began = time.monotonic()
        next_check = CHECK_EVERY_S
        while not is_done():
            waited = time.monotonic() - began
            if waited < spin_s:
                _yield()
                continue
            time.sleep(min(waited / 50, _LONGEST_SLEEP_S))
            if waited > next_check:
                next_check = waited + CHECK_EVERY_S
                self.check(waited, absent())
