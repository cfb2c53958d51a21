"""How much CPU time a `tf.data` pipeline takes for one batch.

It runs on the same nameless threads as the model, so now and then the two are kept apart for one step. The step waits
until the pipeline has filled its buffers, takes a batch, and waits until that has been replaced. What the process used
in the second wait is the price of a batch. No work is added; only their overlap is lost.
"""

from __future__ import annotations

import time

from trainshed_job.probe.guard import guarded
from trainshed_job.probe.ledger import ledger

_LOOK_S = 0.012  # other threads' CPU time is brought up to date at each tick, which may be 10 ms
_IDLE_SHARE = 0.15
_FIRST_STEPS = (6, 11, 16)
_RARITY = 500  # the time between audits, over that of the last


class Audit:
    def __init__(self) -> None:
        self._prices: list[float] = []
        self._next_at = 0.0
        self._at_step = 0
        self._paused_s = 0.0
        self._cpu_before: float | None = None

    @guarded
    def before_fetch(self) -> None:
        step, self._cpu_before = ledger.seen, None
        is_due = step in _FIRST_STEPS or (step > _FIRST_STEPS[-1] and time.monotonic() >= self._next_at)
        if is_due and step != self._at_step:
            self._at_step, self._paused_s = step, 0
            if self._wait_until_idle():
                self._cpu_before = time.process_time()

    @guarded
    def after_fetch(self) -> None:
        before, self._cpu_before = self._cpu_before, None
        if before is not None and self._wait_until_idle():
            self._prices = [*self._prices[-14:], time.process_time() - before]
            ledger.audited_cpu_s = sorted(self._prices)[len(self._prices) // 2]

    def _wait_until_idle(self) -> bool:
        began, is_idle = time.perf_counter(), False
        while not is_idle and time.perf_counter() - began < 0.25 + 3 * ledger.typical_s:
            used = time.process_time()
            time.sleep(_LOOK_S)
            is_idle = time.process_time() - used < _IDLE_SHARE * _LOOK_S
        ledger.leave_out(paused := time.perf_counter() - began)
        self._paused_s += paused
        self._next_at = time.monotonic() + _RARITY * self._paused_s
        return is_idle


audit = Audit()
