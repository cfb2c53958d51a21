"""Measures how much CPU time a `tf.data` pipeline takes for one batch.

It runs on the same nameless threads as the model, so now and then the two are kept apart for one step: an audit.
The step waits until the pipeline has filled its buffers, takes a batch, and waits until that has been replaced.
What the process used in the second wait is the cost of a batch. No work is added; only their overlap is lost.
"""

from __future__ import annotations

import time

from trainshed_job.probe.guard import guarded
from trainshed_job.probe.ledger import ledger

_LOOK_S = 0.012  # other threads' CPU time is brought up to date at each tick, which may be 10 ms
_IDLE_SHARE = 0.15  # of one CPU; a process that uses less counts as idle
_FIRST_STEPS = (6, 11, 16)  # these are always audited
_SPACING_FACTOR = 500  # the time between later audits, over the time that the last one took
_KEPT_COSTS = 15
_LONGEST_WAIT_S = 0.25  # for the process to become idle, beyond the time of a few steps
_LONGEST_WAIT_STEPS = 3


class Audit:
    """Audits a step now and then, and gives the ledger the median cost of a batch."""

    def __init__(self) -> None:
        self._costs: list[float] = []
        self._next_at = 0.0
        self._at_step = 0
        self._paused_s = 0.0
        self._cpu_before: float | None = None

    @guarded
    def before_fetch(self) -> None:
        """If an audit is due, wait until the pipeline's buffers are full."""
        step = ledger.seen
        self._cpu_before = None
        is_due = step in _FIRST_STEPS or (step > _FIRST_STEPS[-1] and time.monotonic() >= self._next_at)
        if is_due and step != self._at_step:
            self._at_step = step
            self._paused_s = 0
            if self._wait_until_idle():
                self._cpu_before = time.process_time()

    @guarded
    def after_fetch(self) -> None:
        """In an audit, wait until the pipeline has replaced the batch, and note the CPU time that this took."""
        before = self._cpu_before
        self._cpu_before = None
        if before is not None and self._wait_until_idle():
            self._costs.append(time.process_time() - before)
            del self._costs[:-_KEPT_COSTS]
            ledger.audited_cpu_s = sorted(self._costs)[len(self._costs) // 2]

    def _wait_until_idle(self) -> bool:
        """Sleep until the process uses next to no CPU, and return whether that came in time."""
        began = time.perf_counter()
        longest_s = _LONGEST_WAIT_S + _LONGEST_WAIT_STEPS * ledger.typical_s
        is_idle = False
        while not is_idle and time.perf_counter() - began < longest_s:
            used = time.process_time()
            time.sleep(_LOOK_S)
            is_idle = time.process_time() - used < _IDLE_SHARE * _LOOK_S
        paused = time.perf_counter() - began
        ledger.leave_out(paused)
        self._paused_s += paused
        self._next_at = time.monotonic() + _SPACING_FACTOR * self._paused_s
        return is_idle


audit = Audit()
