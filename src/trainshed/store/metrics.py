"""The values of jobs' metrics. Damaged rows are left out of every answer."""

import math
import sqlite3
from array import array
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from msgspec import Struct

from trainshed.store.connection import transaction
from trainshed.store.records import JobRecord, MetricPoint
from trainshed.store.rows import LATEST_TIME

_IS_SOUND = (
    f"typeof(value) IN ('real', 'null') AND at BETWEEN 0 AND {LATEST_TIME}"
    " AND typeof(host) = 'text' AND typeof(rank) = 'integer' AND typeof(attempt) = 'integer'"
)
_SERIES = f"FROM metrics WHERE job = ? AND name = ? AND {_IS_SOUND}"


class RankValues(Struct, frozen=True):
    """One metric's values, apart for each rank."""

    values: Mapping[tuple[int, int], Sequence[float]]  # by attempt and rank, in the order printed
    latest_rank: int | None  # which printed the final value


class Metrics:
    """The table `metrics`, in which NULL stands for NaN."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._db = connection

    def add(self, job: int, points: Iterable[MetricPoint]) -> None:
        with transaction(self._db):
            self._db.executemany("INSERT INTO metrics VALUES (?, ?, ?, ?, ?, ?, ?)", ((job, *p) for p in points))

    def remove(self, job: int, names: Iterable[str]) -> None:
        """Delete every value of these metrics."""
        self._db.executemany("DELETE FROM metrics WHERE job = ? AND name = ?", ((job, name) for name in names))

    def series(self, job: int, name: str) -> list[MetricPoint]:
        """Every value of one metric, in the order printed."""
        return self._points(job, name, "ASC")

    def latest(self, job: JobRecord) -> list[MetricPoint]:
        """The latest value of each of the job's metrics that has one."""
        return [point for name in job.spec.metrics for point in self._points(job.id, name, "DESC LIMIT 1")]

    def by_rank(self, job: int, name: str) -> RankValues:
        """Every value of one metric, by attempt and rank. It is one reading, so it agrees with itself in a live job."""
        values: dict[tuple[int, int], array[float]] = defaultdict(lambda: array("d"))
        rank = None
        query = f"SELECT attempt, rank, value {_SERIES} ORDER BY rowid"
        for attempt, rank, value in self._db.execute(query, (job, name)):
            values[attempt, rank].append(math.nan if value is None else value)
        return RankValues(dict(values), latest_rank=rank)

    def has_damage(self, job: int) -> bool:
        """Whether any of the job's values cannot be read."""
        query = f"SELECT 1 FROM metrics WHERE job = ? AND NOT ({_IS_SOUND}) LIMIT 1"
        return self._db.execute(query, (job,)).fetchone() is not None

    def _points(self, job: int, name: str, order: str) -> list[MetricPoint]:
        query = f"SELECT value, at, host, rank, attempt {_SERIES} ORDER BY rowid {order}"
        return [MetricPoint(name, _number(value), *rest) for value, *rest in self._db.execute(query, (job, name))]


def _number(value: float | None) -> float:
    return math.nan if value is None else value
