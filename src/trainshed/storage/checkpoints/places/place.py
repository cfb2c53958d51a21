"""What the mirror asks of a place, and opening the right kind of place.

Every job imports this module, so each kind of place is imported only when one is opened.
"""

import os
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Protocol

from msgspec import Struct

from trainshed.core.errors import InputError
from trainshed.core.locations import is_s3
from trainshed.core.reporter import Reporter
from trainshed.core.spec import JobSpec
from trainshed.system.files import is_within
from trainshed.system.paths import JobPaths


class PlaceTakenError(InputError):
    """Another job is writing to the place."""

    def __init__(self, location: str, writer: str) -> None:
        super().__init__(
            f"checkpoints: {location} is in use by the job {writer}, and two jobs would overwrite each other's"
            " checkpoints. Wait for that job, stop it, or name another place."
        )


class Recovery(Struct, frozen=True):
    """What has become of a commit that raised."""

    has_committed: bool
    kept: Collection[str] = ()  # if it has not: the files of its whole checkpoints, which are published all the same


class Place(Protocol):
    """A folder or an S3 prefix that goes from one whole state to the next. Names are relative, with slashes."""

    @property
    def stage(self) -> Path:
        """The folder in which the files of the next state are made ready."""

    def check_free(self) -> None:
        """Raise `PlaceTakenError` if another job is the place's writer."""

    def claim(self) -> None:
        """Become the place's only writer. If the writer before died during a commit, finish or undo that commit."""

    def restore(self, folder: Path) -> list[str]:
        """Copy all that is published into a folder, and return the names."""

    def pause(self) -> None:
        """Close all connections, since the process is about to fork."""

    def hold(self) -> None:
        """Keep the claim alive from now on. This may start a thread."""

    def commit(self, staged: Mapping[str, Path], removed: Collection[str]) -> None:
        """Publish files from the stage, in this order, and remove others, all or nothing."""

    def recover(self) -> Recovery:
        """Finish or undo a commit that has raised."""

    def fetch(self, name: str, target: Path) -> None:
        """Copy one published file."""

    def lost_names(self) -> set[str]:
        """The published names that have since gone or been damaged."""

    def close(self) -> None:
        """Give the claim up."""


def is_among_code(spec: JobSpec) -> bool:
    """Whether the job's place is a folder inside its source folder."""
    if not (spec.checkpoints and spec.source_dir) or is_s3(spec.checkpoints) or is_s3(spec.source_dir):
        return False
    return is_within(os.path.realpath(spec.checkpoints), os.path.realpath(spec.source_dir))


def open_place(location: str, job: JobPaths, reporter: Reporter) -> Place:
    """Open the place at a folder's path or an S3 prefix, for this job to read and write."""
    if is_s3(location):
        from trainshed.storage.checkpoints.places.s3 import S3Place

        return S3Place(location, job, reporter)
    from trainshed.storage.checkpoints.places.folder import FolderPlace

    return FolderPlace(Path(location), job)
