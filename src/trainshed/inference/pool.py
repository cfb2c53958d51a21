"""The workers, and the one queue before them.

A free worker takes all that has queued up, within bounds. That is the batching: it adds no wait, and grows with load.
"""

import asyncio
import json
import math
import time
from collections import deque
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import NamedTuple

from trainshed.core.errors import TrainshedError
from trainshed.core.text import duration_text
from trainshed.inference.deployment import Deployment
from trainshed.inference.worker import Answer, Request, Worker

_GROUP_BYTES = 8 << 20
_GROUP_S = 0.003  # of requests that are not batched, and would otherwise wait for each other while a worker is free
_MOST_FAILED_LOADS = 3
_LEAST_RELOAD_S = 10


class Limits(NamedTuple):
    workers: int = 1
    batch: int = 32  # requests
    timeout_s: float = 60
    first_load_s: float = math.inf
    is_isolated: bool = False  # whether the workers have no network


class _LoadFailure(NamedTuple):
    reason: str
    has_hung: bool = False


class _Ticket:
    __slots__ = ("answer", "asked_at", "is_suspect", "request")

    def __init__(self, request: Request, answer: asyncio.Future[Answer]) -> None:
        self.request = request
        self.answer = answer
        self.asked_at = time.monotonic()
        self.is_suspect = False  # it was in a batch that killed a worker, and now goes alone

    def settle(self, answer: Answer) -> None:
        if not self.answer.done():
            self.answer.set_result(answer)


class _Seat:
    """A worker that has loaded the model, with what it has been given."""

    def __init__(self, worker: Worker) -> None:
        self.worker = worker
        self.tickets: deque[_Ticket] = deque()
        self.since = 0.0  # its last sign of progress
        self.has_timed_out = False


