"""Comparing a job's snapshot with its source folder as it is now."""

import filecmp
import os
from pathlib import Path

from trainshed.client.job_code import own_folders
from trainshed.core.errors import InputError
from trainshed.core.spec import JobSpec
from trainshed.storage.code_selection import CodeSelection, shown_name, storable
from trainshed.storage.snapshot import PACKAGES_FOLDER, package_copies
from trainshed.store.records import JobRecord
from trainshed.system import trees
from trainshed.system.paths import JobPaths
from trainshed.system.trees import Choice, Entry


def changed_files(record: JobRecord, paths: JobPaths) -> list[str]:
    """The files in which a new snapshot would differ from the job's: first the edited, then the removed and the new.

    Names start at the source folder, except for those of local packages, which are absolute. A folder that is
    removed or new is named as a whole, with a slash at its end.
    Code from S3 is not compared, and neither is a source folder that is gone.
    """
    return changed_source_files(record.spec, paths.code)


def changed_source_files(spec: JobSpec, snapshot: Path) -> list[str]:
    """As `changed_files`, for any snapshot that was taken for this spec, such as a tuning's."""
    changed = [] if spec.in_place else _differences(spec, snapshot)
    for package, copy in package_copies(spec, snapshot):
        changed += [os.path.join(package.source_dir, name) for name in _differences(package, copy)]
    return list(map(storable, changed))


def _differences(spec: JobSpec, snapshot: Path) -> list[str]:
    if not (os.path.isdir(spec.source_dir) and snapshot.is_dir()):
        return []
    try:
        return _Comparison(spec, snapshot).differences()
    except (OSError, InputError):  # the snapshot could be taken, so what cannot be read now has changed
        return ["./"]


class _Comparison:
    """One walk of a source folder beside its snapshot. It enters no folder that the snapshot lacks."""

    def __init__(self, spec: JobSpec, snapshot: Path) -> None:
        self._selection = CodeSelection(spec, own_folders())
        self._snapshot = snapshot
        self._seen = {PACKAGES_FOLDER}
        self._folders = [""]  # that both have, each as the start of its entries' names
        self._new: list[str] = []

    def differences(self) -> list[str]:
        edited = []
        for entry in trees.walk(str(self._selection.root), self._choose):
            if not _is_same(entry, self._snapshot / entry.name):
                edited.append(shown_name(entry))
        return [*edited, *self._removed(), *self._new]

    def _choose(self, entry: Entry) -> Choice:
        """Take the entries that a snapshot takes and that this one has, and note the others."""
        self._seen.add(entry.name)
        if self._selection.choose(entry) is not Choice.TAKE:
            return Choice.LEAVE
        copy = self._snapshot / entry.name
        if not os.path.lexists(copy) or (entry.is_folder and not _is_folder(copy)):
            self._new.append(shown_name(entry))
            return Choice.LEAVE
        if entry.is_folder:
            self._folders.append(shown_name(entry))
        return Choice.TAKE

    def _removed(self) -> list[str]:
        """What the snapshot has and the source lacks. An empty folder may only stand for an ignored one."""
        removed = []
        for folder in self._folders:
            for copy in sorted((self._snapshot / folder).iterdir()):
                name = folder + copy.name
                if name in self._seen:
                    continue
                if not _is_folder(copy):
                    removed.append(name)
                elif any(copy.iterdir()):
                    removed.append(f"{name}/")
        return removed


def _is_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()


def _is_same(entry: Entry, copy: Path) -> bool:
    """Whether an entry is as its copy. A copy keeps its file's time, so only a file that was touched is read."""
    if entry.is_folder:
        return True
    if copy.is_symlink() or entry.link is not None:
        return copy.is_symlink() and os.readlink(copy) == entry.link
    try:
        return filecmp.cmp(entry.path, copy)
    except PermissionError:
        return False
