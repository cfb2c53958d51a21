"""The lock of the one job that writes to a folder. The kernel releases it when its holder dies."""

import os
import time
from contextlib import suppress
from pathlib import Path

from trainshed.storage.checkpoints.places import layout
from trainshed.storage.checkpoints.places.place import PlaceTakenError
from trainshed.system.locks import is_locked, try_lock

_TIMEOUT_S = 1.0  # whoever checks that the place is free holds its lock for a moment
_RETRY_S = 0.02


class FolderLock:
    """One job's lock on a folder."""

    def __init__(self, folder: Path, job: str) -> None:
        self._folder = folder
        self._job = job
        self._descriptor: int | None = None

    def check_free(self) -> None:
        """Raise if a job writes to this folder, to one that holds it, or to one inside it."""
        inside = [work.parent for work in self._folder.rglob(layout.WORK_FOLDER)]
        for folder in (*inside, *self._folder.resolve().parents):
            with suppress(PermissionError, NotADirectoryError):
                if is_locked(_lock_of(folder)):
                    raise _taken_error(folder)

    def take(self) -> None:
        """Take the lock, or raise."""
        deadline = time.monotonic() + _TIMEOUT_S
        while not self.is_held():
            self.drop()
            if time.monotonic() > deadline:
                raise _taken_error(self._folder)
            with suppress(FileNotFoundError):  # the writer before is removing its work folder
                self._descriptor = try_lock(_lock_of(self._folder))
            if self._descriptor is None:
                time.sleep(_RETRY_S)
        with suppress(OSError):  # the name is only for messages
            _lock_of(self._folder).write_text(self._job)

    def is_held(self) -> bool:
        """Whether this job holds the lock. Whoever deletes the folder deletes the lock with it."""
        with suppress(FileNotFoundError, NotADirectoryError):
            if self._descriptor is not None:
                return os.path.samestat(os.fstat(self._descriptor), os.stat(_lock_of(self._folder)))
        return False

    def drop(self) -> None:
        """Release the lock. Safe to repeat."""
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None


def _lock_of(folder: Path) -> Path:
    return folder / layout.WORK_FOLDER / "lock"


def _taken_error(folder: Path) -> PlaceTakenError:
    writer = ""
    with suppress(OSError):
        writer = _lock_of(folder).read_text(errors="replace")
    return PlaceTakenError(str(folder), writer or "that has just begun")
