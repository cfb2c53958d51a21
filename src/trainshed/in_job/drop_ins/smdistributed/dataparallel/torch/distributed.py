"""The functions that scripts used before there was an `smddp` backend, built on that backend."""

from __future__ import annotations

import os
from typing import Any

import torch.distributed as dist
from torch.distributed import (
    all_gather,
    all_reduce,
    all_to_all_single,
    barrier,
    get_rank,
    get_world_size,
    group,
    is_initialized,
)

from smdistributed.dataparallel.torch import torch_smddp

__all__ = [
    "ReduceOp",
    "all_gather",
    "all_reduce",
    "all_to_all_single",
    "barrier",
    "broadcast",
    "get_local_rank",
    "get_rank",
    "get_world_size",
    "group",
    "init_process_group",
    "is_available",
    "is_initialized",
]


class ReduceOp:
    """PyTorch's reductions, under smdistributed's names."""

    SUM = dist.ReduceOp.SUM
    AVERAGE = dist.ReduceOp.AVG
    MIN = dist.ReduceOp.MIN
    MAX = dist.ReduceOp.MAX


def is_available() -> bool:
    """Whether this is a distributed job."""
    return "OMPI_COMM_WORLD_SIZE" in os.environ


def init_process_group(*_: Any, **__: Any) -> None:
    """Start the `smddp` backend, whichever one the script names, as AWS's function does. Safe to repeat."""
    if dist.is_initialized():
        return
    if is_available():
        dist.init_process_group(torch_smddp.NAME)
    else:  # no variables say where to meet, and there is nobody to meet
        dist.init_process_group(torch_smddp.NAME, store=dist.HashStore(), rank=0, world_size=1)


def broadcast(tensor: Any, src: int = 0, group: Any = None, async_op: bool = False) -> Any:
    return dist.broadcast(tensor, src, group, async_op)


def get_local_rank() -> int:
    return int(os.environ.get("OMPI_COMM_WORLD_LOCAL_RANK", "0"))
