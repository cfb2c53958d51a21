"""What a host reports of its checkpoint folder. All times are by that host's clock."""

from enum import IntEnum

from msgspec import Struct

NOTICE_S = 0.3  # the longest time from when a dying process's files are closed until its death is noted


class Kind(IntEnum):
    """What an entry of the folder is."""

    FILE = 0
    LOG = 1  # only grows, so it is of use while it is open
    DATABASE = 2  # SQLite's, of which a consistent copy can be made at any time
    LINK = 3
    EMPTY_FOLDER = 4


class Proof(IntEnum):
    """What is known of how the last write to a file ended."""

    CUT = 0  # an exception or a full disk cut it short, or its format shows that the end is missing
    ABANDONED = 1  # a Python opened it, and exited or died without closing it
    NONE = 2  # nothing is known. Lower values speak against the file, and higher ones for it
    LIKELY = 3  # its format has an end, though parts may be missing; or Python closed it when it was dropped
    CLOSED = 4  # a Python closed it on purpose
    CERTAIN = 5  # it was renamed into place, or its format accounts for every part


class Entry(Struct, frozen=True, array_like=True):
    """One version of a file, a link or an empty folder."""

    kind: Kind
    identity: str  # what `stat` says of this version
    size: int = 0
    serial: int = 0  # tells two versions apart that were written within one tick of the clock
    writes: int = 0  # how often this name was saved in this attempt
    closes: int = 0  # how often it was closed after writing; some libraries do that several times a save
    is_open: bool = False  # for writing
    began_at: float = 0
    closed_at: float = 0  # for a file that is still open, the time of the survey
    first_closed_at: float = 0  # of the first version under this name
    previous_size: int | None = None  # of the closed version before this one
    proof: Proof = Proof.NONE
    is_readable: bool | None = None  # whether it parses; None if its format is unknown
    came_with_folder: bool = False  # its folder was renamed into place, and it has not changed since
    mentions: tuple[int, ...] = ()  # the steps that a link or a short text names

    def is_version_of(self, other: "Entry") -> bool:
        """Whether both entries describe the same version of a file."""
        return self.identity == other.identity and self.serial == other.serial


class Disruptions(Struct, frozen=True):
    """The events on a host that may have cut a save short."""

    now: float
    spans: list[tuple[float, float]] = []  # a file that was open at any time in one of these may be torn
    stops: list[float] = []  # when the script was signalled, died or ended
    signalled_at: float | None = None  # when the script was first told to stop
    was_killed: bool = False  # by anyone's signal, as opposed to failing by itself
    has_ended_in_order: bool = False  # every rank exited by itself after the signal


class Survey(Struct, frozen=True):
    """A host's folder at one time."""

    entries: dict[str, Entry]
    disruptions: Disruptions
    out_of_reach: list[str] = []  # names that are too long or too deep to be mirrored
    has_pins: bool = False  # whether the script is kept from rewriting files, until `take` or `unpin`


class Wanted(Struct, frozen=True, array_like=True):
    """A version to copy out of a host's folder."""

    name: str
    entry: Entry
    copy_name: str  # what the copy is called in the stage
