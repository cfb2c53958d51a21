"""Writing a running job's log, metrics, samples and progress."""

import sqlite3
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from msgspec.structs import replace

from trainshed.core.errors import TrainshedError
from trainshed.core.events import LogEntry, Notice, Output
from trainshed.core.failure import Failure, from_error
from trainshed.core.samples import Sample
from trainshed.core.status import Phase
from trainshed.profiler import series
from trainshed.store import log
from trainshed.store.database import Store
from trainshed.store.records import JobRecord, MetricPoint
from trainshed.supervisor.metrics import MetricScanner
from trainshed.system.paths import JobPaths


class Recorder:
    """A write that fails raises nothing: it becomes `failure`, and the job is then stopped in good order."""

    def __init__(self, store: Store, job: JobRecord, paths: JobPaths) -> None:
        self.failure: Failure | None = None
        self.attempt = job.facts.attempt
        self.versions = job.facts.versions  # that the latest attempt ran with
        self._store = store
        self._job = job.id
        self._paths = paths
        self._scanner = MetricScanner(job.spec.metrics, self.warn)
        self._said: set[tuple[int, str]] = set()  # by attempt, since each repeats its warnings

    def record(self, entry: LogEntry) -> None:
        if isinstance(entry, Notice) and entry.progress is None:
            if (self.attempt, entry.text) in self._said:  # every host says the same things
                return
            self._said.add((self.attempt, entry.text))
        with self._guarded("write the job's log"):
            log.append(self._paths.log, [entry])
        if isinstance(entry, Output):
            self._add_metrics(self._scanner.feed(entry))

    def keep(self, sample: Sample, hosts: int) -> None:
        with suppress(OSError):  # a profile is not worth a job
            series.append(self._paths.profile, replace(sample, attempt=self.attempt), hosts)

    def say(self, text: str) -> None:
        self.record(Notice(time.time(), text))

    def warn(self, text: str) -> None:
        self.record(Notice(time.time(), text, warning=True))

    def advance(self, phase: Phase, message: str, **facts: Any) -> None:
        with self._guarded("store the job's status"), self._store.transaction():
            self._store.advance(self._job, phase, message)
            self.learn(**facts)

    def learn(self, **facts: Any) -> None:
        if facts:
            with self._guarded("store the job's status"):
                self._store.learn(self._job, **facts)

    def finish_metrics(self) -> None:
        self._add_metrics(self._scanner.finish(time.time()))

    def _add_metrics(self, points: list[MetricPoint]) -> None:
        if points:
            with self._guarded("store the job's metrics"):
                self._store.add_metrics(self._job, (point._replace(attempt=self.attempt) for point in points))

    @contextmanager
    def _guarded(self, doing: str) -> Iterator[None]:
        try:
            yield
        except (OSError, sqlite3.OperationalError) as error:
            cause = error if isinstance(error, OSError) else TrainshedError(str(error))
            self.failure = self.failure or from_error(cause, time.time(), doing=doing)
