"""The handle on a job. It holds only a name, so every answer is current.

What `trainshed run` does not need is imported where it is used.
"""

import math
import os
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from trainshed.client.log_view import ON_STDERR, LogView
from trainshed.client.waiting import wait_for_end
from trainshed.contracts import training
from trainshed.core.errors import InputError, JobFailedError, JobNotFoundError
from trainshed.core.events import LogEntry, Output
from trainshed.core.failure import Failure
from trainshed.core.sagemaker import Kind
from trainshed.core.spec import JobSpec
from trainshed.core.status import Status, StopRequest
from trainshed.store import log
from trainshed.store.database import Store, open_store
from trainshed.store.records import JobRecord, MetricPoint
from trainshed.supervisor.runs.liveness import settled
from trainshed.system.locks import is_locked
from trainshed.system.paths import JobPaths

if TYPE_CHECKING:
    from trainshed.client.reports import Report

_SLEEPERS_POLL_S = 1


class Job:
    """A job. Get one from `trainshed.run`, `submit`, `get_job` or `list_jobs`."""

    def __init__(self, name: str, home: Path, kind: Kind = Kind.TRAINING) -> None:
        self.name = name
        self.kind = kind
        self._home = home
        self.paths = JobPaths.of(home, name, kind)
        self._asleep_until = 0.0  # the store need not be asked again before then

    def __repr__(self) -> str:
        return f"<Job {self.name}>"

    def _repr_html_(self) -> str:
        from trainshed.client.summary import as_html

        return as_html(self.record, self.final_metrics)

    @property
    def record(self) -> JobRecord:
        """All that the store holds, as of one moment."""
        with self._opened() as (record, _):
            return record

    @property
    def spec(self) -> JobSpec:
        """What the job was asked to do."""
        return self._record_with("spec").spec

    @property
    def status(self) -> Status:
        return self.record.phase.status

    @property
    def failure(self) -> Failure | None:
        """The first failure, which is the cause of any others."""
        return next(iter(self.record.facts.failures), None)

    @property
    def model_path(self) -> Path | None:
        """model.tar.gz, once it is whole."""
        archive = self._record_with("facts").facts.archives.get(training.MODEL.archive)
        return Path(archive.path) if archive else None

    @property
    def output_path(self) -> Path | None:
        """output.tar.gz, if the latest attempt's script wrote to SM_OUTPUT_DATA_DIR."""
        archive = self._record_with("facts").facts.latest_archive(training.OUTPUT_DATA.archive)
        return Path(archive.path) if archive else None

    @property
    def damage(self) -> str | None:
        """A sentence that says what the store cannot read of this job, if there is anything."""
        with self._opened() as (record, store):
            return store.jobs.damage(record)

    @property
    def final_metrics(self) -> dict[str, float]:
        """The latest value of each metric that has one."""
        with self._opened() as (record, store):
            return {point.name: point.value for point in store.metrics.latest(record)}

    def metrics(self) -> dict[str, list[MetricPoint]]:
        """Every value of each metric, in the order printed."""
        with self._opened() as (record, store):
            return {name: store.metrics.series(record.id, name) for name in record.spec.metrics}

    def describe(self) -> dict[str, Any]:
        """The job in the shape of its kind's Describe operation, as `trainshed show --json` prints it."""
        from trainshed.client import description, processing_description, transform_description

        of_other_kinds = {Kind.PROCESSING: processing_description, Kind.TRANSFORM: transform_description}
        describe: Callable[..., dict[str, Any]] = of_other_kinds.get(self.kind, description).describe
        with self._opened() as (record, store):
            return describe(record, store, self.paths)

    def report(self) -> "Report":
        """Why the job is slow, if it is, as far as it has run."""
        from trainshed.client.reports import Report

        with self._opened() as (record, store):
            return Report(record, store.runs.transitions(record.id), self.paths)

    def log_entries(
        self, *, follow: bool = False, host: str | None = None, rank: int | None = None, attempt: int | None = None
    ) -> Iterator[LogEntry]:
        """The log, piece by piece and in bounded memory. With `follow`, until the job has ended."""
        current = 1  # the attempt that the entries belong to
        for entry in log.read(self.paths.log, self._is_live if follow else lambda: False):
            if isinstance(entry, Output):
                is_from_source = host in (None, entry.host) and rank in (None, entry.rank)
            else:
                is_from_source = host is None and rank is None
                current = entry.attempt or current
            if is_from_source and attempt in (None, current):
                yield entry
        shows_notices = host is None and rank is None and attempt in (None, current)
        if shows_notices and (follow or not self._is_live()) and log.is_torn(self.paths.log):
            yield log.damage_notice(self.paths.log, self.paths.log.stat().st_mtime)

    def logs(
        self, *, host: str | None = None, rank: int | None = None, attempt: int | None = None, tags: bool = True
    ) -> str:
        """The log so far, as one text."""
        entries = self.log_entries(host=host, rank=rank, attempt=attempt)
        return "".join(text for text, _ in LogView(tags=tags).pieces(entries))

    def follow(self) -> Self:
        """Print the log from its start until the job has ended."""
        LogView().print(self.log_entries(follow=True), sys.stdout, sys.stderr)
        return self

    def wait(self, timeout: float | None = None) -> Status:
        """Wait for the end. After `timeout` seconds, raise TimeoutError and leave the job running."""
        wait_for_end(self.name, self._is_live, lambda: self.record.phase, timeout)
        return self.status

    def check(self) -> Self:
        """Wait for the end, and raise `JobFailedError` with the cause unless the job completed."""
        if self.wait() is not Status.COMPLETED:
            failure = self.failure
            cause = f": {failure.reason}" if failure else "."
            raise JobFailedError(f"{self.name} ended as {self.record.phase}{cause}")
        return self

    def stop(self, *, now: bool = False) -> None:
        """Ask the job to stop, and return at once. Safe to repeat; a finished job keeps its status.

        The script gets SIGTERM and then `stop_grace` seconds, or with `now` none. What it saved is kept.
        """
        with self._opened() as (record, store):
            store.runs.request_stop(record.id, StopRequest.NOW if now else StopRequest.GRACEFUL)
            settled(record, store, self._home)  # which ends a job that sleeps in the queue

    def interrupt(self, *, grace: float | None = None) -> None:
        """Rehearse a spot interruption, and return at once: SIGTERM, `grace` seconds, and another attempt.

        The default grace is the job's `stop_grace`.
        """
        if grace is not None and not 0 <= grace < math.inf:
            raise InputError(f"grace must be 0 seconds or more, not {grace}.")
        with self._opened() as (record, store):
            record.require_script("interrupt")
            if record.phase.status is not Status.IN_PROGRESS:
                raise InputError(f"{self.name} is {record.phase}, so it cannot be interrupted. See `trainshed resume`.")
            store.runs.set_interruption(record.id, record.spec.stop_grace if grace is None else grace)

    def resume(self) -> Self:
        """Start another attempt of a job that has ended, from its checkpoints, and return at once."""
        from trainshed.client.resumption import resume

        resume(self.record, self._home)
        return self

    def rerun(self, *, latest_code: bool = False, **settings: Any) -> "Job":
        """Submit a new job with this one's snapshot and settings, under these keys of a job file, and return at once.

        With `latest_code`, it takes the source folder as it is now.
        """
        from trainshed.client import submission
        from trainshed.client.rerun import plan_rerun

        spec, origin = plan_rerun(self.record, self._home, settings, ON_STDERR, latest_code=latest_code)
        return Job(submission.submit(spec, ON_STDERR, origin), self._home)

    def get(self, folder: str | os.PathLike[str] | None = None) -> Path:
        """Unpack the results into `model`, `output` and `tensorboard` in a folder, and return that folder.

        By default it has the job's name. Nothing is overwritten.
        """
        from trainshed.client.results import get_results

        target = Path(self.name if folder is None else folder).expanduser()
        get_results(self.record, self.paths, target, ON_STDERR)
        return target

    def shell(self, *command: str) -> int:
        """Open a shell in a copy of the job's tree, or run this command there, and return its exit code."""
        from trainshed.client.shell import open_shell

        return open_shell(self.record, self._home, command, LogView(), ON_STDERR)

    def add_metrics(self, patterns: Mapping[str, str]) -> None:
        """Collect metrics, given by name and pattern, from the log of a job that has ended."""
        from trainshed.client.late_metrics import add_metrics

        add_metrics(self.record, self._home, patterns, ON_STDERR)

    def remove(self, *, force: bool = False) -> None:
        """Delete the job and its folder; archives and checkpoints kept elsewhere stay. `force` stops it first.

        Raises `InputError` if the job is resumed meanwhile, with `force` too.
        """
        from trainshed.supervisor.runs.removal import remove

        remove(self.record, self._home, force=force)

    def _record_with(self, column: str) -> JobRecord:
        """The record, unless this column of it is damaged."""
        record = self.record
        record.require(column)
        return record

    def _is_live(self) -> bool:
        """Whether the job has a supervisor, or sleeps in the queue."""
        if is_locked(self.paths.lock):
            return True
        if time.monotonic() < self._asleep_until and self.paths.shell_copy.exists():
            return True
        self._asleep_until = time.monotonic() + _SLEEPERS_POLL_S
        with suppress(JobNotFoundError):
            return not self.status.ended
        return False

    @contextmanager
    def _opened(self) -> Iterator[tuple[JobRecord, Store]]:
        """The job's record as it is now, and the store, which is open for the block."""
        with open_store(self._home) as store:
            yield settled(store.jobs_of(self.kind).get(self.name), store, self._home), store
