"""One sample of a host: its machine, its processes, and what their probes have noted."""

import os
import time
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil
from msgspec import ValidationError
from msgspec.structs import replace

from trainshed.core import wire
from trainshed.core.plan import Host, Process
from trainshed.core.reporter import Reporter
from trainshed.core.samples import Machine, PipeUsage, Sample, Steps, Usage
from trainshed.profiler.gpus import Gpus

_SCHEDSTAT_BYTES = 100  # enough for its three numbers, in one call


class Readings:
    """Takes the samples of one host. `processes` are its ranks and servers, by their ids."""

    def __init__(self, host: Host, processes: Mapping[int, Process], started_at: float, reporter: Reporter) -> None:
        self._host = host
        self._started_at = started_at
        self._families = [_Family(pid, process, Path(host.probe_folder)) for pid, process in processes.items()]
        self._gpus = Gpus(host.gpus, reporter)

    def sample(self, pipes: dict[str, PipeUsage]) -> Sample:
        children = defaultdict(list)
        for process in psutil.process_iter(["ppid"]):
            children[process.info["ppid"]].append(process.pid)
        usages = [family.usage(children) for family in self._families]
        return Sample(
            at=time.time(),
            started_at=self._started_at,
            host=self._host.name,
            cpus=self._host.cpus,
            machine=_machine(),
            processes=usages,
            gpus=self._gpus.read(),
            pipes=pipes,
        )


def _machine() -> Machine:
    times = psutil.cpu_times()
    memory = psutil.virtual_memory()
    disks = psutil.disk_io_counters()
    network = psutil.net_io_counters()
    return Machine(
        cores=psutil.cpu_count() or 1,
        busy_s=round(times.user + times.nice + times.system, 2),
        io_wait_s=round(getattr(times, "iowait", 0), 2),
        memory=memory.total - memory.available,
        memory_total=memory.total,
        read_bytes=disks.read_bytes if disks else 0,
        written_bytes=disks.write_bytes if disks else 0,
        received_bytes=network.bytes_recv if network else 0,
        sent_bytes=network.bytes_sent if network else 0,
    )


class _Family:
    """One of the host's processes, and its descendants. Its totals stay when they have ended."""

    def __init__(self, pid: int, process: Process, probes: Path) -> None:
        self._pid = pid
        self._probes = probes
        self._usage = Usage(process.rank, process.role)
        self._threads: dict[str, tuple[int, int]] = {}  # each one's nanoseconds run and queued, at the last sample

    def usage(self, children: Mapping[int, list[int]]) -> Usage:
        """The family's totals now. `children` gives those of every process of the machine."""
        family = [self._pid]
        for pid in family:  # it grows meanwhile, by one generation after another
            family += [child for child in children.get(pid, ()) if child not in family]
        counters = _sum_counters(family)
        ran_s, queued_s = self._scheduling(family)
        last = self._usage
        self._usage = replace(
            last,
            cpu_s=max(last.cpu_s, round(counters.cpu_s, 2)),
            ran_s=round(last.ran_s + ran_s, 3),
            queued_s=round(last.queued_s + queued_s, 3),
            threads=counters.threads,
            memory=counters.memory,
            read_bytes=max(last.read_bytes, counters.read_bytes),
            written_bytes=max(last.written_bytes, counters.written_bytes),
            steps=self._steps(),
        )
        return self._usage

    def _scheduling(self, family: list[int]) -> tuple[float, float]:
        """How long the threads have run, and queued for a core, since the last sample."""
        before = self._threads
        self._threads = _thread_times(family)
        ran_ns = 0
        queued_ns = 0
        for thread, (ran, queued) in self._threads.items():
            ran_before, queued_before = before.get(thread, (0, 0))
            ran_ns += max(0, ran - ran_before)
            queued_ns += max(0, queued - queued_before)
        return ran_ns / 1e9, queued_ns / 1e9

    def _steps(self) -> Steps | None:
        """The steps of the rank's Python that has trained longest. Each keeps writing its file anew."""
        found = [self._usage.steps] if self._usage.steps else []
        for path in self._probes.glob(f"{self._usage.rank}.*[0-9]"):
            with suppress(OSError, ValueError, ValidationError):
                taken = path.replace(self._probes / "taken")
                found.append(wire.decode(taken.read_bytes(), Steps))
        return max(reversed(found), key=lambda steps: steps.ended_at - steps.began_at, default=None)


@dataclass
class _Counters:
    """What the system counts for a process, summed over several."""

    cpu_s: float = 0
    threads: int = 0
    memory: int = 0
    read_bytes: int = 0
    written_bytes: int = 0


def _sum_counters(pids: list[int]) -> _Counters:
    """Add up those that are alive. A process's times and bytes include those of the children that it has waited for."""
    total = _Counters()
    for pid in pids:
        with suppress(psutil.Error):
            process = psutil.Process(pid)
            with process.oneshot():
                times = process.cpu_times()
                memory = process.memory_info()
                threads = process.num_threads()
            total.cpu_s += times.user + times.system + times.children_user + times.children_system
            total.threads += threads
            total.memory += memory.rss - getattr(memory, "shared", 0)
            with suppress(AttributeError, OSError):  # not every system counts them
                disk = process.io_counters()
                total.read_bytes += disk.read_bytes
                total.written_bytes += disk.write_bytes
    return total


def _thread_times(pids: list[int]) -> dict[str, tuple[int, int]]:
    """For each thread of these processes, the nanoseconds for which it has run, and queued. Only Linux tells."""
    times = {}
    for pid in pids:
        with suppress(OSError):
            for thread in os.listdir(f"/proc/{pid}/task"):
                with suppress(OSError), open(f"/proc/{pid}/task/{thread}/schedstat", "rb", buffering=0) as file:
                    ran, queued, *_ = map(int, file.read(_SCHEDSTAT_BYTES).split())
                    times[thread] = ran, queued
    return times
