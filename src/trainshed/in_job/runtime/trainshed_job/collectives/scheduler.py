"""Matching each operation with its peers on the other ranks, whatever order they were submitted in.

Ranks meet in rounds. Each brings a digest of what it has newly submitted. Nearly always the digests are equal, and the
operations run at once. Otherwise the offers themselves are exchanged and entered in a table, which is the same on every
rank; an operation runs when all ranks have offered it. There is no coordinator and no cycle time.

A thread that waits for an operation drives the rounds itself. A background thread does so only for those that nobody
is waiting for yet.
"""

from __future__ import annotations

import hashlib
import pickle
import threading
import time
from collections import deque
from typing import Any, Callable, Optional, Tuple

import numpy as np

from trainshed_job.collectives.errors import CollectiveError, name_ranks
from trainshed_job.collectives.operations import Allreduce, Offers, Operation
from trainshed_job.collectives.timeline import Timeline
from trainshed_job.collectives.waiting import Watch

Key = Tuple[str, Optional[str]]  # kind and name. Operations with one key are matched in the order submitted

JOIN: Key = ("join", None)
_DEADLOCK_S = 5.0
_BLAME_DELAY_S = 2.0


def describe(key: Key) -> str:
    return f'{key[0]} "{key[1]}"' if key[1] else key[0]


class Request:
    __slots__ = ("done", "error", "key", "operation", "result", "submitted_at")

    def __init__(self, operation: Operation, name: str | None) -> None:
        self.operation = operation
        self.key = operation.kind, name
        self.done = False
        self.result: Any = None
        self.error: BaseException | None = None
        self.submitted_at = time.time()


