"""Hyperband's early stopping, as asynchronous successive halving.

A trial's resource is the number of values of the objective that it has printed, such as one for each epoch.
"""

import math
from collections import defaultdict
from collections.abc import Sequence

from trainshed.tuning.search import Search

_FACTOR = 3  # from one rung to the next, the resource grows and the trials shrink by this


class Hyperband:
    """Judges each trial once at each rung, beside all the trials that have reached that rung so far."""

    def __init__(self, search: Search) -> None:
        assert search.max_resource
        self._max_resource = search.max_resource
        self._rungs = []
        rung = search.min_resource or 1
        while rung < search.max_resource:
            self._rungs.append(rung)
            rung *= _FACTOR
        self._losses: dict[int, dict[int, float]] = defaultdict(dict)  # by rung, and then by trial
        self._judged: set[tuple[int, int]] = set()  # of trial and rung

    def record(self, trial: int, curve: Sequence[float]) -> None:
        """Take in the losses that a trial has printed so far."""
        for rung in self._reached(curve):
            self._losses[rung][trial] = curve[rung - 1]

    def gives_up(self, trial: int, curve: Sequence[float]) -> bool:
        """Whether a running trial, whose curve has been recorded, is to be stopped."""
        if len(curve) > self._max_resource:  # and not at its last epoch, after which it has yet to save its model
            return True
        rung = max(self._reached(curve), default=None)
        if rung is None or (trial, rung) in self._judged:
            return False
        self._judged.add((trial, rung))
        losses = self._losses[rung].values()
        better = sum(loss < curve[rung - 1] for loss in losses)
        return len(losses) >= _FACTOR and better >= math.ceil(len(losses) / _FACTOR)

    def _reached(self, curve: Sequence[float]) -> list[int]:
        return [rung for rung in self._rungs if rung <= len(curve)]
