"""The transport for ranks that are all on one host: meetings, reductions and alltoalls go through one shared window."""

from __future__ import annotations

import itertools
import os
from typing import Any, Sequence

import numpy as np
from mpi4py import MPI

from trainshed_job.collectives.transport import MpiTransport, as_bytes
from trainshed_job.collectives.waiting import Watch

_ALL_SLOTS_BYTES = 4 << 20  # small enough to stay in cache between one rank's write and the others' reads
_SMALLEST_SLOT_BYTES = 256 << 10
_WORDS = 16  # of each rank's control block, which has its own cache lines: a counter, then two headers


class SharedMemoryTransport(MpiTransport):
    """Slots and headers come in pairs, used in turn: a rank can be at most one barrier ahead of a reader."""

    def __init__(self, comm: Any, watch: Watch) -> None:
        super().__init__(comm, watch)
        control_bytes = self.size * _WORDS * 8
        slot_bytes = max(_SMALLEST_SLOT_BYTES, _ALL_SLOTS_BYTES >> (self.size - 1).bit_length())
        total = control_bytes + 2 * self.size * slot_bytes
        self._window = MPI.Win.Allocate_shared(total if self.rank == 0 else 0, comm=comm)
        self._window.Lock_all(MPI.MODE_NOCHECK)
        memory = np.frombuffer(self._window.Shared_query(0)[0], np.uint8, total)
        self._control = memoryview(memory[:control_bytes]).cast("q")
        self._counters = self._control[::_WORDS]
        self._slots = memory[control_bytes:].reshape(2, self.size, slot_bytes)
        self._typed_slots: dict[Any, Any] = {}
        self._barriers = self._meetings = self._reductions = 0
        self._fence = self._window.Sync
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        self._spin_s = 0.002 if self.size <= cores else 0.0002
        self._counters[self.rank] = 0
        self._fence()
        self._finish(comm.Ibarrier())

    def meet(self, first: int, second: int) -> list[tuple[int, int]]:
        self._meetings += 1
        control, offset = self._control, 2 + 2 * (self._meetings & 1)
        control[self.rank * _WORDS + offset] = first
        control[self.rank * _WORDS + offset + 1] = second
        self._barrier()
        return list(zip(control[offset::_WORDS], control[offset + 1 :: _WORDS]))

    def stage(self, dtype: Any) -> Any:
        return self._current_slots(dtype)[self.rank]

    def reduce(self, staged: Any, combine: Any) -> Sequence[Any]:
        slots = self._current_slots(staged.dtype)
        self._reductions += 1
        self._barrier()
        if self.size == 2:
            return slots
        # Each rank reduces its own share of all slots into the first.
        share = slice(staged.size * self.rank // self.size, staged.size * (self.rank + 1) // self.size)
        total = slots[0][share]
        for slot in slots[1:]:
            combine(total, slot[share], out=total)
        self._barrier()
        return slots[:1]

    def alltoall(self, sent: Any, sent_sizes: Sequence[int], received: Any, received_sizes: Sequence[int]) -> None:
        outgoing, incoming = _pieces(sent, sent_sizes), _pieces(received, received_sizes)
        incoming[self.rank][:] = outgoing[self.rank]
        self.swap(outgoing, incoming)

    def swap(self, outgoing: Sequence[Any], incoming: Sequence[Any]) -> None:
        """A slot is cut into a part for each peer, and filled until no rank has more to send."""
        outgoing, incoming = list(map(as_bytes, outgoing)), list(map(as_bytes, incoming))
        most = max(len(outgoing[peer]) for peer in self._peers)
        room = self._slots.shape[2] // self.size & -64
        for done in itertools.count(0, room):
            slots = self._current_slots(np.uint8)
            self._reductions += 1
            for peer in self._peers:
                piece = outgoing[peer][done : done + room]
                slots[self.rank][peer * room : peer * room + len(piece)] = piece
            is_last = max(self.meet(most, 0))[0] <= done + room
            for peer in self._peers:
                piece = incoming[peer][done : done + room]
                piece[:] = slots[peer][self.rank * room : self.rank * room + len(piece)]
            if is_last:
                return

    def _current_slots(self, dtype: Any) -> list[Any]:
        if dtype not in self._typed_slots:
            self._typed_slots[dtype] = [list(half) for half in self._slots.view(dtype)]
        return self._typed_slots[dtype][self._reductions & 1]

    def _barrier(self) -> None:
        count = self._barriers = self._barriers + 1
        counters = self._counters
        self._fence()
        counters[self.rank] = count
        if min(counters) < count:
            self._watch.wait(lambda: min(counters) >= count, self._absent, self._spin_s)
        self._fence()

    def _absent(self) -> list[int]:
        self._comm.Iprobe()  # a peer may still need our MPI to finish the last transfer
        return [rank for rank, count in enumerate(self._counters) if count < self._barriers]


def _pieces(array: Any, sizes: Sequence[int]) -> list[Any]:
    flat = as_bytes(array)
    return [flat[end - size : end] for size, end in zip(sizes, itertools.accumulate(sizes))]
