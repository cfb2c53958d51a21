"""The workers, and the one queue before them.

A free worker takes all that has queued up, within bounds. That is the batching: it adds no wait, and grows with load.
If a model is quick and does not batch, its workers are given more as they answer, so that none waits for the server.
A container takes requests one by one, up to as many at once as a batch may have.
"""

import asyncio
import math
import time
from collections import deque
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import NamedTuple

from trainshed.core.errors import TrainshedError
from trainshed.core.reporter import Reporter
from trainshed.core.text import duration_text
from trainshed.inference import preemption
from trainshed.inference.containers.worker import STARTUP_S
from trainshed.inference.deployment import Deployment
from trainshed.inference.member import LoadFailure, Member, Pending
from trainshed.inference.worker import Answer, Request, Traits, named, timed_out

_GROUP_BYTES = 8 << 20
# The work that a worker may hold of requests that are not batched. They wait for each other even if another is free.
_BACKLOG_S = 0.008
_LATEST_WEIGHT = 0.1  # of the latest request, in the running mean of their times
_MOST_FAILED_LOADS = 3
_RESTART_PAUSE_S = 0.05  # and a second more for each load that has failed
# A new worker may load for the first of these, and that many times as long as the slowest before it.
_LEAST_RELOAD_S = 10
_RELOAD_FACTOR = 5


class Limits(NamedTuple):
    """How many workers a model gets, and what they are allowed."""

    workers: int = 1
    batch: int = 32  # requests that a worker has at once
    timeout_s: float = 60  # for one answer
    first_load_s: float | None = None  # by default SageMaker's limit for a container, and none for other workers
    is_isolated: bool = False  # whether the workers have no network


