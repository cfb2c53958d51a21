"""Matches each operation with its peers on the other ranks, whatever order they were submitted in.

Ranks meet in rounds. Each brings a digest of what it has newly submitted. Nearly always the digests are equal, and the
operations run at once. Otherwise the offers behind each distinct digest are exchanged and entered in a table, which is
the same on every rank; an operation runs when all ranks have offered it. There is no coordinator and no cycle time.

A thread that waits for an operation drives the rounds itself. A background thread does so only for those that nobody
is waiting for yet.
"""

from __future__ import annotations

import functools
import hashlib
import io
import pickle
import threading
import time
from collections import deque
from typing import Any, Callable, Mapping, Optional, Sequence, Tuple

import numpy as np

from trainshed_job.collectives.allreduce import Allreduce
from trainshed_job.collectives.errors import CollectiveError, MismatchError, name_ranks
from trainshed_job.collectives.operations import Custom, Offers, Operation
from trainshed_job.collectives.timeline import Timeline
from trainshed_job.collectives.waiting import Watchdog

Key = Tuple[str, Optional[str]]  # kind and name. Operations with one key are matched in the order submitted

JOIN: Key = ("join", None)
_DEADLOCK_S = 5.0  # for this long all ranks may be blocked in different operations
_BLOCKED, _OUT_OF_PATIENCE, _STATE_BITS = 1, 2, 2  # a rank's state in its header, and the bits that it takes
_BLAME_DELAY_S = 2.0
_CHECK_AFTER_S = 1  # a shorter wait for other ranks is not looked into
_LONGEST_PAUSE_S = 0.005  # between two rounds in which nothing could run
_MOST_OPERATIONS_NAMED = 3
_DIGEST_BYTES = 7  # it must fit a signed 64-bit integer
_REMEMBERED_DIGESTS = 64


def describe(key: Key) -> str:
    """An operation's kind and name, for messages."""
    return f'{key[0]} "{key[1]}"' if key[1] else key[0]


@functools.lru_cache(maxsize=_REMEMBERED_DIGESTS)
def _digest(message: bytes) -> int:
    """A hash of the message that is the same in every process. Training repeats a few messages."""
    return int.from_bytes(hashlib.blake2b(message, digest_size=_DIGEST_BYTES).digest(), "little")


def _unpickle_all(stream: io.BytesIO, size: int) -> list[Any]:
    """The pickles in the next `size` bytes of the stream."""
    end = stream.tell() + size
    values = []
    while stream.tell() < end:
        values.append(pickle.load(stream))
    return values


class Request:
    """A submitted operation, and its result or error once it is done."""

    __slots__ = ("announcement", "done", "error", "key", "operation", "result", "submitted_at")

    def __init__(self, operation: Operation, name: str | None) -> None:
        self.operation = operation
        self.key = operation.kind, name
        self.announcement = operation.announcement(name)
        self.done = False
        self.result: Any = None
        self.error: BaseException | None = None
        self.submitted_at = time.time()


