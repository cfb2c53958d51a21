"""No job stays InProgress after its supervisor has died: whoever reads it next says so."""

import shutil
import sqlite3
import time
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from trainshed.core.failure import DISK_FULL_HINT, Failure, FailureKind
from trainshed.core.status import Phase
from trainshed.core.text import some_of
from trainshed.store.database import Store
from trainshed.store.records import JobRecord
from trainshed.system.locks import is_locked
from trainshed.system.paths import JobPaths

_NEARLY_FULL_BYTES = 1 << 20


def settled(record: JobRecord, store: Store, home: Path) -> JobRecord:
    """The record as it is now, which is Failed if nobody is left to end the job."""
    paths = JobPaths.of(home, record.name)
    if record.phase.status.ended or is_locked(paths.lock):
        return record
    failure = _loss(paths, home, list(record.facts.nodes.values()))
    try:
        paths.reserve.unlink(missing_ok=True)
        store.end(record.id, Phase.FAILED, failure.headline, failures=[failure])  # unless it has just ended
    except (OSError, sqlite3.OperationalError):  # the answer is true, even where it cannot be stored
        return replace(record, phase=Phase.FAILED, facts=replace(record.facts, failures=[failure]))
    return store.find(record.name) or record


def _loss(paths: JobPaths, home: Path, elsewhere: list[str]) -> Failure:
    last_lines = ""
    with suppress(OSError):
        last_lines = "\n".join(paths.crash_log.read_text(errors="replace").splitlines()[-10:])
    message = "The job's supervisor ended without a verdict"
    message += "" if last_lines else ": it was killed, or the machine restarted"
    places = elsewhere or [str(paths.hosts)] * paths.hosts.exists()
    hint = f"Whatever the script had saved is in {some_of(places, 3)}." if places else None
    if shutil.disk_usage(home).free < _NEARLY_FULL_BYTES:
        hint = DISK_FULL_HINT
    return Failure(FailureKind.LOST, message, time.time(), last_lines=last_lines, hint=hint)
