"""The transport for ranks that are all on one host, through a window of shared memory.

Meetings, reductions and alltoalls go through the window, and the rest through MPI. The window begins with a control
block for each rank, which holds its count of barriers and its headers, and one that is common to all. Each rank's slots
for data follow.
"""

from __future__ import annotations

import itertools
import os
from typing import Any, Callable, Sequence

import numpy as np
from mpi4py import MPI

from trainshed_job.collectives.transport import MpiTransport, as_bytes
from trainshed_job.collectives.waiting import Watchdog

_ALL_SLOTS_BYTES = 4 << 20  # small enough to stay in cache between one rank's write and the others' reads
_SMALLEST_SLOT_BYTES = 256 << 10
_CONTROL_WORDS = 16  # of each rank's control block, which has its own cache lines: a counter, then two headers
_WORD_BYTES = 8
_HEADER_WORDS = 2
_FIRST_HEADER = 2  # its place in the control block
_CACHE_LINE_BYTES = 64
_SPIN_S = 0.002
_CROWDED_SPIN_S = 0.0002  # with more ranks than cores, the awaited rank may need this very core


class SharedMemoryTransport(MpiTransport):
    """An `MpiTransport` whose most frequent calls only copy memory.

    Slots and headers come in pairs, used in turn: a rank can be at most one barrier ahead of a reader.
    """

    def __init__(self, comm: Any, watchdog: Watchdog) -> None:
        super().__init__(comm, watchdog)
        self.stage_bytes = max(_SMALLEST_SLOT_BYTES, _ALL_SLOTS_BYTES >> (self.size - 1).bit_length())
        self.stages_under_way = 1
        self.uncut_bytes = 0
        self.carries_parcels = False
        control_bytes = (self.size + 1) * _CONTROL_WORDS * _WORD_BYTES
        total = control_bytes + 2 * self.size * self.stage_bytes
        self._window = MPI.Win.Allocate_shared(total if self.rank == 0 else 0, comm=comm)
        self._window.Lock_all(MPI.MODE_NOCHECK)
        memory = np.frombuffer(self._window.Shared_query(0)[0], np.uint8, total)
        words = memoryview(memory[:control_bytes]).cast("q")
        self._control = words[:-_CONTROL_WORDS]
        self._common = words[-_CONTROL_WORDS:]
        self._counters = self._control[::_CONTROL_WORDS]
        self._slots = memory[control_bytes:].reshape(2, self.size, self.stage_bytes)
        self._typed_slots: dict[Any, Any] = {}
        self._meetings = 0  # its lowest bit chooses the header
        self._slot_turns = 0  # its lowest bit chooses the slot
        self._fence = self._window.Sync
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        self._is_crowded = self.size > cores
        self._spin_s = _CROWDED_SPIN_S if self._is_crowded else _SPIN_S
        if self.rank == 0:
            memory[:control_bytes] = 0
        self._fence()
        self._finish(comm.Ibarrier())

    def meet(self, first: int, second: int) -> list[tuple[int, int]]:
        self._meetings += 1
        control = self._control
        offset = _FIRST_HEADER + _HEADER_WORDS * (self._meetings & 1)
        control[self.rank * _CONTROL_WORDS + offset] = first
        control[self.rank * _CONTROL_WORDS + offset + 1] = second
        self._barrier()
        return list(zip(control[offset::_CONTROL_WORDS], control[offset + 1 :: _CONTROL_WORDS]))

    def stage(self, dtype: Any) -> Any:
        return self._current_slots(dtype)[self.rank]

    def begin_reduce(self, staged: Any, combine: Any) -> Callable[[], Sequence[Any]]:
        slots = self._current_slots(staged.dtype)
        self._slot_turns += 1
        self._barrier()
        if self.size == 2:  # each rank combines both slots itself, which saves a barrier
            return lambda: slots
        # Each rank reduces its own share of all slots into the first.
        share = slice(staged.size * self.rank // self.size, staged.size * (self.rank + 1) // self.size)
        total = slots[0][share]
        for slot in slots[1:]:
            combine(total, slot[share], out=total)
        self._barrier()
        return lambda: slots[:1]

    def alltoall(self, sent: Any, sent_sizes: Sequence[int], received: Any, received_sizes: Sequence[int]) -> None:
        outgoing = _pieces(sent, sent_sizes)
        incoming = _pieces(received, received_sizes)
        incoming[self.rank][:] = outgoing[self.rank]
        self.swap(outgoing, incoming)

    def swap(self, outgoing: Sequence[Any], incoming: Sequence[Any]) -> None:
        """Send each peer its array, and fill each peer's. This rank's own two are left alone.

        A slot is cut into a part for each peer, and filled until no rank has more to send.
        """
        outgoing = list(map(as_bytes, outgoing))
        incoming = list(map(as_bytes, incoming))
        most = max(len(outgoing[peer]) for peer in self._peers)
        room = self.stage_bytes // self.size // _CACHE_LINE_BYTES * _CACHE_LINE_BYTES
        for done in itertools.count(0, room):
            slots = self._current_slots(np.uint8)
            self._slot_turns += 1
            for peer in self._peers:
                piece = outgoing[peer][done : done + room]
                slots[self.rank][peer * room : peer * room + len(piece)] = piece
            most_of_all_ranks, _ = max(self.meet(most, 0))
            for peer in self._peers:
                piece = incoming[peer][done : done + room]
                piece[:] = slots[peer][self.rank * room : self.rank * room + len(piece)]
            if most_of_all_ranks <= done + room:
                return

    def _current_slots(self, dtype: Any) -> list[Any]:
        """Each rank's slot for this turn, as an array of this type."""
        if dtype not in self._typed_slots:
            self._typed_slots[dtype] = [list(half) for half in self._slots.view(dtype)]
        return self._typed_slots[dtype][self._slot_turns & 1]

    def _barrier(self) -> None:
        """Wait until every rank has come to as many barriers as this one, and its writes can be seen."""
        counters = self._counters
        count = counters[self.rank] + 1
        self._fence()
        counters[self.rank] = count
        if min(counters) < count:
            self._watchdog.wait(lambda: min(counters) >= count, self._absent, self._spin_s)
        self._fence()

    def _absent(self) -> list[int]:
        """The ranks that have not come to the current barrier."""
        self._comm.Iprobe()  # a peer may still need our MPI to finish the last transfer
        return [rank for rank, count in enumerate(self._counters) if count < self._counters[self.rank]]


def _pieces(array: Any, sizes: Sequence[int]) -> list[Any]:
    """The array's bytes, cut into views of these sizes."""
    flat = as_bytes(array)
    return [flat[end - size : end] for size, end in zip(sizes, itertools.accumulate(sizes))]
