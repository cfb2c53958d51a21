"""A model of one or more containers, each with a pool of its own. It is asked as one pool is.

request -> first pool -> its answer, as the next request -> ... -> last pool -> answer
"""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import NamedTuple

from trainshed.core.reporter import Reporter
from trainshed.inference.deployment import Deployment
from trainshed.inference.pool import Limits, Pool
from trainshed.inference.worker import SUCCESSES, TARGET_CONTAINER, Answer, Request


class Stage(NamedTuple):
    """One container of a model, ready for its workers."""

    deployment: Deployment
    limits: Limits
    name: str = ""  # for errors and for clients to choose it by. A model's only container needs none


class Chain:
    """Runs the workers of all of a model's containers, and takes each request through them in order.

    With `is_direct`, a request goes to just the container that its header `TARGET_CONTAINER` names.
    """

    def __init__(self, stages: Sequence[Stage], reporter: Reporter, *, is_direct: bool = False) -> None:
        self.pools = [Pool(stage.deployment, stage.limits, reporter, stage.name) for stage in stages]
        self._is_direct = is_direct
        self.broken: asyncio.Future[str] = asyncio.get_running_loop().create_future()  # as the first pool that is
        for pool in self.pools:
            pool.broken.add_done_callback(self._note_broken)

    @property
    def has_containers(self) -> bool:
        """Whether an image's own program gets the requests first."""
        return self.pools[0].has_containers

    @property
    def has_own_output(self) -> bool:
        """Whether a handler of the user's writes the final answers."""
        return self.pools[-1].has_own_output

    @property
    def is_ready(self) -> bool:
        """Whether each container has a worker that has loaded its model."""
        return all(pool.loaded for pool in self.pools)

    @property
    def waiting(self) -> int:
        """The number of requests that wait for a worker."""
        count = 0
        for pool in self.pools:  # each request asks for this, and a generator would take several times as long
            count += len(pool.queue)
        return count

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Run the workers, from when all have loaded. Raises if a container's model does not load, then or later."""
        async with AsyncExitStack() as stack:
            starts = [asyncio.create_task(stack.enter_async_context(pool.running())) for pool in self.pools]
            try:
                await asyncio.gather(*starts)
            except BaseException:
                for start in starts:
                    if not start.cancelling():  # a second cancellation would cut short its workers' time to stop
                        start.cancel()
                await asyncio.gather(*starts, return_exceptions=True)
                raise
            yield

    def ask(self, request: Request) -> asyncio.Future[Answer]:
        """Queue a request. A failure comes as an answer with an error status, which names its container.

        Only an invocation is passed along. Any other question is answered by the first container.
        """
        if len(self.pools) == 1:
            return self.pools[0].ask(request)
        if self._is_direct:
            return asyncio.create_task(self._ask_target(request))
        is_invocation = request.path == "/invocations"
        return asyncio.create_task(_pass_along(request, self.pools if is_invocation else self.pools[:1]))

    def drop_cancelled(self) -> None:
        """Forget the waiting requests whose answers have been cancelled."""
        for pool in self.pools:
            pool.drop_cancelled()

    def kill_workers(self) -> None:
        """End the workers that have loaded their models at once."""
        for pool in self.pools:
            pool.kill_workers()

    async def _ask_target(self, request: Request) -> Answer:
        target = dict(request.other_headers).get(TARGET_CONTAINER)
        for pool in self.pools:
            if pool.name == target:
                return await _pass_along(request, [pool])
        names = ", ".join(pool.name for pool in self.pools)
        return Answer.error(400, f"The model's containers are invoked directly, so a request must name one of {names}.")

    def _note_broken(self, broken: asyncio.Future[str]) -> None:
        with suppress(asyncio.InvalidStateError):
            self.broken.set_result(broken.result())


async def _pass_along(request: Request, pools: Sequence[Pool]) -> Answer:
    """Give each container the answer of the one before, and return the last answer or the first failure.

    As on SageMaker, only the last is told what the client accepts. The others answer in their default types.
    """
    accept = request.accept
    notes: list[str] = []
    for pool in pools:
        answer = await pool.ask(request._replace(accept=accept if pool is pools[-1] else ""))
        if answer.status not in SUCCESSES:
            return answer._replace(container=pool.name)
        notes += answer.notes
        attributes = answer.attributes or request.attributes
        request = request._replace(content_type=answer.content_type, body=answer.body, attributes=attributes)
    if answer.attributes is None:
        answer = answer._replace(attributes=request.attributes)
    return answer._replace(notes=notes)
