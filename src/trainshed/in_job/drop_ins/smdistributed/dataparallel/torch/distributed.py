"""The API from before the `smddp` backend, on that backend."""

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
    SUM, AVERAGE, MIN, MAX = dist.ReduceOp.SUM, dist.ReduceOp.AVG, dist.ReduceOp.MIN, dist.ReduceOp.MAX


def is_available() -> bool:
    """Whether this is a distributed job."""
    return "OMPI_COMM_WORLD_SIZE" in os.environ


def init_process_group(*_: Any, **__: Any) -> None:
    """Whatever backend the script names, as AWS's does."""
    if not dist.is_initialized():
        alone = {} if is_available() else {"store": dist.HashStore(), "rank": 0, "world_size": 1}
        dist.init_process_group(torch_smddp.NAME, **alone)


def broadcast(tensor: Any, src: int = 0, group: Any = None, async_op: bool = False) -> Any:
    return dist.broadcast(tensor, src, group, async_op)


def get_local_rank() -> int:
    return int(os.environ.get("OMPI_COMM_WORLD_LOCAL_RANK", "0"))
