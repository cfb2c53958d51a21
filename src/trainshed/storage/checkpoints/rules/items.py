"""What the rules work on: each name in the hosts' folders, beside the version of it that is published."""

from dataclasses import dataclass
from enum import Enum, auto

from trainshed.storage.checkpoints import names
from trainshed.storage.checkpoints.survey import Disruptions, Entry, Kind

QUIET_S = 1.25  # with no other sign, a save is over when nothing has been written for this long
SAME_SAVE_S = 30.0  # two files that were written further apart are not of one save
MAX_DOUBT_S = 120.0  # a change that is only doubtful is accepted after this long


class Moment(Enum):
    """How far the attempt has come."""

    RUNNING = auto()
    ENDED = auto()  # no process is left
    COMPLETED = auto()  # and the script came to its end


@dataclass(eq=False)
class Item:
    """One name on one host: its present version, and the version that is published."""

    host: int
    name: str
    entry: Entry  # if the file has gone, the last version that was seen
    published: Entry | None
    disruptions: Disruptions
    gone_at: float | None = None
    held_s: float = 0  # for how long versions of it have been waiting to be published

    def __post_init__(self) -> None:
        self.checkpoint = names.checkpoint_of(self.name, is_folder=self.entry.kind is Kind.EMPTY_FOLDER)
        self.role = names.role_of(self.name)
        self.is_gone = self.gone_at is not None
        self.is_new = self.published is None
        is_published = self.published is not None and self.entry.is_version_of(self.published)
        self.is_changed = not self.is_gone and not is_published

    @property
    def stands_alone(self) -> bool:
        """Whether it is independent of the files beside it, as logs, databases, locks and temporary files are."""
        return (
            self.entry.kind in (Kind.LOG, Kind.DATABASE) or names.is_temporary(self.name) or names.is_a_lock(self.name)
        )

    @property
    def is_in_every_save(self) -> bool:
        """Whether a save that rewrites the files beside it is likely to rewrite this one too."""
        sizes = (self.entry.size, self.entry.previous_size, self.published and self.published.size)
        is_marker = not (any(sizes) or self.entry.is_open)  # a file that is always empty, such as "done"
        is_seldom_written = names.is_occasional(self.name) or names.is_descriptive(self.name)
        return not (self.stands_alone or is_marker or is_seldom_written)

    @property
    def was_begun_after_signal(self) -> bool:
        """Whether the script began this version after it had been told to stop."""
        signalled_at = self.disruptions.signalled_at
        return signalled_at is not None and self.entry.began_at > signalled_at

    @property
    def quiet_s(self) -> float:
        """For how long the script ran on undisturbed after it had closed or removed this file."""
        since = self.entry.closed_at if self.gone_at is None else self.gone_at
        # A span without an end begins when the host's agent died.
        agent_deaths = [start for start, end in self.disruptions.spans if start <= since and end == float("inf")]
        stops = [at for at in self.disruptions.stops if at >= since]
        return max(0, min([self.disruptions.now, *stops, *agent_deaths]) - since)