class Pool:
    """Keeps a model's workers running, and hands them the requests in the order in which those came."""

    def __init__(self, deployment: Deployment, limits: Limits, reporter: Reporter, name: str = "") -> None:
        self.name = name  # of its container, in a model with several
        self.queue: deque[Pending] = deque()
        self.loaded: set[Member] = set()  # the workers that have loaded the model
        self.restarts = 0
        self.has_containers = deployment.is_container
        self.has_own_output = False  # whether a handler of the user's writes the answers
        self.on_group: Callable[[int], None] = lambda _: None  # is told the size of each group that a worker takes
        self._deployment = deployment
        self._limits = limits
        self._warn: Callable[[str], None] = lambda text: reporter.warn(named(name, text))
        self._batches = False  # whether the model answers a group in one call
        self._idle: list[Member] = []  # the workers that can take a request
        self._request_s = math.inf  # the running mean of the time for one request
        self._load_s = 0.0  # the longest that a worker has taken to load the model
        self._worker_ended_at = 0.0  # the latest
        self._is_dispatch_due = False
        self._loop = asyncio.get_running_loop()
        self.broken: asyncio.Future[str] = self._loop.create_future()  # with the reason that the model does not load

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Run the workers, from when all have loaded the model. Raises if it does not load, then or later."""
        tasks = [asyncio.create_task(self._keep_a_worker(number)) for number in range(self._limits.workers)]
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
        pending = Pending(request, self._loop.create_future())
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

    def kill_workers(self) -> None:
        """End the workers that have loaded the model at once."""
        for member in self.loaded:
            member.worker.kill()

    def _dispatch(self) -> None:
        """Share the queue among the idle workers."""
        self._is_dispatch_due = False
        while self.queue and self._idle:
            member = self._idle[-1]
            if member.worker.is_concurrent:
                member = min(self._idle, key=lambda each: len(each.pending))
                group = [self.queue.popleft()]
            else:
                fair_share = math.ceil(len(self.queue) / len(self._idle))
                most = self._limits.batch if self._batches else self._backlog()
                group = self._take_group(min(most, fair_share))
            member.progress_at = time.monotonic()
            self._give(member, group)
            if not self._has_room(member):
                self._idle.remove(member)

    def _runs_low(self, member: Member) -> bool:
        """Whether a worker that answers one by one has no more than half of its backlog left."""
        is_one_by_one = not (self._batches or member.worker.is_concurrent)
        return is_one_by_one and len(member.pending) * self._request_s <= _BACKLOG_S / 2

    def _top_up(self, member: Member) -> None:
        """Give more requests to a worker that is busy, and has just shown by an answer that it is not stuck."""
        member.is_top_up_due = False
        if self.queue and member.pending and member in self.loaded and not member.has_timed_out:
            unanswered = len(self.queue) + sum(len(each.pending) for each in self.loaded)
            fair_share = math.ceil(unanswered / len(self.loaded))
            room = min(self._backlog(), fair_share) - len(member.pending)
            if room > 0:
                self._give(member, self._take_group(room))
                preemption.hold_back()

    def _backlog(self) -> int:
        """How many requests a worker may hold that are not batched."""
        return min(int(_BACKLOG_S / self._request_s), self._limits.batch)

    def _give(self, member: Member, group: list[Pending]) -> None:
        member.pending.extend(group)
        member.worker.send([pending.request for pending in group])
        self.on_group(len(group))

    def _has_room(self, member: Member) -> bool:
        if member.worker.is_concurrent:
            return len(member.pending) < self._limits.batch
        return not (member.pending or member.has_timed_out)

    def _take_group(self, most: int) -> list[Pending]:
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

    def _on_answer(self, member: Member) -> None:
        now = time.monotonic()
        seconds = max(now - member.progress_at, 1e-6)  # never 0, since we divide by the mean
        member.progress_at = now
        if self._request_s == math.inf:
            self._request_s = seconds
        else:
            self._request_s += _LATEST_WEIGHT * (seconds - self._request_s)
        if self._has_room(member) and member not in self._idle:
            self._idle.append(member)
            self._dispatch()
            if len(self._idle) == len(self.loaded):
                preemption.allow()
        elif not member.is_top_up_due and self._runs_low(member):
            member.is_top_up_due = True
            self._loop.call_soon(self._top_up, member)  # after the other answers that have come with this one

    async def _keep_a_worker(self, number: int) -> None:
        """Keep one worker running, always on the same GPUs, until the model turns out not to load."""
        deployment = self._deployment.for_worker(number, self._limits.workers)
        usual_load_s = STARTUP_S if deployment.is_container else math.inf
        failure = await self._run_worker(deployment, self._limits.first_load_s or usual_load_s)
        if not failure:
            failure = await self._replace_workers(deployment)
        with suppress(asyncio.InvalidStateError):
            self.broken.set_result(named(self.name, f"The model does not load: {failure.reason}"))
        self._fail_queue()

    async def _replace_workers(self, deployment: Deployment) -> LoadFailure:
        """Run one worker after another, until several in a row have failed to load the model.

        One that hangs is no proof that the model is broken, so its successor gets twice the time.
        """
        failed_loads = 0
        hung_loads = 0
        self.restarts += 1
        while True:
            await asyncio.sleep(failed_loads + _RESTART_PAUSE_S)
            load_limit_s = (_LEAST_RELOAD_S + _RELOAD_FACTOR * self._load_s) * 2**hung_loads
            failure = await self._run_worker(deployment, load_limit_s)
            if not failure:
                failed_loads = 0
                hung_loads = 0
                self.restarts += 1
            elif failure.has_hung:
                hung_loads += 1
                self._warn(f"A new worker has not loaded the model: {failure.reason}. Another is starting")
            else:
                failed_loads += 1
                if failed_loads >= _MOST_FAILED_LOADS:
                    return failure

    async def _run_worker(self, deployment: Deployment, load_limit_s: float) -> LoadFailure | None:
        """Start a worker and wait for its end. Returns why the model did not load, if it did not."""
        preemption.allow()  # or the worker would inherit it
        member = Member(deployment, self._limits.timeout_s, self._admit, self._on_answer)
        outcome = await member.run(load_limit_s, is_isolated=self._limits.is_isolated)
        if isinstance(outcome, LoadFailure):
            return outcome
        self._remove(member, outcome)
        return None

    def _admit(self, member: Member, traits: Traits, load_s: float) -> None:
        """Put a worker to work that has loaded the model."""
        self._load_s = max(self._load_s, load_s)
        self._batches, self.has_own_output = traits
        self.loaded.add(member)
        self._idle.append(member)
        self._dispatch()

    def _remove(self, member: Member, ending: str) -> None:
        """Take out a worker that has ended. The request that it was at work on fails, and its others are tried again.

        Of a batch nobody knows which request that was, so each is tried again alone. A container was at work on all.
        """
        self.loaded.remove(member)
        self._worker_ended_at = time.monotonic()
        with suppress(ValueError):
            self._idle.remove(member)
        if member.has_timed_out:
            answer = timed_out(self._limits.timeout_s)
        else:
            answer = Answer.error(500, f"The model's process {ending}.")
        self._warn(f"{answer.cause} Another worker is starting")
        if member.worker.is_concurrent:
            while member.pending:
                member.pending.popleft().finish(answer)
        elif self._batches and len(member.pending) > 1:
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
                is_late = member.pending and time.monotonic() - member.progress_at > self._limits.timeout_s
                if is_late and not member.worker.is_concurrent:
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
