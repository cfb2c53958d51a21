"""What the store holds about a job."""

from typing import NamedTuple

from msgspec import Struct

from trainshed.core.contract import Kind
from trainshed.core.errors import InputError
from trainshed.core.failure import Failure
from trainshed.core.plan import Resolution
from trainshed.core.provenance import GitState, Versions
from trainshed.core.spec import JobSpec
from trainshed.core.status import Phase


class PastAttempt(Struct, frozen=True, omit_defaults=True):
    """One that another has followed."""

    phase: Phase  # how it ended
    started_at: float | None  # None if its script never started
    ended_at: float
    failures: list[Failure] = []


class Archive(Struct, frozen=True, omit_defaults=True):
    """One of the archives in the job's output place."""

    attempt: int  # that made it
    files: int
    uri: str | None = None  # once it has been uploaded


class Kept(Struct, frozen=True):
    """Results that are kept with their attempt, and are in none of the job's present archives."""

    attempt: int
    kind: str  # their name in the attempt's folder
    path: str


class Facts(Struct, frozen=True, omit_defaults=True):
    """What becomes known while a job runs."""

    supervisor_pid: int | None = None
    private: bool | None = None  # whether its hosts had a real /opt/ml
    environment: str | None = None
    version_lines: str = ""  # `versions` as one text, since a list of jobs must not decode every package of each
    git: GitState | None = None  # of `source_dir`, when the snapshot was taken
    started_at: float | None = None  # when the script first started
    attempt_started_at: float | None = None
    past_attempts: list[PastAttempt] = []
    failures: list[Failure] = []  # the cause, then its aftermath
    model: str | None = None
    model_files: int = 0
    output: str | None = None
    model_uri: str | None = None  # of the archives' copies in S3
    output_uri: str | None = None
    archives: dict[str, Archive] = {}  # by kind; `output` above is set only while it is the latest attempt's
    kept: list[Kept] = []
    collected_attempt: int = 0  # the latest whose results have all been kept
    resumes: int = 0  # how often `resume` has taken a verdict back
    unreadable: str | None = None  # the text of damaged facts that these have replaced
    nodes: dict[str, str] = {}  # where the latest attempt's hosts have their trees, as ADDRESS:FOLDER, if not here

    @property
    def attempt(self) -> int:
        """The number of the latest one."""
        return len(self.past_attempts) + 1

    @property
    def versions(self) -> Versions | None:
        """Those that it ran with, and that later attempts and its model are bound to."""
        return Versions.from_lines(self.version_lines.splitlines()) if self.version_lines else None

    def present_archives(self) -> dict[str, Archive]:
        """`archives`, also for a job that was stored before that field existed."""
        archives = {}
        if self.model:
            archives["model"] = Archive(self.attempt, self.model_files, self.model_uri)
        if self.output:
            archives["output"] = Archive(self.attempt, 1, self.output_uri)  # its files were not counted
        return archives | self.archives


class JobRecord(Struct, frozen=True):
    id: int
    name: str
    spec: JobSpec
    resolution: Resolution
    phase: Phase
    created_at: float
    ended_at: float | None
    facts: Facts
    damaged: list[str] = []  # the columns that cannot be read, whose fields hold stand-ins
    kind: Kind = Kind.TRAINING

    @property
    def damage(self) -> str | None:
        """A sentence that names the job and its damaged columns, if it has any."""
        return damage_text(self.name, self.damaged)

    def require(self, *columns: str) -> None:
        """Raise `InputError` if any of these columns is damaged."""
        if any(column in self.damaged for column in columns):
            raise InputError(f"{self.damage} `trainshed show {self.name}` tells where its files are.")


def damage_text(name: str, parts: list[str]) -> str | None:
    return f"Job {name} is damaged: the job store cannot read its {', '.join(parts)}." if parts else None


class Transition(NamedTuple):
    at: float
    phase: Phase
    message: str


class MetricPoint(NamedTuple):
    name: str
    value: float
    at: float
    host: str
    rank: int
    attempt: int = 1
