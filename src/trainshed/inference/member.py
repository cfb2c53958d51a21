"""One worker of the pool from its start to its end, with the requests that it has been given."""

import asyncio
import math
import time
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from trainshed.core.text import duration_text
from trainshed.inference.containers.worker import ContainerWorker
from trainshed.inference.deployment import Deployment
from trainshed.inference.handler_worker import HandlerWorker
from trainshed.inference.worker import Answer, Request, Traits, Worker


class LoadFailure(NamedTuple):
    """Why a worker has not loaded the model."""

    reason: str
    has_hung: bool = False


class Pending:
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


class Member:
    """A worker of the kind that a deployment needs.

    `on_load` is told the model's traits and the seconds that it took to load, and `on_answer` of each answer given.
    """

    def __init__(
        self,
        deployment: Deployment,
        timeout_s: float,
        on_load: Callable[["Member", Traits, float], None],
        on_answer: Callable[["Member"], None],
    ) -> None:
        self.worker: Worker
        if deployment.is_container:
            self.worker = ContainerWorker(self._note_load, self._note_answer, timeout_s)
        else:
            self.worker = HandlerWorker(self._note_load, self._note_answer)
        self.pending: deque[Pending] = deque()
        self.progress_at = 0.0  # when it last got a group or gave an answer
        self.has_timed_out = False
        self.is_top_up_due = False
        self._deployment = deployment
        self._on_load = on_load
        self._on_answer = on_answer
        self._began = time.monotonic()
        self._load: Traits | str | None = None  # what the worker has said of the model's loading
        self._has_hung = False

    async def run(self, load_limit_s: float, *, is_isolated: bool) -> LoadFailure | str:
        """Start the worker and wait for its end. Returns why the model did not load, or else how the worker ended."""
        try:
            await self.worker.start(self._deployment, is_isolated=is_isolated)
        except OSError as error:
            return LoadFailure(str(error))
        loop = asyncio.get_running_loop()
        timer = None if math.isinf(load_limit_s) else loop.call_later(load_limit_s, self._end_if_loading)
        try:
            ending = await self.worker.ended()
        except BaseException:
            await self._stop()
            raise
        finally:
            if timer:
                timer.cancel()
        if isinstance(self._load, Traits):
            return ending
        evidence = self.worker.evidence(has_hung=self._has_hung)
        if self._has_hung:
            return LoadFailure(f"it was still loading after {duration_text(load_limit_s)}{evidence}", has_hung=True)
        return LoadFailure(self._load or f"its process {ending}{evidence}")

    async def _stop(self) -> None:
        """Stop the worker, and wait for its end. It is killed if the wait is interrupted."""
        self.worker.stop()
        try:
            await self.worker.ended()
        except BaseException:
            self.worker.kill()
            await self.worker.ended()  # its files are about to be removed
            raise

    def _end_if_loading(self) -> None:
        if self._load is None:
            self._has_hung = True
            self.worker.kill()

    def _note_load(self, load: Traits | str) -> None:
        if self._has_hung:
            return
        self._load = load
        if isinstance(load, Traits):
            self._on_load(self, load, time.monotonic() - self._began)
        else:
            self.worker.kill()

    def _note_answer(self, request: Request, answer: Answer) -> None:
        if self.worker.is_concurrent:
            answered = next(pending for pending in self.pending if pending.request is request)
            self.pending.remove(answered)
        else:
            answered = self.pending.popleft()
        answered.finish(answer)
        self._on_answer(self)
