"""Whether an attempt that has ended is followed by another, and how soon."""

from typing import NamedTuple

from trainshed.core.failure import FailureKind
from trainshed.core.status import Phase
from trainshed.supervisor.attempt import Outcome

MAX_INTERRUPTIONS = 100  # and lost hosts, which are no fault of the script
_LONGEST_PAUSE_S = 60
_HEALTHY_S = 600  # after an attempt this long, the pauses begin afresh


class Restart(NamedTuple):
    pause_s: float
    budget: str  # how much of it this one uses, in words


class Restarts:
    def __init__(self, max_restarts: int) -> None:
        self._limits = {"restart": max_restarts, "interruption": MAX_INTERRUPTIONS}
        self._used = dict.fromkeys(self._limits, 0)
        self._failures_in_a_row = 0

    def after(self, outcome: Outcome) -> Restart | None:
        kinds = [failure.kind for failure in outcome.failures]
        if outcome.phase is Phase.INTERRUPTED or FailureKind.LOST in kinds:  # the ranks that it left fail too
            budget = "interruption"
        elif outcome.phase is Phase.FAILED and set(kinds) == {FailureKind.SCRIPT}:
            budget = "restart"
        else:
            return None
        if self._used[budget] >= self._limits[budget]:
            return None
        self._used[budget] += 1
        earlier = 0 if outcome.ran_s > _HEALTHY_S else self._failures_in_a_row
        self._failures_in_a_row = earlier + bool(kinds)
        pause_s = min(2 ** (earlier - 1), _LONGEST_PAUSE_S) if kinds and earlier else 0
        return Restart(pause_s, f"{budget} {self._used[budget]} of at most {self._limits[budget]}")
