"""One attempt's checkpoints: restored before it, and mirrored during and after it. Only the supervisor publishes."""

import os
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from trainshed.parts.paths import JobPaths
from trainshed.vocabulary.errors import TrainshedError, explain
from trainshed.vocabulary.plan import Host
from trainshed.vocabulary.spec import JobSpec
from trainshed.vocabulary.text import some_of

if TYPE_CHECKING:
    from trainshed.parts.checkpoints.mirror import Mirror
    from trainshed.parts.checkpoints.stores import CheckpointStore
    from trainshed.parts.checkpoints.writers import DeathWatch

_PAUSE_S = 0.5
_LAST_TRIES_S = (1, 4, 10)


class Checkpointing:
    """Most jobs keep no checkpoints, so nothing is imported or started until there is a sign of any."""

    def __init__(self, spec: JobSpec, job: JobPaths, hosts: Sequence[Host], warn: Callable[[str], None]) -> None:
        self.location = spec.checkpoints or str(job.checkpoints)
        self._job = job
        self._hosts = hosts
        self._warn = warn
        self._folders = [Path(host.tree, "checkpoints") for host in hosts]
        self._is_expected = bool(spec.checkpoints or spec.max_restarts or job.checkpoints.exists())
        self._mirror: Mirror | None = None
        self._watch: DeathWatch | None = None
        self._thread: threading.Thread | None = None
        self._ended = threading.Event()

    def restore(self) -> None:
        for folder in (*self._folders, *(Path(host.marks_folder) for host in self._hosts)):
            folder.mkdir(parents=True)
        if self._is_expected:
            from trainshed.parts.checkpoints.stores import copy_tree

            try:
                self._store.fetch(self._folders[0])
            finally:
                self._store.close()  # the agents are about to be forked
            for folder in self._folders[1:]:
                copy_tree(self._folders[0], folder)
            self._begin(is_restored=True)

    def look(self) -> None:
        """Called often while the hosts run."""
        if self._thread is None and (self._is_expected or self._has_any()):
            from trainshed.parts.checkpoints.writers import DeathWatch

            with suppress(OSError):
                self._watch = DeathWatch(self._folders, [Path(host.marks_folder) for host in self._hosts])
            self._thread = threading.Thread(target=self._keep_mirroring, daemon=True)
            self._thread.start()

    def finish(self, *, completed: bool) -> None:
        """The last pass, once no process is left. Raises if the store cannot be brought up to date."""
        self._ended.set()
        if self._thread:
            self._thread.join()
        if not (self._mirror or self._has_any()):
            return
        mirror = self._begin()
        was_cut_off = self._watch.was_cut_off if self._watch else mirror.was_unfinished
        try:
            self._insist(lambda: mirror.run_pass((lambda _: False) if completed else was_cut_off, is_last=True))
        finally:
            self._store.close()
            if self._watch:
                self._watch.close()
        if mirror.unfinished:
            self._warn(f"checkpoints: not kept, since their writer was cut off: {some_of(mirror.unfinished)}")
        if clashes := _clashes(mirror):
            self._warn(f"checkpoints: hosts saved different content under one name: {some_of(clashes)}")

    def _has_any(self) -> bool:
        with suppress(OSError):  # the script may be removing one, or have locked it
            return any(folder.is_dir() and os.listdir(folder) for folder in self._folders)
        return True

    @cached_property
    def _store(self) -> "CheckpointStore":
        from trainshed.parts.checkpoints.stores import open_checkpoints

        return open_checkpoints(self.location, self._job.folder, self._warn)

    def _begin(self, *, is_restored: bool = False) -> "Mirror":
        from trainshed.parts.checkpoints.mirror import Mirror

        self._mirror = self._mirror or Mirror(self._store, self._folders, is_restored=is_restored)
        return self._mirror

    def _keep_mirroring(self) -> None:
        mirror, pause = self._begin(), _PAUSE_S
        while not self._ended.wait(pause):
            began = time.thread_time()
            try:
                mirror.run_pass(self._watch.was_cut_off if self._watch else lambda _: False)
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


def _clashes(mirror: "Mirror") -> list[str]:
    import filecmp

    def differs(host: int, name: str) -> bool:
        with suppress(OSError, KeyError):
            own, kept = mirror.path((host, name)), mirror.path((mirror.writers[name], name))
            return os.path.isfile(own) and not filecmp.cmp(own, kept, shallow=False)
        return False

    return sorted({name for host, name in mirror.overruled if differs(host, name)})
