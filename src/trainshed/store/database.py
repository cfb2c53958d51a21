"""Every query of the job store. State changes are conditional, so that racing writers cannot undo each other."""

import json
import math
import sqlite3
import time
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from trainshed.core import wire
from trainshed.core.errors import JobNotFoundError, TrainshedError, did_you_mean, explain
from trainshed.core.failure import Failure
from trainshed.core.plan import Resolution
from trainshed.core.spec import JobSpec
from trainshed.core.status import Phase, Status, StopRequest
from trainshed.store import rows
from trainshed.store.records import JobRecord, MetricPoint, PastAttempt, Transition, damage_text
from trainshed.store.schema import migrate

_SELECT_JOBS = f"SELECT {rows.JOB_COLUMNS} FROM jobs"
_POINTS = f"FROM metrics WHERE job = ? AND name = ? AND {rows.SOUND_METRIC}"
_HAS_DAMAGED_PHASE = f"phase NOT IN ({', '.join(repr(phase.value) for phase in Phase)})"


@contextmanager
def open_store(home: Path) -> Iterator["Store"]:
    """A connection for one thread. It must be closed before a fork whose child opens the store too."""
    path = home / "jobs.db"
    try:
        home.mkdir(mode=0o700, parents=True, exist_ok=True)  # jobs' variables may hold secrets
    except OSError as error:
        raise TrainshedError(f"Cannot make Trainshed's home: {explain(error)}. Set TRAINSHED_HOME.") from None
    try:
        with closing(sqlite3.connect(path, timeout=60, isolation_level=None)) as connection:
            connection.text_factory = lambda data: data.decode(errors="replace")  # or one bad byte fails the query
            migrate(connection, path)
            connection.execute("PRAGMA foreign_keys = ON")
            if connection.execute("PRAGMA journal_mode").fetchone() == ("wal",):
                connection.execute("PRAGMA synchronous = NORMAL")  # with a rollback journal, this could do damage
            yield Store(connection)
    except sqlite3.Error as error:
        raise TrainshedError(f"Cannot use the job store {path}: {error}.") from error


