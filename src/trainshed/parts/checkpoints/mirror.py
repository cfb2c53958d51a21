"""One pass after another, from the hosts' checkpoint folders to the store.

A pass publishes the finished files, oldest first, so a file that names others comes after them. Deletions come last,
and wait for whatever may be about to replace them.
"""

import os
import stat
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from trainshed.parts.checkpoints.stores import CheckpointStore
from trainshed.parts.checkpoints.writers import is_being_written
from trainshed.parts.files import copy_file, grant_owner, remove_tree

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


_Place = tuple[int, str]  # a host's index, and a name in its folder


class Mirror:
    """Of the hosts that write one name, the first counts."""

    def __init__(self, store: CheckpointStore, folders: Sequence[Path], *, is_restored: bool) -> None:
        """`is_restored` says that what the folders hold now came from the store."""
        self.overruled: set[_Place] = set()
        self.writers: dict[str, int] = {}
        self._store = store
        self._folders = folders
        self._mirrored = self._scan() if is_restored else {}
        self._passes = 0
        self._unfinished: dict[_Place, int] = {}  # with the pass that first found them so
        self._gone: dict[_Place, int] = {}

    @property
    def unfinished(self) -> list[str]:
        return sorted({name for _, name in self._unfinished})

    def path(self, place: _Place) -> str:
        return f"{self._folders[place[0]]}/{place[1]}"

    def was_unfinished(self, path: str) -> bool:
        return path in map(self.path, self._unfinished)

    def run_pass(self, was_cut_off: Callable[[str], bool], *, is_last: bool = False) -> None:
        """In the last pass no process is left. A pass that raises has lost nothing, and can be run again."""
        self._passes += 1
        present, unfinished = self._scan(), {}
        changed = (place for place, version in present.items() if self._mirrored.get(place) != version)
        for place in sorted(changed, key=present.__getitem__):
            host, name = place
            if self.writers.get(name, host) < host:
                self.overruled.add(place)
            elif self._publish(place, present[place], was_cut_off, is_last=is_last):
                if (other := self.writers.get(name, host)) != host:
                    self.overruled.add((other, name))
                self.writers[name] = host
            else:
                unfinished[place] = self._unfinished.get(place, self._passes)
                continue
            self._mirrored[place] = present[place]
        self._unfinished = unfinished
        self._gone = {place: self._gone.get(place, self._passes) for place in self._mirrored.keys() - present.keys()}
        for (host, name), since in self._gone.items():
            # Only a later pass is sure to see all that any host wrote before the deletion.
            if (is_last or since < self._passes) and since > max(unfinished.values(), default=0):
                if self.writers.get(name, host) == host:
                    self._store.delete(name)
                    self.writers.pop(name, None)
                del self._mirrored[host, name]

    def _publish(self, place: _Place, version: Version, was_cut_off: Callable[[str], bool], *, is_last: bool) -> bool:
        path, staged = self.path(place), self._store.stage / "entry"
        remove_tree(self._store.stage)
        self._store.stage.mkdir(parents=True)
        try:
            if version.kind == stat.S_IFDIR:
                staged.mkdir()
            elif version.kind == stat.S_IFLNK:
                staged.symlink_to(os.readlink(path))
            else:
                grant_owner(path, stat.S_IRUSR)
                if not (is_last or _is_finished(path, version)) or was_cut_off(path):
                    return False
                _snapshot(path, staged, may_link=is_last)
                if not (is_last or _is_finished(path, version)) or Version.of(path) != version or was_cut_off(path):
                    return False
        except (FileNotFoundError, NotADirectoryError):
            return False
        self._store.publish(staged, place[1])
        return True

    def _scan(self) -> dict[_Place, Version]:
        return {(host, name): v for host, folder in enumerate(self._folders) for name, v in _entries(str(folder), "")}


def _is_finished(path: str, version: Version) -> bool:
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
        return
    if prefix and not names:
        yield prefix.rstrip("/"), Version(0, 0, 0, stat.S_IFDIR)
    for name in names:
        with suppress(FileNotFoundError, NotADirectoryError):
            version = Version.of(f"{folder}/{name}")
            if version.kind == stat.S_IFDIR:
                yield from _entries(f"{folder}/{name}", f"{prefix}{name}/")
            elif version.kind in (stat.S_IFREG, stat.S_IFLNK):
                yield prefix + name, version
