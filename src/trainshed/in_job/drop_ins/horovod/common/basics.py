"""The part of the API that is the same in every face."""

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

_initialised: list[world.World] = []


def init(comm: Any = None, process_sets: Any = None) -> None:
    """Join the other ranks. Safe to repeat, also after `shutdown`."""
    joined = world.connect()
    ranks = comm.Get_size() if hasattr(comm, "Get_size") else len(comm or ())
    if ranks not in (0, joined.size) or process_sets not in (None, [], "dynamic"):
        add_process_set()
    _initialised[:] = [joined]


def shutdown() -> None:
    for joined in _initialised:
        joined.stop_timeline()
    _initialised.clear()


def is_initialized() -> bool:
    return bool(_initialised)


def current(process_set: Any = None) -> world.World:
    """The world, for a face's own use."""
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
    return rank() // local_size()


def cross_size() -> int:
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


def _yes(verbose: bool = False) -> bool:
    return True


def _no(verbose: bool = False) -> bool:
    return False


def cuda_built(verbose: bool = False) -> bool:
    """Whether this rank was given a GPU."""
    return os.environ.get("SM_NUM_GPUS", "0") != "0"


is_homogeneous = mpi_built = mpi_enabled = mpi_threads_supported = _yes
gloo_built = gloo_enabled = ccl_built = ddl_built = rocm_built = _no
# Scripts ask this to learn whether Adasum averages within a host, as only Horovod's own NCCL build does.
nccl_built = _no
