"""What slow work a running job is doing just now. It is one small file beside the log, so that the log stays short."""

import threading
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from trainshed.core import wire
from trainshed.core.events import FINISHED, UNMEASURED, Notice

_FILE = "progress.json"


class ProgressWriter:
    """Keeps the latest notice of one of a job's activities in the file. Safe to share between threads."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._latest: dict[str | None, Notice] = {}  # by activity, the oldest first
        self._lock = threading.Lock()

    def update(self, notice: Notice) -> None:
        """Take in a notice of progress."""
        with self._lock:
            if notice.progress == FINISHED:
                self._latest.pop(notice.activity, None)
            else:
                self._latest[notice.activity] = notice
            self._write()

    def clear(self) -> None:
        """Forget all activities, since a host that is killed does not finish its own."""
        with self._lock:
            if self._latest:
                self._latest.clear()
                self._write()

    def _write(self) -> None:
        """Store the oldest activity, but rather one that counts its bytes than one that does not."""
        if not self._latest:
            remove(self._folder)
            return
        notice = min(self._latest.values(), key=lambda notice: notice.progress == UNMEASURED)
        partial = self._folder / f"{_FILE}.partial"
        with suppress(OSError):  # a line of progress is not worth a job
            partial.write_bytes(wire.encode(notice))
            partial.replace(self._folder / _FILE)


class ProgressReader:
    """Watches the file for one who follows the job."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._latest: Notice | None = None

    def news(self) -> Notice | None:
        """The notice in the file, if it has changed since the last call. Once the file has gone, a finishing one."""
        before = self._latest
        self._latest = read(self._folder)
        if before and not self._latest:
            return replace(before, progress=FINISHED)
        return self._latest if self._latest != before else None


def read(folder: Path) -> Notice | None:
    """The notice in the file of the job in this folder, if there is one."""
    with suppress(OSError, ValueError):
        return wire.decode((folder / _FILE).read_bytes(), Notice)
    return None


def remove(folder: Path) -> None:
    """Remove the file of the job in this folder, if there is one."""
    with suppress(OSError):
        (folder / _FILE).unlink()
