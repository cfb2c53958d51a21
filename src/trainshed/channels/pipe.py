"""Pipe mode: one FIFO an epoch, without end."""

import fcntl
import itertools
import os
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

Send = Callable[[int, int], None]  # writes an epoch, by its number, to a descriptor

_PIPE_BYTES = 1 << 20  # the most that Linux gives an ordinary user by default


def start_feeding(stem: Path, send: Send, on_error: Callable[[Exception], None]) -> None:
    """Serve `<stem>_0`, `<stem>_1`, ... for as long as this process lives.

    Each epoch has its own thread, so a reader need not finish or close one before it opens the next.
    """

    def in_background(action: Callable[..., None], *args: int) -> None:
        def guarded() -> None:
            try:
                action(*args)
            except Exception as error:
                on_error(error)  # the FIFO stays open: the script must not take this for the end of the epoch

        threading.Thread(target=guarded, daemon=True).start()

    def await_readers() -> None:
        for epoch in itertools.count():
            fifo = os.open(f"{stem}_{epoch}", os.O_WRONLY)  # waits for a reader
            os.mkfifo(f"{stem}_{epoch + 2}")  # a reader that closes at once finds the next one ready
            in_background(feed, epoch, fifo)

    def feed(epoch: int, fifo: int) -> None:
        if sys.platform == "linux":
            with suppress(OSError):
                fcntl.fcntl(fifo, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
        with suppress(BrokenPipeError):  # closing early is a reader's way to end an epoch
            send(epoch, fifo)
        with suppress(FileNotFoundError):
            os.unlink(f"{stem}_{epoch}")
        os.close(fifo)

    os.mkfifo(f"{stem}_0")
    os.mkfifo(f"{stem}_1")
    in_background(await_readers)
