"""What a supervisor asks of a daemon. Places are relative to the host's folder."""

from msgspec import Struct

from trainshed.core.outputs import OutputFolder
from trainshed.core.plan import Host
from trainshed.remote.transfers import FileEntry
from trainshed.storage.checkpoints.survey import Wanted


class ServerSettings(Struct, frozen=True):
    """What points AWS's clients at the API server, on the submitter's machine."""

    variables: dict[str, str]
    files: dict[str, tuple[str, str]]  # the name and the text of each, by the variable that names it


class Open(Struct, frozen=True, tag=True):
    """The first request: become this host, and start its agent. The answer is `Opened`."""

    job: str
    name: str
    address: str
    cpus: int
    gpus: list[str]
    ports: int  # how many
    variables: dict[str, str]  # for the agent and all that it starts; never stored
    is_whole_job_here: bool = False  # whether all of the job's hosts are on this machine
    server: ServerSettings | None = None  # for a job that uses the API server or its S3


class Opened(Struct, frozen=True):
    """The host that a daemon has made."""

    host: Host
    obstacle: str | None  # why its sandbox is not the best one


class Put(Struct, frozen=True, tag=True):
    """Take a tree. The answer is the indexes of the entries whose content is to follow, and a second one ends it."""

    place: str
    entries: list[FileEntry]


class PutData(Struct, frozen=True, tag=True):
    """As `Put`, for files that are never written to and so may be cached.

    The answer is None if the daemon sees the very files at their origins, as on a shared file system.
    """

    place: str
    entries: list[FileEntry]
    source: str
    sender: str  # the machine


class Write(Struct, frozen=True, tag=True):
    """Write one file of text."""

    place: str
    text: str


class HoldImage(Struct, frozen=True, tag=True):
    """Keep an image in this machine's cache while the host lives. The answer is whether it is there."""

    pinned: str


class ImportImage(Struct, frozen=True, tag=True):
    """Move an image that has been put at a place into this machine's cache, and hold it."""

    pinned: str
    place: str


class AdoptOwnVersions(Struct, frozen=True, tag=True):
    """The checkpoints have arrived, and this host's own versions are to replace the shared ones."""


class Watch(Struct, frozen=True, tag=True):
    """Follow the writes to the checkpoint folder."""


class TakeSurvey(Struct, frozen=True, tag=True):
    """List the checkpoint folder. The answer is a `Survey`."""

    is_restored: bool
    pins: bool


class ReportDisruptions(Struct, frozen=True, tag=True):
    """Tell when the host's processes were signalled, failed or died. The answer is a `Disruptions`."""


class Take(Struct, frozen=True, tag=True):
    """Send these versions of checkpoint files. The answer is as that of `Get`, without those that were missed."""

    wanted: list[Wanted]
    has_ended: bool


class Unpin(Struct, frozen=True, tag=True):
    """Let go of the checkpoint files that the last survey has pinned."""


class WaitForAgent(Struct, frozen=True, tag=True):
    """Answer once the agent has gone."""


class Get(Struct, frozen=True, tag=True):
    """Send a folder of the host's tree. The answer is its entries, and their contents follow."""

    folder: str


class GetSaved(Struct, frozen=True, tag=True):
    """As `Get`, for what is to be kept of one of the script's folders. A second answer, `LeftBehind`, ends it."""

    output: OutputFolder


class LeftBehind(Struct, frozen=True):
    """What the answer to `GetSaved` has left out."""

    warnings: list[str]
    too_deep: bool  # whether the daemon holds results that cannot travel


class Forget(Struct, frozen=True, tag=True):
    """All that is worth keeping has arrived, so the daemon leaves nothing behind."""


CheckpointRequest = AdoptOwnVersions | Watch | TakeSurvey | ReportDisruptions | Take | Unpin
ImageRequest = HoldImage | ImportImage
Request = Put | PutData | Write | ImageRequest | CheckpointRequest | WaitForAgent | Get | GetSaved | Forget
