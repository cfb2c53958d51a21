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
from functools import partial
from typing import NamedTuple

from trainshed.core.errors import TrainshedError
from trainshed.core.reporter import Reporter
from trainshed.core.text import duration_text
from trainshed.inference.deployment import Deployment
from trainshed.inference.worker import Answer, Request, Worker

_GROUP_BYTES = 8 << 20
_GROUP_S = 0.003  # of requests that are not batched, and would otherwise wait for each other while a worker is free
_LATEST_WEIGHT = 0.1  # of the latest request, in the running mean of their times
_MOST_FAILED_LOADS = 3
_RESTART_PAUSE_S = 0.05  # and a second more for each load that has failed
# A new worker may load for the first of these, and that many times as long as the slowest before it.
_LEAST_RELOAD_S = 10
_RELOAD_FACTOR = 5


class Limits(NamedTuple):
    """How many workers a model gets, and what they are allowed."""

    workers: int = 1
    batch: int = 32  # requests
    timeout_s: float = 60  # for one answer
    first_load_s: float = math.inf
    is_isolated: bool = False  # whether the workers have no network


class _LoadFailure(NamedTuple):
    """Why a worker has not loaded the model."""

    reason: str
    has_hung: bool = False


class _Pending:
    """A request that has no answer yet."""

    __slots__ = ("answer", "asked_at", "is_suspect", "request")

    def __init__(self, request: Request, answer: asyncio.Future[Answer]) -> None:
        self.request = request
        self.answer = answer
        self.asked_at = time.monotonic()
        self.is_suspect = False  # it was in a batch that killed a worker, and now goes alone

    def finish(self, answer: Answer) -> None:
        """Give the answer, unless the client has left."""
        if not self.answer.done():
            self.answer.set_result(answer)


class _Member:
    """A worker of the pool, with the requests that it has been given."""

    def __init__(self, worker: Worker) -> None:
        self.worker = worker
        self.pending: deque[_Pending] = deque()
        self.progress_at = 0.0  # when it last got a group or gave an answer
        self.has_timed_out = False


