"""A job's log: one `LogEntry` a line, appended by one writer while any number of readers follow."""

import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from trainshed.vocabulary import wire
from trainshed.vocabulary.events import LogEntry

_READ_SIZE = 1 << 18


def append(path: Path, entries: Iterable[LogEntry]) -> None:
    """Append all the entries or, on a full disk, none."""
    data = memoryview(b"".join(map(wire.encode, entries)))
    with path.open("ab", buffering=0) as file:
        size = file.tell()
        try:
            while data:
                data = data[file.write(data) :]
        except OSError:
            file.truncate(size)
            raise


def read(path: Path, is_live: Callable[[], bool] = lambda: False) -> Iterator[LogEntry]:
    """The entries so far, and then new ones for as long as `is_live`."""
    decoder: wire.Decoder[LogEntry] = wire.Decoder(LogEntry, skip_damaged=True)
    pauses = poll_pauses()
    with path.open("rb", buffering=0) as file:
        while True:
            was_live = is_live()  # asked first, so that what the writer says last is not missed
            while data := file.read(_READ_SIZE):
                yield from decoder.feed(data)
            if not was_live:
                return
            time.sleep(next(pauses))


def poll_pauses() -> Iterator[float]:
    """Pauses of a fiftieth of the time waited so far: no delay for a short job, no load for a long one."""
    began = time.monotonic()
    while True:
        yield min(0.05, max(0.001, (time.monotonic() - began) / 50))
