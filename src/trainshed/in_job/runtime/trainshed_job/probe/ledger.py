"""This process's totals of time. They are left in a file a few times a second, for the agent to pick up."""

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

# What a step can spend time on, besides computing. The values are keys of the file.
INPUT = "input_s"
COMMUNICATE = "communicate_s"
SAVE = "save_s"
_KINDS = (INPUT, COMMUNICATE, SAVE)

# The markers of a step's end: a loop's next fetch, an optimizer's step, or `fit`. The highest that is seen counts.
LOOP, OPTIMIZER, KERAS = range(1, 4)

_WARM_UP_STEPS = 2  # they trace, compile and allocate, and count as start-up
_FLUSH_EVERY_S = 0.25
_RECENT = 32  # the typical step is the median of so many
_FEWEST_RECENT = 5  # before any step is called an outlier
_MEDIAN_EVERY_STEPS = 8
_OUTLIER_FACTOR = 4
_OUTLIER_MARGIN_S = 0.03
_MOST_OTHERS = 32  # that may come between two turns of the `Leader`
_SUMS = (*_KINDS, "compute_s", "between_s", "outlier_s", "count", "saves", "outliers", "slowest_s")


class Ledger:
    """Adds up where the steps' time goes. Whatever no wrapper has claimed counts as computing."""

    def __init__(self) -> None:
        self.import_s = 0.0  # of the frameworks
        self.marker = 0
        self.thread = threading.get_ident()  # the one that takes the steps
        self.batch = 0  # the rows of the largest batch
        self.typical_s = 0.0  # of computing
        self.audited_cpu_s = 0.0  # what the input pipeline takes for one step, where its threads cannot be told apart
        self.workers_cpu_s: Callable[[], float] = lambda: 0.0  # of a DataLoader's processes
        self._tracer = Tracer()
        self._start_over()

    def _start_over(self) -> None:
        """Forget all steps so far."""
        self.seen = 0  # steps, those of the warm-up included
        self._totals = dict.fromkeys(_SUMS, 0.0)
        self._spent = dict.fromkeys(_KINDS, 0.0)  # in the step under way
        self._recent: deque[float] = deque(maxlen=_RECENT)
        self._has_other_work = False
        self._step_began = self._flush_at = time.perf_counter()
        self._began_at = self._ended_at = self._warm_up_began_at = time.time()
        self._cpu_before = self._workers_cpu_before = self._waiting_cpu_s = 0.0

    def add(self, kind: str, seconds: float, cpu_s: float = 0) -> None:
        """Count a wait of the step under way, and the CPU time that loading its input took meanwhile."""
        self._spent[kind] += seconds
        self._waiting_cpu_s += cpu_s

    def leave_out(self, seconds: float) -> None:
        """Take time that the probe itself has used off the step under way."""
        self._step_began += seconds

    def note_other_work(self, *, anew: bool = False) -> None:
        """Note that the step under way also holds something else, such as validation.

        With `anew`, later steps may differ from the earlier ones too.
        """
        self._has_other_work = True
        if anew:
            self._recent.clear()

    def use(self, marker: int) -> bool:
        """Whether this marker is the one that ends steps. When a higher one appears, all before it was start-up."""
        if marker > self.marker:
            self.marker = marker
            self._start_over()
        return marker == self.marker

    @guarded
    def step(self, framework: str) -> None:
        """End the step under way, and begin the next."""
        now = time.perf_counter()
        self.seen += 1
        self.thread = threading.get_ident()
        self._ended_at = time.time()
        if self.seen > _WARM_UP_STEPS:
            self._add_step(now - self._step_began, self._spent)
        else:
            self._began_at = self._ended_at
            self._waiting_cpu_s = 0
            self._cpu_before = time.process_time()
            self._workers_cpu_before = self.workers_cpu_s()
        self._spent = dict.fromkeys(_KINDS, 0.0)
        self._step_began = now
        self._has_other_work = self._tracer.after(self.seen, framework)
        if now >= self._flush_at:
            self._flush_at = now + _FLUSH_EVERY_S
            self._flush()

    def _add_step(self, wall_s: float, spent: dict[str, float]) -> None:
        """Add a step to the totals. Of one that held other work, the time beyond the usual counts as between steps."""
        totals = self._totals
        typical = self.typical_s
        compute = max(0.0, wall_s - sum(spent.values()))
        if self._has_other_work and typical:
            usual = {"compute_s": typical, COMMUNICATE: totals[COMMUNICATE] / max(1, totals["count"])}
            for kind, seconds in (("compute_s", compute), (COMMUNICATE, spent.pop(COMMUNICATE))):
                totals[kind] += min(seconds, usual[kind])
                totals["between_s"] += max(0, seconds - usual[kind])
        else:
            totals["compute_s"] += compute
            if not self._has_other_work:
                self._note_compute_time(compute)
                totals["slowest_s"] = max(totals["slowest_s"], compute)
        for kind, seconds in spent.items():
            totals[kind] += seconds
        if spent[SAVE] > 0:
            totals["saves"] += 1
        totals["count"] += 1

    def _note_compute_time(self, compute: float) -> None:
        """Count the step as an outlier if it computed far longer than is typical, and keep that figure current."""
        recent = self._recent
        if len(recent) >= _FEWEST_RECENT and compute > _OUTLIER_FACTOR * self.typical_s + _OUTLIER_MARGIN_S:
            self._totals["outliers"] += 1
            self._totals["outlier_s"] += compute - self.typical_s
        recent.append(compute)
        if len(recent) < _RECENT or self.seen % _MEDIAN_EVERY_STEPS == 0:
            self.typical_s = sorted(recent)[len(recent) // 2]

    def close(self) -> None:
        """At the exit, end any trace and write the last totals."""
        with suppress(Exception):  # even after an error, since PyTorch crashes at an exit with its trace running
            self._tracer.stop()
        guarded(self._flush)()

    def _flush(self) -> None:
        """Replace this process's file with the totals so far."""
        if not self._totals["count"]:
            return
        workers = max(0, self.workers_cpu_s() - self._workers_cpu_before)
        is_training = time.time() - self._ended_at < _FLUSH_EVERY_S  # what follows the last step must not count
        if is_training or "cpu_s" not in self._totals:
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

    def ends_step(self, candidate: object) -> bool:
        """Whether this object's call ends a step. One that comes twice without the leader in between takes over."""
        key = id(candidate)
        if self._leader and key != self._leader:
            if key not in self._others and len(self._others) < _MOST_OTHERS:
                self._others.add(key)
                return False
            ledger.note_other_work(anew=True)
        self._leader = key
        self._others.clear()
        return True


ledger = Ledger()
atexit.register(ledger.close)
os.register_at_fork(after_in_child=ledger.__init__)  # type: ignore[misc]
