"""One sample of a host: its machine, its processes, and what their probes have noted."""

import os
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

import psutil
from msgspec import ValidationError
from msgspec.structs import replace

from trainshed.core import wire
from trainshed.core.plan import Host, Process
from trainshed.core.samples import Machine, PipeUsage, Sample, Steps, Usage
from trainshed.profiler.gpus import Gpus


class Readings:
    def __init__(
        self, host: Host, processes: Mapping[int, Process], started_at: float, warn: Callable[[str], None]
    ) -> None:
        self._host = host
        self._started_at = started_at
        self._families = [_Family(pid, process, Path(host.probe_folder)) for pid, process in processes.items()]
        self._gpus = Gpus(host.gpus, warn)

    def sample(self, pipes: dict[str, PipeUsage]) -> Sample:
        children = defaultdict(list)
        for process in psutil.process_iter(["ppid"]):
            children[process.info["ppid"]].append(process.pid)
        usages = [family.usage(children) for family in self._families]
        host = self._host
        return Sample(time.time(), self._started_at, host.name, host.cpus, _machine(), usages, self._gpus.read(), pipes)


def _machine() -> Machine:
    times, memory = psutil.cpu_times(), psutil.virtual_memory()
    disks, network = psutil.disk_io_counters(), psutil.net_io_counters()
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
        self._threads: dict[str, tuple[int, int]] = {}

    def usage(self, children: Mapping[int, list[int]]) -> Usage:
        last, family = self._usage, [self._pid]
        for pid in family:
            family += [child for child in children.get(pid, ()) if child not in family]
        cpu_s, threads, memory, read, written = map(sum, zip((0,) * 5, *_counters(family), strict=True))
        ran_s, queued_s = self._scheduling(family)
        self._usage = replace(
            last,
            cpu_s=max(last.cpu_s, round(cpu_s, 2)),
            ran_s=round(last.ran_s + ran_s, 3),
            queued_s=round(last.queued_s + queued_s, 3),
            threads=int(threads),
            memory=int(memory),
            read_bytes=max(last.read_bytes, int(read)),
            written_bytes=max(last.written_bytes, int(written)),
            steps=self._steps(),
        )
        return self._usage

    def _scheduling(self, family: list[int]) -> tuple[float, float]:
        """How long the threads have run, and queued for a core, since the last sample. Only Linux tells."""
        before, self._threads = self._threads, {}
        ran_ns = queued_ns = 0
        for pid in family:
            with suppress(OSError):
                for thread in os.listdir(f"/proc/{pid}/task"):
                    with suppress(OSError), open(f"/proc/{pid}/task/{thread}/schedstat", "rb", buffering=0) as file:
                        ran, queued, *_ = map(int, file.read(100).split())
                        self._threads[thread] = ran, queued
                        ran_ns += max(0, ran - before.get(thread, (0, 0))[0])
                        queued_ns += max(0, queued - before.get(thread, (0, 0))[1])
        return ran_ns / 1e9, queued_ns / 1e9

    def _steps(self) -> Steps | None:
        """Of the rank's Pythons, the one that has trained longest. Each keeps writing its file anew."""
        found = [self._usage.steps] if self._usage.steps else []
        for path in self._probes.glob(f"{self._usage.rank}.*[0-9]"):
            with suppress(OSError, ValueError, ValidationError):
                found.append(wire.decode(path.replace(self._probes / "taken").read_bytes(), Steps))
        return max(reversed(found), key=lambda steps: steps.ended_at - steps.began_at, default=None)


def _counters(family: list[int]) -> Iterator[tuple[float, int, int, int, int]]:
    """A process's times and bytes include those of the children that it has waited for."""
    for pid in family:
        with suppress(psutil.Error), (process := psutil.Process(pid)).oneshot():
            times, memory, disk = process.cpu_times(), process.memory_info(), (0, 0)
            with suppress(psutil.AccessDenied, AttributeError, OSError):
                disk = process.io_counters()[2:4]
            cpu_s = times.user + times.system + times.children_user + times.children_system
            yield cpu_s, process.num_threads(), memory.rss - getattr(memory, "shared", 0), *disk
