"""The transport that moves bytes between ranks with MPI.

Every call is made by all ranks, in one order, by one thread at a time. All sizes are in bytes.
"""

from __future__ import annotations

import functools
from collections import deque
from typing import Any, Callable, Sequence

import numpy as np
from mpi4py import MPI

from trainshed_job.collectives.halving import Circle, stage_bytes_for
from trainshed_job.collectives.meeting import Meeting
from trainshed_job.collectives.waiting import Watchdog

_PAIR_STAGE_BYTES = 256 << 10  # what two ranks swap at a time stays in a core's own cache
_PAIR_UNCUT_BYTES = 3 * _PAIR_STAGE_BYTES  # below this, further messages would cost more than the cache saves
_MOST_GATHERED_BYTES = 64 << 10  # up to this, each rank gathers all ranks' arrays, which takes half the rounds
_SPIN_FOR_DATA_S = 1.0  # MPI moves data only while it is being called
_REDUCE_TAG = 1  # `meeting` has the tags 0 and 5
_SWAP_TAG = 2
_UNSIZED_TAG = 3
_SPLIT_TAG = 4


class MpiTransport:
    """The few ways to move data that the operations are built on.

    Calls are non-blocking and polled, since MPI's own waiting holds a core and notices no stall. Each host must have
    `ranks_a_host` ranks in a row, unless that is 1.
    """

    sums_floats = False  # whether it has the `sum_floats` of `CompiledTransport`

    def __init__(self, comm: Any, watchdog: Watchdog, ranks_a_host: int = 1) -> None:
        self.rank = comm.Get_rank()
        self.size = comm.Get_size()
        self.stage_bytes = stage_bytes_for(self.size)
        self.stages_under_way = 1  # how many reductions may have begun, and not ended
        self.uncut_bytes = 0  # a reduction below this size takes one stage, even if it exceeds `stage_bytes`
        if self.size == 2:
            self.stage_bytes = _PAIR_STAGE_BYTES
            self.uncut_bytes = _PAIR_UNCUT_BYTES
            self.stages_under_way = 2
        self._comm = comm
        self._watchdog = watchdog
        self._peers = [rank for rank in range(self.size) if rank != self.rank]
        self._meeting = Meeting(comm, watchdog)
        self.carries_parcels = self._meeting.is_direct
        self.meet_with_parcels = self._meeting.meet_with_parcels
        self.delivered = self._meeting.delivered
        # Pairs of a stage and an inbox, used in turn. Their pages cost nothing until they are used.
        room = max(self.stage_bytes, self.uncut_bytes)
        self._stages = deque(np.empty((self.stages_under_way, 2, room), np.uint8))
        first_here = self.rank - self.rank % ranks_a_host
        self._all = Circle(range(self.size), self.rank, self._exchange)
        self._this_host = Circle(range(first_here, first_here + ranks_a_host), self.rank, self._exchange)
        self._across_hosts = Circle(range(self.rank - first_here, self.size, ranks_a_host), self.rank, self._exchange)

    def split_off(self, ranks: Sequence[int]) -> Any:
        """A new communicator of these ranks. Unlike the other methods, only they call it."""
        everyone = self._comm.Get_group()
        members = everyone.Incl(list(ranks))
        comm = self._comm.Create_group(members, _SPLIT_TAG)
        members.Free()
        everyone.Free()
        return comm

    def close(self) -> None:
        """Give the communicator back to MPI, which has only some 2,000."""
        self._meeting.close()
        self._comm.Free()

    def meet(self, first: int, second: int) -> list[tuple[int, int]]:
        """Wait for all ranks, and return the two numbers that each brought."""
        return self._meeting.meet(first, second)

    def stage(self, dtype: Any) -> Any:
        """The buffer of at least `stage_bytes` to fill before the next `begin_reduce`."""
        return self._stages[0][0].view(dtype)

    def begin_reduce(self, staged: Any, combine: Any) -> Callable[[], Sequence[Any]]:
        """Begin to reduce a filled start of the stage over the ranks.

        Returns a function that waits for the result: one array, or two that are still to be combined.
        """
        inbox = self._stages[0][1].view(staged.dtype)
        self._stages.rotate()
        if self.size == 2:
            return self._begin_swapping(staged, inbox[: staged.size])
        if staged.nbytes * self.size <= _MOST_GATHERED_BYTES:
            gathered = inbox[: staged.size * self.size]
            self._all.own_block(gathered)[:] = staged
            self._all.allgather(gathered)
            combine.reduce(gathered.reshape(self.size, -1), dtype=staged.dtype, out=staged)
        else:  # within the host first, so that its link carries no more for having several ranks
            share = self._this_host.reduce_scatter(staged, inbox, combine)
            self._across_hosts.reduce_scatter(share, inbox, combine)
            self._across_hosts.allgather(share)
            self._this_host.allgather(staged)
        return lambda: (staged,)

    def broadcast(self, array: Any, root: int) -> None:
        """Overwrite the array with the root's."""
        self._finish(self._comm.Ibcast(as_bytes(array), root))

    def allgather(self, mine: Any, gathered: Any, sizes: Sequence[int]) -> None:
        """Fill `gathered` with all ranks' arrays, one after another. `sizes` has the size of each."""
        self._finish(self._comm.Iallgatherv(as_bytes(mine), [as_bytes(gathered), sizes]))

    def alltoall(self, sent: Any, sent_sizes: Sequence[int], received: Any, received_sizes: Sequence[int]) -> None:
        """Send each rank its stretch of `sent`, and fill `received` with the stretches that they send here."""
        self._finish(self._comm.Ialltoallv([as_bytes(sent), sent_sizes], [as_bytes(received), received_sizes]))

    def swap(self, outgoing: Sequence[Any], incoming: Sequence[Any]) -> None:
        """Send each peer its array, and fill each peer's. This rank's own two are left alone."""
        receives = [self._comm.Irecv(as_bytes(incoming[peer]), peer, _SWAP_TAG) for peer in self._peers]
        sends = [self._comm.Isend(as_bytes(outgoing[peer]), peer, _SWAP_TAG) for peer in self._peers]
        self._finish(*receives, *sends)

    def swap_unsized(self, outgoing: Sequence[Any]) -> list[Any]:
        """Send each peer its flat array, and return what each has sent, whatever its length. All have one type."""
        requests = [self._comm.Isend(as_bytes(outgoing[peer]), peer, _UNSIZED_TAG) for peer in self._peers]
        incoming = list(outgoing)
        status = MPI.Status()
        for peer in self._peers:
            has_arrived = functools.partial(self._comm.Iprobe, peer, _UNSIZED_TAG, status)
            self._watchdog.wait(has_arrived, lambda: self._peers, _SPIN_FOR_DATA_S)
            arriving = np.empty(status.Get_count(), np.uint8)
            requests.append(self._comm.Irecv(arriving, peer, _UNSIZED_TAG))
            incoming[peer] = arriving.view(outgoing[peer].dtype)
        self._finish(*requests)
        return incoming

    def _begin_swapping(self, staged: Any, received: Any) -> Callable[[], Sequence[Any]]:
        """Begin the reduction of two ranks, each of which takes the other's array."""
        peer = 1 - self.rank
        receive = self._comm.Irecv(as_bytes(received), peer, _REDUCE_TAG)
        send = self._comm.Isend(as_bytes(staged), peer, _REDUCE_TAG)

        def both() -> Sequence[Any]:
            self._finish(receive, send)
            return (staged, received) if self.rank == 0 else (received, staged)  # one order, and so the same bits

        return both

    def _exchange(self, sent: Sequence[Any], receiver: int, received: Sequence[Any], sender: int) -> None:
        """Send some arrays to one rank, and fill others from another."""
        receives = [self._comm.Irecv(as_bytes(array), sender, _REDUCE_TAG) for array in received if array.size]
        sends = [self._comm.Isend(as_bytes(array), receiver, _REDUCE_TAG) for array in sent if array.size]
        self._finish(*receives, *sends)

    def _finish(self, *requests: Any) -> None:
        """Wait until these requests of MPI's are complete."""
        self._watchdog.wait(lambda: MPI.Request.Testall(requests), lambda: self._peers, _SPIN_FOR_DATA_S)


def as_bytes(array: Any) -> Any:
    """A flat view of a contiguous array's bytes."""
    return array.reshape(-1).view(np.uint8)
