"""Finding and listing jobs, with their specs."""

import math
import sqlite3
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from trainshed.core.errors import JobNotFoundError, did_you_mean
from trainshed.core.sagemaker import Kind
from trainshed.core.status import Phase
from trainshed.store import rows
from trainshed.store.connection import as_json
from trainshed.store.metrics import Metrics
from trainshed.store.records import JobRecord, damage_text
from trainshed.store.runs import Runs

if TYPE_CHECKING:
    from trainshed.store.job_search import JobSearch

_PAGE_LENGTH = 200
_NAMES_TO_SUGGEST_FROM = 1000
_NO_LIMIT = -1  # to SQLite


class Jobs:
    """The jobs of one kind."""

    def __init__(self, connection: sqlite3.Connection, runs: Runs, metrics: Metrics, kind: Kind) -> None:
        self._db = connection
        self._runs = runs
        self._metrics = metrics
        self._kind = kind
        self._rows = f"FROM jobs WHERE {rows.is_of_kind(kind)}"

    @property
    def search(self) -> "JobSearch":
        from trainshed.store.job_search import JobSearch  # a job does not pay for it

        return JobSearch(self._db, self._runs)

    def find(self, name: str) -> JobRecord | None:
        """The job of this name, in any case of its letters."""
        row = self._runs.find_row(self._kind, name, rows.JOB_COLUMNS)
        return self._record(row) if row else None

    def get(self, name: str) -> JobRecord:
        """As `find`, but raises `JobNotFoundError` with the nearest name."""
        record = self.find(name)
        if record:
            return record
        recent = self._db.execute(f"SELECT name {self._rows} ORDER BY id DESC LIMIT {_NAMES_TO_SUGGEST_FROM}")
        advice = did_you_mean(name, [str(each) for (each,) in recent]) or " `trainshed list` shows the jobs."
        raise JobNotFoundError(f'No job is named "{name}".{advice}')

    def newest_first(self, before: int | None = None) -> Iterator[JobRecord]:
        """All jobs, or those below an id. They are read a page at a time, so the caller may write between two."""
        while page := self._select("id < ?", [before or math.inf], _PAGE_LENGTH):
            yield from page
            before = page[-1].id

    def mentioning(self, text: str, *, after: int) -> list[JobRecord]:
        """The jobs above an id whose specs hold a text anywhere."""
        return self._select("id > ? AND instr(spec, ?)", [after, as_json(text)[1:-1]])

    def unended(self) -> list[JobRecord]:
        """The jobs that have no verdict yet."""
        phases = [phase for phase in Phase if not phase.status.ended]
        candidates = f"SELECT id FROM jobs WHERE {rows.is_in_phases(phases)} UNION {rows.IDS_WITH_DAMAGED_PHASE}"
        return [record for record in self._select(f"id IN ({candidates})") if record.phase in phases]

    def damage(self, job: JobRecord) -> str | None:
        """As `JobRecord.damage`, with the job's rows in the other tables, which their readers leave out."""
        parts = list(job.damaged)
        if not self._runs.has_whole_history(job.id):
            parts.append("whole history")
        # This reads every value, which is too much for the clients that poll a running job.
        if job.phase.status.ended and self._metrics.has_damage(job.id):
            parts.append("whole series of metrics")
        return damage_text(job.name, parts)

    def _select(self, condition: str, values: Sequence[object] = (), limit: int = _NO_LIMIT) -> list[JobRecord]:
        """The newest jobs that meet a condition."""
        query = f"SELECT {rows.JOB_COLUMNS} {self._rows} AND {condition} ORDER BY id DESC LIMIT ?"
        return [self._record(row) for row in self._db.execute(query, [*values, limit]).fetchall()]

    def _record(self, row: Sequence[object]) -> JobRecord:
        return rows.read_job(row, self._runs.recover_phase)
