"""How a rank leaves MPI.

MPI_Finalize waits for all ranks, so a rank that fails would never be seen to exit, and the job would hang. A rank
cannot know its own exit code while Python still runs. So none finalizes: each stays just long enough for its last
messages to leave, and the agent judges it by its real exit code.
"""

from __future__ import annotations

import atexit
import os
import sys
import time

_LINGER_S = 0.5


def install() -> None:
    """Have this process, but none of its forks, linger at its exit."""
    atexit.register(_linger, os.getpid())


def _linger(pid: int) -> None:
    """Keep MPI moving for a moment, if this rank has started it and is not ending with an exception."""
    mpi = sys.modules.get("mpi4py.MPI")
    if not mpi or os.getpid() != pid:
        return
    has_crashed = hasattr(sys, "last_value")
    if has_crashed or not mpi.Is_initialized() or mpi.Is_finalized():
        return
    world = mpi.COMM_WORLD
    deadline = time.monotonic() + _LINGER_S
    # Asking for a message drives MPI's progress, and sends nothing that a peer's receive could take by mistake.
    while world.Get_size() > 1 and time.monotonic() < deadline:
        world.Iprobe()
        time.sleep(0.001)
