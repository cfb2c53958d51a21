"""The values of jobs' metrics. Damaged rows are left out of every answer."""

import math
import sqlite3
from collections.abc import Iterable

from trainshed.store.connection import transaction
from trainshed.store.records import JobRecord, MetricPoint
from trainshed.store.rows import LATEST_TIME

_IS_SOUND = (
    f"typeof(value) IN ('real', 'null') AND at BETWEEN 0 AND {LATEST_TIME}"
    " AND typeof(host) = 'text' AND typeof(rank) = 'integer' AND typeof(attempt) = 'integer'"
)
_SERIES = f"FROM metrics WHERE job = ? AND name = ? AND {_IS_SOUND}"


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

    def outline(self, job: int, name: str, most: int) -> list[tuple[int, MetricPoint]]:
        """About `most` numbered points, for a chart.

        A longer series is cut into stretches, and each gives its lowest and its highest value, so no spike is lost.
        """
        (count,) = self._db.execute(f"SELECT count(*) {_SERIES}", (job, name)).fetchone()
        if count <= most:
            return list(enumerate(self.series(job, name), 1))
        length = math.ceil(2 * count / most)
        stretch = f"SELECT rowid AS id, value {_SERIES} AND rowid > ? ORDER BY rowid LIMIT ?"
        query = f"SELECT min(value), max(value), max(id) FROM ({stretch})"
        outline = []
        last_row = 0
        for first in range(1, count + 1, length):
            *extremes, last_row = self._db.execute(query, (job, name, last_row, length)).fetchone()
            origin = self._db.execute("SELECT at, host, attempt FROM metrics WHERE rowid = ?", (last_row,)).fetchone()
            if origin is None:  # the job is being removed
                break
            at, host, attempt = origin
            outline += [(first, MetricPoint(name, _number(value), at, host, 0, attempt)) for value in extremes]
        return outline

    def has_damage(self, job: int) -> bool:
        """Whether any of the job's values cannot be read."""
        query = f"SELECT 1 FROM metrics WHERE job = ? AND NOT ({_IS_SOUND}) LIMIT 1"
        return self._db.execute(query, (job,)).fetchone() is not None

    def _points(self, job: int, name: str, order: str) -> list[MetricPoint]:
        query = f"SELECT value, at, host, rank, attempt {_SERIES} ORDER BY rowid {order}"
        return [MetricPoint(name, _number(value), *rest) for value, *rest in self._db.execute(query, (job, name))]


def _number(value: float | None) -> float:
    return math.nan if value is None else value
