"""The meeting of ranks over MPI, at which each learns two numbers from every other.

A message to each peer would make the cost grow with the number of ranks. So in each round a rank passes all that it
knows to three others, and knows four times as much afterwards: 256 ranks need 4 rounds, and 12 messages each.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from mpi4py import MPI

from trainshed_job.collectives.waiting import Watchdog, has_ended

_GROWTH = 4
_SPIN_S = 0.002
_HEADER_TAG = 0
_NOTE_TAG = 5  # `transport` has the tags in between


class _Round(NamedTuple):
    """One round's persistent requests, and for each of its receives, the rows of the headers that it fills."""

    requests: list[Any]  # the receives come first
    rows: list[range]


class Meeting:
    """The meetings of a communicator's ranks.

    A rank that passes nothing on may itself be only waiting. So after a long wait, a rank sends every peer a note
    that it has come, and those from whom nothing has been heard are the absent ones.
    """

    def __init__(self, comm: Any, watchdog: Watchdog) -> None:
        self._comm = comm
        self._watchdog = watchdog
        self._rank = comm.Get_rank()
        self._size = comm.Get_size()
        self._peers = [self._rank_at(distance) for distance in range(1, self._size)]
        self._headers = np.zeros((self._size, 2), np.int64)  # this rank's, then those of `_peers`
        self._rounds: list[_Round] = []
        while _GROWTH ** len(self._rounds) < self._size:
            self._rounds.append(self._plan_round(known=_GROWTH ** len(self._rounds)))
        self._needs_notes = len(self._rounds) > 1
        self._number = 0  # of the current meeting
        self._round = 0  # the index of the current round
        self._note = np.zeros(1, np.int64)  # the last meeting that this rank has sent notes about
        self._noted = np.zeros(self._size, np.int64)  # the same of each peer, as far as they have arrived
        if self._needs_notes:
            self._connect_all()

    def close(self) -> None:
        for requests, _ in self._rounds:
            for request in requests:
                request.Free()

    def meet(self, first: int, second: int) -> list[tuple[int, int]]:
        """Wait for all ranks, and return the two numbers that each brought."""
        self._number += 1
        self._headers[0] = first, second
        for index, (requests, _) in enumerate(self._rounds):
            self._round = index
            MPI.Prequest.Startall(requests)
            self._watchdog.wait(self._is_round_over, self._absent, _SPIN_S)
        if self._needs_notes:
            self._take_notes()  # also a rank that never waits must not let them pile up
        headers = list(map(tuple, self._headers.tolist()))
        return headers[-self._rank :] + headers[: -self._rank]

    def _rank_at(self, distance: int) -> int:
        return (self._rank + distance) % self._size

    def _plan_round(self, known: int) -> _Round:
        """The round before which each rank has so many headers."""
        distances = range(known, min(_GROWTH * known, self._size), known)
        rows = [range(distance, min(distance + known, self._size)) for distance in distances]
        receives = []
        sends = []
        for distance, filled in zip(distances, rows):
            incoming = self._headers[filled.start : filled.stop]
            receives.append(self._comm.Recv_init(incoming, self._rank_at(distance), _HEADER_TAG))
            sends.append(self._comm.Send_init(self._headers[: len(filled)], self._rank_at(-distance), _HEADER_TAG))
        return _Round(receives + sends, rows)

    def _is_round_over(self) -> bool:
        return MPI.Request.Testall(self._rounds[self._round].requests)

    def _connect_all(self) -> None:
        """Exchange a first note with every peer. A first message to a rank that has stalled could block for ever."""
        requests = [self._comm.Irecv(self._noted[peer : peer + 1], peer, _NOTE_TAG) for peer in self._peers]
        requests += [self._comm.Isend(self._note, peer, _NOTE_TAG) for peer in self._peers]
        self._watchdog.wait(lambda: MPI.Request.Testall(requests), lambda: self._peers, _SPIN_S)

    def _absent(self) -> list[int]:
        """The ranks that are not known to have come to the current meeting."""
        requests, rows = self._rounds[self._round]
        unknown = set(range(rows[0].start, self._size))
        for receive, filled in zip(requests, rows):
            if receive.Get_status():
                unknown.difference_update(filled)
        if self._needs_notes:
            self._send_notes()
            self._take_notes()
        return [rank for rank in map(self._rank_at, unknown) if self._noted[rank] < self._number]

    def _send_notes(self) -> None:
        """Tell the peers that this rank has come to the current meeting, unless it has done so."""
        if self._note[0] == self._number:
            return
        self._note[0] = self._number
        for peer in self._peers:
            if not has_ended(self._watchdog.job_rank(peer)):
                self._comm.Isend(self._note, peer, _NOTE_TAG).Free()

    def _take_notes(self) -> None:
        status = MPI.Status()
        while self._comm.Iprobe(MPI.ANY_SOURCE, _NOTE_TAG, status):
            self._comm.Recv(self._noted[status.source : status.source + 1], status.source, _NOTE_TAG)
