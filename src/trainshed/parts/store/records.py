"""What the store holds about a job."""

from typing import NamedTuple

from msgspec import Struct

from trainshed.vocabulary.failure import Failure
from trainshed.vocabulary.plan import Resolution
from trainshed.vocabulary.spec import JobSpec
from trainshed.vocabulary.status import Phase


class PastAttempt(Struct, frozen=True, omit_defaults=True):
    """One that another has followed."""

    phase: Phase  # how it ended
    started_at: float | None  # None if its script never started
    ended_at: float
    failures: list[Failure] = []


class Facts(Struct, frozen=True, omit_defaults=True):
    """What becomes known while a job runs."""

    supervisor_pid: int | None = None
    private: bool | None = None  # whether its hosts had a real /opt/ml
    environment: str | None = None
    started_at: float | None = None  # when the script first started
    attempt_started_at: float | None = None
    past_attempts: list[PastAttempt] = []
    failures: list[Failure] = []  # the cause, then its aftermath
    model: str | None = None
    model_files: int = 0
    output: str | None = None
    model_uri: str | None = None  # of the archives' copies in S3
    output_uri: str | None = None
    nodes: dict[str, str] = {}  # where the latest attempt's hosts have their trees, as ADDRESS:FOLDER, if not here

    @property
    def attempt(self) -> int:
        """The number of the latest one."""
        return len(self.past_attempts) + 1


class JobRecord(Struct, frozen=True):
    id: int
    name: str
    spec: JobSpec
    resolution: Resolution
    phase: Phase
    created_at: float
    ended_at: float | None
    facts: Facts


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
