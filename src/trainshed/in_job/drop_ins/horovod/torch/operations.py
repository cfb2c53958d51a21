"""Each collective on lists of tensors, as a handle that has not been started."""

from __future__ import annotations

from typing import Any, Sequence

import torch

from horovod.torch import nccl
from horovod.torch.arrays import store, to_array, to_tensor
from horovod.torch.handles import Handle
from trainshed_job.collectives.allreduce import Allreduce
from trainshed_job.collectives.group import Group
from trainshed_job.collectives.operations import Allgather, Alltoall, Broadcast, Reducescatter
from trainshed_job.collectives.reduction import Rule


def _converter(tensors: Sequence[Any], likes: Sequence[Any], *, in_place: bool) -> Any:
    """A function that turns a collective's arrays into new tensors, or with `in_place` stores them in `tensors`."""

    def convert(array: Any, tensor: Any, like: Any) -> Any:
        if array is None:
            return None
        return store(array, tensor) if in_place and tensor is not None else to_tensor(array, like)

    return lambda arrays: list(map(convert, arrays, tensors, likes))


def allreduce(
    group: Group,
    tensors: Sequence[Any],
    rule: Rule,
    name: str | None,
    *,
    in_place: bool = False,
    likes: Sequence[Any] | None = None,
) -> Handle:
    """An allreduce of the tensors, through NCCL if it can take them and all ranks take part.

    A tensor may be None, if the one at its place in `likes` gives its type and device.
    """
    likes = likes or tensors
    if not (group.is_world and nccl.can_take(tensors, likes, rule)):
        operation = Allreduce(list(map(to_array, tensors)), rule, in_place=in_place)
        return Handle(group, operation, name, _converter(tensors, likes, in_place=in_place))

    def placed(result: Any, tensor: Any) -> Any:
        if in_place and tensor is not None:
            tensor.detach().copy_(result)
            return tensor
        return result

    operation = nccl.DeviceAllreduce(tensors, likes, rule)
    return Handle(group, operation, name, lambda finish: list(map(placed, finish(), tensors)))


def allgather(group: Group, tensors: Sequence[Any], name: str | None) -> Handle:
    """An allgather that gives, for each tensor, all ranks' rows and how many came from each."""

    def convert(results: Any) -> list[Any]:
        return [(to_tensor(rows, tensor), counts) for (rows, counts), tensor in zip(results, tensors)]

    return Handle(group, Allgather(list(map(to_array, tensors))), name, convert)


def broadcast(group: Group, tensors: Sequence[Any], root: int, name: str | None, *, in_place: bool = False) -> Handle:
    operation = Broadcast(list(map(to_array, tensors)), root, group.ranks, in_place=in_place)
    return Handle(group, operation, name, _converter(tensors, tensors, in_place=in_place))


def alltoall(group: Group, tensor: Any, splits: Any, name: str | None) -> Handle:
    """An alltoall that gives the rows received, and how many came from each rank."""

    def convert(result: Any) -> tuple[Any, Any]:
        rows, counts = result
        return to_tensor(rows, tensor), torch.tensor(counts, dtype=torch.int32)

    operation = Alltoall(to_array(tensor), to_array(splits) if torch.is_tensor(splits) else splits, group.size)
    return Handle(group, operation, name, convert)


def reducescatter(group: Group, tensors: Sequence[Any], rule: Rule, name: str | None) -> Handle:
    operation = Reducescatter(list(map(to_array, tensors)), rule)
    return Handle(group, operation, name, _converter(tensors, tensors, in_place=False))
