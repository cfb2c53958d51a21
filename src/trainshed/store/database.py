"""Opening the one SQLite database of a home, which holds its runs, metrics, reservations, resources and tags."""

import sqlite3
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from trainshed.core.errors import TrainshedError, explain
from trainshed.core.sagemaker import Kind, job_referred_to
from trainshed.store.connection import transaction
from trainshed.store.jobs import Jobs
from trainshed.store.metrics import Metrics
from trainshed.store.migration import migrate
from trainshed.store.records import JobRecord
from trainshed.store.reservations import Reservations
from trainshed.store.resources import Resources
from trainshed.store.runs import Runs
from trainshed.store.schema import MIGRATIONS
from trainshed.store.tags import Tags

if TYPE_CHECKING:
    from trainshed.store.endpoint_metrics import EndpointMetrics

_WRITERS_PATIENCE_S = 60


class Store:
    """One connection, for one thread. Each of its parts holds the queries of one subject."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._db = connection
        self.tags = Tags(connection)
        self.resources = Resources(connection, self.tags)
        self.runs = Runs(connection, self.tags)
        self.metrics = Metrics(connection)
        self.reservations = Reservations(connection)
        self.jobs = self.jobs_of(Kind.TRAINING)

    @property
    def endpoint_metrics(self) -> "EndpointMetrics":
        from trainshed.store.endpoint_metrics import EndpointMetrics  # a job does not pay for it

        return EndpointMetrics(self._db)

    def jobs_of(self, kind: Kind) -> Jobs:
        """The jobs of one kind. `jobs` are the training jobs."""
        return Jobs(self._db, self.runs, self.metrics, kind)

    def job(self, reference: str) -> JobRecord:
        """The job of any kind that a record's `reference` stands for. Raises `JobNotFoundError`."""
        kind, name = job_referred_to(reference)
        return self.jobs_of(kind).get(name)

    def transaction(self) -> AbstractContextManager[None]:
        """Make all changes in the block or none, with other writers kept out. One inside another joins it."""
        return transaction(self._db)


@contextmanager
def open_store(home: Path) -> Iterator[Store]:
    """Open the store, which is made or migrated if need be. Close it before a fork whose child opens it too."""
    path = home / "jobs.db"
    try:
        home.mkdir(mode=0o700, parents=True, exist_ok=True)  # jobs' variables may hold secrets
    except OSError as error:
        raise TrainshedError(f"Cannot make Trainshed's home: {explain(error)}. Set TRAINSHED_HOME.") from None
    try:
        with closing(sqlite3.connect(path, timeout=_WRITERS_PATIENCE_S, isolation_level=None)) as connection:
            connection.text_factory = lambda data: data.decode(errors="replace")  # or one bad byte fails the query
            migrate(connection, path, MIGRATIONS)
            connection.execute("PRAGMA foreign_keys = ON")
            if connection.execute("PRAGMA journal_mode").fetchone() == ("wal",):
                connection.execute("PRAGMA synchronous = NORMAL")  # with a rollback journal, this could do damage
            yield Store(connection)
    except sqlite3.Error as error:
        raise TrainshedError(f"Cannot use the job store {path}: {error}.") from error
