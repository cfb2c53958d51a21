"""What an interrupt does to a job or a tuning that a Python call is following."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol

from trainshed.client.log_view import ON_STDERR


class Stoppable(Protocol):
    """A job or a tuning."""

    name: str

    def stop(self, *, now: bool = False) -> None: ...

    def wait(self) -> object: ...


@contextmanager
def stopping_on_interrupt(run: Stoppable) -> Iterator[None]:
    """Stop the run on an interrupt, and at once on a second one. The interrupt is raised when the run has ended."""
    try:
        yield
    except KeyboardInterrupt:
        try:
            run.stop()
            ON_STDERR.say(f"Stopping {run.name}. Interrupt again to end it at once")
            run.wait()
        except KeyboardInterrupt:
            run.stop(now=True)
            run.wait()
        raise
