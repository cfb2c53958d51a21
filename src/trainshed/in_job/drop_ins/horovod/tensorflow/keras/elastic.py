"""Elastic training with `model.fit`. Put the callbacks that update the state before the one that commits it."""

from __future__ import annotations

from typing import Any

import tensorflow as tf

from horovod.tensorflow.elastic import TensorFlowKerasState, run

__all__ = ["CommitStateCallback", "KerasState", "UpdateBatchStateCallback", "UpdateEpochStateCallback", "run"]

KerasState = TensorFlowKerasState


class _StateCallback(tf.keras.callbacks.Callback):
    """A callback that acts on an elastic state."""

    def __init__(self, state: Any) -> None:
        super().__init__()
        self.state = state


class CommitStateCallback(_StateCallback):
    """Commits the state after every so many batches, and after each epoch."""

    def __init__(self, state: Any, batches_per_commit: int = 1) -> None:
        super().__init__(state)
        self.batches_per_commit = batches_per_commit
        self._batches = 0

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self._batches += 1
        if self._batches % self.batches_per_commit == 0:
            self.state.commit()

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self.state.commit()


class UpdateBatchStateCallback(_StateCallback):
    """Keeps `state.batch` at the last batch that the epoch has finished."""

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self.state.batch = batch

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self.state.batch = 0


class UpdateEpochStateCallback(_StateCallback):
    """Counts the epochs of all attempts, whichever number `fit` starts from."""

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self.state.epoch += 1