class Scheduler:
    def __init__(self, rank: int, connect: Callable[[Watch], Any]) -> None:
        self.timeline: Timeline | None = None
        self.rounds = 0  # that this rank has entered; all ranks take part in each
        self._lock = threading.Lock()
        self._changed = threading.Condition(self._lock)
        self._new: list[Request] = []
        self._open: list[Request] = []  # announced, or being announced, and not done
        self._table: dict[Key, dict[int, deque[Any]]] = {}  # offers that wait for their peers
        self._is_driven = False
        self._blocked_threads = 0
        self._sleepers = 0
        self._quiet_since: float | None = None
        self._stuck_since: float | None = None
        self._broken: BaseException | None = None
        self._background: threading.Thread | None = None
        self._watch = Watch(rank, lambda: ", ".join(describe(request.key) for request in self._open[:3]) or "init")
        self.transport = connect(self._watch)

    def run(self, operation: Operation, name: str | None = None, *, blocks_rank: bool = True) -> Any:
        request = Request(operation, name)
        with self._lock:
            self._add(request)
        return self.wait(request, blocks_rank=blocks_rank)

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
        """`blocks_rank` says that this rank can submit nothing more meanwhile, which lets a deadlock be seen early."""
        self._blocked_threads += blocks_rank
        try:
            self._drive_until(lambda: request.done)
        finally:
            self._blocked_threads -= blocks_rank
        if request.error:
            raise request.error
        return request.result

    def _add(self, request: Request) -> None:
        self._new.append(request)
        if self._sleepers:
            self._changed.notify_all()

    def _sleep(self, seconds: float | None = None) -> None:
        self._sleepers += 1
        try:
            self._changed.wait(seconds)
        finally:
            self._sleepers -= 1

    def _drive_in_background(self) -> None:
        while True:
            with self._lock:
                while not (self._new or self._open):
                    self._sleep()
            self._drive_until(lambda: not (self._new or self._open))

    def _drive_until(self, is_done: Callable[[], bool]) -> None:
        while True:
            with self._lock:
                while self._is_driven and not is_done():
                    self._sleep()
                if is_done():
                    return
                self._is_driven = True
                news, self._new = self._new, []
                self._open += news
            try:
                self._round(news)
            except BaseException as error:  # the ranks are out of step for good
                self._break(error)
            finally:
                with self._lock:
                    self._is_driven = False
                    if self._sleepers:
                        self._changed.notify_all()

    def _break(self, error: BaseException) -> None:
        if not self._broken and type(error).__module__ == "mpi4py.MPI":
            time.sleep(_BLAME_DELAY_S)  # most likely a peer has died, and its failure should be seen first
        self._broken = error
        for request in self._open:
            request.error, request.done = error, True
        self._open = []

    def _round(self, news: list[Request]) -> None:
        if self._broken:
            raise CollectiveError(f"an earlier collective failed: {self._broken}")
        transport = self.transport
        self.rounds += 1
        message = pickle.dumps([(request.key, request.operation.offer) for request in news], 4) if news else b""
        digest = int.from_bytes(hashlib.blake2b(message, digest_size=7).digest(), "little")
        headers = transport.meet(digest, len(message) << 1 | bool(self._blocked_threads))
        if self.timeline:
            self.timeline.mark_cycle()
        if news and not self._table and all(header[0] == digest for header in headers) and news[-1].key != JOIN:
            self._quiet_since = self._stuck_since = None
            for request in news:
                self._execute(request, dict.fromkeys(range(transport.size), request.operation.offer), check=False)
            return
        sizes = [header[1] >> 1 for header in headers]
        if any(sizes):
            self._quiet_since = self._stuck_since = None
            self._enter(message, sizes)
            self._execute_complete()
        else:
            self._idle(all_blocked=all(header[1] & 1 for header in headers))

    def _enter(self, message: bytes, sizes: list[int]) -> None:
        everyones = np.empty(sum(sizes), np.uint8)
        self.transport.allgather(np.frombuffer(message, np.uint8), everyones, sizes)
        start = 0
        for rank, size in enumerate(sizes):
            for key, offer in pickle.loads(everyones[start : start + size]) if size else ():
                self._table.setdefault(key, {}).setdefault(rank, deque()).append(offer)
            start += size

    def _execute_complete(self) -> None:
        size, rank = self.transport.size, self.transport.rank
        joined = self._table.get(JOIN, {})
        for key, queues in list(self._table.items()):
            while key != JOIN and queues and len(queues.keys() | joined.keys()) == size:
                offers = {peer: queues[peer].popleft() for peer in sorted(queues)}
                for peer in [peer for peer in offers if not queues[peer]]:
                    del queues[peer]
                if rank in offers:
                    self._execute(next(r for r in self._open if r.key == key), offers, check=True)
                elif key[0] == Allreduce.kind:
                    self._open.append(Request(Allreduce.standing_in(next(iter(offers.values()))), key[1]))
                    self._execute(self._open[-1], offers, check=True)
            if not queues:
                del self._table[key]
        if len(joined) == size:
            del self._table[JOIN]
            request = next(request for request in self._open if request.key == JOIN)
            self._open.remove(request)
            request.result, request.done = list(joined)[-1], True

    def _execute(self, request: Request, offers: Offers, *, check: bool) -> None:
        began = time.time()
        try:
            if check:
                request.operation.check(offers, self.transport.size)
        except CollectiveError as error:  # every rank finds the same fault, so they stay in step
            request.error = CollectiveError(f"{describe(request.key)}: {error}.")
        else:
            request.result = request.operation.run(self.transport, offers)
        if self.timeline:
            self.timeline.record(*request.key, request.submitted_at, began)
        self._open.remove(request)
        request.done = True

    def _idle(self, *, all_blocked: bool) -> None:
        """Every rank has something open, and none can run: perhaps for ever, or until another thread submits."""
        now = time.monotonic()
        self._quiet_since = self._quiet_since or now
        self._stuck_since = (self._stuck_since or now) if all_blocked else None
        if self._stuck_since and now - self._stuck_since > _DEADLOCK_S:
            places = "; ".join(f"{name_ranks(queues)} in {describe(key)}" for key, queues in self._table.items())
            raise CollectiveError(f"the ranks wait for each other in different operations: {places}.")
        waited = now - self._quiet_since
        if (key := self._open[0].key) != JOIN and waited > 1:
            present = {*self._table[key], *self._table.get(JOIN, ())}
            self._watch.check(waited, set(range(self.transport.size)) - present)
        with self._lock:
            if not self._new:
                self._sleep(min(waited / 10, 0.005))
