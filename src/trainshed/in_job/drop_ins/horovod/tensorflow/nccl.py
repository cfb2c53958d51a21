"""Sums and averages on a GPU, through TensorFlow's own collective operations and so its own NCCL.

TRAINSHED_NCCL=off stages them through host memory instead. TRAINSHED_NCCL=force takes this way on a CPU too, with
TensorFlow's ring in place of NCCL.
"""

from __future__ import annotations

import hashlib
from typing import Any, Sequence

import numpy as np
import tensorflow as tf

from horovod.common import basics
from horovod.common.devices import IS_FORCED
from horovod.tensorflow import bridge, cluster
from trainshed_job.collectives.allreduce import Allreduce
from trainshed_job.collectives.reduction import Op, Rule

_GROUP_KEY = 7001  # any number that is the same on all ranks
_TYPES = (tf.float16, tf.float32, tf.float64)


def is_in_use(rule: Rule) -> bool:
    """Whether an allreduce with this rule may go through NCCL. The answer is the same on every rank."""
    is_sum = rule.op in (Op.Sum, Op.Average)
    return is_sum and cluster.connect() and tf.compat.v1.executing_eagerly_outside_functions()


def suitable(tensors: Sequence[Any]) -> list[int]:
    """The indexes of the tensors that NCCL can take: dense floats of a known shape that is not empty."""
    if not IS_FORCED and len(tf.config.get_visible_devices("GPU")) != 1:  # each rank must have chosen its own
        return []
    return [
        index
        for index, tensor in enumerate(tensors)
        if isinstance(tensor, tf.Tensor) and tensor.dtype in _TYPES and tensor.shape.num_elements()
    ]


def all_agree(tensors: Sequence[Any], chosen: Sequence[int], rule: Rule) -> Any:
    """A boolean tensor: whether every rank brings tensors of the same types and shapes, with the same rule.

    NCCL would hang where they do not. The allreduce through host memory can say what differs.
    """
    forms = [(index, tensors[index].dtype.name, tensors[index].shape.as_list()) for index in chosen]
    mine = np.array([1, _key([rule, len(tensors), forms])], np.int64)  # the 1 counts the ranks that take part
    size = basics.size()

    def step(run: bridge.Run) -> list[Any]:
        (totals,) = run(Allreduce([mine], Rule(Op.Sum)))
        return [np.array((totals == size * mine).all())]

    return bridge.call(basics.current(), step, [], [(tf.bool, [])], None)[0]


def allreduce(tensors: Sequence[Any], rule: Rule) -> list[Any]:
    """Sum or average the tensors on the device, with one collective for each type."""
    results = list(tensors)
    factor = rule.postscale / (basics.size() if rule.op == Op.Average else 1)
    for dtype in dict.fromkeys(tensor.dtype for tensor in tensors):
        members = [index for index, tensor in enumerate(tensors) if tensor.dtype == dtype]
        sizes = [tensors[index].shape.num_elements() for index in members]
        with tf.device("CPU:0" if IS_FORCED else "GPU:0"):
            total = tf.raw_ops.CollectiveReduceV2(
                input=tf.concat([tf.reshape(tensors[index], [-1]) for index in members], 0) * rule.prescale,
                group_size=basics.size(),
                group_key=_GROUP_KEY,
                instance_key=_key([dtype.name, sum(sizes)]),
                ordering_token=[],
                merge_op="Add",
                final_op="Id",
                communication_hint="ring" if IS_FORCED else "nccl",
            )
            for index, part in zip(members, tf.split(total * factor, sizes)):
                results[index] = tf.reshape(part, tensors[index].shape)
    return results


def _key(description: object) -> int:
    """A hash of the description that is the same in every process, and fits a signed 32-bit integer."""
    digest = hashlib.blake2b(repr(description).encode(), digest_size=4).digest()
    return int.from_bytes(digest, "little") >> 1
