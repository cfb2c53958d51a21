"""Bringing a SQLite database up to the format that this Trainshed reads."""

import sqlite3
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from trainshed.core.errors import TrainshedError, explain
from trainshed.store import journal
from trainshed.store.connection import transaction
from trainshed.system.locks import locked

# A step is SQL, or a function of the connection and the database's folder. A function returns the files whose
# content it has taken in, and they are deleted once that is committed.
Step = str | Callable[[sqlite3.Connection, Path], list[Path]]


def migrate(connection: sqlite3.Connection, path: Path, steps: Sequence[Step]) -> None:
    """Take the steps that the database lacks, all in one transaction. Step N leads from format N to N + 1.

    Call it before a new connection's first statement.
    """
    is_local = journal.is_local(path.parent)
    if not is_local:
        journal.leave_write_ahead_log(path, len(steps))
    if _format(connection) == len(steps):
        return
    with locked(path.with_suffix(".lock")):
        found = _format(connection)
        if found > len(steps):
            raise TrainshedError(
                f"The job store {path} has format {found}, and this Trainshed reads up to"
                f" {len(steps)}. Upgrade Trainshed, or set TRAINSHED_HOME to another folder."
            )
        if is_local and found == 0:
            connection.execute("PRAGMA journal_mode = WAL")
        for file in _take_steps(connection, path, steps, found):
            with suppress(OSError):  # nothing reads it any more
                file.unlink()


def execute_script(connection: sqlite3.Connection, script: str) -> None:
    """Run statements inside the open transaction, which `executescript` would commit. Every semicolon ends one."""
    for statement in script.split(";"):
        connection.execute(statement)


def _take_steps(connection: sqlite3.Connection, path: Path, steps: Sequence[Step], first: int) -> list[Path]:
    """Returns the files that the steps have taken in."""
    taken_in = []
    connection.execute("PRAGMA foreign_keys = OFF")  # or making a table anew would delete the rows that refer to it
    connection.execute("PRAGMA synchronous = FULL")  # the commit must be on the disk before those files go
    try:
        with transaction(connection):
            for step in steps[first:]:
                if isinstance(step, str):
                    execute_script(connection, step)
                else:
                    taken_in += step(connection, path.parent)
            connection.execute(f"PRAGMA user_version = {len(steps)}")
    except OSError as error:
        raise TrainshedError(f"Cannot upgrade {path}, which is left as it was: {explain(error)}.") from None
    return taken_in


def _format(connection: sqlite3.Connection) -> int:
    return int(connection.execute("PRAGMA user_version").fetchone()[0])
