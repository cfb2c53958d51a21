"""The handles that asynchronous collectives return, with `poll` and `synchronize`."""

from __future__ import annotations

from typing import Any, Callable

from trainshed_job.collectives.group import Group
from trainshed_job.collectives.operations import Operation


class Handle:
    """A collective, and the function that turns its result into tensors.

    It is not started when it is made, so that a call that waits at once involves no other thread.
    """

    def __init__(self, group: Group, operation: Operation, name: str | None, convert: Callable[[Any], Any]) -> None:
        self._group = group
        self.operation = operation
        self._name = name
        self._convert = convert
        self._request: Any = None

    def start(self, *, unique: bool = True) -> Handle:
        """Run the collective in the background. With `unique`, refuse a name that is still in use."""
        self._request = self._group.submit(self.operation, self._name, unique=unique)
        return self

    def then(self, convert: Callable[[Any], Any]) -> Handle:
        """Have `wait` also pass its result through `convert`."""
        first = self._convert
        self._convert = lambda result: convert(first(result))
        return self

    @property
    def is_done(self) -> bool:
        return bool(self._request.done)

    def wait(self) -> Any:
        """The converted result. A collective that was never started runs now, on this thread."""
        group = self._group
        return self._convert(group.wait(self._request) if self._request else group.run(self.operation, self._name))


def poll(handle: Handle) -> bool:
    return handle.is_done


def synchronize(handle: Handle) -> Any:
    return handle.wait()
