"""This process's totals. They are left in a file a few times a second, for the agent to pick up."""

from __future__ import annotations

import atexit
import json
import os
import threading
import time
from collections import deque
from contextlib import suppress
from typing import Callable

from trainshed_job.probe.guard import guarded
from trainshed_job.probe.tracing import Tracer

INPUT, COMMUNICATE, SAVE = _KINDS = "input_s", "communicate_s", "save_s"
LOOP, OPTIMIZER, KERAS = range(1, 4)  # what marks the end of a step; the highest that a process has counts

_WARM_UP_STEPS = 2  # they trace, compile and allocate, and count as start-up
_FLUSH_EVERY_S = 0.25
_RECENT, _FEWEST_RECENT = 32, 5
_OUTLIER_FACTOR, _OUTLIER_MARGIN_S = 4, 0.03
_SUMS = (*_KINDS, "compute_s", "between_s", "outlier_s", "count", "saves", "outliers", "slowest_s")


class Ledger:
    def __init__(self) -> None:
        self.import_s = 0.0
        self.marker = 0
        self.thread = threading.get_ident()  # the one that takes the steps
        self.batch = 0
        self.typical_s = 0.0  # of computing
        self.audited_cpu_s = 0.0  # what the input pipeline takes for one step, where its threads cannot be told apart
        self.workers_cpu_s: Callable[[], float] = float
        self._tracer = Tracer()
        self._start_over()

    def _start_over(self) -> None:
        self.seen = 0
        self._totals = dict.fromkeys(_SUMS, 0.0)
        self._spent = dict.fromkeys(_KINDS, 0.0)  # in the step under way
        self._recent: deque[float] = deque(maxlen=_RECENT)
        self._is_turn = False
        self._step_began = self._flush_at = time.perf_counter()
        self._began_at = self._ended_at = self._warm_up_began_at = time.time()
        self._cpu_before = self._workers_cpu_before = self._waiting_cpu_s = 0.0

    def add(self, kind: str, seconds: float, cpu_s: float = 0) -> None:
        self._spent[kind] += seconds
        self._waiting_cpu_s += cpu_s

    def leave_out(self, seconds: float) -> None:
        """Time that the probe itself has taken."""
        self._step_began += seconds

    def turn(self, *, anew: bool = False) -> None:
        """The step under way also holds something else, such as validation. With `anew`, later steps may differ too."""
        self._is_turn = True
        if anew:
            self._recent.clear()

    def use(self, marker: int) -> bool:
        """Whether this marks the steps. When a higher one appears, all before it was start-up."""
        if marker > self.marker:
            self.marker = marker
            self._start_over()
        return marker == self.marker

    @guarded
    def step(self, framework: str) -> None:
        now, spent = time.perf_counter(), self._spent
        self.seen += 1
        self.thread, self._ended_at = threading.get_ident(), time.time()
        if self.seen > _WARM_UP_STEPS:
            self._enter(now - self._step_began, spent)
        else:
            self._began_at, self._waiting_cpu_s = self._ended_at, 0
            self._cpu_before, self._workers_cpu_before = time.process_time(), self.workers_cpu_s()
        self._spent, self._step_began = dict.fromkeys(_KINDS, 0.0), now
        self._is_turn = self._tracer.after(self.seen, framework)
        if now >= self._flush_at:
            self._flush_at = now + _FLUSH_EVERY_S
            self._flush()

    def _enter(self, wall_s: float, spent: dict[str, float]) -> None:
        totals, typical = self._totals, self.typical_s
        compute = max(0.0, wall_s - sum(spent.values()))
        if self._is_turn and typical:
            usual = {"compute_s": typical, COMMUNICATE: totals[COMMUNICATE] / max(1, totals["count"])}
            for kind, seconds in (("compute_s", compute), (COMMUNICATE, spent.pop(COMMUNICATE))):
                totals[kind] += min(seconds, usual[kind])
                totals["between_s"] += max(0, seconds - usual[kind])
        else:
            totals["compute_s"] += compute
            if not self._is_turn:
                self._compare(compute)
                totals["slowest_s"] = max(totals["slowest_s"], compute)
        for kind, seconds in spent.items():
            totals[kind] += seconds
        totals["saves"] += spent[SAVE] > 0
        totals["count"] += 1

    def _compare(self, compute: float) -> None:
        recent = self._recent
        if len(recent) >= _FEWEST_RECENT and compute > _OUTLIER_FACTOR * self.typical_s + _OUTLIER_MARGIN_S:
            self._totals["outliers"] += 1
            self._totals["outlier_s"] += compute - self.typical_s
        recent.append(compute)
        if len(recent) < _RECENT or self.seen % 8 == 0:
            self.typical_s = sorted(recent)[len(recent) // 2]

    def close(self) -> None:
        with suppress(Exception):  # even after an error, since PyTorch crashes at an exit with its trace running
            self._tracer.stop()
        guarded(self._flush)()

    def _flush(self) -> None:
        if not self._totals["count"]:
            return
        workers = max(0, self.workers_cpu_s() - self._workers_cpu_before)
        if (
            time.time() - self._ended_at < _FLUSH_EVERY_S or "cpu_s" not in self._totals
        ):  # not what follows the last step
            self._totals["cpu_s"] = time.process_time() - self._cpu_before + workers
            own = max(self._waiting_cpu_s, self.audited_cpu_s * self._totals["count"])
            self._totals["input_cpu_s"] = min(own + workers, self._totals["cpu_s"])
        times = {"began_at": self._began_at, "ended_at": self._ended_at, "import_s": self.import_s}
        notes = {"warm_up_s": self._began_at - self._warm_up_began_at, "typical_s": self.typical_s, "batch": self.batch}
        path = f"{os.environ['TRAINSHED_PROBE']}.{os.getpid()}"
        with open(f"{path}.partial", "w") as file:
            file.write(json.dumps({**self._totals, **times, **notes}))
        os.replace(f"{path}.partial", path)


class Leader:
    """Of several optimizers or iterators that take turns, the one that marks the steps."""

    def __init__(self) -> None:
        self._leader = 0
        self._others: set[int] = set()

    def is_next(self, candidate: object) -> bool:
        """One that comes twice without the leader in between takes over."""
        key = id(candidate)
        if self._leader and key != self._leader:
            if key not in self._others and len(self._others) < _RECENT:
                self._others.add(key)
                return False
            ledger.turn(anew=True)
        self._leader = key
        self._others.clear()
        return True


ledger = Ledger()
atexit.register(ledger.close)
os.register_at_fork(after_in_child=ledger.__init__)  # type: ignore[misc]
