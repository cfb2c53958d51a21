"""The meeting of ranks over MPI, at which each learns two numbers from every other.

A message to each peer would make the cost grow with the number of ranks. So in each round a rank passes all that it
knows to three others, and knows four times as much afterwards: 256 ranks need 4 rounds, and 12 messages each.

Up to four ranks need one round, in which each hears from every other. Their messages can also carry a *parcel*: an
array that the operation would otherwise send right after the meeting.
"""

from __future__ import annotations

from typing import Any, NamedTuple, Sequence

import numpy as np
from mpi4py import MPI

from trainshed_job.collectives.waiting import Watchdog, has_ended

_GROWTH = 4
_SPIN_S = 0.002
_HEADER_TAG = 0
_NOTE_TAG = 5  # `transport` has the tags in between
_HEADER_WORDS = 2
_PARCEL_START = _HEADER_WORDS + 1  # in a message; the word before it is the parcel's length
_MOST_PARCEL_WORDS = 8192
_NO_PARCEL = -1  # in place of the length, from a rank that has one which is too long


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
        self.is_direct = self._size <= _GROWTH
        words = _PARCEL_START + _MOST_PARCEL_WORDS if self.is_direct else _HEADER_WORDS
        self._messages = np.zeros((self._size, words), np.int64)  # this rank's, then those of `_peers`
        self._headers = self._messages[:, :_HEADER_WORDS]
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
        return self._by_rank(list(map(tuple, self._headers.tolist())))

    def meet_with_parcels(self, first: int, second: int, parcels: Sequence[Any]) -> list[tuple[int, int]]:
        """`meet` for ranks that meet directly, with a flat array of int64 for each rank. Its peers may call `meet`."""
        self._number += 1
        self._headers[0] = first, second
        requests = self._rounds[0].requests[: len(self._peers)]
        MPI.Prequest.Startall(requests)
        all_fit = max(len(parcels[peer]) for peer in self._peers) <= _MOST_PARCEL_WORDS
        self._messages[0, _HEADER_WORDS] = 0 if all_fit else _NO_PARCEL
        for peer in self._peers:
            message = self._messages[0, :_PARCEL_START]
            if all_fit:
                message = np.concatenate([message, parcels[peer]])
                message[_HEADER_WORDS] = len(parcels[peer])
            requests.append(self._comm.Isend(message, peer, _HEADER_TAG))
        self._watchdog.wait(lambda: MPI.Request.Testall(requests), self._absent, _SPIN_S)
        return self._by_rank(list(map(tuple, self._headers.tolist())))

    def delivered(self, parcels: Sequence[Any]) -> list[Any] | None:
        """Each rank's parcel for this one, once all have brought theirs. None on all ranks, if any was too long."""
        lengths = self._messages[:, _HEADER_WORDS].tolist()
        if _NO_PARCEL in lengths:
            return None
        received = [self._messages[row, _PARCEL_START:][: lengths[row]].copy() for row in range(1, self._size)]
        return self._by_rank([parcels[self._rank], *received])

    def _by_rank(self, by_distance: list[Any]) -> list[Any]:
        """A list that begins with this rank's value and goes on with those of `_peers`, in the order of the ranks."""
        return by_distance[-self._rank :] + by_distance[: -self._rank]

    def _rank_at(self, distance: int) -> int:
        return (self._rank + distance) % self._size

    def _plan_round(self, known: int) -> _Round:
        """The round before which each rank has so many headers."""
        distances = range(known, min(_GROWTH * known, self._size), known)
        rows = [range(distance, min(distance + known, self._size)) for distance in distances]
        receives = []
        sends = []
        for distance, filled in zip(distances, rows):
            incoming = self._messages[filled.start : filled.stop]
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
