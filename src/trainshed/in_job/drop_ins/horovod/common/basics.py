"""The part of Horovod's API that is the same for every framework: ranks, objects, the timeline and build checks."""

from __future__ import annotations

import os
from typing import Any

from horovod.common.exceptions import HorovodInternalError
from horovod.common.unsupported import (
    ProcessSet,
    add_process_set,
    global_process_set,
    remove_process_set,
    require_all_ranks,
)
from trainshed_job.collectives import world
from trainshed_job.collectives.reduction import Op

__all__ = [
    "Adasum",
    "Average",
    "HorovodInternalError",
    "Max",
    "Min",
    "ProcessSet",
    "Product",
    "Sum",
    "add_process_set",
    "allgather_object",
    "barrier",
    "broadcast_object",
    "ccl_built",
    "cross_rank",
    "cross_size",
    "cuda_built",
    "ddl_built",
    "global_process_set",
    "gloo_built",
    "gloo_enabled",
    "init",
    "is_homogeneous",
    "is_initialized",
    "local_rank",
    "local_size",
    "mpi_built",
    "mpi_enabled",
    "mpi_threads_supported",
    "nccl_built",
    "rank",
    "remove_process_set",
    "rocm_built",
    "shutdown",
    "size",
    "start_timeline",
    "stop_timeline",
]

Average, Sum, Adasum, Min, Max, Product = Op

_initialised: list[world.World] = []  # holds the world from `init` until `shutdown`


def init(comm: Any = None, process_sets: Any = None) -> None:
    """Join the other ranks. Safe to repeat, also after `shutdown`."""
    joined = world.connect()
    ranks = comm.Get_size() if hasattr(comm, "Get_size") else len(comm or ())  # a communicator, or a list of ranks
    if ranks not in (0, joined.size) or process_sets not in (None, [], "dynamic"):
        add_process_set()  # raises: subsets of the ranks are not supported
    _initialised[:] = [joined]


def shutdown() -> None:
    """Close the timeline, and require another `init`. MPI stays up, since it cannot be started twice."""
    for joined in _initialised:
        joined.stop_timeline()
    _initialised.clear()


def is_initialized() -> bool:
    return bool(_initialised)


def current(process_set: Any = None) -> world.World:
    """The world that `init` joined. Raises before `init`, and for any process set but the global one."""
    require_all_ranks(process_set)
    if not _initialised:
        raise ValueError("Horovod has not been initialized; call hvd.init() first.")
    return _initialised[0]


def rank() -> int:
    return current().rank


def size() -> int:
    return current().size


def local_rank() -> int:
    return current().local_rank


def local_size() -> int:
    return current().local_size


def cross_rank() -> int:
    """The index of this rank's host."""
    return rank() // local_size()


def cross_size() -> int:
    """The number of hosts."""
    return size() // local_size()


def barrier(process_set: Any = None) -> None:
    current(process_set).barrier()


def broadcast_object(obj: Any, root_rank: int = 0, name: str | None = None, process_set: Any = None) -> Any:
    return current(process_set).broadcast_object(obj, root_rank, name)


def allgather_object(obj: Any, name: str | None = None, process_set: Any = None) -> list[Any]:
    return current(process_set).allgather_object(obj, name)


def start_timeline(file_path: str, mark_cycles: bool = False) -> None:
    current().start_timeline(file_path, mark_cycles=mark_cycles)


def stop_timeline() -> None:
    current().stop_timeline()


def _always_true(verbose: bool = False) -> bool:
    return True


def _always_false(verbose: bool = False) -> bool:
    return False


def cuda_built(verbose: bool = False) -> bool:
    """Whether this rank was given a GPU."""
    return os.environ.get("SM_NUM_GPUS", "0") != "0"


is_homogeneous = mpi_built = mpi_enabled = mpi_threads_supported = _always_true
gloo_built = gloo_enabled = ccl_built = ddl_built = rocm_built = _always_false
# Scripts ask this to learn whether Adasum averages within a host, as only Horovod's own NCCL build does.
nccl_built = _always_false
