"""Averages a model's gradients in a few large operations, one for each bucket of parameters."""

from __future__ import annotations

import ctypes
import os
import weakref
from typing import Any, Mapping, NamedTuple, Sequence

import torch

from horovod.common import basics
from horovod.common.compression import Compressor
from horovod.common.devices import IS_FORCED
from horovod.torch import operations
from horovod.torch.handles import Handle
from trainshed_job.collectives.float_sum import FloatSum, Plan
from trainshed_job.collectives.group import Group
from trainshed_job.collectives.reduction import Op, Rule

_DEFAULT_BUCKET_BYTES = 16 << 20


class Settings(NamedTuple):
    """The arguments of `DistributedOptimizer` that say how gradients travel."""

    rule: Rule
    compression: Any
    sparse_as_dense: bool
    group: Group


class Bucket:
    """Parameters whose gradients are averaged in one operation."""

    def __init__(self, parameters: Sequence[Any], names: Mapping[Any, str], settings: Settings) -> None:
        self.parameters = parameters
        self.ready = 0  # parameters whose last backward pass has come
        self.handle: Handle | None = None  # of an average that has been started
        self._labels = [f"the gradient of {names[parameter]}" for parameter in parameters]
        self._name = f"gradients up to {names[parameters[0]]}"
        self._settings = settings
        self._sparse: set[int] = set()  # gradients that only travel dense: their optimizer may need them sparse
        is_sum = settings.rule.op in (Op.Sum, Op.Average)
        self._may_use_plan = is_sum and settings.compression is Compressor and not IS_FORCED
        self._planned: tuple[list[Any], Any] = [], None  # the gradients' shapes in the last step, and the plan for them

    def average(self) -> None:
        """Average the gradients now, on this thread."""
        gradients = [parameter.grad for parameter in self.parameters]
        if not (self._may_use_plan and _are_plain_floats(gradients)):
            self._prepare().wait()
            return
        rule, _, _, group = self._settings
        shapes = [gradient.shape for gradient in gradients]
        planned_shapes, plan = self._planned
        if shapes != planned_shapes:
            plan = Plan(shapes, rule, group.size, self._labels)
            self._planned = shapes, plan
        addresses = plan.address_list(*[gradient.data_ptr() for gradient in gradients])
        in_place = ctypes.addressof(addresses)
        group.run(FloatSum(plan, in_place, in_place, (addresses, gradients)), self._name)

    def start(self) -> Handle:
        """Start averaging the gradients in the background."""
        self.handle = self._prepare().start(unique=False)
        return self.handle

    def _prepare(self) -> Handle:
        """The allreduce of the gradients, not started yet. Waiting for it gives the parameters their averages.

        A parameter with no gradient counts as zero, and keeps having none if no rank has one.
        """
        rule, compression, sparse_as_dense, group = self._settings
        gradients = [parameter.grad for parameter in self.parameters]
        if sparse_as_dense:
            self._sparse.update(index for index, g in enumerate(gradients) if g is not None and g.is_sparse)
            gradients = [g.to_dense() if g is not None and g.is_sparse else g for g in gradients]
        packed = [(None, None) if gradient is None else compression.compress(gradient) for gradient in gradients]
        sent = [tensor for tensor, _ in packed]
        handle = operations.allreduce(group, sent, rule, self._name, in_place=True, likes=self.parameters)
        handle.operation.labels = self._labels

        def assign(averages: Sequence[Any]) -> None:
            for parameter, average, (tensor, context) in zip(self.parameters, averages, packed):
                result = average if tensor is None else compression.decompress(average, context)
                if result is not parameter.grad:
                    parameter.grad = result
            for index in self._sparse:
                parameter = self.parameters[index]
                if parameter.grad is not None:
                    parameter.grad = parameter.grad.to_sparse(1)

        return handle.then(assign)


