"""Getting a job's image before its hosts need it. A job without an image does not load this module."""

import threading
from collections.abc import Callable
from concurrent.futures import Future

from trainshed.core.reporter import Reporter
from trainshed.images.cache import get_image

_POLL_S = 0.1


def pin(reference: str, reporter: Reporter, is_stopped: Callable[[], object]) -> str | None:
    """Pull an image unless it is cached, and return a reference with its digest. None if the job is stopped first.

    A pull that is cut short goes on from there in the next job.
    """
    pinned: Future[str] = Future()

    def pull() -> None:
        try:
            pinned.set_result(get_image(reference, reporter).pinned)
        except Exception as error:
            pinned.set_exception(error)

    thread = threading.Thread(target=pull, daemon=True)
    thread.start()
    while thread.is_alive():
        if is_stopped():
            return None
        thread.join(_POLL_S)
    return pinned.result()
