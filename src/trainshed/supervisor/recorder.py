"""Writing a running job's log, metrics, samples and progress."""

import sqlite3
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from msgspec.structs import replace

from trainshed.core.errors import TrainshedError
from trainshed.core.events import LogEntry, Notice, Output
from trainshed.core.failure import Failure, from_error
from trainshed.core.reporter import Reporter
from trainshed.core.samples import Sample
from trainshed.core.status import Phase
from trainshed.profiler import series
from trainshed.store import log
from trainshed.store.database import Store
from trainshed.store.progress import ProgressWriter
from trainshed.store.records import JobRecord, MetricPoint
from trainshed.supervisor.metrics import MetricScanner
from trainshed.system.paths import JobPaths


class Recorder(Reporter):
    """The supervisor's way to the job's files and rows.

    A write that fails raises nothing: it becomes `failure`, and the job is then stopped in good order.
    """

    def __init__(self, store: Store, job: JobRecord, paths: JobPaths) -> None:
        super().__init__(self.record)
        self.failure: Failure | None = None
        self.facts = job.facts  # changed in place, and stored by `advance` and `store_facts`
        self.versions = job.facts.versions  # that the latest attempt ran with
        self._store = store
        self._job = job.id
        self._paths = paths
        self._scanner = MetricScanner(job.spec.metrics, self)
        self._progress = ProgressWriter(paths.folder)
        self._said: set[tuple[int, str]] = set()  # by attempt, since each repeats its warnings

    @property
    def attempt(self) -> int:
        """The number of the present attempt."""
        return self.facts.attempt

    def record(self, entry: LogEntry) -> None:
        """Add an entry to the log, and store the metrics in it. Progress is kept apart, and only while it lasts."""
        if isinstance(entry, Notice):
            if entry.progress is not None:
                self._progress.update(entry)
                return
            if (self.attempt, entry.text) in self._said:  # every host says the same things
                return
            self._said.add((self.attempt, entry.text))
        with self._guarded("write the job's log"):
            log.append(self._paths.log, [entry])
        if isinstance(entry, Output):
            self._add_metrics(self._scanner.feed(entry))

    def add_sample(self, sample: Sample, hosts: int) -> None:
        with suppress(OSError):  # a profile is not worth a job
            series.append(self._paths.profile, replace(sample, attempt=self.attempt), hosts)

    def advance(self, phase: Phase, message: str) -> None:
        """Move the job to another phase, and store its facts with that."""
        self._progress.clear()
        with self._guarded("store the job's status"), self._store.transaction():
            self._store.runs.advance(self._job, phase, message)
            self._store.runs.set_facts(self._job, self.facts)

    def store_facts(self) -> None:
        with self._guarded("store the job's status"):
            self._store.runs.set_facts(self._job, self.facts)

    def finish_metrics(self) -> None:
        """Store the metrics in lines that the attempt left unfinished."""
        self._add_metrics(self._scanner.finish(time.time()))

    def _add_metrics(self, points: list[MetricPoint]) -> None:
        if points:
            with self._guarded("store the job's metrics"):
                self._store.metrics.add(self._job, (point._replace(attempt=self.attempt) for point in points))

    @contextmanager
    def _guarded(self, doing: str) -> Iterator[None]:
        """Turn a failed write into `failure`. `doing` ends the sentence "Cannot ..."."""
        try:
            yield
        except (OSError, sqlite3.OperationalError) as error:
            cause = error if isinstance(error, OSError) else TrainshedError(str(error))
            self.failure = self.failure or from_error(cause, time.time(), doing=doing)