class GradientBuckets:
    """All the buckets of one optimizer, and the hooks that tell when the backward pass has filled each.

    Buckets are fixed by the order of the parameters, so that they are the same on every rank.

    Over a network or on a GPU, each is sent as soon as the backward pass has filled it. On one host's CPUs the transfer
    is only a copy, made by the very cores that compute, so everything goes at once when the step is taken.
    """

    def __init__(self, names: Mapping[Any, str], settings: Settings, passes: int) -> None:
        self.passes = passes
        self._seen: dict[int, int] = {}  # backward passes of each parameter since the last step
        on_gpu = any(parameter.is_cuda for parameter in names)
        self._overlaps = on_gpu or not basics.current().is_one_host
        limit = int(os.environ.get("HOROVOD_FUSION_THRESHOLD", _DEFAULT_BUCKET_BYTES)) if self._overlaps else None
        last_first = list(names)[::-1]  # the order in which the backward pass reaches them
        self._buckets = [Bucket(group, names, settings) for group in _partition(last_first, limit)]
        if len(self._buckets) == 1 and not on_gpu:  # it is full only when there is nothing left to overlap with
            self._overlaps = False
        hooks = [
            _after_accumulation(parameter, self._hook(parameter, index))
            for index, bucket in enumerate(self._buckets)
            for parameter in bucket.parameters
            if parameter.requires_grad
        ]
        self.close = weakref.finalize(self, lambda: [hook.remove() for hook, _ in hooks])

    @property
    def is_midway(self) -> bool:
        """Whether gradients that are due to be averaged have not been yet."""
        return any(bucket.ready for bucket in self._buckets)

    def synchronize(self) -> None:
        """Send the buckets that have not been sent yet, and wait for all the averages."""
        if self._overlaps:
            self._finish([bucket.handle or bucket.start() for bucket in self._buckets])
            return
        self._finish([])
        for bucket in self._buckets:
            bucket.average()

    def abandon(self) -> None:
        """Give up the step that is under way. Buckets that have been sent already must still arrive."""
        self._finish([bucket.handle for bucket in self._buckets if bucket.handle])

    def _finish(self, handles: Sequence[Handle]) -> None:
        """Start counting the next step's gradients, and wait for these operations."""
        self._seen.clear()
        for bucket in self._buckets:
            bucket.ready = 0
            bucket.handle = None
        for handle in handles:
            handle.wait()

    def _hook(self, parameter: Any, index: int) -> Any:
        """The function to call when this parameter, of the bucket at `index`, has a new gradient."""
        owner = weakref.ref(self)  # an optimizer that is dropped must stop listening
        key = id(parameter)

        def hook(*_: Any) -> None:
            buckets = owner()
            if buckets:
                buckets._on_gradient(key, buckets._buckets[index])

        return hook

    def _on_gradient(self, key: int, bucket: Bucket) -> None:
        """Count a backward pass of one parameter, and send its bucket if that is now full."""
        count = self._seen.get(key, 0) + 1
        self._seen[key] = count
        if count > self.passes:
            raise AssertionError(
                f"A gradient was computed {count} times before step(), and backward_passes_per_step is {self.passes}."
            )
        if count == self.passes:
            bucket.ready += 1
            if self._overlaps and bucket.ready == sum(p.requires_grad for p in bucket.parameters):
                bucket.start()


def _are_plain_floats(tensors: Sequence[Any]) -> bool:
    """Whether all are ordinary tensors of float32, each in one stretch of the host's memory."""
    for tensor in tensors:
        if type(tensor) is not torch.Tensor or tensor.dtype is not torch.float32 or tensor.layout is not torch.strided:
            return False
        if not (getattr(tensor, "is_cpu", False) and tensor.is_contiguous()):  # an old PyTorch has no `is_cpu`
            return False
    return True


def _partition(parameters: Sequence[Any], limit: int | None) -> list[list[Any]]:
    """Cut the parameters into groups, each of which ends once it holds `limit` bytes. With no limit, one group."""
    groups: list[list[Any]] = [[]]
    size = 0
    for parameter in parameters:
        if limit is not None and size >= limit and groups[-1]:
            groups.append([])
            size = 0
        groups[-1].append(parameter)
        size += parameter.numel() * parameter.element_size()
    return groups


def _after_accumulation(parameter: Any, hook: Any) -> tuple[Any, Any]:
    """Have `hook` called after each backward pass of the parameter.

    Returns the hook's handle, and whatever must stay alive for it to be called.
    """
    if hasattr(parameter, "register_post_accumulate_grad_hook"):
        return parameter.register_post_accumulate_grad_hook(hook), None
    with torch.enable_grad():  # before PyTorch 2.1
        accumulator = parameter.expand_as(parameter).grad_fn.next_functions[0][0]
    return accumulator.register_hook(hook), accumulator
