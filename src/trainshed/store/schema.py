"""The store's tables, and how an older store becomes a current one."""

import sqlite3
from collections.abc import Sequence
from pathlib import Path

from trainshed.core.errors import TrainshedError
from trainshed.store import journal
from trainshed.system.locks import locked

# Entry N takes a store from version N to N + 1. A released entry is never edited: append another.
MIGRATIONS = (
    """
    CREATE TABLE jobs (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        name TEXT NOT NULL UNIQUE COLLATE NOCASE,
        spec TEXT NOT NULL,
        resolution TEXT NOT NULL,
        phase TEXT NOT NULL,
        stop_request INTEGER NOT NULL DEFAULT 0,
        created_at REAL NOT NULL,
        ended_at REAL,
        facts TEXT NOT NULL DEFAULT '{}'
    );
    CREATE TABLE transitions (
        job INTEGER NOT NULL REFERENCES jobs ON DELETE CASCADE,
        at REAL NOT NULL,
        phase TEXT NOT NULL,
        message TEXT NOT NULL
    );
    CREATE INDEX transitions_of_job ON transitions (job);
    CREATE TABLE metrics (
        job INTEGER NOT NULL REFERENCES jobs ON DELETE CASCADE,
        name TEXT NOT NULL,
        value REAL, -- NULL is NaN
        at REAL NOT NULL,
        host TEXT NOT NULL,
        rank INTEGER NOT NULL
    );
    CREATE INDEX metrics_of_job ON metrics (job, name);
    """,
    """
    ALTER TABLE jobs ADD COLUMN interrupt_grace REAL; -- set while an interruption is asked for
    ALTER TABLE metrics ADD COLUMN attempt INTEGER NOT NULL DEFAULT 1;
    """,
)


def migrate(connection: sqlite3.Connection, path: Path, migrations: Sequence[str] = MIGRATIONS) -> None:
    """Bring the store up to date, before a new connection's first statement. Each step happens whole or not at all."""
    is_local = journal.is_local(path.parent)
    if not is_local:
        journal.leave_write_ahead_log(path, len(migrations))
    if _version(connection) == len(migrations):
        return
    with locked(path.with_suffix(".lock")):
        if (version := _version(connection)) > len(migrations):
            raise TrainshedError(
                f"The job store {path} has format {version}, and this Trainshed reads up to"
                f" {len(migrations)}. Upgrade Trainshed, or set TRAINSHED_HOME to another folder."
            )
        if is_local and version == 0:
            connection.execute("PRAGMA journal_mode = WAL")
        for number, script in enumerate(migrations[version:], version + 1):
            with connection:
                connection.executescript(f"BEGIN IMMEDIATE; {script}; PRAGMA user_version = {number};")


def _version(connection: sqlite3.Connection) -> int:
    return int(connection.execute("PRAGMA user_version").fetchone()[0])
