"""The hosts' checkpoint folders, as the mirror reads them."""

import os
import stat
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from enum import IntEnum
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Protocol

from trainshed.parts.files import copy_file, grant_owner

if TYPE_CHECKING:
    from trainshed.parts.checkpoints.writers import DeathWatch

_QUIET_S = 2.0  # where the system cannot tell that a file is open, it counts as finished after this long


class Version(NamedTuple):
    changed_ns: int
    size: int
    inode: int
    kind: int

    @classmethod
    def of(cls, path: str) -> "Version":
        status = os.lstat(path)
        if stat.S_ISDIR(status.st_mode):
            return cls(0, 0, 0, stat.S_IFDIR)
        return cls(status.st_mtime_ns, status.st_size, status.st_ino, stat.S_IFMT(status.st_mode))


class Moment(IntEnum):
    RUNNING = 0
    ENDED = 1  # no process is left
    COMPLETED = 2  # and none was cut off


# Of an entry that went while it was being listed. What replaced it may have been missed, so it counts as unfinished.
_VANISHED = Version(0, -1, 0, stat.S_IFREG)

Place = tuple[int, str]  # a host's index, and a name in its folder


class Sources(Protocol):
    def may_hold_any(self) -> bool:
        """Quick, and never waits for a host."""

    def watch(self) -> None:
        """From now on, note the files whose writers die over them."""

    def scan(self) -> Sequence[dict[str, Version] | None]:
        """Each host's files, links and empty folders. None for a host that is lost."""

    def take(self, place: Place, version: Version, staged: Path, moment: Moment) -> bool:
        """Put a copy at `staged`, if that version is finished and still there."""

    def digest(self, place: Place) -> str | None:
        """None unless it is a file that can be read."""

    def close(self) -> None: ...


class Folders:
    """Those on this machine. `marks` are the hosts' folders of death marks."""

    def __init__(self, folders: Sequence[Path], marks: Sequence[Path] = ()) -> None:
        self._folders = folders
        self._marks = marks
        self._watch: DeathWatch | None = None
        self._held_back: set[str] = set()

    def may_hold_any(self) -> bool:
        with suppress(OSError):  # the script may be removing one, or have locked it
            return any(folder.is_dir() and os.listdir(folder) for folder in self._folders)
        return True

    def watch(self) -> None:
        from trainshed.parts.checkpoints.writers import DeathWatch

        with suppress(OSError):
            self._watch = DeathWatch(self._folders, self._marks)

    def scan(self) -> list[dict[str, Version]]:
        return [dict(_entries(str(folder), "")) for folder in self._folders]

    def take(self, place: Place, version: Version, staged: Path, moment: Moment) -> bool:
        if version == _VANISHED:
            return False
        path = self._path(place)
        try:
            if version.kind == stat.S_IFDIR:
                staged.mkdir()
            elif version.kind == stat.S_IFLNK:
                staged.symlink_to(os.readlink(path))
            else:
                grant_owner(path, stat.S_IRUSR)
                if not self._is_whole(path, version, moment):
                    return False
                _snapshot(path, staged, may_link=moment is not Moment.RUNNING)
                return self._is_whole(path, version, moment) and Version.of(path) == version
        except (FileNotFoundError, NotADirectoryError):
            return False
        return True

    def digest(self, place: Place) -> str | None:
        from trainshed.parts.environments.keys import content_digest

        with suppress(OSError):
            if (path := Path(self._path(place))).is_file():
                return content_digest(path)
        return None

    def close(self) -> None:
        if self._watch:
            self._watch.close()
            self._watch = None

    def _path(self, place: Place) -> str:
        return f"{self._folders[place[0]]}/{place[1]}"

    def _is_whole(self, path: str, version: Version, moment: Moment) -> bool:
        if moment is Moment.RUNNING:
            if not _is_finished(path, version):
                self._held_back.add(path)
                return False
            self._held_back.discard(path)
        was_cut_off = self._watch.was_cut_off(path) if self._watch else path in self._held_back
        return moment is Moment.COMPLETED or not was_cut_off


def _is_finished(path: str, version: Version) -> bool:
    from trainshed.parts.checkpoints.writers import is_being_written

    is_open = is_being_written(path)
    return abs(time.time() - version.changed_ns / 1e9) > _QUIET_S if is_open is None else not is_open


def _snapshot(path: str, staged: Path, *, may_link: bool) -> None:
    if may_link and os.stat(path).st_nlink == 1:
        with suppress(OSError):
            return os.link(path, staged)
    return copy_file(path, staged)


def _entries(folder: str, prefix: str) -> Iterator[tuple[str, Version]]:
    """Files, links and empty folders. The script may be changing them meanwhile."""
    try:
        grant_owner(folder, stat.S_IRUSR | stat.S_IXUSR)
        names = os.listdir(folder)
    except (FileNotFoundError, NotADirectoryError):
        if prefix:
            yield prefix.rstrip("/"), _VANISHED
        return
    if prefix and not names:
        yield prefix.rstrip("/"), Version(0, 0, 0, stat.S_IFDIR)
    for name in names:
        try:
            version = Version.of(f"{folder}/{name}")
        except (FileNotFoundError, NotADirectoryError):
            version = _VANISHED
        if version.kind == stat.S_IFDIR:
            yield from _entries(f"{folder}/{name}", f"{prefix}{name}/")
        elif version.kind in (stat.S_IFREG, stat.S_IFLNK):
            yield prefix + name, version
