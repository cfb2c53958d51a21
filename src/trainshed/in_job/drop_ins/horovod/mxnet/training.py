"""Distributed training with MXNet's Module API and with Gluon."""

from __future__ import annotations

from typing import Any, Sequence

import mxnet as mx

from horovod.common.process_sets import ProcessSet, Ranks, group_of_ranks, ranks_unless_global
from horovod.mxnet.mpi_ops import Compression, allreduce_all, broadcast_
from trainshed_job.collectives.reduction import Op
from trainshed_job.collectives.world import gradient_rule


def _average_in_place(
    gradients: Sequence[Any], predivide: float, ranks: Ranks | None, compression: Any = Compression.none
) -> None:
    """Overwrite each gradient with its average over these ranks, in one operation. Any other rank keeps its own."""
    group = group_of_ranks(ranks)
    if group.size == 1 or not group.is_member or not gradients:
        return
    packed = [compression.compress(gradient) for gradient in gradients]
    averages = allreduce_all(group, [tensor for tensor, _ in packed], gradient_rule(Op.Average, predivide), None)
    for gradient, average, (_, context) in zip(gradients, averages, packed):
        compression.decompress(average, context).copyto(gradient)


class DistributedOptimizer(mx.optimizer.Optimizer):
    """Averages each gradient, and leaves all else to the optimizer that it wraps."""

    def __init__(
        self, optimizer: Any, gradient_predivide_factor: float = 1.0, num_groups: int = 0, process_set: Any = None
    ) -> None:
        # `__setattr__` would put them on the wrapped optimizer.
        self.__dict__.update(
            _optimizer=optimizer, _predivide=gradient_predivide_factor, _ranks=ranks_unless_global(process_set)
        )

    def __getattr__(self, name: str) -> Any:
        if "_optimizer" not in vars(self):  # while being unpickled
            raise AttributeError(name)
        return getattr(self._optimizer, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._optimizer, name, value)

    def __reduce__(self) -> Any:
        return type(self), (self._optimizer, self._predivide, 0, self._ranks and ProcessSet(self._ranks))

    def create_state(self, index: Any, weight: Any) -> Any:
        return self._optimizer.create_state(index, weight)

    def create_state_multi_precision(self, index: Any, weight: Any) -> Any:
        return self._optimizer.create_state_multi_precision(index, weight)

    def update(self, index: Any, weight: Any, grad: Any, state: Any) -> None:
        _average_in_place(grad if isinstance(index, (list, tuple)) else [grad], self._predivide, self._ranks)
        self._optimizer.update(index, weight, grad, state)

    def update_multi_precision(self, index: Any, weight: Any, grad: Any, state: Any) -> None:
        _average_in_place(grad if isinstance(index, (list, tuple)) else [grad], self._predivide, self._ranks)
        self._optimizer.update_multi_precision(index, weight, grad, state)


class DistributedTrainer(mx.gluon.Trainer):
    """A Gluon trainer that averages its gradients with a collective, in place of a key-value store."""

    def __init__(
        self,
        params: Any,
        optimizer: Any,
        optimizer_params: Any = None,
        compression: Any = Compression.none,
        gradient_predivide_factor: float = 1.0,
        prefix: str | None = None,
        num_groups: int = 0,
        process_set: Any = None,
    ) -> None:
        plain = optimizer._optimizer if isinstance(optimizer, DistributedOptimizer) else optimizer
        super().__init__(params, plain, optimizer_params, kvstore=None)
        self._compression = compression
        self._ranks = ranks_unless_global(process_set)
        self._predivide = gradient_predivide_factor

    def _allreduce_grads(self) -> None:
        gradients = [parameter.list_grad()[0] for parameter in self._params if parameter.grad_req != "null"]
        _average_in_place(gradients, self._predivide, self._ranks, self._compression)


def broadcast_parameters(params: Any, root_rank: int = 0, prefix: str | None = None) -> None:
    """Give every rank the root's parameters.

    `params` maps names to Gluon parameters or to NDArrays. One whose shape is not known yet is sent when it is.
    """
    for _, parameter in sorted(params.items()):
        try:
            broadcast_(parameter.data() if isinstance(parameter, mx.gluon.Parameter) else parameter, root_rank)
        except mx.gluon.parameter.DeferredInitializationError:
            _broadcast_once_initialised(parameter, root_rank)


def _broadcast_once_initialised(parameter: Any, root_rank: int) -> None:
    """Have a parameter broadcast itself when Gluon initialises it, in the first forward pass."""
    initialise = parameter._init_impl

    def initialise_and_broadcast(*args: Any, **kwargs: Any) -> None:
        del parameter._init_impl
        initialise(*args, **kwargs)
        broadcast_(parameter.data(), root_rank)

    parameter._init_impl = initialise_and_broadcast
