"""A folder that keeps up with a job's logs for TensorBoard.

Scripts write those anywhere in /opt/ml, and when an attempt ends they move, or go into archives. TensorBoard follows
neither. So it is shown copies, under names that stay the same: each file's path in /opt/ml.
"""

import os
import shutil
import tarfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import IO

from trainshed.contracts import training, training_paths
from trainshed.core.locations import is_s3
from trainshed.core.outputs import WORKING_FOLDER, Role
from trainshed.store.records import JobRecord
from trainshed.system.paths import JobPaths

_USUAL_FOLDER = "output/tensorboard"  # all its files are taken, such as traces and embeddings, and it is left unnamed
_MARK_OF_EVENTS = "tfevents"  # by which TensorBoard itself knows its files
_ARCHIVED = {output.archive: output.path for output in (training.MODEL, training.OUTPUT_DATA)}


class EventFiles:
    """Copies one job's event files into `target`. They only grow, so each pass adds what is new."""

    def __init__(self, paths: JobPaths, target: Path) -> None:
        self._paths = paths
        self._target = target
        self._source: str | None = None  # the folder that the usual one is a link to
        self._read_archives: set[tuple[str, int]] = set()
        target.mkdir(parents=True)

    @property
    def is_empty(self) -> bool:
        return not any(self._target.iterdir())

    def update(self, record: JobRecord) -> None:
        """Bring the copies up to date. A file that moves meanwhile is found by a later pass."""
        self._source = training_paths.tensorboard_source(record.spec)
        for place, folder in self._folders(record):
            for name, path in _files(folder, place):
                with suppress(FileNotFoundError):
                    if self._is_wanted(name) and path.stat().st_size > self._copied_size(name):
                        with path.open("rb") as file:
                            self._add_tail(name, file)
        for name, archive in record.facts.archives.items():
            if name in _ARCHIVED and (name, archive.attempt) not in self._read_archives:
                with suppress(FileNotFoundError):
                    self._read_archive(archive.path, _ARCHIVED[name])
                    self._read_archives.add((name, archive.attempt))

    def _folders(self, record: JobRecord) -> Iterator[tuple[str, Path]]:
        """The folders that may hold the job's files now, each with its place in /opt/ml."""
        for tree in self._paths.hosts.glob("*/ml"):
            for place in (training.OTHER_OUTPUT.path, training.MODEL.path, "checkpoints", WORKING_FOLDER.path):
                if not (tree / place).is_symlink():  # or it is the checkpoints' folder
                    yield place, tree / place
            yield _USUAL_FOLDER, tree / _USUAL_FOLDER
        for number in range(1, record.facts.attempt + 1):
            attempt = self._paths.attempt(number)
            yield training.OTHER_OUTPUT.path, attempt / training.OTHER_OUTPUT.path
            yield _USUAL_FOLDER, attempt / _USUAL_FOLDER
            yield WORKING_FOLDER.path, attempt / Role.WORKING_FOLDER
        checkpoints = record.spec.checkpoints or str(self._paths.checkpoints)
        if not is_s3(checkpoints):
            yield "checkpoints", Path(checkpoints)

    def _is_wanted(self, name: str) -> bool:
        """Whether the file is for TensorBoard. Those that came with the code are of other runs."""
        if name.startswith(f"{WORKING_FOLDER.path}/") and (self._paths.code / name.partition("/")[2]).exists():
            return False
        if name.startswith(f"{_USUAL_FOLDER}/"):
            return True
        is_also_in_usual_folder = self._source and name.startswith(f"{self._source}/")
        return _MARK_OF_EVENTS in os.path.basename(name) and not is_also_in_usual_folder

    def _read_archive(self, path: str, place: str) -> None:
        with tarfile.open(path, "r:gz") as archive:
            for member in archive:
                parts = PurePosixPath(member.name).parts
                is_event_file = member.isfile() and _MARK_OF_EVENTS in parts[-1] and not {"/", ".."} & set(parts)
                name = "/".join([place, *parts])
                content = archive.extractfile(member) if is_event_file and self._is_wanted(name) else None
                if content:
                    self._add_tail(name, content)

    def _copy_of(self, name: str) -> Path:
        return self._target / name.removeprefix(f"{_USUAL_FOLDER}/")

    def _copied_size(self, name: str) -> int:
        copy = self._copy_of(name)
        return copy.stat().st_size if copy.exists() else 0

    def _add_tail(self, name: str, source: IO[bytes]) -> None:
        copy = self._copy_of(name)
        copy.parent.mkdir(parents=True, exist_ok=True)
        with copy.open("ab") as target:
            source.seek(target.tell())
            shutil.copyfileobj(source, target)


def _files(folder: Path, place: str) -> Iterator[tuple[str, Path]]:
    """The regular files below a folder, each with its path in /opt/ml. Trainshed's own folders are passed over."""
    for parent, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith(".trainshed")]
        for file in files:
            path = Path(parent, file)
            if path.is_file():
                yield f"{place}/{path.relative_to(folder)}", path
