"""Horovod's Keras callbacks, with the signatures of old releases as well as new."""

from __future__ import annotations

import os
from typing import Any, Callable, Iterable

import numpy as np
import tensorflow as tf

from horovod.common import basics
from horovod.tensorflow.functions import broadcast_variables
from horovod.tensorflow.gradients import identity
from horovod.tensorflow.keras.functions import broadcast_global_variables

_DEFAULT_WARMUP_EPOCHS = 5


def _read(variable: Any) -> float:
    """The value of a scalar variable, read eagerly or through Keras's session."""
    return float(variable.numpy() if tf.executing_eagerly() else tf.keras.backend.get_value(variable))


def _write(variable: Any, value: float) -> None:
    if tf.executing_eagerly():
        variable.assign(value)
    else:
        tf.keras.backend.set_value(variable, value)


def _listed(variables: Any) -> list[Any]:
    """One variable, or any collection of them, as a list."""
    listed = [variables] if hasattr(variables, "assign") else list(variables)
    for variable in listed:
        if not hasattr(variable, "assign"):
            raise ValueError(f"local_variables must be variables, and {variable!r} is none.")
    return listed


class BroadcastGlobalVariablesCallback(tf.keras.callbacks.Callback):
    """Gives all ranks the root's weights before the first batch, and its optimizer state after it, once that exists."""

    def __init__(self, root_rank: int = 0, device: str = "", local_variables: Any = None) -> None:
        super().__init__()
        self.root_rank = root_rank
        self.broadcast_done = False
        self._local = [] if local_variables is None else _listed(local_variables)
        self._supports_tf_logs = True  # spares Keras 2 from fetching the logs after each batch

    def register_local_var(self, var: Any) -> None:
        self._local.append(var)

    def on_train_begin(self, logs: Any = None) -> None:
        if not self.broadcast_done and all(basics.allgather_object(bool(self.model.built))):
            self._broadcast(self.model.weights)

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        if not self.broadcast_done:
            state = self.model.optimizer.variables
            if callable(state):  # in older optimizers
                state = state()
            self._broadcast([*self.model.weights, *state])
            self.broadcast_done = True

    on_batch_end = on_train_batch_end

    def _broadcast(self, variables: Iterable[Any]) -> None:
        """Broadcast these variables, but for the local ones. In a TensorFlow 1 graph, all global variables."""
        if not tf.executing_eagerly():
            broadcast_global_variables(self.root_rank)
            return
        local = set(map(identity, self._local))
        broadcast_variables([v for v in variables if identity(v) not in local], self.root_rank)


class MetricAverageCallback(tf.keras.callbacks.Callback):
    """Averages each epoch's logs. A metric that only some ranks have is averaged over those."""

    def __init__(self, device: str = "") -> None:
        super().__init__()

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        arrays = {name: np.asarray(value) for name, value in (logs or {}).items()}
        numeric = {name: array for name, array in arrays.items() if array.dtype.kind in "iuf"}
        all_metrics = basics.allgather_object(numeric)
        if logs is None:
            return
        for name in dict.fromkeys(name for metrics in all_metrics for name in metrics):
            mean = np.mean([metrics[name] for metrics in all_metrics if name in metrics], axis=0)
            logs[name] = mean if mean.ndim else float(mean)


class BestModelCheckpoint(tf.keras.callbacks.ModelCheckpoint):
    """A `ModelCheckpoint` that keeps only the best model.

    Horovod's takes no path: the attribute `filepath` is set afterwards. Here it may also be given as an argument.
    """

    def __init__(
        self,
        monitor: str = "val_loss",
        verbose: int = 0,
        save_weights_only: bool = False,
        mode: str = "auto",
        save_freq: str | int = "epoch",
        filepath: Any = None,
    ) -> None:
        placeholder = "unset.weights.h5" if save_weights_only else "unset.keras"  # Keras 3 checks the ending at once
        super().__init__(
            filepath or placeholder,
            monitor=monitor,
            verbose=verbose,
            save_best_only=True,
            save_weights_only=save_weights_only,
            mode=mode,
            save_freq=save_freq,
        )
        self.filepath = filepath

    def on_train_begin(self, logs: Any = None) -> None:
        if not self.filepath:
            raise ValueError("BestModelCheckpoint has nowhere to save. Set its filepath before training.")
        self.filepath = os.fspath(self.filepath)
        super().on_train_begin(logs)


