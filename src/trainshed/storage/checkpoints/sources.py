"""The hosts' checkpoint folders, as the mirror reads them.

Every job imports this module, so the code that surveys a folder is imported only when it is first needed.
"""

import os
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from trainshed.storage.checkpoints.host.folder import HostFolder
    from trainshed.storage.checkpoints.survey import Disruptions, Survey, Wanted


class Source(Protocol):
    """One host's checkpoint folder. Methods that ask a lost host raise `HostLostError`."""

    def may_hold_any(self) -> bool:
        """Whether the folder may have anything in it. Quick, and never waits for a host."""

    def watch(self) -> None:
        """From now on, follow the writes as they happen. This starts a thread, so it must come after any fork."""

    def survey(self, *, is_restored: bool = False, pins: bool = False) -> "Survey":
        """List the folder. `is_restored` says that nothing in it was written by this attempt.

        With `pins`, the new versions are kept as they are until `take` or `unpin`.
        """

    def disruptions(self) -> "Disruptions":
        """Report what may have cut a save short, up to now."""

    def take(self, wanted: "Sequence[Wanted]", stage: Path, *, has_ended: bool) -> list[str]:
        """Copy these versions into `stage`. Returns the names of those that had changed or gone meanwhile."""

    def unpin(self) -> None:
        """Let go of the versions that the last survey has pinned, if nothing is to be taken."""

    def close(self) -> None:
        """Stop watching."""


class LocalSource:
    """A `Source` for a host on this machine. `notes` is the file in which the host's processes leave notes."""

    def __init__(self, folder: Path, notes: Path) -> None:
        self._path = folder
        self._notes = notes
        self._empty_at = time.time()

    def may_hold_any(self) -> bool:
        now = time.time()
        with suppress(OSError):  # the script may be removing the folder, or have locked it
            if not (self._path.is_dir() and os.listdir(self._path)):
                self._empty_at = now
                return False
        return True

    def watch(self) -> None:
        self._folder.watch()

    def survey(self, *, is_restored: bool = False, pins: bool = False) -> "Survey":
        return self._folder.survey(is_restored=is_restored, pins=pins)

    def disruptions(self) -> "Disruptions":
        return self._folder.disruptions()

    def take(self, wanted: "Sequence[Wanted]", stage: Path, *, has_ended: bool) -> list[str]:
        return self._folder.take(wanted, stage, has_ended=has_ended)

    def unpin(self) -> None:
        self._folder.unpin()

    def close(self) -> None:
        self._folder.close()

    @cached_property
    def _folder(self) -> "HostFolder":
        from trainshed.storage.checkpoints.host.folder import HostFolder

        return HostFolder(self._path, self._notes, self._empty_at)
