"""Allreduces of tensors on a GPU, through PyTorch's own NCCL. Our scheduler only matches and orders them.

TRAINSHED_NCCL=off stages them through host memory instead. TRAINSHED_NCCL=force takes this way on a CPU too, with
gloo in place of NCCL.
"""

from __future__ import annotations

import functools
import os
from typing import Any, Sequence

import numpy as np
import torch
import torch.distributed as dist

from horovod.common.devices import IS_FORCED, uses_nccl
from horovod.torch.arrays import to_array, to_tensor
from trainshed_job.collectives.operations import Allreduce, Offers
from trainshed_job.collectives.reduction import Op, Rule

_OPS = {Op.Average: "SUM", Op.Sum: "SUM", Op.Min: "MIN", Op.Max: "MAX", Op.Product: "PRODUCT"}
_ON_DEVICE = "on device"


def can_take(likes: Sequence[Any], rule: Rule) -> bool:
    """Whether NCCL can reduce tensors like these: floats on one GPU, by an operation that it has."""
    if not IS_FORCED and not (all(like.is_cuda for like in likes) and uses_nccl()):
        return False
    return rule.op in _OPS and len({like.device for like in likes}) == 1 and all(map(torch.is_floating_point, likes))


class DeviceAllreduce(Allreduce):
    """An allreduce that leaves its tensors on their device, and gives tensors rather than arrays.

    Gives tensors. Unless all ranks bring the same dense tensors on their devices, it goes through the host.
    """

    def __init__(self, tensors: Sequence[Any], likes: Sequence[Any], rule: Rule) -> None:
        def stand_in(tensor: Any) -> Any:
            """An array of the tensor's type and shape that takes no memory, for the offer to describe."""
            if tensor is None or tensor.is_sparse:
                return to_array(tensor)
            return np.broadcast_to(to_array(torch.zeros((), dtype=tensor.dtype)), tensor.shape)

        super().__init__([], rule)
        self.items = list(map(stand_in, tensors))
        self.offer = self.offer[0], self.forms(), _ON_DEVICE
        self._tensors = list(tensors)
        self._likes = likes
        self._stream = torch.cuda.current_stream(likes[0].device) if likes[0].is_cuda else None

    def run(self, transport: Any, offers: Offers) -> list[Any]:
        is_uniform = len(offers) == transport.size > 1 and all(offer == self.offer for offer in offers.values())
        # This may be another thread than the caller's, whose stream must come before and after.
        with torch.cuda.stream(self._stream), torch.no_grad():
            if is_uniform and not any(tensor is not None and tensor.is_sparse for tensor in self._tensors):
                return self._on_device(transport)
            self.items = [to_array(t if t is None or t.is_sparse else t.contiguous()) for t in self._tensors]
            results = super().run(transport, offers)
            return [None if result is None else to_tensor(result, like) for result, like in zip(results, self._likes)]

    def _on_device(self, transport: Any) -> list[Any]:
        """Reduce the tensors with one collective for each type."""
        results = list(self._tensors)
        rule = self._rule
        group = _group(transport, self._likes[0].is_cuda)
        options = dist.AllreduceOptions()
        options.reduceOp = getattr(dist.ReduceOp, _OPS[rule.op])
        present = [index for index, tensor in enumerate(results) if tensor is not None]
        for dtype in dict.fromkeys(results[index].dtype for index in present):
            members = [index for index in present if results[index].dtype == dtype]
            fused = torch.cat([results[index].reshape(-1) for index in members]).mul_(rule.prescale)
            group.allreduce([fused], options).wait()
            fused.mul_(rule.postscale / (transport.size if rule.op == Op.Average else 1))
            for index, part in zip(members, fused.split([results[index].numel() for index in members])):
                results[index] = part.view(results[index].shape)
        return results


@functools.lru_cache(maxsize=None)
def _group(transport: Any, on_gpu: bool) -> Any:
    """A process group of all ranks, apart from any that the script makes."""
    address = os.environ["MASTER_ADDR"]
    port = np.zeros(1, np.int64)
    if transport.rank == 0:
        store = dist.TCPStore(address, 0, transport.size, is_master=True, wait_for_workers=False)
        port[0] = store.port
    transport.broadcast(port, 0)
    if transport.rank != 0:
        store = dist.TCPStore(address, int(port[0]), transport.size)
    group_class = dist.ProcessGroupNCCL if on_gpu else dist.ProcessGroupGloo
    return group_class(store, transport.rank, transport.size)
