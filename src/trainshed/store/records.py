"""What the store holds about a run."""

from typing import NamedTuple

from msgspec import Struct

from trainshed.core.errors import InputError
from trainshed.core.failure import Failure
from trainshed.core.plan import Resolution
from trainshed.core.provenance import GitState, Versions
from trainshed.core.sagemaker import Kind, reference_to
from trainshed.core.snapshot_notes import SnapshotNotes
from trainshed.core.spec import JobSpec
from trainshed.core.status import Phase, execution_word

_WORK_OF_KINDS = {Kind.PROCESSING: "Processing", Kind.TRANSFORM: "Transforming"}


class PastAttempt(Struct, frozen=True, omit_defaults=True):
    """An attempt that another has followed."""

    phase: Phase  # how it ended
    started_at: float | None  # None if its script never started
    ended_at: float
    failures: list[Failure] = []


class Archive(Struct, frozen=True, omit_defaults=True):
    """One of the archives in the job's output place."""

    attempt: int  # that made it
    files: int
    path: str
    uri: str | None = None  # once it has been uploaded

    @property
    def location(self) -> str:
        """Where users are told to find it."""
        return self.uri or self.path


class Kept(Struct, frozen=True):
    """Results that are kept with their attempt, and are in none of the job's present archives."""

    attempt: int
    kind: str  # their name in the attempt's folder
    path: str


class Facts(Struct, omit_defaults=True):
    """What becomes known while a run goes on. Whoever holds the run's lock changes them, and stores them whole."""

    supervisor_pid: int | None = None
    sandbox: str | None = None  # the name of the one that its first host had
    start: str | None = None  # of the latest attempt: warm, or why not, if it has looked for a standby
    environment: str | None = None
    version_lines: str = ""  # `versions` as one text, since a list of jobs must not decode every package of each
    image: str | None = None  # the job's image with its digest, to which later attempts and its model are bound
    git: GitState | None = None  # of `source_dir`, when the snapshot was taken
    snapshot: SnapshotNotes | None = None  # if there is anything to say of it
    started_at: float | None = None  # when the script first started
    attempt_started_at: float | None = None
    past_attempts: list[PastAttempt] = []
    failures: list[Failure] = []  # the cause, then its aftermath
    archives: dict[str, Archive] = {}  # by name, less `.tar.gz`
    kept: list[Kept] = []
    collected_attempt: int = 0  # the latest whose results have all been kept
    outputs: dict[
        str, str
    ] = {}  # the folders of plain files that the latest attempt was to fill, by the outputs' names
    exit_message: str | None = None
    resumes: int = 0  # how often `resume` has taken a verdict back
    unreadable: str | None = None  # the text of damaged facts that these have replaced
    nodes: dict[str, str] = {}  # where the latest attempt's hosts have their trees, as ADDRESS:FOLDER, if not here

    @property
    def attempt(self) -> int:
        """The number of the latest attempt."""
        return len(self.past_attempts) + 1

    @property
    def versions(self) -> Versions | None:
        """The versions that the job ran with, to which later attempts and its model are bound."""
        return Versions.from_lines(self.version_lines.splitlines()) if self.version_lines else None

    def latest_archive(self, name: str) -> Archive | None:
        """The archive of this name, unless an attempt before the latest made it."""
        archive = self.archives.get(name)
        return archive if archive and archive.attempt == self.attempt else None

    def close_attempt(self, phase: Phase, failures: list[Failure], ended_at: float) -> None:
        """Put the latest attempt among the past ones."""
        self.past_attempts = [*self.past_attempts, PastAttempt(phase, self.attempt_started_at, ended_at, failures)]
        self.attempt_started_at = None
        self.failures = []
        self.outputs = {}
        self.exit_message = None


class RunRecord(Struct, frozen=True):
    """What runs of every kind have in common: a job, a tuning, or a pipeline's execution."""

    id: int
    kind: Kind
    name: str
    phase: Phase
    created_at: float
    ended_at: float | None
    facts: Facts
    damaged: list[str]  # the columns that cannot be read, whose fields hold stand-ins

    @property
    def reference(self) -> str:
        """What stands for this run alone, whatever runs of other kinds are named."""
        return reference_to(self.kind, self.name)

    @property
    def phase_word(self) -> str:
        """The phase as people are shown it: a processing job does not train, and only jobs have phases."""
        if self.kind is Kind.EXECUTION:
            return execution_word(self.phase.status)
        if self.kind is Kind.TUNING:
            return self.phase.status.value
        if self.phase is Phase.TRAINING:
            return _WORK_OF_KINDS.get(self.kind, self.phase.value)
        return self.phase.value

    @property
    def knows_its_folder(self) -> bool:
        """False if its kind is damaged, so that the folder of its name may be another run's."""
        return "kind" not in self.damaged

    @property
    def damage(self) -> str | None:
        """A sentence that names the job and its damaged columns, if it has any."""
        return damage_text(self.name, self.damaged)

    def require(self, *columns: str) -> None:
        """Raise `InputError` if any of these columns is damaged."""
        if any(column in self.damaged for column in columns):
            raise InputError(f"{self.damage} `trainshed show {self.reference}` tells where its files are.")


class JobRecord(RunRecord, frozen=True):
    """A run that has hosts, on which a script runs or, in a transform job, a model answers."""

    spec: JobSpec
    resolution: Resolution

    def require_training(self, command: str) -> None:
        """Raise `InputError` unless this is a training job, the only kind that a command takes."""
        if self.kind is not Kind.TRAINING:
            raise InputError(f"{self.name} is a {self.kind.replace('-', ' ')}, and `{command}` takes a training job.")

    def require_script(self, command: str) -> None:
        """Raise `InputError` for a transform job, which has neither a script nor attempts."""
        if self.kind is Kind.TRANSFORM:
            raise InputError(f"{self.name} is a transform job, and `{command}` takes a training or processing job.")


def damage_text(name: str, parts: list[str]) -> str | None:
    """A sentence that names a job and the parts of it that cannot be read, if there are any."""
    return f"Job {name} is damaged: the job store cannot read its {', '.join(parts)}." if parts else None


class Transition(NamedTuple):
    """A run's entry into a phase."""

    at: float
    phase: Phase
    message: str


class MetricPoint(NamedTuple):
    """One value of a metric, with when and where it was printed."""

    name: str
    value: float
    at: float
    host: str
    rank: int
    attempt: int = 1
