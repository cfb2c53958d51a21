"""Ranks and sizes as tensors. They are constants, since the ranks change only between attempts."""

from __future__ import annotations

from typing import Any

import tensorflow as tf

from horovod.common import basics
from horovod.common.process_sets import group_of_id

# Horovod's codes, which `process_set_included_op` gives in place of an answer.
_NOT_INITIALIZED = -1
_UNKNOWN_SET = -3


def process_set_included_op(process_set_id: int = 0, name: str | None = None) -> Any:
    """1 if this rank is in the set, 0 if it is not, and a negative code if there is no such set."""
    group = group_of_id(process_set_id)
    if group is None:
        return tf.constant(_UNKNOWN_SET if basics.is_initialized() else _NOT_INITIALIZED, name=name)
    return tf.constant(int(group.is_member), name=name)


def size_op(process_set_id: int = 0, name: str | None = None) -> Any:
    group = group_of_id(process_set_id) if process_set_id else basics.current()
    if group is None:
        raise ValueError(f"No process set has the id {process_set_id}.")
    return tf.constant(group.size, name=name)


def local_size_op(name: str | None = None) -> Any:
    return tf.constant(basics.local_size(), name=name)


def rank_op(name: str | None = None) -> Any:
    return tf.constant(basics.rank(), name=name)


def local_rank_op(name: str | None = None) -> Any:
    return tf.constant(basics.local_rank(), name=name)
