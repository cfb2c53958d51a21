"""Keras's BackupAndRestore, after each epoch of one step. It deletes its backup when training ends."""

import keras
import numpy as np

import trial


class Counting(keras.Model):
    def __init__(self):
        super().__init__()
        self.counts = self.add_weight(shape=(trial.WEIGHTS,), initializer="zeros")

    def call(self, inputs):
        return inputs

    def compute_loss(self, *_, **__):
        return -keras.ops.sum(self.counts)


class NotedBackup(keras.callbacks.BackupAndRestore):
    is_checked = False

    def on_epoch_begin(self, epoch, logs=None):
        super().on_epoch_begin(epoch, logs)
        if not self.is_checked:
            trial.loaded(epoch, weights=self.model.counts.numpy(), optimizer=int(self.model.optimizer.iterations))
            self.is_checked = True

    def on_epoch_end(self, epoch, logs=None):
        trial.saving(epoch + 1)
        super().on_epoch_end(epoch, logs)
        trial.saved(epoch + 1)
        self.model.stop_training = trial.is_last(epoch + 1)


model, inputs = Counting(), np.zeros((1, 1))
model(inputs)
model.compile(keras.optimizers.Adam(1.0), run_eagerly=True)
model.fit(inputs, epochs=trial.MANY_STEPS, callbacks=[NotedBackup(str(trial.CHECKPOINTS / "backup"))], verbose=0)
