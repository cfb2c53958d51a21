"""Allreduces of tensors on a GPU, through PyTorch's own NCCL. Our scheduler only matches and orders them.

TRAINSHED_NCCL=off stages them through host memory instead. TRAINSHED_NCCL=force takes this way on a CPU too, with
gloo in place of NCCL.
"""

from __future__ import annotations

import atexit
import functools
import os
from contextlib import contextmanager
from typing import Any, Callable, Iterator, Sequence

import numpy as np
import torch
import torch.distributed as dist

from horovod.common.devices import IS_FORCED, uses_nccl
from horovod.torch.arrays import to_array, to_tensor
from trainshed_job.collectives.allreduce import Allreduce
from trainshed_job.collectives.operations import Offers
from trainshed_job.collectives.reduction import Op, Rule

_OPS = {Op.Average: "SUM", Op.Sum: "SUM", Op.Min: "MIN", Op.Max: "MAX", Op.Product: "PRODUCT"}


def can_take(tensors: Sequence[Any], likes: Sequence[Any], rule: Rule) -> bool:
    """Whether NCCL can reduce these tensors: dense floats on one GPU, by an operation that it has.

    A tensor may be None, if the one at its place in `likes` gives its type and device.
    """
    if not IS_FORCED and not (all(like.is_cuda for like in likes) and uses_nccl()):
        return False
    if any(tensor is not None and tensor.is_sparse for tensor in tensors):
        return False
    return rule.op in _OPS and len({like.device for like in likes}) == 1 and all(map(torch.is_floating_point, likes))


class DeviceAllreduce(Allreduce):
    """An allreduce that leaves its tensors on their device, if all ranks bring the same ones there.

    Otherwise it goes through the host. Either way it gives a function that returns the reduced tensors. Only that
    function makes a stream wait for NCCL, so the backward pass goes on while earlier gradients travel.
    """

    def __init__(self, tensors: Sequence[Any], likes: Sequence[Any], rule: Rule) -> None:
        super().__init__([], rule)
        self.items = list(map(_without_values, tensors))
        # A form has NumPy's type, which does not tell bfloat16 from float32.
        types = tuple(None if tensor is None else str(tensor.dtype) for tensor in tensors)
        self.offer = self.offer[0], self.forms(), types
        self._tensors = list(tensors)
        self._likes = likes
        self._gpu = likes[0].device if likes[0].is_cuda else None
        self._stream = torch.cuda.current_stream(self._gpu) if self._gpu else None

    def run(self, transport: Any, offers: Offers) -> Callable[[], list[Any]]:  # type: ignore[override]
        is_uniform = len(offers) == transport.size > 1 and all(offer == self.offer for offer in offers.values())
        with self._on_callers_stream(), torch.no_grad():
            if is_uniform:
                finish = functools.partial(self._finish, self._launch(transport), transport.size)
                return functools.lru_cache(maxsize=None)(finish)  # a second call must not scale the buffers again
            self.items = [None if tensor is None else to_array(tensor.contiguous()) for tensor in self._tensors]
        arrays = super().run(transport, offers)
        return lambda: [None if array is None else to_tensor(array, like) for array, like in zip(arrays, self._likes)]

    @contextmanager
    def _on_callers_stream(self) -> Iterator[None]:
        """Queue this thread's work behind that which computes the tensors. It may not be the thread that asked."""
        if not self._gpu:
            yield
            return
        # A thread starts on GPU 0. Alone, the stream's context would go back to that one, and so take memory on it.
        with torch.cuda.device(self._gpu), torch.cuda.stream(self._stream):
            yield

    def _launch(self, transport: Any) -> list[tuple[list[int], Any, Any]]:
        """Start one collective for each type. Returns, for each, its tensors' indexes, its buffer and its `Work`."""
        tensors = self._tensors
        group = _group(transport, self._gpu)
        options = dist.AllreduceOptions()
        options.reduceOp = getattr(dist.ReduceOp, _OPS[self._rule.op])
        present = [index for index, tensor in enumerate(tensors) if tensor is not None]
        launched = []
        for dtype in dict.fromkeys(tensors[index].dtype for index in present):
            members = [index for index in present if tensors[index].dtype == dtype]
            fused = torch.cat([tensors[index].reshape(-1) for index in members])
            _scale(fused, self._rule.prescale)
            launched.append((members, fused, group.allreduce([fused], options)))
        return launched

    def _finish(self, launched: Sequence[tuple[list[int], Any, Any]], size: int) -> list[Any]:
        """Make the current stream wait for the collectives, and cut their buffers into the results."""
        results = list(self._tensors)
        for members, fused, work in launched:
            work.wait()
            if self._gpu:  # if this is another stream, the buffer must last until that has read it
                fused.record_stream(torch.cuda.current_stream(self._gpu))
            _scale(fused, self._rule.postscale / (size if self._rule.op == Op.Average else 1))
            for index, part in zip(members, fused.split([results[index].numel() for index in members])):
                # Autograd would not let the script change a view in place.
                results[index] = part.view(results[index].shape).detach()
        return results


def _without_values(tensor: Any) -> Any:
    """An array of the tensor's type and shape that takes no memory, for an offer to describe. None stays None."""
    if tensor is None:
        return None
    return np.broadcast_to(to_array(torch.zeros((), dtype=tensor.dtype, device="cpu")), tensor.shape)


def _scale(tensor: Any, factor: float) -> None:
    if factor != 1:
        tensor.mul_(factor)


@functools.lru_cache(maxsize=None)
def _group(transport: Any, gpu: Any) -> Any:
    """A process group of all ranks, apart from any that the script makes: NCCL's, or with no `gpu` gloo's."""
    address = os.environ["MASTER_ADDR"]
    port = np.zeros(1, np.int64)
    if transport.rank == 0:
        store = dist.TCPStore(address, 0, transport.size, is_master=True, wait_for_workers=False)
        port[0] = store.port
    transport.broadcast(port, 0)
    if transport.rank != 0:
        store = dist.TCPStore(address, int(port[0]), transport.size)
    if not gpu:
        return dist.ProcessGroupGloo(store, transport.rank, transport.size)
    # Python runs ahead of the GPU. At its exit PyTorch would abort a collective for which other ranks still wait.
    atexit.register(torch.cuda.synchronize, gpu)
    return dist.ProcessGroupNCCL(store, transport.rank, transport.size)
