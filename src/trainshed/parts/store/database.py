"""Every query of the job store. State changes are conditional, so that racing writers cannot undo each other."""

import json
import math
import sqlite3
import time
from collections.abc import Collection, Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from trainshed.parts.store.records import Facts, JobRecord, MetricPoint, PastAttempt, Transition
from trainshed.parts.store.schema import migrate
from trainshed.vocabulary import wire
from trainshed.vocabulary.errors import JobNotFoundError, TrainshedError, did_you_mean, explain
from trainshed.vocabulary.failure import Failure
from trainshed.vocabulary.plan import Resolution
from trainshed.vocabulary.spec import JobSpec
from trainshed.vocabulary.status import Phase, Status, StopRequest

_COLUMNS = "id, name, spec, resolution, phase, created_at, ended_at, facts"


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
            connection.executescript("PRAGMA foreign_keys = ON; PRAGMA synchronous = NORMAL")
            migrate(connection, path)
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
        row = self._db.execute(f"SELECT {_COLUMNS} FROM jobs WHERE name = ?", (name,)).fetchone()
        return _record(*row) if row else None

    def get(self, name: str) -> JobRecord:
        if record := self.find(name):
            return record
        recent = [row[0] for row in self._db.execute("SELECT name FROM jobs ORDER BY id DESC LIMIT 1000")]
        advice = did_you_mean(name, recent) or " `trainshed list` shows the jobs."
        raise JobNotFoundError(f'No job is named "{name}".{advice}')

    def newest_first(self, before: int | None = None) -> Iterator[JobRecord]:
        """All jobs, or those below an id, a page at a time, so that the caller may write between two of them."""
        query = f"SELECT {_COLUMNS} FROM jobs WHERE id < ? ORDER BY id DESC LIMIT 200"
        while rows := self._db.execute(query, (before or math.inf,)).fetchall():
            yield from (_record(*row) for row in rows)
            before = rows[-1][0]

    def search(self, text: str, phases: Collection[Phase], before: int | None, limit: int) -> list[JobRecord]:
        """The newest jobs in these phases whose names hold the text, below an id."""
        marks = ", ".join("?" * len(phases))
        query = f"SELECT {_COLUMNS} FROM jobs WHERE id < ? AND instr(lower(name), ?) AND phase IN ({marks})"
        values = before or math.inf, text.lower().encode(errors="replace").decode(), *phases, limit
        return [_record(*row) for row in self._db.execute(f"{query} ORDER BY id DESC LIMIT ?", values)]

    def counts(self) -> dict[Phase, int]:
        return {Phase(phase): n for phase, n in self._db.execute("SELECT phase, count(*) FROM jobs GROUP BY phase")}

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
            self._db.execute("UPDATE jobs SET stop_request = max(stop_request, ?) WHERE id = ?", (request, job))

    def stop_request(self, job: int) -> StopRequest:
        row = self._db.execute("SELECT stop_request FROM jobs WHERE id = ?", (job,)).fetchone()
        return StopRequest(row[0]) if row else StopRequest.NOW

    def request_interruption(self, job: int, grace_s: float) -> None:
        self._db.execute("UPDATE jobs SET interrupt_grace = ? WHERE id = ?", (grace_s, job))

    def interruption(self, job: int) -> float | None:
        """The grace of the interruption that is asked for, if one is."""
        row = self._db.execute("SELECT interrupt_grace FROM jobs WHERE id = ?", (job,)).fetchone()
        return float(row[0]) if row and row[0] is not None else None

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
                merged = _json(json.loads(known) | facts)
                self._db.execute("UPDATE jobs SET facts = ? WHERE id = ?", (merged, job))

    def transitions(self, job: int) -> list[Transition]:
        rows = self._db.execute("SELECT at, phase, message FROM transitions WHERE job = ? ORDER BY rowid", (job,))
        return [Transition(at, Phase(phase), message) for at, phase, message in rows]

    def add_metrics(self, job: int, points: Iterable[MetricPoint]) -> None:
        with self.transaction():
            self._db.executemany("INSERT INTO metrics VALUES (?, ?, ?, ?, ?, ?, ?)", ((job, *p) for p in points))

    def metric_series(self, job: int, name: str) -> list[MetricPoint]:
        return self._points(job, name, "ASC")

    def metric_outline(self, job: int, name: str, most: int) -> list[tuple[int, MetricPoint]]:
        """Numbered points. Of more than `most`, each stretch gives its lowest and highest, so that no spike is lost."""
        where = "FROM metrics WHERE job = ? AND name = ?"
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
        query = f"SELECT value, at, host, rank, attempt FROM metrics WHERE job = ? AND name = ? ORDER BY rowid {order}"
        rows = self._db.execute(query, (job, name))
        return [MetricPoint(name, math.nan if value is None else value, *rest) for value, *rest in rows]

    def _phase(self, job: int) -> Phase | None:
        row = self._db.execute("SELECT phase FROM jobs WHERE id = ?", (job,)).fetchone()
        return Phase(row[0]) if row else None

    def _enter(self, job: int, phase: Phase, message: str) -> None:
        message = message.encode(errors="backslashreplace").decode()  # a file name need not be Unicode
        self._db.execute("UPDATE jobs SET phase = ? WHERE id = ?", (phase, job))
        self._db.execute("INSERT INTO transitions VALUES (?, ?, ?, ?)", (job, time.time(), phase, message))


def _json(value: object) -> str:
    return wire.encode(value).decode().rstrip()


def _record(
    job: int, name: str, spec: str, resolution: str, phase: str, created: float, ended: float | None, facts: str
) -> JobRecord:
    return JobRecord(
        job,
        name,
        wire.decode(spec, JobSpec),
        wire.decode(resolution, Resolution),
        Phase(phase),
        created,
        ended,
        wire.decode(facts, Facts),
    )
