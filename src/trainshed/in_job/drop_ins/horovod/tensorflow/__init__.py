"""Horovod for TensorFlow: eagerly, inside `tf.function`, and in TensorFlow 1 graphs."""

import importlib
from typing import Any

from horovod.common.basics import *
from horovod.tensorflow import elastic, errors, saving
from horovod.tensorflow.compression import Compression
from horovod.tensorflow.functions import (  # type: ignore[assignment]  # two of them also take a session
    BroadcastGlobalVariablesHook,
    allgather_object,
    broadcast_global_variables,
    broadcast_object,
    broadcast_object_fn,
    broadcast_variables,
)
from horovod.tensorflow.mpi_ops import (
    allgather,
    allreduce,
    alltoall,
    broadcast,
    broadcast_,
    grouped_allgather,
    grouped_allreduce,
    grouped_reducescatter,
    init,
    join,
    reducescatter,
)
from horovod.tensorflow.optimizer import DistributedOptimizer
from horovod.tensorflow.rank_ops import local_rank_op, local_size_op, process_set_included_op, rank_op, size_op
from horovod.tensorflow.tape import DistributedGradientTape, PartialDistributedGradientTape

saving.lock_tensorflow_saves()
errors.retype_mismatches_from_graphs()


def __getattr__(name: str) -> Any:
    """Load `SyncBatchNormalization` when it is first used, since nothing else here needs Keras."""
    if name == "SyncBatchNormalization":
        return importlib.import_module(f"{__name__}.sync_batch_norm").SyncBatchNormalization
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
