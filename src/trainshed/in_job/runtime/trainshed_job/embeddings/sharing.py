"""Lets one rank read a whole table while the others go on, as `if rank == 0: save(...)` needs.

Each rank has a thread that answers requests for its rows, over MPI. A table changes only after a collective, so it
stands still for a rank that is reading. A rank that ends keeps answering until the others have ended too.
"""

from __future__ import annotations

import atexit
import contextlib
import functools
import os
import sys
import threading
import time
from typing import Any, Iterator, NoReturn

import numpy as np

from trainshed_job.collectives.errors import CollectiveError
from trainshed_job.collectives.waiting import Watchdog
from trainshed_job.collectives.world import connect

_POLL_S = 0.02
_PIECE_BYTES = 16 << 20
_FAILING_EXIT_WAIT_S = 1
_REQUEST, _LEAVING, _ANSWER = 1, 2, 3  # MPI's tags


class Share:
    """One rank's part of a table. Each array has the shape (lanes, rows of a lane, width)."""

    def __init__(self, arrays: dict[str, Any]) -> None:
        self.arrays = arrays
        self.version = 0  # the same on all ranks between changes, and odd during one
        self.is_dropped = False  # by the script, on this rank

    @contextlib.contextmanager
    def changing(self) -> Iterator[None]:
        """Keep the version odd while the arrays are being changed."""
        self.version += 1
        try:
            yield
        finally:
            self.version += 1


class Server:
    """Answers the other ranks' requests for this rank's shares, and makes this rank's requests."""

    def __init__(self) -> None:
        from mpi4py import MPI  # a job of one rank may have no mpi4py

        self._mpi = MPI
        self._world = connect()
        self._comm = MPI.COMM_WORLD.Dup()
        self._peers = set(range(self._world.size)) - {self._world.rank}
        self._watchdog = Watchdog(self._world.rank, lambda: "the reading of a whole table")
        self._shares: dict[int, Share] = {}
        self._left_after: dict[int, int] = {}  # for each rank that is leaving, its count of the scheduler's rounds
        self._has_said_leaving = False
        self._is_exiting = False
        self._is_failing = False
        self._reading = threading.Lock()
        self._thread = threading.Thread(target=self._serve, name="tables", daemon=True)
        self._thread.start()
        self._notice_failing_exits()
        atexit.register(self._serve_until_all_leave, os.getpid())

    def add(self, number: int, share: Share) -> None:
        """Offer a new table's share, and free those that all ranks have dropped. All ranks must call it."""
        self._shares[number] = share
        dropped = {key for key, old in self._shares.items() if old.is_dropped}
        for key in set.intersection(*self._world.allgather_object(dropped, "tables")):
            del self._shares[key]

    def read(self, number: int, name: str, peer: int, lanes: int) -> Iterator[Any]:
        """Yield the lanes that a peer holds of one array, in order. Each is valid until the next is taken."""
        share = self._shares[number]
        lane_shape = share.arrays[name].shape[1:]
        per_piece = _lanes_per_piece(share.arrays[name])
        with self._reading:
            self._comm.send((number, name, share.version), peer, _REQUEST)
            for first in range(0, lanes, per_piece):
                piece = np.empty((min(per_piece, lanes - first), *lane_shape), np.float32)
                yield from self._receive(piece, peer)
            (version_after,) = self._receive(np.empty(1, np.int64), peer)
            if version_after != share.version:
                raise CollectiveError(f"rank {peer} changed the table while it was read. Save between two steps.")

    def _receive(self, array: Any, peer: int) -> Any:
        """Fill the array with the peer's next answer, and return it."""
        self._watchdog.wait(self._comm.Irecv(array, peer, _ANSWER).Test, lambda: [peer], spin_s=0.1)
        return array

    def _serve(self) -> None:
        """Answer requests until all ranks are leaving, or this one exits with a failure."""
        status = self._mpi.Status()
        while not (self._is_failing and self._is_exiting):
            while self._comm.Iprobe(tag=_REQUEST, status=status):
                self._answer(status.source, *self._comm.recv(source=status.source, tag=_REQUEST))
            while self._comm.Iprobe(tag=_LEAVING, status=status):
                self._left_after[status.source] = self._comm.recv(source=status.source, tag=_LEAVING)
            self._say_leaving()
            if self._is_exiting and self._has_said_leaving and self._all_have_left():
                return
            time.sleep(_POLL_S)

    def _answer(self, peer: int, number: int, name: str, version: int) -> None:
        """Send a peer one array in pieces, and then the version, which shows whether the array changed meanwhile."""
        share = self._shares[number]
        while share.version < version:  # this rank is still finishing the step that the peer has finished
            time.sleep(0.001)
        array = share.arrays[name]
        per_piece = _lanes_per_piece(array)
        for first in range(0, len(array), per_piece):
            self._comm.Send(array[first : first + per_piece], peer, _ANSWER)
        self._comm.Send(np.array([share.version], np.int64), peer, _ANSWER)

    def _say_leaving(self) -> None:
        """Tell the others, once this rank will read no more: it is ending, or waits for a rank that is."""
        rounds = self._world.scheduler.rounds
        waits_in_vain = any(rounds > theirs for theirs in self._left_after.values())
        if (self._is_exiting or waits_in_vain) and not self._has_said_leaving:
            self._has_said_leaving = True
            for peer in self._peers - self._departed():
                self._comm.send(rounds, peer, _LEAVING)

    def _all_have_left(self) -> bool:
        """Whether every peer has said that it is leaving, or has ended."""
        return self._peers <= self._left_after.keys() | self._departed()

    def _departed(self) -> set[int]:
        """The peers whose processes have ended, as the agent's files say."""
        folder = os.environ.get("TRAINSHED_DEPARTED", "")
        return {peer for peer in self._peers if os.path.exists(f"{folder}/{peer}")}

    def _notice_failing_exits(self) -> None:
        """Wrap `sys.exit`, to learn whether this rank fails.

        Exit handlers cannot see the exit status, and a rank that fails should not keep the job waiting.
        """
        original = sys.exit

        @functools.wraps(original)
        def exit_with(status: Any = None) -> NoReturn:
            if threading.current_thread() is threading.main_thread():
                self._is_failing = status not in (None, 0)
            original(status)

        sys.exit = exit_with

    def _serve_until_all_leave(self, pid: int) -> None:
        """At the exit, go on answering until the other ranks have left. A forked child does not."""
        if os.getpid() == pid:
            if hasattr(sys, "last_value"):  # an uncaught exception
                self._is_failing = True
            self._is_exiting = True
            self._thread.join(_FAILING_EXIT_WAIT_S if self._is_failing else None)


def _lanes_per_piece(array: Any) -> int:
    """How many of the array's lanes go into one message."""
    return max(1, _PIECE_BYTES // (array.shape[1] * array.shape[2] * array.itemsize))


@functools.lru_cache(maxsize=None)
def server() -> Server:
    """This rank's server, which the first call starts. Every rank must make that call."""
    return Server()
