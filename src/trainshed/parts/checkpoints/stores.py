"""Where checkpoints are published: a folder, or a prefix in S3. A file appears there whole or not at all."""

import os
import shutil
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from trainshed.parts.files import copy_file, remove_tree
from trainshed.vocabulary.locations import is_s3

if TYPE_CHECKING:
    from trainshed.parts.storage.s3 import S3

_STAGE_PREFIX = ".trainshed-partial-"


class CheckpointStore(Protocol):
    stage: Path  # the folder in which an entry is made ready

    def fetch(self, folder: Path) -> None:
        """Copy all that is published into a folder."""

    def publish(self, staged: Path, name: str) -> None:
        """Take a file, a link or an empty folder from the stage."""

    def delete(self, name: str) -> None: ...

    def close(self) -> None: ...


def open_checkpoints(location: str, job: Path, warn: Callable[[str], None]) -> CheckpointStore:
    return _S3Store(location, job, warn) if is_s3(location) else _FolderStore(Path(location), job)


def copy_tree(source: Path, target: Path) -> None:
    ignored = shutil.ignore_patterns(f"{_STAGE_PREFIX}*")
    try:
        shutil.copytree(source, target, symlinks=True, ignore=ignored, copy_function=copy_file, dirs_exist_ok=True)
    except shutil.Error as error:
        raise OSError(error.args[0][0][2]) from None


class _FolderStore:
    def __init__(self, folder: Path, job: Path) -> None:
        self._folder = folder
        self.stage = folder / f"{_STAGE_PREFIX}{job.name}"  # on the same file system

    def fetch(self, folder: Path) -> None:
        if self._folder.exists():
            copy_tree(self._folder, folder)

    def publish(self, staged: Path, name: str) -> None:
        target = self._folder / name
        for parent in (self._folder / part for part in reversed(Path(name).parents[:-1])):
            if parent.is_symlink() or not parent.is_dir():  # it was something else before
                parent.unlink(missing_ok=True)
                parent.mkdir()
        was_folder = target.is_dir() and not target.is_symlink()
        if not staged.is_symlink() and staged.is_dir():
            if was_folder:
                return
            target.unlink(missing_ok=True)
        elif was_folder:
            remove_tree(target)
        if not staged.is_symlink():
            _sync(staged)
        staged.replace(target)
        _sync(target.parent)

    def delete(self, name: str) -> None:
        target = self._folder / name
        if os.path.realpath(target.parent) != str(self._folder.resolve() / Path(name).parent):
            return  # a link has taken the place of its folder
        if target.is_symlink() or target.is_file():
            target.unlink()
        with suppress(OSError):  # folders go as they become empty
            for part in (Path(name), *Path(name).parents[:-1]):
                with suppress(FileNotFoundError):
                    (self._folder / part).rmdir()

    def close(self) -> None:
        remove_tree(self.stage)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


class _S3Store:
    def __init__(self, location: str, job: Path, warn: Callable[[str], None]) -> None:
        self._prefix = f"{location.rstrip('/')}/"
        self._warn = warn
        self.stage = job / f"{_STAGE_PREFIX}s3"

    @cached_property
    def _s3(self) -> "S3":
        from trainshed.parts.storage.s3 import S3

        return S3()

    def fetch(self, folder: Path) -> None:
        from trainshed.parts.storage.downloading import fetch_all

        files, times = {}, {}
        for blob, written_at in self._s3.dated_listing(self._prefix):
            name = blob.location.removeprefix(self._prefix)
            if not {"", ".", ".."}.intersection(name.split("/")) and "\0" not in name:
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                files[str(folder / name)], times[blob] = blob, written_at
            elif not blob.location.endswith("/"):
                self._warn(f"{blob.location} cannot be a path in /opt/ml/checkpoints, and is left out")
        # Some programs mark a folder by an empty object of its name.
        files = {path: blob for path, blob in files.items() if blob.size or not os.path.isdir(path)}
        fetch_all(self._s3, files, lambda _: None)
        for path, blob in files.items():  # scripts take the newest file
            with suppress(ValueError):
                os.utime(path, (seconds := datetime.fromisoformat(times[blob]).timestamp(), seconds))

    def publish(self, staged: Path, name: str) -> None:
        if staged.is_symlink() or name.encode(errors="replace").decode() != name:
            self._warn(f"checkpoints: S3 cannot hold {name!r}, which is a link, or has a name that is not Unicode")
        elif staged.is_file():
            self._s3.upload(staged, self._prefix + name, lambda _: None)

    def delete(self, name: str) -> None:
        with suppress(UnicodeEncodeError):
            self._s3.delete(self._prefix + name)

    def close(self) -> None:
        remove_tree(self.stage)
        if "_s3" in vars(self):
            vars(self).pop("_s3").close()
