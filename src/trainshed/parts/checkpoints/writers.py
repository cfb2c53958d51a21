"""Telling a finished file from one that is still being written, or whose writer died over it.

The kernel closes a dead process's files, which then look finished. But it closes them in the order of their
descriptors, and inotify reports them in that order. Each Python of a job holds a mark at a low descriptor and one at a
high one (`trainshed_job.death_marks`), so whatever is closed between a process's two marks was closed by its death.
A file that is closed on a full disk is as suspect.
"""

import ctypes
import fcntl
import os
import select
import signal
import struct
import sys
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

_CLOSE_WRITE, _MOVED_TO, _CREATE, _IS_FOLDER = 0x8, 0x80, 0x100, 0x4000_0000
_EVENT = struct.Struct("iIII")
_FULL_BYTES = 1 << 20
_DYING_S = 1.0  # a mark with no partner after this long was closed by the script itself


def is_being_written(path: str) -> bool | None:
    """None if the system cannot tell. A lease for reading is refused while anyone has the file open for writing."""
    if sys.platform != "linux":
        return None
    with open(path, "rb") as file:
        try:
            fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)  # a writer that comes now must not end us with SIGIO
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        except OSError as error:
            return True if isinstance(error, BlockingIOError) else None
    return False


def _is_full(folder: str) -> bool:
    with suppress(OSError):
        disk = os.statvfs(folder)
        return disk.f_blocks > 0 and (disk.f_bavail if os.geteuid() else disk.f_bfree) * disk.f_frsize < _FULL_BYTES
    return False


class DeathWatch:
    """Raises OSError where there is no inotify to be had."""

    def __init__(self, folders: Iterable[Path], mark_folders: Iterable[Path]) -> None:
        if sys.platform != "linux":
            raise OSError("this system has no inotify")
        self._libc = ctypes.CDLL(None, use_errno=True)
        self._descriptor: int = self._libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
        if self._descriptor < 0:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        self._lock = threading.Lock()
        self._folders: dict[int, str] = {}
        self._dying: dict[tuple[int, str], float] = {}  # processes of which one mark has been closed, and when
        self._cut_off: set[str] = set()
        self._mark_watches = {self._add(str(folder), _CLOSE_WRITE) for folder in mark_folders}
        for folder in folders:
            self._watch_tree(str(folder))
        self._wakeup, self._waker = os.pipe()
        self._thread = threading.Thread(target=self._listen, daemon=True)
        self._thread.start()

    def was_cut_off(self, path: str) -> bool:
        self._read_events()
        return path in self._cut_off

    def close(self) -> None:
        os.close(self._waker)
        self._thread.join()
        os.close(self._wakeup)
        os.close(self._descriptor)

    def _listen(self) -> None:
        """At once, since a new folder must be watched before anything in it is closed."""
        poll = select.poll()
        for descriptor in (self._descriptor, self._wakeup):
            poll.register(descriptor, select.POLLIN)
        while self._wakeup not in dict(poll.poll()):
            self._read_events()

    def _add(self, folder: str, mask: int) -> int:
        return int(self._libc.inotify_add_watch(self._descriptor, os.fsencode(folder), mask))

    def _watch_tree(self, folder: str) -> None:
        self._folders[self._add(folder, _CLOSE_WRITE | _MOVED_TO | _CREATE)] = folder
        with suppress(OSError), os.scandir(folder) as entries:
            for entry in entries:
                if entry.is_dir(follow_symlinks=False):
                    self._watch_tree(entry.path)

    def _read_events(self) -> None:
        with self._lock:
            for watch, mask, name in self._events():
                now = time.monotonic()
                self._dying = {process: since for process, since in self._dying.items() if now - since < _DYING_S}
                path = f"{self._folders.get(watch)}/{name}"
                if watch in self._mark_watches:
                    if self._dying.pop(process := (watch, name.partition(".")[0]), None) is None:
                        self._dying[process] = now
                elif mask & _IS_FOLDER:
                    self._watch_tree(path)
                elif mask & _CLOSE_WRITE and (self._dying or _is_full(os.path.dirname(path))):
                    self._cut_off.add(path)
                else:
                    self._cut_off.discard(path)

    def _events(self) -> Iterator[tuple[int, int, str]]:
        with suppress(BlockingIOError):
            while data := os.read(self._descriptor, 1 << 16):
                start = 0
                while start < len(data):
                    watch, mask, _, length = _EVENT.unpack_from(data, start)
                    start += _EVENT.size + length
                    yield watch, mask, os.fsdecode(data[start - length : start].rstrip(b"\0"))
