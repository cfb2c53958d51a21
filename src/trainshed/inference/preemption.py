"""Whether the server takes a core from a busy process as soon as it has something to do.

It should, for a quick answer. But while the workers have a backlog, that only interrupts them for each request, and
empties their caches. As a batch process the server waits until a core is free or a time slice ends, and then handles
several requests at once. Its share of the CPU stays the same.
"""

import os
import sys
from contextlib import suppress

_is_held_back = False


def hold_back() -> None:
    """Have this thread wait for its turn on a core, unless the user has chosen how it is scheduled."""
    global _is_held_back  # noqa: PLW0603
    if sys.platform == "linux" and not _is_held_back:
        with suppress(OSError):
            if os.sched_getscheduler(0) == os.SCHED_OTHER:
                os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
                _is_held_back = True


def allow() -> None:
    """Undo `hold_back`."""
    global _is_held_back  # noqa: PLW0603
    if sys.platform == "linux" and _is_held_back:
        _is_held_back = False
        with suppress(OSError):
            os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))
