"""What agents and the supervisor say to each other.

An agent is sent its `HostPlan`, answers `Ready`, and waits for `Start`, so that no script runs
until every host can. It ends with `Finished`. A closed lifeline means stop.
"""

from msgspec import Struct

from trainshed.core.failure import Failure
from trainshed.core.samples import Sample
from trainshed.core.status import Phase
from trainshed.core.warm import Keep

# Two values of `Notice.progress`.
UNMEASURED = 0.0  # the activity's size is unknown
FINISHED = 1.0


class Start(Struct, frozen=True, tag=True):
    """Start the processes."""


class Stop(Struct, frozen=True, tag=True):
    """Send SIGTERM now, and SIGKILL after the grace. A later `Stop` can only shorten it."""

    grace_s: float


class Began(Struct, frozen=True, tag=True):
    """A rank has begun to start MPI, and cannot finish that without the others."""

    rank: int


class Arrived(Struct, frozen=True, tag=True):
    """A rank waits at the launcher's barrier, with values for the others."""

    rank: int
    values: dict[str, str]


class Release(Struct, frozen=True, tag=True):
    """All ranks have arrived, with these values."""

    values: dict[str, str]


class Departed(Struct, frozen=True, tag=True):
    """An MPI rank has exited with 0. Its agent tells the supervisor, which tells all agents."""

    rank: int


class Serving(Struct, frozen=True, tag=True):
    """The host's ranks have ended, and its servers stay for those of the other hosts."""


class Dismiss(Struct, frozen=True, tag=True):
    """No host has a rank left, so the servers may go."""


class Output(Struct, frozen=True, tag=True, omit_defaults=True):
    """A piece of what a process printed: many lines, or part of one."""

    at: float
    host: str
    rank: int | None  # None for a server, and for set-up commands such as `pip install .`
    text: str
    role: str | None = None  # a server's


class Notice(Struct, frozen=True, tag=True, omit_defaults=True):
    """One line from Trainshed itself. One with `progress` is only shown for a moment, and is not kept in the log."""

    at: float
    text: str
    warning: bool = False
    progress: float | None = None  # from 0 to 1, if it tells how far an activity, such as a download, has come
    attempt: int | None = None  # the number of the attempt that begins with this line
    activity: str | None = None  # the id that the notices of one activity's progress share


class Progress(Struct, frozen=True, tag=True):
    """The host has entered another phase."""

    phase: Phase
    message: str


class Ready(Struct, frozen=True, tag=True):
    """The host is prepared."""

    environment: str  # the folder of the cached environment
    listings: dict[str, str] = {}  # a fingerprint of each sharded channel
    packages: list[str] = []  # what was installed, where each host has built its own environment
    start: str = ""  # warm, or why not, if it has looked for a standby
    keep: Keep | None = None


class Failed(Struct, frozen=True, tag=True):
    """A process, or the host's preparation, has failed."""

    failure: Failure


class Finished(Struct, frozen=True, tag=True):
    """No process of this host is left, and its tree will not change again."""

    cut_short: bool  # whether a stop, rather than the script, ended it


Command = Start | Stop | Release | Departed | Dismiss
LogEntry = Output | Notice
Event = Output | Notice | Progress | Ready | Began | Arrived | Departed | Serving | Sample | Failed | Finished
