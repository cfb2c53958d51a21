"""The asynchronous and in-place collectives, which have no gradients."""

from __future__ import annotations

from operator import itemgetter
from typing import Any, Callable, Sequence

import torch

from horovod.common import basics
from horovod.common.process_sets import group_of
from horovod.torch import operations
from horovod.torch.handles import Handle
from trainshed_job.collectives.reduction import Op
from trainshed_job.collectives.world import rule_of

_first = itemgetter(0)


def _allreduce_variant(*, grouped: bool, in_place: bool, waits: bool) -> Callable[..., Any]:
    """Make one of Horovod's six allreduce functions that are in place or asynchronous."""

    def variant(
        tensor: Any = None,
        average: bool | None = None,
        name: str | None = None,
        op: int | None = None,
        prescale_factor: float = 1.0,
        postscale_factor: float = 1.0,
        process_set: Any = None,
        *,
        tensors: Any = None,  # the first argument's name in the grouped forms
    ) -> Any:
        group = group_of(process_set)
        given = list(tensors or tensor) if grouped else [tensor]
        rule = rule_of(average, op, prescale_factor, postscale_factor)
        handle = operations.allreduce(group, given, rule, name, in_place=in_place)
        if not grouped:
            handle = handle.then(_first)
        return handle.wait() if waits else handle.start()

    return variant


allreduce_ = _allreduce_variant(grouped=False, in_place=True, waits=True)
allreduce_async = _allreduce_variant(grouped=False, in_place=False, waits=False)
allreduce_async_ = _allreduce_variant(grouped=False, in_place=True, waits=False)
grouped_allreduce_ = _allreduce_variant(grouped=True, in_place=True, waits=True)
grouped_allreduce_async = _allreduce_variant(grouped=True, in_place=False, waits=False)
grouped_allreduce_async_ = _allreduce_variant(grouped=True, in_place=True, waits=False)


def sparse_allreduce_async(tensor: Any, name: str | None, op: int, process_set: Any = None) -> Callable[[], Any]:
    """Start to sum or average a sparse tensor. Returns a function that waits for the sparse result."""
    group = group_of(process_set)
    tensor = tensor.coalesce()
    if op not in (Op.Sum, Op.Average):
        raise NotImplementedError("Sparse tensors can only be summed or averaged.")
    handle = operations.allgather(group, [tensor.indices().T, tensor.values()], name).start()

    def wait() -> Any:
        (indices, _), (values, _) = handle.wait()
        values = values / group.size if op == Op.Average else values
        return torch.sparse_coo_tensor(indices.T, values, tensor.shape, check_invariants=False)

    return wait


def grouped_allgather_async(tensors: Sequence[Any], name: str | None = None, process_set: Any = None) -> Handle:
    group = group_of(process_set)
    return operations.allgather(group, tensors, name).then(lambda results: list(map(_first, results))).start()


def allgather_async(tensor: Any, name: str | None = None, process_set: Any = None) -> Handle:
    return grouped_allgather_async([tensor], name, process_set).then(_first)


def broadcast_async(tensor: Any, root_rank: int, name: str | None = None, process_set: Any = None) -> Handle:
    group = group_of(process_set)
    return operations.broadcast(group, [tensor], root_rank, name).then(_first).start()


def broadcast_async_(tensor: Any, root_rank: int, name: str | None = None, process_set: Any = None) -> Handle:
    group = group_of(process_set)
    return operations.broadcast(group, [tensor], root_rank, name, in_place=True).then(_first).start()


def broadcast_(tensor: Any, root_rank: int, name: str | None = None, process_set: Any = None) -> Any:
    group = group_of(process_set)
    return operations.broadcast(group, [tensor], root_rank, name, in_place=True).wait()[0]


def alltoall_async(tensor: Any, splits: Any = None, name: str | None = None, process_set: Any = None) -> Handle:
    group = group_of(process_set)
    handle = operations.alltoall(group, tensor, splits, name)
    return (handle.then(_first) if splits is None else handle).start()


def grouped_reducescatter_async(
    tensors: Sequence[Any],
    name: str | None = None,
    op: int = Op.Average,
    process_set: Any = None,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
) -> Handle:
    group = group_of(process_set)
    return operations.reducescatter(group, tensors, rule_of(None, op, prescale_factor, postscale_factor), name).start()


def reducescatter_async(tensor: Any, *args: Any, **options: Any) -> Handle:
    return grouped_reducescatter_async([tensor], *args, **options).then(_first)


def join(device: int = -1) -> int:
    """Contribute zeros to the other ranks' sums until all have joined. Returns the last rank to do so."""
    return basics.current().join()
