"""Pipe mode: one FIFO an epoch, without end."""

import itertools
import os
import shutil
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path


def start_feeding(stem: Path, files: Sequence[str], on_error: Callable[[OSError], None]) -> None:
    """Serve `<stem>_0`, `<stem>_1`, ... from a thread, for as long as this process lives."""
    os.mkfifo(f"{stem}_0")
    os.mkfifo(f"{stem}_1")
    threading.Thread(target=_feed, args=(stem, files, on_error), daemon=True).start()


def _feed(stem: Path, files: Sequence[str], on_error: Callable[[OSError], None]) -> None:
    try:
        for epoch in itertools.count():
            fifo = os.open(f"{stem}_{epoch}", os.O_WRONLY)  # waits for a reader
            os.mkfifo(f"{stem}_{epoch + 2}")  # a reader that closes at once finds the next one ready
            with suppress(BrokenPipeError):  # closing early is a reader's way to end an epoch
                _send(files, fifo)
            os.unlink(f"{stem}_{epoch}")
            os.close(fifo)
    except OSError as error:
        on_error(error)  # the FIFO stays open: the script must not take this for the end of the epoch


def _send(files: Sequence[str], fifo: int) -> None:
    with open(fifo, "wb", closefd=False) as writer:
        for path in files:
            with open(path, "rb") as reader:
                shutil.copyfileobj(reader, writer, 1 << 18)
