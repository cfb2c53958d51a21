"""The collectives that wait for their result, with Horovod's gradients."""

from __future__ import annotations

from typing import Any, Callable, Sequence

import torch

from horovod.common.process_sets import group_of
from horovod.torch import operations
from horovod.torch.arrays import to_array, to_tensor
from horovod.torch.compression import Compression
from trainshed_job.collectives.group import Group
from trainshed_job.collectives.reduction import Op, Rule
from trainshed_job.collectives.world import rule_of

Forward = Callable[[Sequence[Any]], Any]  # inputs -> (results, a function from their gradients to the inputs')


class _Collective(torch.autograd.Function):
    """Makes a `Forward` function a node of the autograd graph."""

    @staticmethod
    def forward(ctx: Any, function: Forward, *tensors: Any) -> tuple[Any, ...]:
        results, ctx.gradient = function(tensors)
        return tuple(results)

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> tuple[Any, ...]:
        return (None, *ctx.gradient(gradients))


def _apply(forward: Forward, tensors: Sequence[Any], compression: Any = Compression.none) -> list[Any]:
    """Call `forward` on the compressed tensors, through autograd only if one of them needs a gradient."""
    packed = [compression.compress(tensor) for tensor in tensors]
    inputs = [tensor for tensor, _ in packed]
    is_tracked = torch.is_grad_enabled() and any(tensor.requires_grad for tensor in inputs)
    results = _Collective.apply(forward, *inputs) if is_tracked else forward(inputs)[0]
    return [compression.decompress(result, context) for result, (_, context) in zip(results, packed)]


def _allreduce(
    group: Group, tensors: Sequence[Any], rule: Rule, name: str | None = None, compression: Any = Compression.none
) -> list[Any]:
    def forward(inputs: Sequence[Any]) -> Any:
        def backward(gradients: Sequence[Any]) -> list[Any]:
            if rule.op not in (Op.Min, Op.Max, Op.Product):
                return _allreduce(group, gradients, rule)
            selective = group.selective_gradient
            return [
                to_tensor(selective(to_array(tensor), to_array(gradient), rule), tensor)
                for tensor, gradient in zip(inputs, gradients)
            ]

        return operations.allreduce(group, inputs, rule, name).wait(), backward

    return _apply(forward, tensors, compression)


def grouped_allreduce(
    tensors: Sequence[Any],
    average: bool | None = None,
    name: str | None = None,
    compression: Any = Compression.none,
    op: int | None = None,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
    process_set: Any = None,
) -> list[Any]:
    rule = rule_of(average, op, prescale_factor, postscale_factor)
    return _allreduce(group_of(process_set), tensors, rule, name, compression)


def allreduce(tensor: Any, *args: Any, **options: Any) -> Any:
    """`grouped_allreduce` for one tensor."""
    return grouped_allreduce([tensor], *args, **options)[0]


def grouped_allgather(tensors: Sequence[Any], name: str | None = None, process_set: Any = None) -> list[Any]:
    group = group_of(process_set)
    rank = group.rank

    def forward(inputs: Sequence[Any]) -> Any:
        gathered = operations.allgather(group, inputs, name).wait()
        # Where this rank's rows lie in each result, which is its part of the gradient.
        mine = [(sum(counts[:rank]), counts[rank], tensor.shape) for (_, counts), tensor in zip(gathered, inputs)]

        def backward(gradients: Sequence[Any]) -> list[Any]:
            averages = _allreduce(group, gradients, Rule())
            return [g.narrow(0, start, count).view(shape) for g, (start, count, shape) in zip(averages, mine)]

        return [rows for rows, _ in gathered], backward

    return _apply(forward, tensors)


def allgather(tensor: Any, name: str | None = None, process_set: Any = None) -> Any:
    return grouped_allgather([tensor], name, process_set)[0]


def broadcast(tensor: Any, root_rank: int, name: str | None = None, process_set: Any = None) -> Any:
    group = group_of(process_set)
    is_root = group.job_rank == root_rank

    def backward(gradients: Sequence[Any]) -> list[Any]:
        (average,) = _allreduce(group, gradients, Rule())
        return [average * is_root]  # zeros on the other ranks, whose inputs had no effect

    return _apply(lambda inputs: (operations.broadcast(group, inputs, root_rank, name).wait(), backward), [tensor])[0]


def alltoall(tensor: Any, splits: Any = None, name: str | None = None, process_set: Any = None) -> Any:
    """The rows received; and if `splits` is given, also how many came from each rank."""
    group = group_of(process_set)
    counts = []

    def forward(inputs: Sequence[Any]) -> Any:
        result, received = operations.alltoall(group, inputs[0], splits, name).wait()
        counts.append(received)
        return [result], lambda gradients: alltoall(gradients[0], received, None, process_set)[:1]

    (result,) = _apply(forward, [tensor])
    return result if splits is None else (result, counts[0])


def grouped_reducescatter(
    tensors: Sequence[Any],
    name: str | None = None,
    compression: Any = Compression.none,
    op: int = Op.Average,
    process_set: Any = None,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
) -> list[Any]:
    group = group_of(process_set)
    rule = rule_of(None, op, prescale_factor, postscale_factor)

    def backward(gradients: Sequence[Any]) -> list[Any]:
        if rule.op not in (Op.Sum, Op.Average):
            raise NotImplementedError(f"reducescatter has no gradient for {rule.op.name}.")
        factor = rule.prescale * rule.postscale * (group.size if rule.op == Op.Sum else 1)
        return grouped_allgather([gradient * factor for gradient in gradients], None, process_set)

    def forward(inputs: Sequence[Any]) -> Any:
        return operations.reducescatter(group, inputs, rule, name).wait(), backward

    return _apply(forward, tensors, compression)


def reducescatter(tensor: Any, *args: Any, **options: Any) -> Any:
    """`grouped_reducescatter` for one tensor."""
    return grouped_reducescatter([tensor], *args, **options)[0]
