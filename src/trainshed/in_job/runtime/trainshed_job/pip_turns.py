"""Keeps a model's workers, which share one environment, from running pip at once as they load.

pip itself waits for its worker's turn, so it does not matter what has started it. The turn lasts until that worker has
loaded the model, since it goes on to import what the next pip may install anew. Workers that run no pip never wait.

In a folder that the workers share, each holds the lock of a file of its own while it loads.
"""

from __future__ import annotations

import fcntl
import os
from contextlib import contextmanager
from pathlib import Path
from typing import Iterator

from trainshed_job import after_import

_VARIABLE = "TRAINSHED_LOADING_WORKER"  # the path of that file; as in `startup`
_COMMANDS = ("pip._internal.commands.install", "pip._internal.commands.uninstall")


@contextmanager
def loading(folder: str) -> Iterator[None]:
    """Mark this worker as loading its model, for any pip that runs in this process or below it."""
    own = Path(folder, os.urandom(8).hex())
    own.parent.mkdir(exist_ok=True)
    with open(own, "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        os.environ[_VARIABLE] = str(own)
        install()
        try:
            yield
        finally:
            os.environ.pop(_VARIABLE, None)
            fcntl.flock(lock, fcntl.LOCK_UN)  # a process that the handlers have forked keeps the file open


def install() -> None:
    """Have pip wait for the turn before it changes anything."""
    after_import.watch(_COMMANDS, lambda *_: _await_turn())


def _await_turn() -> None:
    """Wait until the worker whose turn it is has loaded or ended, and give the turn to ours."""
    if _VARIABLE not in os.environ:
        return
    own = Path(os.environ[_VARIABLE])
    turn = own.with_name("turn")  # holds the name of that worker's file
    turn.touch()
    if turn.read_text() == own.name:
        return
    with open(own.with_name("queue"), "w") as queue:
        fcntl.flock(queue, fcntl.LOCK_EX)
        holder = turn.read_text()
        if holder not in ("", own.name):
            with open(own.with_name(holder)) as lock:
                fcntl.flock(lock, fcntl.LOCK_SH)
        turn.write_text(own.name)
