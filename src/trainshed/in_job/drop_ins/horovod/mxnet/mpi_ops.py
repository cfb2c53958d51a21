"""The collectives on MXNet's NDArrays. Each waits for its result, so `priority` has no effect."""

from __future__ import annotations

from typing import Any, Sequence

import mxnet as mx
import numpy as np

from horovod.common.compression import compressions
from horovod.common.process_sets import group_of
from trainshed_job.collectives.allreduce import Allreduce
from trainshed_job.collectives.group import Group
from trainshed_job.collectives.operations import Allgather, Alltoall, Broadcast, Reducescatter, Rows
from trainshed_job.collectives.reduction import Op, Rule
from trainshed_job.collectives.world import rule_of

Compression = compressions(
    lambda tensor: np.issubdtype(tensor.dtype, np.floating),
    lambda tensor, dtype: tensor.astype(dtype, copy=False),
    "float16",
)


def _to_array(tensor: Any) -> Any:
    """A copy of an NDArray as a NumPy array, or as `Rows` if it is sparse."""
    if getattr(tensor, "stype", None) == "row_sparse":
        return Rows(tensor.indices.asnumpy(), tensor.data.asnumpy(), tuple(tensor.shape))
    return tensor.asnumpy()


def _to_tensor(array: Any, like: Any) -> Any:
    """A NumPy array or `Rows` as an NDArray, of the same class and on the same device as `like`."""
    if type(array) is not Rows:
        make = mx.np.array if isinstance(like, mx.np.ndarray) else mx.nd.array
        return make(array, ctx=like.context, dtype=array.dtype)
    indices, places = np.unique(array.indices, return_inverse=True)  # MXNet wants each row once, in order
    values = Rows(places, array.values, (len(indices), *array.shape[1:])).dense()
    return mx.nd.sparse.row_sparse_array((values, indices), array.shape, ctx=like.context, dtype=values.dtype)


def _copy_back(results: Sequence[Any], tensors: Sequence[Any]) -> list[Any]:
    """Copy each result into its tensor, and return the tensors."""
    for result, tensor in zip(results, tensors):
        result.copyto(tensor)
    return list(tensors)


def allreduce_all(group: Group, tensors: Sequence[Any], rule: Rule, name: str | None) -> list[Any]:
    """Allreduce the tensors as one operation."""
    operation = Allreduce(list(map(_to_array, tensors)), rule, in_place=True)  # the arrays are copies
    return list(map(_to_tensor, group.run(operation, name), tensors))


def grouped_allreduce(
    tensors: Sequence[Any],
    average: bool | None = None,
    name: str | None = None,
    priority: int = 0,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
    process_set: Any = None,
    op: int | None = None,
) -> list[Any]:
    return allreduce_all(group_of(process_set), tensors, rule_of(average, op, prescale_factor, postscale_factor), name)


def grouped_allreduce_(tensors: Sequence[Any], *args: Any, **options: Any) -> list[Any]:
    return _copy_back(grouped_allreduce(tensors, *args, **options), tensors)


def allreduce(tensor: Any, *args: Any, **options: Any) -> Any:
    return grouped_allreduce([tensor], *args, **options)[0]


def allreduce_(tensor: Any, *args: Any, **options: Any) -> Any:
    return grouped_allreduce_([tensor], *args, **options)[0]


def grouped_allgather(
    tensors: Sequence[Any], name: str | None = None, priority: int = 0, process_set: Any = None
) -> list[Any]:
    gathered = group_of(process_set).run(Allgather(list(map(_to_array, tensors))), name)
    return [_to_tensor(rows, tensor) for (rows, _), tensor in zip(gathered, tensors)]


def allgather(tensor: Any, *args: Any, **options: Any) -> Any:
    return grouped_allgather([tensor], *args, **options)[0]


def broadcast(tensor: Any, root_rank: int, name: str | None = None, priority: int = 0, process_set: Any = None) -> Any:
    group = group_of(process_set)
    operation = Broadcast([tensor.asnumpy()], root_rank, group.ranks, in_place=True)
    (result,) = group.run(operation, name)
    return _to_tensor(result, tensor)


def broadcast_(tensor: Any, *args: Any, **options: Any) -> Any:
    return _copy_back([broadcast(tensor, *args, **options)], [tensor])[0]


def alltoall(
    tensor: Any, splits: Any = None, name: str | None = None, priority: int = 0, process_set: Any = None
) -> Any:
    """The rows received; and if `splits` is given, also how many came from each rank."""
    group = group_of(process_set)
    counts = splits.asnumpy() if hasattr(splits, "asnumpy") else splits
    rows, received = group.run(Alltoall(tensor.asnumpy(), counts, group.size), name)
    if splits is None:
        return _to_tensor(rows, tensor)
    return _to_tensor(rows, tensor), _to_tensor(np.array(received, np.int32), tensor)


def grouped_reducescatter(
    tensors: Sequence[Any],
    op: int = Op.Average,
    name: str | None = None,
    priority: int = 0,
    process_set: Any = None,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
) -> list[Any]:
    arrays = [tensor.asnumpy() for tensor in tensors]
    operation = Reducescatter(arrays, rule_of(None, op, prescale_factor, postscale_factor))
    return list(map(_to_tensor, group_of(process_set).run(operation, name), tensors))


def reducescatter(tensor: Any, *args: Any, **options: Any) -> Any:
    return grouped_reducescatter([tensor], *args, **options)[0]
