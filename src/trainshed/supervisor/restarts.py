"""Whether an attempt that has ended is followed by another, and how soon."""

from msgspec import Struct

from trainshed.core.failure import FailureKind
from trainshed.core.status import Phase
from trainshed.supervisor.attempt import Outcome

MAX_INTERRUPTIONS = 100  # and lost hosts, which are no fault of the script
_LONGEST_PAUSE_S = 60
_HEALTHY_S = 600  # after an attempt this long, the pauses begin afresh


class Restart(Struct, frozen=True):
    """The decision to run another attempt."""

    pause_s: float
    budget: str  # how much of its limit is used, as in "restart 1 of at most 3"


class Restarts:
    """Counts a job's restarts and its interruptions, each against a limit of its own."""

    def __init__(self, max_restarts: int) -> None:
        self._limits = {"restart": max_restarts, "interruption": MAX_INTERRUPTIONS}
        self._used = dict.fromkeys(self._limits, 0)
        self._failures_in_a_row = 0

    def after(self, outcome: Outcome) -> Restart | None:
        """What follows an attempt that has ended so. None if it was the last."""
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
        if outcome.ran_s > _HEALTHY_S:
            self._failures_in_a_row = 0
        pause_s = 0
        if outcome.failures:
            self._failures_in_a_row += 1
            if self._failures_in_a_row > 1:  # the first is tried again at once, and then the pauses double
                pause_s = min(2 ** (self._failures_in_a_row - 2), _LONGEST_PAUSE_S)
        return Restart(pause_s, f"{budget} {self._used[budget]} of at most {self._limits[budget]}")