class Pool:
    def __init__(self, deployment: Deployment, limits: Limits, warn: Callable[[str], None]) -> None:
        self.queue: deque[_Ticket] = deque()
        self.seats: set[_Seat] = set()
        self.restarts = 0
        self.batches = self.has_own_output = False
        self.on_group: Callable[[int], None] = lambda _: None
        self._deployment = deployment
        self._limits = limits
        self._warn = warn
        self._idle: list[_Seat] = []
        self._request_s = math.inf  # lately
        self._load_s = 0.0  # the longest that a worker has taken to load the model
        self._vacated_at = 0.0  # when a worker last ended
        self._is_dispatch_due = False
        self._loop = asyncio.get_running_loop()
        self.broken: asyncio.Future[str] = self._loop.create_future()  # with the reason that the model does not load

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Raises if the model does not load."""
        tasks = [asyncio.create_task(self._keep_a_worker()) for _ in range(self._limits.workers)]
        tasks.append(asyncio.create_task(self._watch_the_time()))
        try:
            while len(self.seats) < self._limits.workers and not self.broken.done():
                await asyncio.sleep(0.01)
            if not self.broken.done():
                yield
            if self.broken.done():
                raise TrainshedError(self.broken.result())
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    def ask(self, request: Request) -> asyncio.Future[Answer]:
        self.queue.append(ticket := _Ticket(request, self._loop.create_future()))
        if self.broken.done():
            self._fail_queue()
        elif self._idle and not self._is_dispatch_due:  # after the others that have come in this turn of the loop
            self._is_dispatch_due = True
            self._loop.call_soon(self._dispatch)
        return ticket.answer

    def drop_cancelled(self) -> None:
        """Forget the waiting requests whose answers have been cancelled."""
        self.queue = deque(ticket for ticket in self.queue if not ticket.answer.cancelled())

    def _dispatch(self) -> None:
        self._is_dispatch_due = False
        while self.queue and self._idle:
            fair_share = -(-len(self.queue) // len(self._idle))
            room = self._limits.batch if self.batches else int(_GROUP_S / self._request_s)
            seat = self._idle.pop()
            seat.tickets.extend(self._take(max(1, min(room, fair_share, self._limits.batch))))
            seat.since = time.monotonic()
            seat.worker.send([ticket.request for ticket in seat.tickets])
            self.on_group(len(seat.tickets))

    def _take(self, most: int) -> list[_Ticket]:
        queue = self.queue
        group = [queue.popleft()]
        size = len(group[0].request.body)
        while queue and len(group) < most and not (group[0].is_suspect or queue[0].is_suspect):
            if (size := size + len(queue[0].request.body)) > _GROUP_BYTES:
                break
            group.append(queue.popleft())
        return group

    def _on_answer(self, seat: _Seat, answer: Answer) -> None:
        now = time.monotonic()
        seconds, seat.since = max(now - seat.since, 1e-6), now
        self._request_s = seconds if self._request_s == math.inf else 0.9 * self._request_s + 0.1 * seconds
        seat.tickets.popleft().settle(answer)
        if not seat.tickets and not seat.has_timed_out:
            self._idle.append(seat)
            self._dispatch()

    async def _keep_a_worker(self) -> None:
        failure = await self._run_worker(self._limits.first_load_s)
        if not failure:
            failure = await self._replace_workers()
        with suppress(asyncio.InvalidStateError):
            self.broken.set_result(f"The model does not load: {failure.reason}")
        self._fail_queue()

    async def _replace_workers(self) -> _LoadFailure:
        """Run one worker after another, until several in a row have failed to load the model.

        One that hangs is no proof that the model is broken, so its successor gets twice the time.
        """
        failed_loads = hung_loads = 0
        self.restarts += 1
        while True:
            await asyncio.sleep(failed_loads + 0.05)
            failure = await self._run_worker((_LEAST_RELOAD_S + 5 * self._load_s) * 2**hung_loads)
            if not failure:
                failed_loads = hung_loads = 0
                self.restarts += 1
            elif failure.has_hung:
                hung_loads += 1
                self._warn(f"A new worker has not loaded the model: {failure.reason}. Another is starting")
            else:
                failed_loads += 1
                if failed_loads >= _MOST_FAILED_LOADS:
                    return failure

    async def _run_worker(self, load_limit_s: float) -> _LoadFailure | None:
        """Start a worker and wait for its end. Returns why the model did not load, if it did not."""
        loads: list[Answer] = []
        began = time.monotonic()
        has_hung = False

        def end_if_loading() -> None:
            nonlocal has_hung
            if not loads:
                has_hung = True
                worker.kill()

        def on_loaded(answer: Answer) -> None:
            loads.append(answer)
            if answer.status != 200 or has_hung:
                worker.kill()
                return
            self._load_s = max(self._load_s, time.monotonic() - began)
            traits = json.loads(answer.body)
            self.batches, self.has_own_output = traits["batches"], traits["has_own_output"]
            worker.on_answer = lambda later: self._on_answer(seat, later)
            self.seats.add(seat)
            self._idle.append(seat)
            self._dispatch()

        seat = _Seat(worker := Worker(on_loaded))
        try:
            await worker.start(self._deployment, is_isolated=self._limits.is_isolated)
        except OSError as error:
            return _LoadFailure(str(error))
        timer = None if math.isinf(load_limit_s) else self._loop.call_later(load_limit_s, end_if_loading)
        try:
            ending = await worker.ended()
        finally:
            if timer:
                timer.cancel()
            worker.kill()
            await worker.ended()
        if has_hung:
            return _LoadFailure(f"it was still loading after {duration_text(load_limit_s)}", has_hung=True)
        if seat not in self.seats:
            return _LoadFailure(loads[0].cause if loads else f"its process {ending}")
        self._vacate(seat, ending)
        return None

    def _vacate(self, seat: _Seat, ending: str) -> None:
        """The request that it was at work on fails. The others are tried again."""
        self.seats.remove(seat)
        self._vacated_at = time.monotonic()
        with suppress(ValueError):
            self._idle.remove(seat)
        answer = Answer.error(500, f"The model's process {ending}.")
        if seat.has_timed_out:
            answer = Answer.error(504, f"The model did not answer within {duration_text(self._limits.timeout_s)}.")
        self._warn(f"{answer.cause} Another worker is starting")
        if self.batches and len(seat.tickets) > 1:
            for ticket in seat.tickets:
                ticket.is_suspect = True
        elif seat.tickets:
            seat.tickets.popleft().settle(answer)
        self.queue.extendleft(reversed(seat.tickets))
        self.drop_cancelled()
        self._dispatch()

    async def _watch_the_time(self) -> None:
        while True:
            await asyncio.sleep(min(1, self._limits.timeout_s / 10))
            for seat in self.seats:
                if seat.tickets and time.monotonic() - seat.since > self._limits.timeout_s:
                    seat.has_timed_out = True
                    seat.worker.kill()
            if not self.seats:
                self._expire_queue()

    def _expire_queue(self) -> None:
        """Fail the requests that have waited for a new worker for the timeout, beyond what loading should take."""
        patience_s = self._limits.timeout_s + 2 * self._load_s
        while self.queue and time.monotonic() - max(self.queue[0].asked_at, self._vacated_at) > patience_s:
            reason = f"No worker has been ready for {duration_text(patience_s)}: a new one is still loading the model."
            self.queue.popleft().settle(Answer.error(503, reason))

    def _fail_queue(self) -> None:
        while self.queue:
            self.queue.popleft().settle(Answer.error(503, self.broken.result()))
