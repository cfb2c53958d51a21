"""A folder as a place.

A commit makes its files ready in a work folder inside the place, and then writes a journal there. The commit counts
from that moment: if the writer dies, whoever next claims the place carries the journal out. A new folder arrives by one
rename and an old one leaves by one, so a person who looks never sees half of either.
"""

import os
import stat
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from trainshed.core import wire
from trainshed.storage.checkpoints.places import layout, trees
from trainshed.storage.checkpoints.places.folder_lock import FolderLock
from trainshed.storage.checkpoints.places.place import Recovery
from trainshed.storage.transfers.parallel import ahead
from trainshed.system.files import atomic_file, remove_tree, sync
from trainshed.system.paths import JobPaths


class _Journal(Struct, frozen=True):
    """The renames that make up one commit."""

    arrivals: list[str]  # each waits under this name in the work folder's "next"
    departures: list[str]


class FolderPlace:
    """A `Place` in a folder. The protocol describes its methods."""

    def __init__(self, folder: Path, job: JobPaths) -> None:
        self._folder = folder
        self._work = folder / layout.WORK_FOLDER
        self._next = self._work / "next"
        self._journal = self._work / "journal.json"
        self._lock = FolderLock(folder, job.folder.name)
        self._sizes: dict[str, int] = {}  # of all that is published
        self._has_committed = False

    @property
    def stage(self) -> Path:
        """The stage, which is on the place's own file system, so that a file is published by renaming it."""
        self.claim()
        return self._work / "stage"

    def check_free(self) -> None:
        self._lock.check_free()

    def claim(self) -> None:
        if self._lock.is_held():
            return
        self._lock.take()
        self._play_journal()
        for leftover in self._folder.glob(f"{layout.WORK_PREFIX}*"):
            if leftover != self._work:
                trees.remove(leftover)

    def restore(self, folder: Path) -> list[str]:
        if self._work.exists():
            self.claim()
        if self._folder.exists():
            sizes = trees.copy_tree(self._folder, folder, lambda name: layout.WORK_PREFIX not in name)
            self._sizes = {name: size for name, size in sizes.items() if layout.is_content(name)}
        return list(self._sizes)

    def pause(self) -> None:
        """Do nothing, since a folder has no connection."""

    def hold(self) -> None:
        """Do nothing, since the kernel holds the lock."""

    def commit(self, staged: Mapping[str, Path], removed: Collection[str]) -> None:
        self._has_committed = False
        self.claim()
        self._next.mkdir()
        sizes = {name: _size(path) for name, path in staged.items()}
        for name, path in staged.items():
            trees.make_parents(self._next, name)
            path.rename(self._next / name)
        folders = {parent for name in staged for parent in layout.parents_of(name)}
        _sync_all([self._next, *(self._next / name for name in (*staged, *folders))])
        remaining = {name: size for name, size in self._sizes.items() if name not in removed} | sizes
        journal = _Journal(self._arrivals(staged), self._departures(removed, remaining))
        try:
            with atomic_file(self._journal) as file:
                file.write(wire.encode(journal))
        finally:
            self._has_committed = self._journal.exists()
            if self._has_committed:
                self._sizes = remaining
        sync(self._work)
        self._play_journal()

    def recover(self) -> Recovery:
        self.claim()
        self._play_journal()
        return Recovery(self._has_committed)

    def fetch(self, name: str, target: Path) -> None:
        trees.copy_leaf(self._folder / name, target)

    def lost_names(self) -> set[str]:
        lost = set()
        for name, size in self._sizes.items():
            try:
                if _size(self._folder / name) != size:
                    lost.add(name)
            except (FileNotFoundError, NotADirectoryError):
                lost.add(name)
        return lost

    def close(self) -> None:
        if self._lock.is_held() and not self._journal.exists():
            with suppress(OSError):  # the next writer may be there already
                remove_tree(self._work / "stage")
                remove_tree(self._work)
        self._lock.drop()

    def _arrivals(self, staged: Collection[str]) -> list[str]:
        """The names to rename into the place: a new folder as a whole, and otherwise each file."""
        arrivals: dict[str, None] = {}  # a set that keeps its order
        is_new: dict[str, bool] = {}
        for name in staged:
            parents = layout.parents_of(name)
            for parent in parents:
                if parent not in is_new:
                    path = self._folder / parent
                    is_new[parent] = not trees.is_folder(path) or not os.listdir(path)
            outermost_new = next((parent for parent in parents if is_new[parent]), name)
            arrivals[outermost_new] = None
        return list(arrivals)

    def _departures(self, removed: Collection[str], remaining: Collection[str]) -> list[str]:
        """The names to rename out of the place: a folder as a whole if nothing in it stays, and otherwise each file."""
        staying = {*remaining, *(parent for name in remaining for parent in layout.parents_of(name))}
        departures = set()
        can_leave_whole: dict[str, bool] = {}
        for name in set(removed) - staying:
            parents = layout.parents_of(name)
            if any(parent in remaining and not trees.is_folder(self._next / parent) for parent in parents):
                continue  # a file or a link takes the place of its folder
            for parent in parents:
                if parent not in can_leave_whole:
                    can_leave_whole[parent] = parent not in staying and self._holds_only(parent, removed)
            departures.add(next((parent for parent in parents if can_leave_whole[parent]), name))
        return sorted(departures)

    def _holds_only(self, folder: str, names: Collection[str]) -> bool:
        """Whether every file in this folder is among `names`, so that nobody else has put one there."""
        for parent, _, files in os.walk(self._folder / folder):
            if any(os.path.relpath(f"{parent}/{file}", self._folder) not in names for file in files):
                return False
        return True

    def _play_journal(self) -> None:
        """Bring the place to the journal's state, if there is one. Whatever part of that is done already is skipped."""
        if self._journal.exists():
            journal = wire.decode(self._journal.read_bytes(), _Journal)
            trash = self._work / "trash"
            remove_tree(trash)
            trash.mkdir()
            for name in journal.arrivals:
                self._move_in(name, trash)
            for name in journal.departures:
                self._move_out(name, trash)
            changed = {(self._folder / name).parent for name in (*journal.arrivals, *journal.departures)}
            _sync_all([folder for folder in changed if folder.is_dir()])
            self._journal.unlink()
            sync(self._work)
            remove_tree(trash)
        remove_tree(self._next)

    def _move_in(self, name: str, trash: Path) -> None:
        """Rename one arrival into the place, unless that is done already. What it replaces goes to `trash`."""
        source, target = self._next / name, self._folder / name
        if not os.path.lexists(source) or (trees.is_folder(target) and _is_empty_folder(source)):
            return
        trees.make_parents(self._folder, name)
        if trees.is_folder(source) or trees.is_folder(target):
            self._move_out(name, trash)
        else:
            with suppress(OSError):  # freeing a large file's blocks takes long, and the next rename should not wait
                os.link(target, trash / os.urandom(8).hex(), follow_symlinks=False)
        source.replace(target)

    def _move_out(self, name: str, trash: Path) -> None:
        """Rename a file or folder of the place into `trash`, if it is still there and not behind a link."""
        is_reachable = all(trees.is_folder(self._folder / parent) for parent in layout.parents_of(name))
        if is_reachable and os.path.lexists(self._folder / name):
            (self._folder / name).rename(trash / os.urandom(8).hex())


def _size(path: Path) -> int:
    """The size of a file or link. A folder counts as 0."""
    status = os.lstat(path)
    return 0 if stat.S_ISDIR(status.st_mode) else status.st_size


def _is_empty_folder(path: Path) -> bool:
    return trees.is_folder(path) and not os.listdir(path)


def _sync_all(paths: list[Path]) -> None:
    """Sync many at once, which lets the file system write them in one go."""
    for _ in ahead(sync, paths):
        pass
