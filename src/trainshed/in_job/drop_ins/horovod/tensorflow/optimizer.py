"""`DistributedOptimizer` for the optimizers of TensorFlow 1. Those of Keras are passed on."""

from __future__ import annotations

from typing import Any, Iterable

import tensorflow as tf

from horovod.common.process_sets import ranks_unless_global
from horovod.tensorflow.compression import Compression
from horovod.tensorflow.gradients import Averager, Settings
from trainshed_job.collectives.reduction import Op
from trainshed_job.collectives.world import gradient_rule


class _AveragingOptimizer(tf.compat.v1.train.Optimizer):
    """Wraps a TensorFlow 1 optimizer, and averages the gradients that it computes."""

    def __init__(self, optimizer: Any, name: str | None, use_locking: bool, settings: Settings) -> None:
        super().__init__(use_locking, name or f"Distributed{type(optimizer).__name__}")
        self._optimizer = optimizer
        self._agg_helper = Averager(settings)

    def register_local_var(self, var: Any) -> None:
        self._agg_helper.keep_local([var])

    def compute_gradients(self, *args: Any, **kwargs: Any) -> list[tuple[Any, Any]]:
        gradients, variables = zip(*self._optimizer.compute_gradients(*args, **kwargs))
        return list(zip(self._agg_helper.accumulate_and_average(gradients, variables), variables))

    def apply_gradients(self, grads_and_vars: Iterable[Any], global_step: Any = None, name: str | None = None) -> Any:
        pairs = list(grads_and_vars)
        if self._agg_helper.settings.passes == 1:
            return self._optimizer.apply_gradients(pairs, global_step, name)
        return self._agg_helper.on_last_pass(
            [gradient for gradient, _ in pairs],
            lambda: self._optimizer.apply_gradients(pairs, global_step, name),
            lambda: None if global_step is None else global_step.assign_add(1),
        )

    def get_slot(self, *args: Any, **kwargs: Any) -> Any:
        return self._optimizer.get_slot(*args, **kwargs)

    def get_slot_names(self) -> Any:
        return self._optimizer.get_slot_names()

    def variables(self) -> Any:
        return self._optimizer.variables()


class _AdasumOptimizer(_AveragingOptimizer):
    """The wrapper for Adasum, which combines the steps that the ranks would take alone, not their gradients."""

    def compute_gradients(self, *args: Any, **kwargs: Any) -> Any:
        return self._optimizer.compute_gradients(*args, **kwargs)

    def apply_gradients(self, grads_and_vars: Iterable[Any], global_step: Any = None, name: str | None = None) -> Any:
        pairs = [pair for pair in grads_and_vars if pair[0] is not None]
        variables = [variable for _, variable in pairs]
        starts = [variable + 0 for variable in variables]  # a copy, where a read may share the variable's memory
        with tf.control_dependencies(starts):
            update = self._optimizer.apply_gradients(pairs, global_step, name)
        with tf.control_dependencies([update]):
            own_steps = [variable.read_value() - start for variable, start in zip(variables, starts)]
            steps = self._agg_helper.average(own_steps, variables)
        return tf.group([variable.assign(start + step) for variable, start, step in zip(variables, starts, steps)])


def DistributedOptimizer(
    optimizer: Any,
    name: str | None = None,
    use_locking: bool = False,
    device_dense: str = "",
    device_sparse: str = "",
    compression: Any = Compression.none,
    sparse_as_dense: bool = False,
    backward_passes_per_step: int = 1,
    op: int = Op.Average,
    gradient_predivide_factor: float = 1.0,
    average_aggregated_gradients: bool = False,
    num_groups: int = 0,
    groups: Any = None,
    process_set: Any = None,
    scale_local_gradients: bool = True,
) -> Any:
    """An optimizer that averages its gradients. One of TensorFlow 1 is wrapped; one of Keras is changed in place."""
    settings = Settings(
        rule=gradient_rule(op, gradient_predivide_factor),
        compression=compression,
        sparse_as_dense=sparse_as_dense,
        scale_local_gradients=scale_local_gradients,
        passes=backward_passes_per_step,
        average_passes=average_aggregated_gradients,
        ranks=ranks_unless_global(process_set),
    )
    if not isinstance(optimizer, tf.compat.v1.train.Optimizer):
        from horovod.tensorflow.keras.optimizer import distribute  # it needs Keras, and imports this module

        return distribute(optimizer, settings)
    wrapper = _AdasumOptimizer if op == Op.Adasum else _AveragingOptimizer
    return wrapper(optimizer, name, use_locking, settings)
