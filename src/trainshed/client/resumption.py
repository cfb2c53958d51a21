"""Giving a job that has ended another attempt."""

from pathlib import Path

from trainshed.client.checkpoint_checks import check_checkpoints
from trainshed.client.data_checks import check_channels
from trainshed.client.job_checks import check_has_its_s3
from trainshed.client.log_view import ON_STDERR
from trainshed.client.source_changes import changed_files
from trainshed.core.errors import InputError
from trainshed.core.reporter import SILENT, Reporter
from trainshed.core.text import one_line, some_of
from trainshed.engines.registry import engine_of
from trainshed.store import progress
from trainshed.store.database import open_store
from trainshed.store.records import JobRecord
from trainshed.supervisor.runs import start
from trainshed.system.paths import JobPaths


def resume(record: JobRecord, home: Path, reporter: Reporter = ON_STDERR) -> None:
    """Check that the job can run again, take its verdict back, and start a new supervisor."""
    record.require_script("resume")
    paths = JobPaths.of(home, record.name, record.kind)
    running = InputError(f"{record.name} is still running. `trainshed interrupt` restarts a running job.")
    if not record.phase.status.ended:
        raise running
    record.require("kind", "name", "spec", "resolution", "facts")
    _check_code(record, paths)
    check_has_its_s3(record, home, "resume")
    check_channels(record.spec, SILENT)
    check_checkpoints(record.spec, home, record.name)
    engine_of(record.spec).check(record.spec, SILENT)
    with start.resuming(record, home, running):
        _check_code(record, paths)  # a removal may have been cut off meanwhile
        start.write_reserve(paths)
        progress.remove(paths.folder)  # of a supervisor that was killed
        with open_store(home) as store:
            store.runs.reopen(store.job(record.reference))
    _warn_of_changes(record, paths, reporter)


def _warn_of_changes(record: JobRecord, paths: JobPaths, reporter: Reporter) -> None:
    changed = changed_files(record, paths)
    if changed:
        reporter.warn(
            f"The source has changed since the job's snapshot: {one_line(some_of(changed))}."
            f" The job goes on with its snapshot. To run the new code: trainshed rerun {record.name} --latest-code"
        )


def _check_code(record: JobRecord, paths: JobPaths) -> None:
    if not paths.code.is_dir():
        raise InputError(f"{record.name} cannot be resumed: its code, {paths.code}, is gone.")
