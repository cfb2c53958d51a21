"""Holding a host's processes to its `memory`: by a cgroup where one can be made, and otherwise by watching."""

import threading
import time
from collections.abc import Callable
from typing import Protocol

from trainshed.core.errors import TrainshedError, UnavailableError, explain
from trainshed.system import machine
from trainshed.system.memory_cgroup import MemoryCgroup

_PERIOD_S = 0.1
_MAX_CPU_SHARE = 1 / 100  # for glances, and the same again for exact counts that are not urgent
_EXACT_PERIOD_S = 1.0


class MemoryLimit(Protocol):
    """One host's limit. It binds the script's processes, and not the agent."""

    size: int

    def join(self, pid: int = 0) -> None:
        """Put a child of the agent under the limit, before it runs its program. 0 means the caller."""

    def start(self) -> None:
        """Begin to enforce it, before the first process is started."""

    def use(self) -> int:
        """The bytes that the processes hold, as last known."""

    def excess(self) -> int | None:
        """What the processes held when they ran into the limit. None if they have not. The caller must end them."""

    def oom_counter(self) -> Callable[[], int]:
        """A function that counts the kernel's kills for memory in the processes' cgroup."""

    def close(self) -> None:
        """Clear up, once the processes have ended. Safe to repeat, and in another process."""


def limit_of(size: int) -> MemoryLimit:
    """The best limit that this process can set."""
    try:
        return KernelLimit(size)
    except UnavailableError:
        return WatchedLimit(size)


class KernelLimit(MemoryLimit):
    """A limit that a cgroup keeps, so that no process ever gets beyond it."""

    def __init__(self, size: int) -> None:
        self.size = size
        self._cgroup = MemoryCgroup(size)

    def join(self, pid: int = 0) -> None:
        self._cgroup.join(pid)

    def start(self) -> None:
        """The kernel has begun already."""

    def use(self) -> int:
        return self._cgroup.use()

    def excess(self) -> int | None:
        return min(self._cgroup.peak(), self.size) if self._cgroup.has_run_out() else None

    def oom_counter(self) -> Callable[[], int]:
        return self._cgroup.oom_kills

    def close(self) -> None:
        self._cgroup.remove()


class WatchedLimit(MemoryLimit):
    """A limit that a thread keeps, by measuring the processes about ten times a second."""

    def __init__(self, size: int) -> None:
        self.size = size
        self._use = 0
        self._excess: int | None = None
        self._error: Exception | None = None
        self._closed = threading.Event()

    def join(self, pid: int = 0) -> None:
        """Every descendant of the agent is watched."""

    def start(self) -> None:
        threading.Thread(target=self._run, args=[time.time()], daemon=True).start()

    def use(self) -> int:
        return self._use

    def excess(self) -> int | None:
        if self._error:
            raise TrainshedError(f"Cannot watch the host's memory: {explain(self._error)}")
        return self._excess

    def oom_counter(self) -> Callable[[], int]:
        return machine.oom_counter()

    def close(self) -> None:
        self._closed.set()

    def _run(self, started_at: float) -> None:
        try:
            self._watch(started_at)
        except Exception as error:
            self._error = error

    def _watch(self, started_at: float) -> None:
        """Glance often. Count exactly when there is time to, or when the growth since could have broken the limit."""
        from trainshed.system.memory_meter import MemoryMeter  # with psutil, which a cgroup does without

        meter = MemoryMeter(started_at)
        period_s = _PERIOD_S
        next_exact_at = 0.0
        lowest = 0  # of the glances since the last exact count
        while not self._closed.wait(period_s):
            began = time.thread_time()
            glance = meter.glance()
            period_s = max(_PERIOD_S, (time.thread_time() - began) / _MAX_CPU_SHARE)
            lowest = min(lowest, glance.at_most)
            growth = glance.at_most - lowest
            if min(self._use + growth, glance.at_most) <= self.size and time.monotonic() < next_exact_at:
                continue
            began = time.thread_time()
            use = meter.exact(glance)
            next_exact_at = time.monotonic() + max(_EXACT_PERIOD_S, (time.thread_time() - began) / _MAX_CPU_SHARE)
            if use > self.size:
                # A child that has yet to run its program may still share its parent's address space, and so count
                # for all of it again. The same processes are counted a second time.
                time.sleep(_PERIOD_S)
                use = meter.exact(glance._replace(files=meter.glance().files))
            self._use = use
            lowest = glance.at_most
            if use > self.size:
                self._excess = use
                return