class Store:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._db = connection

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """All or nothing, with other writers kept out. One inside another joins it."""
        if self._db.in_transaction:
            yield
            return
        with self._db:
            self._db.execute("BEGIN IMMEDIATE")
            yield

    def add(self, name: str, spec: JobSpec, resolution: Resolution) -> int:
        with self.transaction():
            job = self._db.execute(
                "INSERT INTO jobs (name, spec, resolution, phase, created_at) VALUES (?, ?, ?, ?, ?)",
                (name, _json(spec), _json(resolution), Phase.STARTING, time.time()),
            ).lastrowid
            assert job is not None
            self._enter(job, Phase.STARTING, "The job is recorded")
        return job

    def remove(self, job: int) -> None:
        self._db.execute("DELETE FROM jobs WHERE id = ?", (job,))

    def find(self, name: str) -> JobRecord | None:
        if not name.isascii():
            return None
        row = self._db.execute(f"{_SELECT_JOBS} WHERE name = ?", (name,)).fetchone()
        if row:
            return self._record(row)
        stand_in = rows.STAND_IN_NAME.fullmatch(name)
        same_id = self._records("WHERE id = ?", [int(stand_in[1])]) if stand_in else []
        return next((record for record in same_id if record.name == name), None)

    def get(self, name: str) -> JobRecord:
        if record := self.find(name):
            return record
        recent = [str(row[0]) for row in self._db.execute("SELECT name FROM jobs ORDER BY id DESC LIMIT 1000")]
        advice = did_you_mean(name, recent) or " `trainshed list` shows the jobs."
        raise JobNotFoundError(f'No job is named "{name}".{advice}')

    def newest_first(self, before: int | None = None) -> Iterator[JobRecord]:
        """All jobs, or those below an id, a page at a time, so that the caller may write between two of them."""
        query = f"{_SELECT_JOBS} WHERE id < ? ORDER BY id DESC LIMIT 200"
        while page := self._db.execute(query, (before or math.inf,)).fetchall():
            yield from map(self._record, page)
            before = page[-1][0]

    def search(self, text: str, phases: Collection[Phase], before: int | None, limit: int) -> list[JobRecord]:
        """The newest jobs in these phases whose names hold the text, below an id."""
        recovered = [record.id for record in self._records(f"WHERE {_HAS_DAMAGED_PHASE}") if record.phase in phases]
        is_in_phase = f"phase IN ({', '.join('?' * len(phases))}) OR id IN ({', '.join(map(str, recovered))})"
        values = before or math.inf, text.lower().encode(errors="replace").decode(), *phases, limit
        clauses = f"WHERE id < ? AND instr(lower(name), ?) AND ({is_in_phase}) ORDER BY id DESC LIMIT ?"
        return self._records(clauses, values)

    def counts(self) -> dict[Phase, int]:
        counts = Counter(record.phase for record in self._records(f"WHERE {_HAS_DAMAGED_PHASE}"))
        query = f"SELECT phase, count(*) FROM jobs WHERE NOT {_HAS_DAMAGED_PHASE} GROUP BY phase"
        for phase, count in self._db.execute(query):
            counts[Phase(phase)] += count
        return counts

    def damage(self, job: JobRecord) -> str | None:
        """As `JobRecord.damage`, with the job's rows in the other tables, which their readers leave out."""
        parts = list(job.damaged)
        (stored,) = self._db.execute("SELECT count(*) FROM transitions WHERE job = ?", (job.id,)).fetchone()
        if not stored or stored != len(self.transitions(job.id)):
            parts.append("whole history")
        query = f"SELECT 1 FROM metrics WHERE job = ? AND NOT ({rows.SOUND_METRIC}) LIMIT 1"
        # This reads every value, which is too much for the clients that poll a running job.
        if job.phase.status.ended and self._db.execute(query, (job.id,)).fetchone():
            parts.append("whole series of metrics")
        return damage_text(job.name, parts)

    def advance(self, job: int, phase: Phase, message: str) -> None:
        """Move a job that is in progress to another phase or reason to wait. Ignored if a stop came first."""
        with self.transaction():
            current = self._phase(job)
            if current and current.status is Status.IN_PROGRESS and (current is not phase or phase is Phase.PENDING):
                self._enter(job, phase, message)

    def request_stop(self, job: int, request: StopRequest) -> None:
        """Safe to repeat. A job that has ended keeps its status."""
        with self.transaction():
            self.advance(job, Phase.STOPPING, "Asked to stop")
            firmest = max(request, self.stop_request(job))
            self._db.execute("UPDATE jobs SET stop_request = ? WHERE id = ?", (firmest, job))

    def stop_request(self, job: int) -> StopRequest:
        row = self._db.execute("SELECT stop_request FROM jobs WHERE id = ?", (job,)).fetchone()
        if row is None:
            return StopRequest.NOW
        return StopRequest(row[0]) if row[0] in tuple(StopRequest) else StopRequest.NONE

    def request_interruption(self, job: int, grace_s: float) -> None:
        self._db.execute("UPDATE jobs SET interrupt_grace = ? WHERE id = ?", (grace_s, job))

    def interruption(self, job: int) -> float | None:
        """The grace of the interruption that is asked for, if one is."""
        row = self._db.execute("SELECT interrupt_grace FROM jobs WHERE id = ?", (job,)).fetchone()
        return row[0] if row and isinstance(row[0], float) else None

    def close_attempt(self, name: str, phase: Phase, failures: list[Failure], ended_at: float) -> None:
        """Put the latest attempt among the past ones."""
        with self.transaction():
            record = self.get(name)
            past = [
                *record.facts.past_attempts,
                PastAttempt(phase, record.facts.attempt_started_at, ended_at, failures),
            ]
            self.learn(record.id, past_attempts=past, attempt_started_at=None, failures=[])
            self.learn(record.id, archives=record.facts.present_archives(), output=None, output_uri=None)
            self._db.execute("UPDATE jobs SET interrupt_grace = NULL WHERE id = ?", (record.id,))

    def reopen(self, record: JobRecord) -> None:
        """Take a verdict back. The caller holds the job's lock."""
        with self.transaction():
            self.close_attempt(record.name, record.phase, record.facts.failures, record.ended_at or time.time())
            self._db.execute("UPDATE jobs SET stop_request = 0, ended_at = NULL WHERE id = ?", (record.id,))
            self.learn(record.id, resumes=record.facts.resumes + 1)
            self._enter(record.id, Phase.STARTING, "The job is resumed")

    def end(self, job: int, phase: Phase, message: str, **facts: Any) -> None:
        """Give the verdict. Only the first one counts."""
        with self.transaction():
            current = self._phase(job)
            if current and not current.status.ended:
                self._enter(job, phase, message)
                self._db.execute("UPDATE jobs SET ended_at = ? WHERE id = ?", (time.time(), job))
                self.learn(job, **facts)

    def learn(self, job: int, **facts: Any) -> None:
        """Set fields of the job's `Facts`."""
        with self.transaction():
            for (known,) in self._db.execute("SELECT facts FROM jobs WHERE id = ?", (job,)).fetchall():
                earlier = json.loads(known) if rows.read_facts(known) else {"unreadable": str(known)}
                merged = _json(earlier | facts)
                self._db.execute("UPDATE jobs SET facts = ? WHERE id = ?", (merged, job))

    def transitions(self, job: int) -> list[Transition]:
        found = self._db.execute("SELECT at, phase, message FROM transitions WHERE job = ? ORDER BY rowid", (job,))
        return list(filter(None, (rows.read_transition(*row) for row in found)))

    def latest_message(self, job: int) -> str:
        """What the job said that it was doing when it entered its phase."""
        transitions = self.transitions(job)
        return transitions[-1].message if transitions else ""

    def add_metrics(self, job: int, points: Iterable[MetricPoint]) -> None:
        with self.transaction():
            self._db.executemany("INSERT INTO metrics VALUES (?, ?, ?, ?, ?, ?, ?)", ((job, *p) for p in points))

    def metric_series(self, job: int, name: str) -> list[MetricPoint]:
        return self._points(job, name, "ASC")

    def metric_outline(self, job: int, name: str, most: int) -> list[tuple[int, MetricPoint]]:
        """Numbered points. Of more than `most`, each stretch gives its lowest and highest, so that no spike is lost."""
        where = _POINTS
        (count,) = self._db.execute(f"SELECT count(*) {where}", (job, name)).fetchone()
        if count <= most:
            return list(enumerate(self.metric_series(job, name), 1))
        outline, after, length = [], 0, -(-2 * count // most)
        stretch = f"SELECT rowid AS id, value {where} AND rowid > ? ORDER BY rowid LIMIT ?"
        for first in range(1, count + 1, length):
            query = f"SELECT min(value), max(value), max(id) FROM ({stretch})"
            *extremes, after = self._db.execute(query, (job, name, after, length)).fetchone()
            row = self._db.execute("SELECT at, host, attempt FROM metrics WHERE rowid = ?", (after,)).fetchone()
            if row is None:  # the job is being removed
                break
            at, host, attempt = row
            values = (math.nan if value is None else value for value in extremes)
            outline += [(first, MetricPoint(name, value, at, host, 0, attempt)) for value in values]
        return outline

    def last_metrics(self, job: JobRecord) -> list[MetricPoint]:
        return [point for name in job.spec.metrics for point in self._points(job.id, name, "DESC LIMIT 1")]

    def _points(self, job: int, name: str, order: str) -> list[MetricPoint]:
        query = f"SELECT value, at, host, rank, attempt {_POINTS} ORDER BY rowid {order}"
        found = self._db.execute(query, (job, name))
        return [MetricPoint(name, math.nan if value is None else value, *rest) for value, *rest in found]

    def _records(self, clauses: str, values: Sequence[object] = ()) -> list[JobRecord]:
        return list(map(self._record, self._db.execute(f"{_SELECT_JOBS} {clauses}", values).fetchall()))

    def _record(self, row: Sequence[object]) -> JobRecord:
        return rows.read_job(row, self._recover_phase)

    def _phase(self, job: int) -> Phase | None:
        row = self._db.execute("SELECT phase FROM jobs WHERE id = ?", (job,)).fetchone()
        if row is None:
            return None
        return rows.read_phase(row[0]) or self._recover_phase(job)

    def _recover_phase(self, job: int) -> Phase:
        """The phase of a job whose own column is damaged. Each change is also written to `transitions`."""
        transitions = self.transitions(job)
        return transitions[-1].phase if transitions else Phase.STARTING

    def _enter(self, job: int, phase: Phase, message: str) -> None:
        message = message.encode(errors="backslashreplace").decode()  # a file name need not be Unicode
        self._db.execute("UPDATE jobs SET phase = ? WHERE id = ?", (phase, job))
        self._db.execute("INSERT INTO transitions VALUES (?, ?, ?, ?)", (job, time.time(), phase, message))


def _json(value: object) -> str:
    return wire.encode(value).decode().rstrip()