class Pool:
    """Keeps a model's workers running, and hands them the requests in the order in which those came."""

    def __init__(self, deployment: Deployment, limits: Limits, reporter: Reporter) -> None:
        self.queue: deque[_Pending] = deque()
        self.loaded: set[_Member] = set()  # the workers that have loaded the model
        self.restarts = 0
        self.has_own_output = False  # whether a handler of the user's writes the answers
        self.on_group: Callable[[int], None] = lambda _: None  # is told the size of each group that a worker takes
        self._deployment = deployment
        self._limits = limits
        self._reporter = reporter
        self._batches = False  # whether the model answers a group in one call
        self._idle: list[_Member] = []
        self._request_s = math.inf  # the running mean of the time for one request
        self._load_s = 0.0  # the longest that a worker has taken to load the model
        self._worker_ended_at = 0.0  # the latest
        self._is_dispatch_due = False
        self._loop = asyncio.get_running_loop()
        self.broken: asyncio.Future[str] = self._loop.create_future()  # with the reason that the model does not load

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Run the workers, from when all have loaded the model. Raises if it does not load, then or later."""
        tasks = [asyncio.create_task(self._keep_a_worker()) for _ in range(self._limits.workers)]
        tasks.append(asyncio.create_task(self._enforce_timeouts()))
        try:
            while len(self.loaded) < self._limits.workers and not self.broken.done():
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
        """Queue a request. A failure comes as an answer with an error status."""
        pending = _Pending(request, self._loop.create_future())
        self.queue.append(pending)
        if self.broken.done():
            self._fail_queue()
        elif self._idle and not self._is_dispatch_due:  # after the others that have come in this turn of the loop
            self._is_dispatch_due = True
            self._loop.call_soon(self._dispatch)
        return pending.answer

    def drop_cancelled(self) -> None:
        """Forget the waiting requests whose answers have been cancelled."""
        self.queue = deque(pending for pending in self.queue if not pending.answer.cancelled())

    def _dispatch(self) -> None:
        """Share the queue among the idle workers."""
        self._is_dispatch_due = False
        while self.queue and self._idle:
            fair_share = math.ceil(len(self.queue) / len(self._idle))
            room = self._limits.batch if self._batches else int(_GROUP_S / self._request_s)
            group = self._take_group(min(room, fair_share, self._limits.batch))
            member = self._idle.pop()
            member.pending.extend(group)
            member.progress_at = time.monotonic()
            member.worker.send([pending.request for pending in group])
            self.on_group(len(group))

    def _take_group(self, most: int) -> list[_Pending]:
        """Take the first request from the queue, and those after it that may go with it."""
        queue = self.queue
        group = [queue.popleft()]
        size = len(group[0].request.body)
        while queue and len(group) < most and not (group[0].is_suspect or queue[0].is_suspect):
            size += len(queue[0].request.body)
            if size > _GROUP_BYTES:
                break
            group.append(queue.popleft())
        return group

    def _on_answer(self, member: _Member, answer: Answer) -> None:
        now = time.monotonic()
        seconds = max(now - member.progress_at, 1e-6)  # never 0, since we divide by the mean
        member.progress_at = now
        if self._request_s == math.inf:
            self._request_s = seconds
        else:
            self._request_s += _LATEST_WEIGHT * (seconds - self._request_s)
        member.pending.popleft().finish(answer)
        if not member.pending and not member.has_timed_out:
            self._idle.append(member)
            self._dispatch()

    async def _keep_a_worker(self) -> None:
        """Keep one worker running, until the model turns out not to load."""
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
        failed_loads = 0
        hung_loads = 0
        self.restarts += 1
        while True:
            await asyncio.sleep(failed_loads + _RESTART_PAUSE_S)
            failure = await self._run_worker((_LEAST_RELOAD_S + _RELOAD_FACTOR * self._load_s) * 2**hung_loads)
            if not failure:
                failed_loads = 0
                hung_loads = 0
                self.restarts += 1
            elif failure.has_hung:
                hung_loads += 1
                self._reporter.warn(f"A new worker has not loaded the model: {failure.reason}. Another is starting")
            else:
                failed_loads += 1
                if failed_loads >= _MOST_FAILED_LOADS:
                    return failure

    async def _run_worker(self, load_limit_s: float) -> _LoadFailure | None:
        """Start a worker and wait for its end. Returns why the model did not load, if it did not."""
        first_answers: list[Answer] = []
        began = time.monotonic()
        has_hung = False

        def end_if_loading() -> None:
            nonlocal has_hung
            if not first_answers:
                has_hung = True
                worker.kill()

        def on_first_answer(answer: Answer) -> None:
            first_answers.append(answer)
            if answer.status == 200 and not has_hung:
                self._admit(member, answer, time.monotonic() - began)
            else:
                worker.kill()

        worker = Worker(on_first_answer)
        member = _Member(worker)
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
        if member not in self.loaded:
            return _LoadFailure(first_answers[0].cause if first_answers else f"its process {ending}")
        self._remove(member, ending)
        return None

    def _admit(self, member: _Member, first_answer: Answer, load_s: float) -> None:
        """Put a worker to work that has loaded the model. Its first answer says what kind of model that is."""
        self._load_s = max(self._load_s, load_s)
        traits = json.loads(first_answer.body)
        self._batches = traits["batches"]
        self.has_own_output = traits["has_own_output"]
        member.worker.on_answer = partial(self._on_answer, member)
        self.loaded.add(member)
        self._idle.append(member)
        self._dispatch()

    def _remove(self, member: _Member, ending: str) -> None:
        """Take out a worker that has ended. The request that it was at work on fails, and its others are tried again.

        Of a batch nobody knows which request that was, so each is tried again alone.
        """
        self.loaded.remove(member)
        self._worker_ended_at = time.monotonic()
        with suppress(ValueError):
            self._idle.remove(member)
        if member.has_timed_out:
            answer = Answer.error(504, f"The model did not answer within {duration_text(self._limits.timeout_s)}.")
        else:
            answer = Answer.error(500, f"The model's process {ending}.")
        self._reporter.warn(f"{answer.cause} Another worker is starting")
        if self._batches and len(member.pending) > 1:
            for pending in member.pending:
                pending.is_suspect = True
        elif member.pending:
            member.pending.popleft().finish(answer)
        self.queue.extendleft(reversed(member.pending))
        self.drop_cancelled()
        self._dispatch()

    async def _enforce_timeouts(self) -> None:
        """Kill the workers that take too long over a request, and fail the requests that wait too long for one."""
        while True:
            await asyncio.sleep(min(1, self._limits.timeout_s / 10))
            for member in self.loaded:
                if member.pending and time.monotonic() - member.progress_at > self._limits.timeout_s:
                    member.has_timed_out = True
                    member.worker.kill()
            if not self.loaded:
                self._expire_queue()

    def _expire_queue(self) -> None:
        """Fail the requests that have waited for a new worker for the timeout, beyond what loading should take."""
        patience_s = self._limits.timeout_s + 2 * self._load_s
        while self.queue and time.monotonic() - max(self.queue[0].asked_at, self._worker_ended_at) > patience_s:
            reason = f"No worker has been ready for {duration_text(patience_s)}: a new one is still loading the model."
            self.queue.popleft().finish(Answer.error(503, reason))

    def _fail_queue(self) -> None:
        """Fail every waiting request, since the model does not load."""
        while self.queue:
            self.queue.popleft().finish(Answer.error(503, self.broken.result()))
