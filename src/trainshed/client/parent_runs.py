"""What the handles on tunings and on pipelines' executions share. Both are managed runs that submit other runs."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import ClassVar, Self

from trainshed.client.job import Job
from trainshed.client.log_view import LogView
from trainshed.client.waiting import wait_for_end
from trainshed.core.errors import JobFailedError, JobNotFoundError
from trainshed.core.events import LogEntry
from trainshed.core.sagemaker import JOB_KINDS, Kind
from trainshed.core.status import Status
from trainshed.store.database import Store, open_store
from trainshed.store.records import RunRecord
from trainshed.supervisor.runs import removal
from trainshed.supervisor.runs.liveness import settled
from trainshed.system.paths import RunPaths


class ParentRun(ABC):
    """The handle on a run that submits jobs. Each answer is read anew, and so is current."""

    kind: ClassVar[Kind]
    _noun: ClassVar[str]  # what messages call such a run

    def __init__(self, record: RunRecord, home: Path) -> None:
        self.id = record.id
        self.name = record.name
        self.created_at = record.created_at
        self.paths = RunPaths.of(home, record.name, self.kind)
        self._home = home

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name}>"

    @property
    def record(self) -> RunRecord:
        with self._opened() as (record, _):
            return record

    @property
    def status(self) -> Status:
        return self.record.phase.status

    @property
    @abstractmethod
    def failure(self) -> str | None:
        """Why the run has failed, if it has."""

    def running_jobs(self) -> list[Job]:
        """The jobs of any kind that it has started, and that have not ended."""
        with self._opened() as (record, store):
            running = removal.running_children(record, store, self._home)
        return [Job(run.name, self._home, run.kind) for run in running if run.kind in JOB_KINDS]

    @abstractmethod
    def log_entries(
        self, *, follow: bool = False, host: str | None = None, rank: int | None = None
    ) -> Iterator[LogEntry]:
        """Its jobs' logs, piece by piece. With `follow`, until the run has ended."""

    def logs(self, *, host: str | None = None, rank: int | None = None, tags: bool = True) -> str:
        """Its jobs' logs so far, as one text."""
        return "".join(text for text, _ in LogView(tags=tags).pieces(self.log_entries(host=host, rank=rank)))

    def wait(self, timeout: float | None = None) -> Status:
        """Wait for the end. After `timeout` seconds, raise TimeoutError and leave the run going."""
        wait_for_end(self.name, self._is_live, self._status_word, timeout)
        return self.status

    def check(self) -> Self:
        """Wait for the end, and raise `JobFailedError` with the cause unless the run completed."""
        status = self.wait()
        if status is not Status.COMPLETED:
            failure = self.failure
            raise JobFailedError(f"{self.name} ended as {status}" + (f": {failure}" if failure else "."))
        return self

    def remove(self, *, force: bool = False) -> None:
        """Delete the run and the jobs that it started, as `Job.remove` does. `force` ends what still runs."""
        removal.remove(self.record, self._home, force=force, with_children=True)

    @abstractmethod
    def _is_live(self) -> bool:
        """Whether `wait` must go on."""

    def _status_word(self) -> str:
        """What SageMaker calls the present status, for this kind of run."""
        return self.status.value

    @contextmanager
    def _opened(self) -> Iterator[tuple[RunRecord, Store]]:
        """The run's record as it is now, and the store, which is open for the block."""
        with open_store(self._home) as store:
            record = store.runs.with_id(self.id)
            if record is None:
                raise JobNotFoundError(f"The {self._noun} {self.name} has been removed.")
            yield settled(record, store, self._home), store
