"""Reading the store's rows, any value of which may have been damaged."""

import re
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import msgspec

from trainshed.core import wire
from trainshed.core.plan import EntryKind, EnvironmentRequest, Resolution
from trainshed.core.spec import JobSpec
from trainshed.core.status import Phase
from trainshed.store.records import Facts, JobRecord, Transition

T = TypeVar("T")

JOB_COLUMNS = "id, name, spec, resolution, phase, created_at, ended_at, facts"
STAND_IN_NAME = re.compile(r"damaged-(\d{1,18})")  # of a job whose own cannot be read, with its id

_LATEST_TIME = 2.5e11  # dates end with the year 9999
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,254}")
_NO_SPEC = JobSpec("", source_dir="")
_NO_RESOLUTION = Resolution(EntryKind.SCRIPT, EnvironmentRequest("", inherit=False), 0)

# A condition in SQL that a row of `metrics` is readable.
SOUND_METRIC = (
    f"typeof(value) IN ('real', 'null') AND at BETWEEN 0 AND {_LATEST_TIME}"
    " AND typeof(host) = 'text' AND typeof(rank) = 'integer' AND typeof(attempt) = 'integer'"
)


def read_job(row: Sequence[Any], recover_phase: Callable[[int], Phase]) -> JobRecord:
    """A row of `jobs`. Each column that cannot be read gets a stand-in, and is named in `damaged`."""
    job, name, spec, resolution, phase, created_at, ended_at, facts = row
    damaged = []

    def checked(column: str, value: T | None, stand_in: T) -> T:
        if value is None:
            damaged.append(column)
            return stand_in
        return value

    known = read_facts(facts)
    if known and known.unreadable is not None:
        damaged.append("facts")
    if read_phase(phase) is None:
        damaged.append("phase")
    if ended_at is not None and not _is_time(ended_at):
        damaged.append("ended_at")
    return JobRecord(
        id=job,
        # A name is also a path, and `rm` deletes what lies there.
        name=checked("name", name if isinstance(name, str) and _NAME.fullmatch(name) else None, f"damaged-{job}"),
        spec=checked("spec", _decoded(spec, JobSpec), _NO_SPEC),
        resolution=checked("resolution", _decoded(resolution, Resolution), _NO_RESOLUTION),
        phase=read_phase(phase) or recover_phase(job),
        created_at=checked("created_at", created_at if _is_time(created_at) else None, 0.0),
        ended_at=ended_at if _is_time(ended_at) else None,
        facts=checked("facts", known, Facts()),
        damaged=damaged,
    )


def read_facts(text: object) -> Facts | None:
    facts = _decoded(text, Facts)
    if facts is None:
        return None
    times = [facts.started_at, facts.attempt_started_at]
    for past in facts.past_attempts:
        times += [past.started_at, past.ended_at]
    return facts if all(at is None or _is_time(at) for at in times) else None


def read_phase(text: object) -> Phase | None:
    try:
        return Phase(str(text))
    except ValueError:
        return None


def read_transition(at: Any, phase_text: object, message: object) -> Transition | None:
    phase = read_phase(phase_text)
    return Transition(at, phase, message) if phase and _is_time(at) and isinstance(message, str) else None


def _decoded(text: object, kind: type[T]) -> T | None:
    if not (isinstance(text, str) and text.isascii()):  # all other characters are stored as escapes
        return None
    try:
        return wire.decode(text, kind)
    except (ValueError, RecursionError, msgspec.ValidationError):
        return None


def _is_time(value: object) -> bool:
    return isinstance(value, int | float) and 0 <= value <= _LATEST_TIME
