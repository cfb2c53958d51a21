"""One attempt's checkpoints: restored before it, and mirrored during and after it.

Only the supervisor publishes, and only from this attempt's hosts. So a host that is cut off can overwrite nothing.
"""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from trainshed.parts.checkpoints.sources import Moment, Sources
from trainshed.parts.paths import JobPaths
from trainshed.vocabulary.errors import HostLostError, TrainshedError, explain
from trainshed.vocabulary.spec import JobSpec
from trainshed.vocabulary.text import some_of

if TYPE_CHECKING:
    from trainshed.parts.checkpoints.mirror import Mirror
    from trainshed.parts.checkpoints.stores import CheckpointStore

_PAUSE_S = 0.5
_LAST_TRIES_S = (1, 4, 10)


class Checkpointing:
    """Most jobs keep no checkpoints, so nothing is imported or started until there is a sign of any."""

    def __init__(self, spec: JobSpec, job: JobPaths, sources: Sources, warn: Callable[[str], None]) -> None:
        self.location = spec.checkpoints or str(job.checkpoints)
        self._job = job
        self._sources = sources
        self._warn = warn
        self._is_expected = bool(spec.checkpoints or spec.max_restarts or job.checkpoints.exists())
        self._mirror: Mirror | None = None
        self._thread: threading.Thread | None = None
        self._ended = threading.Event()

    def fetch(self, folder: Path) -> None:
        """Fill a new folder with what every host is to start with."""
        folder.mkdir(parents=True)
        if self._is_expected:
            try:
                self._store.fetch(folder)
            finally:
                self._store.close()  # the agents are about to be forked

    def note_restored(self) -> None:
        """Called once the hosts have been given that folder."""
        if self._is_expected:
            self._begin(is_restored=True)

    def look(self) -> None:
        """Called often while the hosts run."""
        if self._thread is None and (self._is_expected or self._sources.may_hold_any()):
            self._sources.watch()
            self._thread = threading.Thread(target=self._keep_mirroring, daemon=True)
            self._thread.start()

    def finish(self, *, completed: bool) -> None:
        """The last pass, once no process is left. Raises if the store cannot be brought up to date."""
        self._ended.set()
        if self._thread:
            self._thread.join()
        if not (self._mirror or self._sources.may_hold_any()):
            return
        mirror = self._begin()
        try:
            with suppress(HostLostError):  # nothing more can be had, and the loss is reported with the attempt
                self._insist(lambda: mirror.run_pass(Moment.COMPLETED if completed else Moment.ENDED))
        finally:
            self._store.close()
            self._sources.close()
        if mirror.unfinished:
            names = some_of(mirror.unfinished)
            self._warn(f"checkpoints: not kept, since the disk was full or their writer was cut off: {names}")
        if clashes := mirror.clashes():
            self._warn(f"checkpoints: hosts saved different content under one name: {some_of(clashes)}")

    @cached_property
    def _store(self) -> "CheckpointStore":
        from trainshed.parts.checkpoints.stores import open_checkpoints

        return open_checkpoints(self.location, self._job.folder, self._warn)

    def _begin(self, *, is_restored: bool = False) -> "Mirror":
        from trainshed.parts.checkpoints.mirror import Mirror

        self._mirror = self._mirror or Mirror(self._store, self._sources, is_restored=is_restored)
        return self._mirror

    def _keep_mirroring(self) -> None:
        mirror, pause = self._begin(), _PAUSE_S
        while not self._ended.wait(pause):
            began = time.thread_time()
            try:
                with suppress(HostLostError):
                    mirror.run_pass()
            except (OSError, TrainshedError) as error:
                self._warn(f"Cannot mirror the checkpoints to {self.location}, and will try again: {explain(error)}")
            pause = max(_PAUSE_S, 10 * (time.thread_time() - began))  # at most a tenth of a core

    @staticmethod
    def _insist(action: Callable[[], None]) -> None:
        for pause in _LAST_TRIES_S:
            try:
                return action()
            except TrainshedError as error:
                if not getattr(error, "may_pass", False):
                    raise
                time.sleep(pause)
        return action()
