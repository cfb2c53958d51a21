"""SageMaker's data-parallel API for TensorFlow, which follows Horovod's."""

from __future__ import annotations

from typing import Any

import horovod.tensorflow as hvd
from horovod.tensorflow import (
    BroadcastGlobalVariablesHook,
    Compression,
    DistributedGradientTape,
    broadcast,
    broadcast_global_variables,
    broadcast_variables,
    init,
    local_rank,
    local_size,
    rank,
    shutdown,
    size,
)


class ReduceOp:
    """The reductions, under smdistributed's names."""

    AVERAGE = hvd.Average
    SUM = hvd.Sum
    MIN = hvd.Min
    MAX = hvd.Max


def oob_allreduce(tensor: Any, compression: Any = Compression.none, op: int = ReduceOp.AVERAGE) -> Any:
    """Allreduce a tensor that is no gradient ("out of band"), such as a loss."""
    return hvd.allreduce(tensor, compression=compression, op=op)


def allreduce(
    tensor: Any, param_index: int, num_params: int, compression: Any = Compression.none, op: int = ReduceOp.AVERAGE
) -> Any:
    """Allreduce a gradient. Its index and the number of gradients go unused, since operations match in order."""
    return hvd.allreduce(tensor, compression=compression, op=op)


def overlap(tensor: Any) -> Any:
    """Return the tensor. The original is a hint for AWS's build of XLA."""
    return tensor


def DistributedOptimizer(
    optimizer: Any,
    name: str | None = None,
    use_locking: bool = False,
    device_dense: str = "",
    device_sparse: str = "",
    compression: Any = Compression.none,
    sparse_as_dense: bool = False,
    op: int = ReduceOp.AVERAGE,
    bucket_cap_mb: float | None = None,
) -> Any:
    return hvd.DistributedOptimizer(
        optimizer, name, use_locking, compression=compression, sparse_as_dense=sparse_as_dense, op=op
    )
