"""Horovod for MXNet."""

from horovod.common.basics import *
from horovod.mxnet.mpi_ops import (
    Compression,
    allgather,
    allreduce,
    allreduce_,
    alltoall,
    broadcast,
    broadcast_,
    grouped_allgather,
    grouped_allreduce,
    grouped_allreduce_,
    grouped_reducescatter,
    reducescatter,
)
from horovod.mxnet.training import DistributedOptimizer, DistributedTrainer, broadcast_parameters
