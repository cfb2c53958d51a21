"""Waiting for other ranks: at once when they are near, at no cost when they are not, and never silently for ever."""

from __future__ import annotations

import ctypes
import math
import os
import sys
import time
from typing import Callable, Collection

from trainshed_job.collectives.errors import CollectiveError, name_ranks

_yield = ctypes.CDLL(None).sched_yield  # unlike os.sched_yield, it lets go of the GIL
_CHECK_EVERY_S = 0.25
_IN_FLIGHT_S = 1.0  # what a rank sent before it ended may still be on its way


def _limit(name: str, default: float) -> float:
    if os.environ.get("HOROVOD_STALL_CHECK_DISABLE") == "1":
        return math.inf
    try:
        return float(os.environ.get(name) or default) or math.inf
    except ValueError:
        raise ValueError(f"{name} must be a number of seconds, not {os.environ[name]!r}.") from None


class Watch:
    """Judges a wait that has become long."""

    def __init__(self, rank: int, activity: Callable[[], str]) -> None:
        self._rank = rank
        self._activity = activity
        self._warn_every = _limit("HOROVOD_STALL_CHECK_TIME_SECONDS", 60)
        self._fail_after = _limit("HOROVOD_STALL_SHUTDOWN_TIME_SECONDS", 600)
        self._warned_at = -math.inf
        self._departed_at: dict[int, float] = {}

    def check(self, waited: float, absent: Collection[int]) -> None:
        """Warn, or raise, about the ranks that are being waited for."""
        now = time.monotonic()
        folder = os.environ.get("TRAINSHED_DEPARTED", "")
        for rank in absent:
            if os.path.exists(f"{folder}/{rank}"):
                self._departed_at.setdefault(rank, now)
        if gone := [rank for rank in absent if min(waited, now - self._departed_at.get(rank, now)) > _IN_FLIGHT_S]:
            raise CollectiveError(
                f"{name_ranks(gone)} finished without taking part in {self._activity()}, for which rank {self._rank}"
                " waits. Give every rank the same number of steps, or have each call hvd.join() when it is done."
            )
        if waited > min(self._fail_after, self._warn_every):
            stall = f"rank {self._rank} has waited {waited:.0f} s for {name_ranks(absent)} in {self._activity()}"
            if waited > self._fail_after:
                raise CollectiveError(f"{stall}. If that is normal, raise HOROVOD_STALL_SHUTDOWN_TIME_SECONDS.")
            if now - self._warned_at > self._warn_every:
                self._warned_at = now
                print(f"trainshed: warning: {stall}", file=sys.stderr)

    def wait(self, is_done: Callable[[], bool], absent: Callable[[], Collection[int]], spin_s: float) -> None:
        """Spin for `spin_s`, giving the core to whoever wants it; then sleep a small share of the time waited."""
        began = time.monotonic()
        next_check = _CHECK_EVERY_S
        while not is_done():
            waited = time.monotonic() - began
            if waited < spin_s:
                _yield()
                continue
            time.sleep(min(waited / 50, 0.005))
            if waited > next_check:
                next_check = waited + _CHECK_EVERY_S
                self.check(waited, absent())