class LearningRateScheduleCallback(tf.keras.callbacks.Callback):
    """Sets the rate to `initial_lr * multiplier(epoch)`, from `start_epoch` until before `end_epoch`.

    Scripts from before Horovod 0.21 give no `initial_lr`, and mean the optimizer's rate. For them a constant
    multiplier is just that; in later releases it is a decay for each epoch.
    """

    def __init__(
        self,
        initial_lr: Any = None,
        multiplier: float | Callable[[float], float] | None = None,
        start_epoch: int = 0,
        end_epoch: int | None = None,
        staircase: bool = True,
        momentum_correction: bool = True,
        steps_per_epoch: int | None = None,
    ) -> None:
        super().__init__()
        if multiplier is None:  # it used to be the first argument
            initial_lr, multiplier = None, initial_lr
        if multiplier is None:
            raise ValueError("LearningRateScheduleCallback needs a multiplier.")
        self.initial_lr = initial_lr
        self.start_epoch = start_epoch
        self.end_epoch = end_epoch
        self.staircase = staircase
        self.momentum_correction = momentum_correction
        self.steps_per_epoch = steps_per_epoch
        self.multiplier = multiplier if callable(multiplier) else self._from_constant(multiplier)
        self.current_epoch = 0
        self._momentum_to_restore: float | None = None
        self._supports_tf_logs = True

    def on_train_begin(self, logs: Any = None) -> None:
        if self.initial_lr is None:
            self.initial_lr = _read(self._optimizer.learning_rate)
        self.steps_per_epoch = self.steps_per_epoch or self.params.get("steps")
        if not self.staircase and not self.steps_per_epoch:
            raise ValueError(f"Keras does not know the length of an epoch. Give {type(self).__name__} steps_per_epoch.")

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self.current_epoch = epoch

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        epoch = self.current_epoch
        if epoch < self.start_epoch or (self.end_epoch is not None and epoch >= self.end_epoch):
            return
        if not self.staircase:
            self._set_rate(epoch + batch / (self.steps_per_epoch or 1))
        elif batch == 0:
            self._set_rate(epoch)

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        if self._momentum_to_restore is not None:
            _write(self._optimizer.momentum, self._momentum_to_restore)
            self._momentum_to_restore = None

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        if logs is not None:
            logs["lr"] = _read(self._optimizer.learning_rate)

    @property
    def _optimizer(self) -> Any:
        """The optimizer that has the learning rate, which may be inside a loss-scaling one."""
        return getattr(self.model.optimizer, "inner_optimizer", self.model.optimizer)

    def _from_constant(self, factor: float) -> Callable[[float], float]:
        """A constant multiplier as a function of the epoch, in its old or its new meaning."""
        if self.initial_lr is None:
            return lambda _: factor
        return lambda epoch: factor ** (epoch - self.start_epoch)

    def _set_rate(self, epoch: float) -> None:
        """Set the rate for this point of training, and scale the momentum to match for one batch."""
        rate = self._optimizer.learning_rate
        momentum = getattr(self._optimizer, "momentum", None)
        if not hasattr(rate, "assign"):
            raise ValueError(f"{type(self).__name__} cannot change a learning rate that is a schedule.")
        new_rate = self.initial_lr * self.multiplier(epoch)
        # Goyal et al., 2017. Only Keras's legacy optimizers hold their momentum in a variable that can be changed.
        if self.momentum_correction and hasattr(momentum, "assign"):
            old_rate = _read(rate)
            if old_rate:
                self._momentum_to_restore = _read(momentum)
                _write(momentum, self._momentum_to_restore * new_rate / old_rate)
        _write(rate, new_rate)


class LearningRateWarmupCallback(LearningRateScheduleCallback):
    """Raises the rate in a straight line from `initial_lr / size()` to `initial_lr` over `warmup_epochs`."""

    def __init__(
        self,
        initial_lr: Any = None,
        warmup_epochs: float | None = None,
        momentum_correction: bool = True,
        steps_per_epoch: int | None = None,
        verbose: int = 0,
    ) -> None:
        if warmup_epochs is None and isinstance(initial_lr, int):  # it used to be the first argument
            initial_lr, warmup_epochs = None, initial_lr
        self.warmup_epochs = _DEFAULT_WARMUP_EPOCHS if warmup_epochs is None else warmup_epochs
        self.verbose = verbose
        end_epoch: Any = self.warmup_epochs  # it may be a fraction
        super().__init__(
            initial_lr,
            multiplier=self._ramp,
            end_epoch=end_epoch,
            staircase=False,
            momentum_correction=momentum_correction,
            steps_per_epoch=steps_per_epoch,
        )

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        super().on_epoch_end(epoch, logs)
        if self.verbose and basics.rank() == 0 and epoch < self.warmup_epochs <= epoch + 1:
            print(f"\nEpoch {epoch + 1}: the learning rate has warmed up to {_read(self._optimizer.learning_rate):g}.")

    def _ramp(self, epoch: float) -> float:
        """The multiplier for the batch that begins at this fraction of an epoch."""
        progress = min(1.0, (epoch + 1 / (self.steps_per_epoch or 1)) / self.warmup_epochs)  # at the batch's end
        return (1 + progress * (basics.size() - 1)) / basics.size()
