"""Ranks on one host take turns to save: TensorFlow's temporary names clash when they write to one folder at once."""

from __future__ import annotations

import fcntl
import functools
import os
import threading
from contextlib import contextmanager
from typing import Any, Iterator

import tensorflow as tf
from tensorflow.python.saved_model import save as saved_model

_held = threading.local()


@contextmanager
def _turn() -> Iterator[None]:
    if getattr(_held, "turn", False):  # one way of saving calls another
        yield
        return
    with open(os.path.join(os.environ["TRAINSHED_HOST_ID"], "saving.lock"), "a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        _held.turn = True
        try:
            yield
        finally:
            _held.turn = False


def in_turn(owner: Any, *names: str) -> None:
    """Make these methods or functions of `owner` wait for their turn."""
    if os.environ.get("OMPI_COMM_WORLD_LOCAL_SIZE", "1") == "1":
        return
    for name in filter(functools.partial(hasattr, owner), names):
        setattr(owner, name, _turn()(getattr(owner, name)))


def take_turns() -> None:
    in_turn(saved_model, "save_and_return_nodes")
    in_turn(tf.compat.v1.train.Saver, "save")
    in_turn(tf.train.CheckpointManager, "save")
    in_turn(tf.train.Checkpoint, "save", "write")
