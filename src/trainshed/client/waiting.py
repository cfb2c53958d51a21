"""Waiting for a run of any kind to end."""

import math
import time
from collections.abc import Callable

from trainshed.store import log


def wait_for_end(name: str, is_live: Callable[[], bool], state: Callable[[], str], timeout: float | None) -> None:
    """Return once the run has ended. After `timeout` seconds, raise a TimeoutError that tells its `state`."""
    deadline = time.monotonic() + (math.inf if timeout is None else timeout)
    pauses = log.poll_pauses()
    while is_live():
        if time.monotonic() >= deadline:
            raise TimeoutError(f"{name} is still {state()} after {timeout:g} s.")
        time.sleep(next(pauses))
