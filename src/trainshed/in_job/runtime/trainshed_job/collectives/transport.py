"""The transport that moves bytes between ranks with MPI.

Every call is made by all ranks, in one order, by one thread at a time. All sizes are in bytes.
"""

from __future__ import annotations

import functools
from typing import Any, Sequence

import numpy as np
from mpi4py import MPI

from trainshed_job.collectives.waiting import Watchdog

_STAGE_BYTES = 4 << 20
_SPIN_FOR_PEERS_S = 0.002
_SPIN_FOR_DATA_S = 1.0  # MPI moves data only while it is being called
_REDUCE_TAG = 1  # meetings have MPI's default tag, 0
_SWAP_TAG = 2
_UNSIZED_TAG = 3
_SPLIT_TAG = 4
_NATIVE_OPS = {np.add: MPI.SUM, np.minimum: MPI.MIN, np.maximum: MPI.MAX, np.multiply: MPI.PROD}


class MpiTransport:
    """The few ways to move data that the operations are built on.

    Calls are non-blocking and polled, since MPI's own waiting holds a core and notices no stall.
    """

    def __init__(self, comm: Any, watchdog: Watchdog) -> None:
        self.rank = comm.Get_rank()
        self.size = comm.Get_size()
        self._comm = comm
        self._watchdog = watchdog
        self._peers = [rank for rank in range(self.size) if rank != self.rank]
        self._headers = np.zeros((self.size, 2), np.int64)
        self._stage = np.empty(_STAGE_BYTES, np.uint8)
        self._inbox = np.empty(_STAGE_BYTES, np.uint8)
        # A message to and from each peer, rather than an allgather, tells who has not come.
        self._receives = [comm.Recv_init(self._headers[peer], peer) for peer in self._peers]
        self._meeting = self._receives + [comm.Send_init(self._headers[self.rank], peer) for peer in self._peers]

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
        for request in self._meeting:
            request.Free()
        self._comm.Free()

    def meet(self, first: int, second: int) -> list[tuple[int, int]]:
        """Wait for all ranks, and return the two numbers that each brought."""
        self._headers[self.rank] = first, second
        MPI.Prequest.Startall(self._meeting)
        self._watchdog.wait(
            lambda: MPI.Request.Testall(self._meeting),
            lambda: [peer for peer, receive in zip(self._peers, self._receives) if not receive.Get_status()],
            _SPIN_FOR_PEERS_S,
        )
        return list(map(tuple, self._headers.tolist()))

    def stage(self, dtype: Any) -> Any:
        """The buffer to fill before `reduce`."""
        return self._stage.view(dtype)

    def reduce(self, staged: Any, combine: Any) -> Sequence[Any]:
        """Reduce a filled start of the stage over the ranks. Returns one array, or two still to be combined."""
        if self.size == 2:  # one exchange, where MPI would make two
            received = self._inbox.view(staged.dtype)[: staged.size]
            peer = 1 - self.rank
            self._finish(
                self._comm.Irecv(as_bytes(received), peer, _REDUCE_TAG),
                self._comm.Isend(as_bytes(staged), peer, _REDUCE_TAG),
            )
            # Both ranks combine them in the same order, and so get the same bits.
            return (staged, received) if self.rank == 0 else (received, staged)
        if staged.dtype.kind in "iuf" and staged.dtype.itemsize >= 4:
            self._finish(self._comm.Iallreduce(MPI.IN_PLACE, staged, _NATIVE_OPS[combine]))
        else:
            element, operation = _user_operation(staged.dtype, combine)
            self._finish(self._comm.Iallreduce(MPI.IN_PLACE, [as_bytes(staged), staged.size, element], operation))
        return (staged,)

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

    def _finish(self, *requests: Any) -> None:
        """Wait until these requests of MPI's are complete."""
        self._watchdog.wait(lambda: MPI.Request.Testall(requests), lambda: self._peers, _SPIN_FOR_DATA_S)


def as_bytes(array: Any) -> Any:
    """A flat view of a contiguous array's bytes."""
    return array.reshape(-1).view(np.uint8)


@functools.lru_cache(maxsize=None)
def _user_operation(dtype: Any, combine: Any) -> tuple[Any, Any]:
    """An MPI type and operation that reduce with NumPy, for the types that MPI cannot reduce, such as float16."""

    def apply(incoming: Any, total: Any, _: Any) -> None:
        result = np.frombuffer(total, dtype)
        combine(np.frombuffer(incoming, dtype), result, out=result)

    return MPI.BYTE.Create_contiguous(dtype.itemsize).Commit(), MPI.Op.Create(apply, commute=True)
