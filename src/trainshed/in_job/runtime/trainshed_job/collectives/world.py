"""This process's place among the ranks, and the one scheduler that all frameworks' APIs share."""

from __future__ import annotations

import atexit
import functools
import os
import pickle
from typing import Any

import numpy as np

from trainshed_job.collectives.errors import CollectiveError
from trainshed_job.collectives.operations import Allgather, Custom, Objects, checked_root
from trainshed_job.collectives.reduction import Op, Rule
from trainshed_job.collectives.scheduler import Scheduler
from trainshed_job.collectives.solo import SoloTransport
from trainshed_job.collectives.timeline import Timeline
from trainshed_job.collectives.waiting import Watchdog


class World:
    """All the ranks of the job, as this one sees them. `run`, `submit` and `wait` are the scheduler's."""

    def __init__(self) -> None:
        self.rank = int(os.environ.get("OMPI_COMM_WORLD_RANK", "0"))
        self.size = int(os.environ.get("OMPI_COMM_WORLD_SIZE", "1"))
        self.local_rank = int(os.environ.get("OMPI_COMM_WORLD_LOCAL_RANK", "0"))
        self.local_size = int(os.environ.get("OMPI_COMM_WORLD_LOCAL_SIZE", "1"))
        # Under torch_distributed there are several ranks, but no MPI by which they could find each other.
        torch_ranks = int(os.environ.get("LOCAL_WORLD_SIZE", "1")) * int(os.environ.get("GROUP_WORLD_SIZE", "1"))
        if self.size == 1 and torch_ranks > 1:
            raise CollectiveError('Horovod and smdistributed need distribution = "mpi" or "smdistributed".')
        self.scheduler = Scheduler(self.rank, self._connect)
        self.run = self.scheduler.run
        self.submit = self.scheduler.submit
        self.wait = self.scheduler.wait
        self.is_one_host = self.local_size == self.size
        atexit.register(self.stop_timeline)
        path = os.environ.get("HOROVOD_TIMELINE", "")
        if path not in ("", "DYNAMIC"):  # with DYNAMIC, the script starts it
            self.start_timeline(path, mark_cycles=os.environ.get("HOROVOD_TIMELINE_MARK_CYCLES") == "1")

    def barrier(self) -> None:
        self.run(Custom("barrier"))

    def join(self) -> int:
        """Contribute zeros to the other ranks' sums until all have joined. Returns the last rank to do so."""
        return self.run(Custom("join"))

    def broadcast_object(self, value: Any, root: int, name: str | None = None) -> Any:
        """The root's value, on every rank."""
        load = self.run(Objects(value, checked_root(root, self.size), self.rank, _dumps), name)
        return value if self.rank == root else load()[0]

    def allgather_object(self, value: Any, name: str | None = None) -> list[Any]:
        """A list of all ranks' values, in the order of the ranks."""
        load = self.run(Objects(value, None, self.rank, _dumps), name)
        return load()

    def selective_gradient(self, mine: Any, gradient: Any, rule: Rule) -> Any:
        """The gradient of Min, Max or Product with respect to this rank's input, given that of its result."""
        (inputs, _), (gradients, _) = self.run(Allgather([mine[None], gradient[None]]))
        total = gradients.sum(0) * rule.prescale * rule.postscale
        if rule.op == Op.Product:
            product_of_others = np.delete(inputs * rule.prescale, self.rank, 0).prod(0)
            return (total * product_of_others).astype(mine.dtype)
        # The ranks whose input is the least, or the greatest, share the gradient equally.
        scaled = inputs * rule.prescale
        chosen = scaled == rule.combine.reduce(scaled)
        return (total * chosen[self.rank] / np.maximum(chosen.sum(0), 1)).astype(mine.dtype)

    def start_timeline(self, path: str, *, mark_cycles: bool) -> None:
        """Begin a new timeline. Only rank 0 writes one."""
        self.stop_timeline()
        if self.rank == 0:
            self.scheduler.timeline = Timeline(path, mark_cycles=mark_cycles)

    def stop_timeline(self) -> None:
        timeline = self.scheduler.timeline
        self.scheduler.timeline = None
        if timeline:
            timeline.close()

    def _connect(self, watchdog: Watchdog) -> Any:
        """The transport for this layout of ranks. MPI is started if the script has not done that."""
        if self.size == 1:
            return SoloTransport()
        # A job of one rank may have no mpi4py, and importing it starts MPI.
        from mpi4py import MPI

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
        if self.local_size == self.size:
            return SharedMemoryTransport(comm, watchdog)
        return MpiTransport(comm, watchdog)


def _dumps(value: Any) -> bytes:
    """Pickle a value, with cloudpickle if the job has it."""
    try:
        import cloudpickle  # type: ignore[import-not-found]  # as Horovod does, for lambdas and local classes
    except ImportError:
        return pickle.dumps(value, pickle.HIGHEST_PROTOCOL)
    return cloudpickle.dumps(value)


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
