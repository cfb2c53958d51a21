"""What a supervisor asks of a station. Places are relative to the host's folder."""

from msgspec import Struct

from trainshed.parts.checkpoints.sources import Moment, Version
from trainshed.remote.parcels import Parcel
from trainshed.vocabulary.contract import Saved
from trainshed.vocabulary.plan import Host


class Open(Struct, frozen=True, tag=True):
    """The first request: become this host, and start its agent. The answer is `Opened`."""

    job: str
    name: str
    address: str
    cpus: int
    gpus: list[str]
    ports: int
    variables: dict[str, str]  # for the agent and all that it starts; never stored


class Opened(Struct, frozen=True):
    host: Host
    obstacle: str | None  # to a private /opt/ml


class Put(Struct, frozen=True, tag=True):
    """Take a tree. The answer is the indexes of the parcels whose content is to follow, and a second one ends it."""

    place: str
    parcels: list[Parcel]


class PutData(Struct, frozen=True, tag=True):
    """As `Put`, for files that are never written to and so may be cached.

    The answer is None if the station sees the very files at their origins, as on a shared file system.
    """

    place: str
    parcels: list[Parcel]
    source: str
    sender: str  # the machine


class Write(Struct, frozen=True, tag=True):
    place: str
    text: str


class Watch(Struct, frozen=True, tag=True):
    """This, `Scan`, `Take` and `Digest` are the methods of `checkpoints.sources.Sources`."""


class Scan(Struct, frozen=True, tag=True):
    pass


class Take(Struct, frozen=True, tag=True):
    """The answer is as that of `Get`, with no parcel if the file cannot be had."""

    name: str
    version: Version
    moment: Moment
    call_it: str


class Digest(Struct, frozen=True, tag=True):
    name: str


class Settle(Struct, frozen=True, tag=True):
    """Answered once the agent has gone."""


class Get(Struct, frozen=True, tag=True):
    """The answer is the parcels of a folder of the host's tree, and their contents follow."""

    folder: str


class GetSaved(Struct, frozen=True, tag=True):
    """As `Get`, for what is to be kept of one of the script's folders. A second answer, `LeftBehind`, ends it."""

    part: Saved


class LeftBehind(Struct, frozen=True):
    warnings: list[str]
    too_deep: bool  # whether the station holds results that cannot travel


class Forget(Struct, frozen=True, tag=True):
    """All that is worth keeping has arrived, so the station leaves nothing behind."""


Request = Put | PutData | Write | Watch | Scan | Take | Digest | Settle | Get | GetSaved | Forget
