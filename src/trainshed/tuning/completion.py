"""The criteria by which a search completes before it has run all its trials."""

import bisect
from collections.abc import Iterable
from typing import NamedTuple

from trainshed.core.text import counted
from trainshed.tuning.search import Search
from trainshed.tuning.trials import Trial

_LEAST_GAIN = 0.01  # a share; a smaller one is no improvement
_TRIALS_TO_CONVERGE = 10


class Completion(NamedTuple):
    """Where a search stands by its criteria."""

    reason: str | None  # why it is complete, if it is
    not_improving: int  # how many trials in a row have not improved on the best before them
    converged_at: float | None


def completion(trials: Iterable[Trial], search: Search) -> Completion:
    """Go through the trials that have an objective, in the order of their ends, until one of the criteria is met."""
    scored = [(trial.ended_at or 0, trial.objective) for trial in trials if trial.objective is not None]
    losses: list[float] = []  # sorted
    not_improving = 0
    without_progress = 0
    for ended_at, objective in sorted(scored):
        loss = search.loss(objective)
        if losses:
            best = losses[0]
            gain = best - loss
            spread = losses[len(losses) // 2] - best  # unlike the best itself, it does not depend on where zero lies
            not_improving = 0 if gain > 0 and gain >= _LEAST_GAIN * abs(best) else not_improving + 1
            without_progress = 0 if gain > _LEAST_GAIN * spread else without_progress + 1
        bisect.insort(losses, loss)

        if search.target is not None and loss <= search.loss(search.target):
            return Completion(f"it has reached its target, {search.target:g}", not_improving, None)
        if search.patience and not_improving >= search.patience:
            reason = f"{counted(not_improving, 'trial')} in a row did not improve by {_LEAST_GAIN:.0%}"
            return Completion(reason, not_improving, None)
        if search.until_converged and without_progress >= _TRIALS_TO_CONVERGE:
            return Completion("it has converged", not_improving, ended_at)
    return Completion(None, not_improving, None)
