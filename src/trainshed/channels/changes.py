"""Noticing that local data, which a job reads with no copy, was deleted or replaced while the job ran."""

import os
import stat
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from trainshed.core.errors import TrainshedError
from trainshed.core.reporter import Reporter
from trainshed.core.text import some_of
from trainshed.system.files import is_within

_MOST_FILES = 10_000  # each costs a `stat` before the script starts; further ones are judged by their dates after it


class _State(NamedTuple):
    """What `stat` says of a file or a folder."""

    is_folder: bool
    inode: int
    size: int
    written_ns: int  # mtime
    changed_ns: int  # ctime


class Watch:
    """The state of a channel's data when the script starts.

    `sources` are files and folders. `skipped` are folders that the job itself writes to. `code` is its source folder.
    """

    def __init__(self, channel: str, sources: Sequence[str], skipped: Collection[str], code: str) -> None:
        self._channel = channel
        self._sources = sources
        self._skipped = skipped
        self._code = code
        self._states: dict[str, _State] = {}
        self._file_counts: dict[str, int] = {}  # of the folders whose files are not all among the states
        self._changed_folders: dict[str, bool] = {}  # of those that hold sources with no state
        self._visited: set[str] = set()
        self._started_ns = time.time_ns()

    def start(self) -> None:
        """Record the state that `check` compares with."""
        for source in self._sources[:_MOST_FILES]:
            if os.path.isdir(source):
                self._record_folder(os.path.realpath(source))
            else:
                self._record(source)

    def check(self, reporter: Reporter) -> None:
        """Raise if the script may have read other data than it was given. Warn of changes that may be harmless."""
        lost: list[str] = []
        doubtful: list[str] = []
        for path, is_lost in self._changes():
            if is_lost and not self._is_beside_the_code(path):
                lost.append(path)
            else:
                doubtful.append(path)
        if lost:
            raise TrainshedError(
                f'Channel "{self._channel}" was deleted or replaced while the job read it: {some_of(lost, 3)}.'
                " The script may have seen only part of its data. Run the job again, and leave the data as it is."
            )
        if doubtful:
            reporter.warn(f'Channel "{self._channel}" changed while the job ran: {some_of(doubtful, 3)}')

    def _record_folder(self, root: str) -> None:
        """Record a folder and all below it. Once `_MOST_FILES` are recorded, further files are only counted."""
        pending = [root]
        while pending:
            folder = pending.pop()
            if folder in self._visited or folder in self._skipped:
                continue
            self._visited.add(folder)
            self._record(folder)
            files, folders = _listing(folder)
            pending += folders
            room = max(0, _MOST_FILES - len(self._states))
            for file in files[:room]:
                self._record(file)
            if len(files) > room:
                self._file_counts[folder] = len(files)

    def _record(self, path: str) -> None:
        with suppress(OSError):  # the script cannot read it either
            self._states[path] = _state(path)

    def _changes(self) -> Iterator[tuple[str, bool]]:
        """Each path that has changed, and whether what it held is gone."""
        for path, before in self._states.items():
            try:
                now = _state(path)
            except OSError:
                yield path, True
                continue
            if before.is_folder:
                # Some network file systems number their folders anew, but then keep the dates.
                is_replaced = now.inode != before.inode and now.changed_ns != before.changed_ns
                has_other_entries = now.written_ns != before.written_ns
                if is_replaced or self._lacks_old_files(path, has_other_entries=has_other_entries):
                    yield path, True
            elif (now.size, now.written_ns) != (before.size, before.written_ns):
                has_grown = now.inode == before.inode and now.size > before.size  # as a log does
                yield path, not has_grown
        for path in self._sources[_MOST_FILES:]:
            if not self._is_old(path, may_be_another=self._has_other_entries(os.path.dirname(path))):
                yield path, True

    def _lacks_old_files(self, folder: str, *, has_other_entries: bool) -> bool:
        """Whether a folder whose files were only counted has fewer from before the start than it had."""
        if folder not in self._file_counts:
            return False
        files, _ = _listing(folder)
        old_files = [file for file in files if self._is_old(file, may_be_another=has_other_entries)]
        return len(old_files) < self._file_counts[folder]

    def _is_old(self, path: str, *, may_be_another: bool) -> bool:
        """Whether a file has the content that it had at the start, as far as its dates tell.

        A new mode or link changes no content, but a file that was moved into the place of another looks the same.
        """
        try:
            status = os.stat(path)
        except OSError:
            return False
        if status.st_ctime_ns <= self._started_ns:
            return True
        return status.st_mtime_ns <= self._started_ns and not may_be_another

    def _has_other_entries(self, folder: str) -> bool:
        """Whether a name has been added to a folder, or taken from it, since the start."""
        if folder not in self._changed_folders:
            self._changed_folders[folder] = not self._is_old(folder, may_be_another=False)
        return self._changed_folders[folder]

    def _is_beside_the_code(self, path: str) -> bool:
        """Whether it lies in a channel that holds the job's code too, where the user goes on editing files."""
        projects = (real for real in self._visited if is_within(self._code, real))
        return any(is_within(path, project) and path != project for project in projects)


def _state(path: str) -> _State:
    status = os.stat(path)
    return _State(stat.S_ISDIR(status.st_mode), status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


def _listing(folder: str) -> tuple[list[str], list[str]]:
    """A folder's files, and the real paths of its folders. Hidden entries are editors' and tools', and are left out."""
    files, folders = [], []
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            if entry.name.startswith(".") or entry.name == "__pycache__":
                continue
            # For a link that loops, `entry.is_file` would raise.
            is_file = os.path.isfile(entry) if entry.is_symlink() else entry.is_file()
            if is_file:
                files.append(entry.path)
            elif os.path.isdir(entry):
                real = os.path.realpath(entry) if entry.is_symlink() else entry.path
                if not is_within(folder, real):  # the script does not see such a link's content either
                    folders.append(real)
    return files, folders
