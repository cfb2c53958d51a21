"""The tags of runs and resources, in the form that the SageMaker API gives them."""

import sqlite3
from collections.abc import Iterable, Mapping

from trainshed.core.sagemaker import Kind
from trainshed.store.connection import as_json
from trainshed.store.rows import decoded


class Tags:
    """The table `tags`. A tag's owner is named by its kind and its name, exactly as that is stored."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._db = connection

    def of(self, kind: Kind, name: str) -> list[dict[str, str]]:
        """The owner's tags, the latest last. Damaged ones are left out."""
        found = self._db.execute("SELECT key, value FROM tags WHERE kind = ? AND name = ? ORDER BY rowid", (kind, name))
        pairs = [(decoded(key, str), decoded(value, str)) for key, value in found]
        return [{"Key": key, "Value": value} for key, value in pairs if key is not None and value is not None]

    def add(self, kind: Kind, name: str, tags: Iterable[Mapping[str, str]]) -> None:
        """Add tags, each of which replaces one with the same key."""
        rows = [(kind, name, as_json(tag["Key"]), as_json(tag["Value"])) for tag in tags]
        self._db.executemany("INSERT OR REPLACE INTO tags VALUES (?, ?, ?, ?)", rows)

    def remove(self, kind: Kind, name: str, keys: Iterable[str]) -> None:
        rows = [(kind, name, as_json(key)) for key in keys]
        self._db.executemany("DELETE FROM tags WHERE kind = ? AND name = ? AND key = ?", rows)

    def clear(self, kind: Kind, name: str) -> None:
        self._db.execute("DELETE FROM tags WHERE kind = ? AND name = ?", (kind, name))
