"""The supervisor's part in warm starts: offering standbys to the hosts, and keeping one for the next job.

A standby must outlive the job's sandbox, so it is started from here.
"""

import os
import zlib
from contextlib import suppress
from pathlib import Path

from trainshed.core.errors import explain
from trainshed.core.events import Ready
from trainshed.core.plan import Host
from trainshed.core.warm import USUAL_KEEP_S, WARM, Keep, StandbyPlace, cold
from trainshed.store.database import Store
from trainshed.store.records import JobRecord
from trainshed.supervisor.queue.tickets import surroundings
from trainshed.supervisor.recorder import Recorder
from trainshed.system import paths
from trainshed.version import __version__

_INHERITED_STATUS = ("Umask", "Uid", "Gid", "Groups", "Cap", "NoNewPrivs", "Seccomp", "SigIgn", "Mems_allowed")


class Warmth:
    """One attempt's use of standbys. It notes in the job's facts how the attempt has started."""

    def __init__(self, store: Store, job: JobRecord, home: Path, recorder: Recorder) -> None:
        self._job = job
        self._home = home
        self._recorder = recorder
        self._has_kept = False
        self._claimant = job.reference
        self._seconds = job.spec.keep_alive or 0
        if job.spec.keep_alive is None and job.resolution.keeps_by_default:
            self._seconds = USUAL_KEEP_S
            parent_id = store.runs.parent_of(job.id)
            if parent := parent_id and store.runs.with_id(parent_id):
                self._claimant = parent.reference  # a tuning or an execution takes its claims back when it ends
        recorder.facts.start = None

    def place_for(self, host: Host) -> StandbyPlace | None:
        """Where the hosts, of which this is one, may look for a standby. None if they are to start cold."""
        folder = paths.standbys(self._home)
        may_find_one = self._job.spec.keep_alive is None and any(folder.glob("*"))
        if not (self._seconds or may_find_one):
            return None
        obstacle = self._obstacle(host)
        if obstacle:
            self._note_start(cold(obstacle))
            return None
        return StandbyPlace(str(folder), _inheritance())

    def on_ready(self, ready: Ready) -> None:
        """Take note of what a host has found."""
        if ready.start:
            self._note_start(ready.start)
        if ready.keep:
            self._keep(ready.keep)

    def _note_start(self, start: str) -> None:
        """Note how a host starts. The job is warm only if all are."""
        facts = self._recorder.facts
        if facts.start in (None, WARM):
            facts.start = start

    def _keep(self, wish: Keep) -> None:
        """Claim the standby that a host has used, or start the one that it has missed. The first host's counts."""
        from trainshed.runtimes.warm import standbys  # most jobs keep none

        if self._has_kept or not self._seconds:
            return
        self._has_kept = True
        try:
            if wish.loading:
                standbys.start(wish.loading, self._home, self._claimant, self._seconds)
                return
            for standby in standbys.living(self._home):
                if standby.folder.name == wish.standby:
                    standby.claim(self._claimant, self._seconds)
        except OSError as error:
            self._recorder.warn(f"The framework cannot be kept loaded for the next job: {explain(error)}")

    def _obstacle(self, host: Host) -> str | None:
        """Why no rank of this job can be a standby's fork, if that can be told from here."""
        from trainshed.runtimes.warm.standbys import LIBRARY

        spec = self._job.spec
        obstacles = {
            "it runs on Ray": spec.engine != "local",
            "it runs in an image": bool(spec.image),
            "a warm start needs namespaces; see `trainshed doctor`": not host.sandbox.has_namespaces,
            "it has a private network": host.network is not None,
            "it is interactive": paths.CONSOLE_VARIABLE in os.environ,
            "this installation of Trainshed lacks its library for warm starts": not LIBRARY.exists(),
        }
        return next((obstacle for obstacle, holds in obstacles.items() if holds), None)


def _inheritance() -> str:
    """A digest of all that this process hands down to a standby, and thereby to every job that it forks."""
    facts = [__version__, surroundings()]
    with open("/proc/self/status") as status:
        facts += [line for line in status if line.startswith(_INHERITED_STATUS)]
    for name in ("limits", "cgroup", "oom_score_adj", "personality"):
        with suppress(OSError):
            facts.append(Path("/proc/self", name).read_text())
    facts += [os.readlink("/proc/self/ns/ipc"), str(os.sched_getscheduler(0))]
    return f"{zlib.crc32(ascii(facts).encode()):08x}"
