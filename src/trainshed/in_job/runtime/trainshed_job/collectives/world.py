"""This process's place among the ranks, which all frameworks' APIs share."""

from __future__ import annotations

import atexit
import functools
import os
from typing import Any, Sequence

from trainshed_job.collectives import native
from trainshed_job.collectives.errors import CollectiveError
from trainshed_job.collectives.group import Group, Outsider
from trainshed_job.collectives.operations import Custom
from trainshed_job.collectives.reduction import Op, Rule
from trainshed_job.collectives.scheduler import Scheduler
from trainshed_job.collectives.solo import SoloTransport
from trainshed_job.collectives.timeline import Timeline
from trainshed_job.collectives.waiting import Watchdog


class World(Group):
    """The group of all the job's ranks, from which the other groups are made."""

    def __init__(self) -> None:
        self.rank = int(os.environ.get("OMPI_COMM_WORLD_RANK", "0"))
        self.size = int(os.environ.get("OMPI_COMM_WORLD_SIZE", "1"))
        self.local_rank = int(os.environ.get("OMPI_COMM_WORLD_LOCAL_RANK", "0"))
        self.local_size = int(os.environ.get("OMPI_COMM_WORLD_LOCAL_SIZE", "1"))
        # Under torch_distributed there are several ranks, but no MPI by which they could find each other.
        torch_ranks = int(os.environ.get("LOCAL_WORLD_SIZE", "1")) * int(os.environ.get("GROUP_WORLD_SIZE", "1"))
        if self.size == 1 and torch_ranks > 1:
            raise CollectiveError('Horovod and smdistributed need distribution = "mpi" or "smdistributed".')
        super().__init__(range(self.size), self.rank, Scheduler(self.rank, self._connect), number=0)
        self._schedulers = [self.scheduler]  # of the groups that this rank belongs to
        self.is_one_host = self.local_size == self.size
        atexit.register(self.stop_timeline)
        path = os.environ.get("HOROVOD_TIMELINE", "")
        if path not in ("", "DYNAMIC"):  # with DYNAMIC, the script starts it
            self.start_timeline(path, mark_cycles=os.environ.get("HOROVOD_TIMELINE_MARK_CYCLES") == "1")

    def join(self) -> int:
        """Contribute zeros to the other ranks' sums until all have joined. Returns the last rank to do so."""
        return self.run(Custom("join"))

    def add_group(self, ranks: Sequence[int], number: int) -> Group:
        """Make a group of these ranks, whose operations run apart from all others. Every rank of the job calls it."""
        if self.rank not in ranks:
            self.run(Custom("add_process_set"))
            return Group(ranks, self.rank, Outsider(self.rank, ranks), number)

        def make_scheduler(whole: Any) -> Scheduler:
            return Scheduler(self.rank, functools.partial(_connect_subset, whole, ranks), ranks)

        scheduler = self.run(Custom("add_process_set", make_scheduler))
        scheduler.timeline = self.scheduler.timeline
        self._schedulers.append(scheduler)
        return Group(ranks, self.rank, scheduler, number)

    def remove_group(self, group: Group) -> None:
        """Finish a group's operations, and free what it holds. Each of its members must call it."""
        if group.is_member:
            self._schedulers.remove(group.scheduler)
            group.scheduler.close()

    def start_timeline(self, path: str, *, mark_cycles: bool) -> None:
        """Begin a new timeline. Only rank 0 writes one."""
        self.stop_timeline()
        if self.rank == 0:
            timeline = Timeline(path, mark_cycles=mark_cycles)
            for scheduler in self._schedulers:
                scheduler.timeline = timeline

    def stop_timeline(self) -> None:
        timeline = self.scheduler.timeline
        for scheduler in self._schedulers:
            scheduler.timeline = None
        if timeline:
            timeline.close()

    def _connect(self, watchdog: Watchdog) -> Any:
        """The transport for this layout of ranks. MPI is started if the script has not done that."""
        if self.size == 1:
            return SoloTransport()
        # A job of one rank may have no mpi4py, and importing it starts MPI.
        from mpi4py import MPI

        from trainshed_job.collectives.compiled import CompiledTransport
        from trainshed_job.collectives.shared_memory import SharedMemoryTransport
        from trainshed_job.collectives.transport import MpiTransport

        if not MPI.Is_initialized():
            MPI.Init_thread(MPI.THREAD_MULTIPLE)
        if MPI.COMM_WORLD.Get_size() != self.size:
            raise CollectiveError(
                f"MPI sees {MPI.COMM_WORLD.Get_size()} of {self.size} ranks. Trainshed starts MPICH, and this mpi4py"
                f" uses {MPI.get_vendor()[0]}. Install mpi4py from its wheel, or give the job a framework."
            )
        comm, duplication = MPI.COMM_WORLD.Idup()  # apart from whatever the script itself sends
        watchdog.wait(duplication.Test, lambda: set(range(self.size)) - {self.rank}, spin_s=0.1)
        if self.local_size < self.size:
            return MpiTransport(comm, watchdog, self.local_size)
        return CompiledTransport(comm, watchdog) if native.library else SharedMemoryTransport(comm, watchdog)


def _connect_subset(whole: Any, ranks: Sequence[int], watchdog: Watchdog) -> Any:
    """The transport of some of the ranks, from that of the whole job.

    Even within a host it is MPI's: a window for each of many groups would fill a container's shared memory.
    """
    if len(ranks) == 1:
        return SoloTransport()
    from trainshed_job.collectives.transport import MpiTransport  # a job of one rank may have no mpi4py

    return MpiTransport(whole.split_off(ranks), watchdog)


@functools.lru_cache(maxsize=None)
def connect() -> World:
    """The world, which the first call joins. Every rank must make that call."""
    return World()


def rule_of(average: bool | None, op: int | None, prescale: float = 1.0, postscale: float = 1.0) -> Rule:
    """A rule from Horovod's arguments, of which `average` is the older."""
    if op is None:
        op = Op.Average if average is None or average else Op.Sum
    elif average is not None:
        raise ValueError("Give op or the older average, not both.")
    return Rule(Op(op), float(prescale), float(postscale))


def gradient_rule(op: int, predivide: float) -> Rule:
    """The rule for an optimizer's gradients.

    `predivide` moves part of an average's division before the sum, to keep half floats from overflowing.
    """
    if predivide != 1 and op != Op.Average:
        raise ValueError("gradient_predivide_factor needs op=Average.")
    return Rule(Op(op), 1 / predivide, float(predivide))