class Scheduler:
    """Runs this rank's operations in the same order as every other rank does. Any thread may use it.

    `connect` makes the transport, from the `Watchdog` that is to supervise its waits. If only a subset of the job's
    ranks take part, `subset` lists them. The transport then numbers them by their places in that list.
    """

    def __init__(self, rank: int, connect: Callable[[Watchdog], Any], subset: Sequence[int] | None = None) -> None:
        self._subset = subset
        self._scope = f" of the process set ({name_ranks(subset)})" if subset else ""  # for messages
        self._is_closed = False
        self.timeline: Timeline | None = None
        self.rounds = 0  # that this rank has entered; all ranks take part in each
        self._lock = threading.Lock()
        self._changed = threading.Condition(self._lock)
        self._new: list[Request] = []  # submitted, and not yet announced to the other ranks
        self._open: list[Request] = []  # announced, or being announced, and not done
        self._table: dict[Key, dict[int, deque[Any]]] = {}  # each rank's offers that wait for their peers
        self._is_driven = False  # whether a thread is in a round
        self._blocked_threads = 0  # those that wait with `blocks_rank`
        self._sleepers = 0  # threads that wait on `_changed`; with none, notifying is skipped
        self._quiet_since: float | None = None  # since then, no rank has announced anything
        self._stuck_since: float | None = None  # since then, all ranks have also been blocked
        self._broken: BaseException | None = None  # the error that put the ranks out of step
        self._background: threading.Thread | None = None
        self._watchdog = Watchdog(rank, self._describe_open, subset)
        self.transport = connect(self._watchdog)

    def run(self, operation: Operation, name: str | None = None, *, blocks_rank: bool = True) -> Any:
        """Carry out an operation, and return its result. `blocks_rank` is as for `wait`."""
        request = Request(operation, name)
        with self._lock:
            self._add(request)
        return self.wait(request, blocks_rank=blocks_rank)

    def queue(self, operation: Operation, name: str | None = None) -> Request:
        """Leave an operation for the next round, which it shares with whatever else is run before its `wait`."""
        request = Request(operation, name)
        with self._lock:
            self._new.append(request)  # `_add` would wake the background thread, which would begin that round now
        return request

    def submit(self, operation: Operation, name: str | None = None, *, unique: bool = False) -> Request:
        """Start an operation in the background. With `unique`, refuse a name that is still in use."""
        request = Request(operation, name)
        with self._lock:
            if unique and name and any(other.key == request.key for other in (*self._new, *self._open)):
                raise ValueError(f"{describe(request.key)} is still under way. Give this one another name.")
            self._add(request)
            if not self._background:
                self._background = threading.Thread(target=self._drive_in_background, name="collectives", daemon=True)
                self._background.start()
        return request

    def wait(self, request: Request, *, blocks_rank: bool = True) -> Any:
        """Wait until the operation is done, and return its result or raise its error.

        `blocks_rank` says that this rank can submit nothing more meanwhile, which lets a deadlock be seen early.
        """
        if blocks_rank:
            self._blocked_threads += 1
        try:
            self._drive_until(lambda: request.done)
        finally:
            if blocks_rank:
                self._blocked_threads -= 1
        if request.error:
            raise request.error
        return request.result

    def close(self) -> None:
        """Finish what all ranks have submitted, fail whatever comes later, and free the transport. All call it."""

        def refuse_further_rounds(_: Any) -> None:
            self._broken = CollectiveError("the process set was removed.")

        self.run(Custom("remove_process_set", refuse_further_rounds))
        with self._lock:
            while self._is_driven:
                self._sleep()
            self._is_closed = True
            self._changed.notify_all()
        self.transport.close()

    def _by_job_rank(self, by_place: Mapping[int, Any]) -> Mapping[int, Any]:
        """The same values, under the numbers that their ranks have in the whole job, for messages."""
        if not self._subset:
            return by_place
        return {self._subset[place]: value for place, value in by_place.items()}

    def _describe_open(self) -> str:
        """What this rank is waiting in, for messages."""
        names = [describe(request.key) for request in self._open[:_MOST_OPERATIONS_NAMED]]
        return (", ".join(names) or "init") + self._scope

    def _add(self, request: Request) -> None:
        """Queue a request for the next round. The caller holds the lock."""
        self._new.append(request)
        if self._sleepers:
            self._changed.notify_all()

    def _sleep(self, seconds: float | None = None) -> None:
        """Wait for a new request or the end of a round. The caller holds the lock."""
        self._sleepers += 1
        try:
            self._changed.wait(seconds)
        finally:
            self._sleepers -= 1

    def _drive_in_background(self) -> None:
        """The background thread: take part in rounds whenever a request is not done."""
        while True:
            with self._lock:
                while not (self._new or self._open):
                    if self._is_closed:
                        return
                    self._sleep()
            self._drive_until(lambda: not (self._new or self._open))

    def _drive_until(self, is_done: Callable[[], bool]) -> None:
        """Take part in rounds until `is_done()`. While another thread is in a round, wait for that one."""
        while True:
            with self._lock:
                while self._is_driven and not is_done():
                    self._sleep()
                if is_done():
                    return
                self._is_driven = True
                new_requests = self._new
                self._new = []
                self._open += new_requests
            try:
                self._round(new_requests)
            except BaseException as error:  # the ranks are out of step for good
                self._fail_all(error)
            finally:
                with self._lock:
                    self._is_driven = False
                    if self._sleepers:
                        self._changed.notify_all()

    def _fail_all(self, error: BaseException) -> None:
        """Fail all open requests with this error. Later ones will fail too."""
        if not self._broken and type(error).__module__ == "mpi4py.MPI":
            time.sleep(_BLAME_DELAY_S)  # most likely a peer has died, and its failure should be seen first
        self._broken = error
        for request in self._open:
            request.error = error
            request.done = True
        self._open = []

    def _round(self, new_requests: list[Request]) -> None:
        """Meet the other ranks, announce the new requests, and run whatever all ranks have now offered."""
        if self._broken:
            raise CollectiveError(f"an earlier collective failed: {self._broken}")
        transport = self.transport
        self.rounds += 1
        message = b"".join([request.announcement for request in new_requests])
        digest = _digest(message)
        # A header is two numbers: the digest, and the message's length above the two bits of this rank's state.
        state = _BLOCKED if self._blocked_threads else 0
        if self._stuck_since and time.monotonic() - self._stuck_since > _DEADLOCK_S:
            state |= _OUT_OF_PATIENCE
        header = digest, len(message) << _STATE_BITS | state
        parcels = new_requests[0].operation.parcels if new_requests and transport.carries_parcels else None
        headers = transport.meet_with_parcels(*header, parcels) if parcels else transport.meet(*header)
        if self.timeline:
            self.timeline.mark_cycle()
        if (
            new_requests
            and not self._table
            and all(theirs == digest for theirs, _ in headers)
            and new_requests[-1].key != JOIN
        ):
            # All ranks have submitted the same, so every rank's offers are known to be equal to these.
            self._quiet_since = self._stuck_since = None
            if parcels:
                new_requests[0].operation.delivered = transport.delivered(parcels)
            for request in new_requests:
                self._execute(request, dict.fromkeys(range(transport.size), request.operation.offer), check=False)
            return
        if any(length_and_state >> _STATE_BITS for _, length_and_state in headers):
            self._quiet_since = self._stuck_since = None
            self._exchange_offers(message, headers)
            self._execute_complete()
        else:
            self._idle([state for _, state in headers])

    def _exchange_offers(self, message: bytes, headers: Sequence[tuple[int, int]]) -> None:
        """Enter all ranks' offers in the table. Of the ranks that have the same message, only the first sends it."""
        senders: dict[int, int] = {}  # by digest
        sizes = [0] * len(headers)
        for rank, (digest, length_and_state) in enumerate(headers):
            if senders.setdefault(digest, rank) == rank:
                sizes[rank] = length_and_state >> _STATE_BITS
        messages = np.empty(sum(sizes), np.uint8)
        mine = np.frombuffer(message[: sizes[self.transport.rank]], np.uint8)
        self.transport.allgather(mine, messages, sizes)
        stream = io.BytesIO(messages.data)
        announced = {digest: _unpickle_all(stream, sizes[rank]) for digest, rank in senders.items()}
        for rank, (digest, _) in enumerate(headers):
            for key, offer in announced[digest]:
                self._table.setdefault(key, {}).setdefault(rank, deque()).append(offer)

    def _execute_complete(self) -> None:
        """Run each operation that all ranks have offered, leaving aside joined ranks. End a join that all are in."""
        size = self.transport.size
        rank = self.transport.rank
        joined = self._table.get(JOIN, {})
        for key, queues in list(self._table.items()):
            while key != JOIN and queues and len(queues.keys() | joined.keys()) == size:
                offers = {peer: queues[peer].popleft() for peer in sorted(queues)}
                for peer in [peer for peer in offers if not queues[peer]]:
                    del queues[peer]
                if rank in offers:
                    request = next(request for request in self._open if request.key == key)
                    self._execute(request, offers, check=True)
                elif key[0] == Allreduce.kind:  # this rank has joined, and contributes zeros
                    zeros = Allreduce.standing_in(next(iter(offers.values())))
                    request = Request(zeros, key[1])
                    self._open.append(request)
                    self._execute(request, offers, check=True)
            if not queues:
                del self._table[key]
        if len(joined) == size:
            del self._table[JOIN]
            request = next(request for request in self._open if request.key == JOIN)
            self._open.remove(request)
            request.result = list(joined)[-1]  # the last rank to join
            request.done = True

    def _execute(self, request: Request, offers: Offers, *, check: bool) -> None:
        """Run one operation, after checking the offers if they may differ, and mark its request as done."""
        began = time.time()
        try:
            if check:
                request.operation.check(self._by_job_rank(offers), self.transport.size)
        except CollectiveError as error:  # every rank finds the same fault, so they stay in step
            request.error = MismatchError(f"{describe(request.key)}{self._scope}: {error}.")
        else:
            request.result = request.operation.run(self.transport, offers)
        if self.timeline:
            self.timeline.record(*request.key, request.submitted_at, began)
        self._open.remove(request)
        request.done = True

    def _idle(self, states: list[int]) -> None:
        """Pause after a round in which nothing could run. Raise if the ranks are deadlocked, or some have stalled.

        Every rank has something open. That may last for ever, or only until another thread submits. A deadlock is
        judged by the `states` that all ranks have seen, so that all raise in one round and none is left waiting.
        """
        now = time.monotonic()
        self._quiet_since = self._quiet_since or now
        all_blocked = all(state & _BLOCKED for state in states)
        self._stuck_since = (self._stuck_since or now) if all_blocked else None
        if all_blocked and any(state & _OUT_OF_PATIENCE for state in states):
            places = "; ".join(
                f"{name_ranks(self._by_job_rank(queues))} in {describe(key)}" for key, queues in self._table.items()
            )
            raise CollectiveError(f"the ranks wait for each other in different operations{self._scope}: {places}.")
        waited = now - self._quiet_since
        key = self._open[0].key
        if key != JOIN and waited > _CHECK_AFTER_S:
            present = {*self._table[key], *self._table.get(JOIN, ())}
            self._watchdog.check(waited, set(range(self.transport.size)) - present)
        with self._lock:
            if not self._new:
                self._sleep(min(waited / 10, _LONGEST_PAUSE_S))
