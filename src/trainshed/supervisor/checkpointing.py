"""One attempt's checkpoints: restored before it, and mirrored during and after it.

Only the supervisor publishes, and only from this attempt's hosts. So a host that is cut off can overwrite nothing.
"""

import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from trainshed.core.errors import HostLostError, TrainshedError, explain
from trainshed.core.reporter import Reporter
from trainshed.core.spec import JobSpec
from trainshed.core.text import some_of
from trainshed.storage.checkpoints.places import layout
from trainshed.storage.checkpoints.places.place import Place, is_among_code, open_place
from trainshed.storage.checkpoints.sources import Source
from trainshed.storage.transfers.meter import Meter
from trainshed.system.paths import JobPaths

if TYPE_CHECKING:
    from trainshed.storage.checkpoints.mirror import Mirror

_PAUSE_S = 0.2
_LONGEST_PAUSE_S = 10.0
_PAUSE_AFTER_FAILURE_S = 1.0
_REST_FOR_WORK = 4  # seconds of pause for each second of CPU time, so that mirroring takes about a fifth of a core
_LAST_TRIES_S = (1, 4, 10)


class Checkpointing:
    """Restores and mirrors one attempt's checkpoints.

    Most jobs keep none, so nothing is imported or started until there is a sign of any.
    """

    def __init__(
        self, spec: JobSpec, job: JobPaths, attempt: int, sources: Mapping[str, Source], reporter: Reporter
    ) -> None:
        self.location = spec.checkpoints or str(job.checkpoints)
        self._spec = spec
        self._job = job
        self._aside = job.attempt(attempt) / "checkpoints"
        self._sources = sources
        self._reporter = reporter
        self._is_expected = bool(spec.checkpoints or spec.max_restarts or job.checkpoints.exists())
        self._restored: list[str] = []
        self._mirror: Mirror | None = None
        self._thread: threading.Thread | None = None
        self._ended = threading.Event()

    def fetch(self, folder: Path) -> None:
        """Claim the place, and fill a new folder with what the hosts are to start with."""
        folder.mkdir(parents=True)
        if self._spec.checkpoints:
            self._place.check_free()
            self._place.claim()
        if is_among_code(self._spec):
            Path(self.location, layout.OWN_FOLDER).mkdir(exist_ok=True)  # tells later jobs that it is no code
        if self._is_expected:
            with Meter("Restoring the checkpoints", 0, self._reporter):
                self._restored = self._place.restore(folder)
            self._place.pause()  # the agents are about to be forked

    def note_restored(self) -> None:
        """Take the hosts' folders as they are now for the restored state. Call it once they have been filled."""
        if self._is_expected:
            self._begin()

    def look(self) -> None:
        """Start mirroring if there is a sign of checkpoints. Call it often while the hosts run."""
        if self._thread is None and (self._is_expected or self._may_hold_any()):
            for source in self._sources.values():
                with suppress(HostLostError):
                    source.watch()
            self._thread = threading.Thread(target=self._keep_mirroring, daemon=True)
            self._thread.start()

    def finish(self, *, completed: bool) -> None:
        """The last pass, once no process is left. Raises if the place cannot be brought up to date."""
        self._ended.set()
        if self._thread:
            self._thread.join()
        if not (self._mirror or self._may_hold_any()):
            return
        from trainshed.storage.checkpoints.rules.items import Moment

        mirror = self._begin()
        # After a loss nothing more can be had, and the loss is reported with the attempt.
        with suppress(HostLostError), Meter("Publishing the checkpoints", 0, self._reporter):
            _insist(lambda: mirror.run_pass(Moment.COMPLETED if completed else Moment.ENDED))
        self._report(mirror, mirror.set_aside_the_rest())

    def close(self) -> None:
        """Give the place up, however the attempt has ended."""
        if self._thread:
            for source in self._sources.values():
                source.close()
        if "_place" in vars(self):
            self._place.close()

    def _report(self, mirror: "Mirror", unpublished: list[str]) -> None:
        """Warn of what the last pass held back, and raise for what it could not reach."""
        if unpublished:
            self._reporter.warn(
                f"checkpoints: not published, since their save may have been cut short: {some_of(unpublished)}."
                f" They are kept in {self._aside / 'unfinished'}"
            )
        if mirror.replaced_in_doubt:
            names = some_of(sorted(mirror.replaced_in_doubt))
            self._reporter.warn(
                f"checkpoints: deleted, or replaced by less, without a clear successor: {names}."
                f" The versions before are kept in {self._aside / 'replaced'}"
            )
        if mirror.out_of_reach:
            raise TrainshedError(f"the path of {mirror.out_of_reach[0][:80]}... is too long or too deep")

    def _may_hold_any(self) -> bool:
        return any(source.may_hold_any() for source in self._sources.values())

    @cached_property
    def _place(self) -> Place:
        return open_place(self.location, self._job, self._reporter)

    def _begin(self) -> "Mirror":
        """The attempt's mirror, which is made at the first call."""
        from trainshed.storage.checkpoints.mirror import Mirror

        self._mirror = self._mirror or Mirror(self._place, self._sources, self._restored, self._aside)
        return self._mirror

    def _keep_mirroring(self) -> None:
        """Run passes until the attempt ends, resting between them in proportion to their cost."""
        mirror = self._begin()
        pause_s = _PAUSE_S
        self._place.hold()
        while not self._ended.wait(pause_s):
            began = time.process_time()
            try:
                with suppress(HostLostError):
                    mirror.run_pass()
                rest_s = _REST_FOR_WORK * (time.process_time() - began)
                pause_s = min(max(_PAUSE_S, rest_s), _LONGEST_PAUSE_S)
            except Exception as error:  # whatever it is, the thread must not end in silence
                self._reporter.warn(
                    f"Cannot mirror the checkpoints to {self.location}, and will try again: {explain(error)}"
                )
                pause_s = _PAUSE_AFTER_FAILURE_S


def _insist(action: Callable[[], None]) -> None:
    """Do something, and try it again a few times after a fault that may pass."""
    for pause_s in _LAST_TRIES_S:
        try:
            return action()
        except TrainshedError as error:
            if not getattr(error, "is_transient", False):
                raise
            time.sleep(pause_s)
    return action()
