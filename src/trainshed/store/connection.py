"""What all parts of the store do with their connection in the same way."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager

from trainshed.core import wire


@contextmanager
def transaction(db: sqlite3.Connection) -> Iterator[None]:
    """Make all changes in the block or none, with other writers kept out. One inside another joins it."""
    if db.in_transaction:
        yield
        return
    with db:
        db.execute("BEGIN IMMEDIATE")
        yield


def as_json(value: object) -> str:
    """A value as a column holds it. The text is ASCII, so it can stand for any file name."""
    return wire.encode(value).decode().rstrip()
