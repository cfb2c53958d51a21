"""Ranks on one host take turns to save: TensorFlow's temporary names clash when they write to one folder at once."""

from __future__ import annotations

import fcntl
import os
import threading
from contextlib import contextmanager
from typing import Any, Iterator

import tensorflow as tf
from tensorflow.python.saved_model import save as saved_model

_thread = threading.local()


@contextmanager
def _save_lock() -> Iterator[None]:
    """Hold this host's lock on saving. A thread that holds it already goes straight on."""
    if getattr(_thread, "holds_lock", False):  # one way of saving calls another
        yield
        return
    with open(os.path.join(os.environ["TRAINSHED_HOST_ID"], "saving.lock"), "a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        _thread.holds_lock = True
        try:
            yield
        finally:
            _thread.holds_lock = False


def lock_calls(owner: Any, *names: str) -> None:
    """Make those of these methods or functions that `owner` has hold the lock, if the host has several ranks."""
    if os.environ.get("OMPI_COMM_WORLD_LOCAL_SIZE", "1") == "1":
        return
    for name in names:
        if hasattr(owner, name):
            setattr(owner, name, _save_lock()(getattr(owner, name)))


def lock_tensorflow_saves() -> None:
    """Put the lock around each of TensorFlow's own ways to save. `horovod.tensorflow.keras` adds those of Keras."""
    lock_calls(saved_model, "save_and_return_nodes")
    lock_calls(tf.compat.v1.train.Saver, "save")
    lock_calls(tf.train.CheckpointManager, "save")
    lock_calls(tf.train.Checkpoint, "save", "write")
