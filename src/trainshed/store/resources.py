"""The SageMaker API's resources that are not runs, such as models, their packages and endpoints."""

import sqlite3
import time
from collections.abc import Mapping
from typing import Any

from msgspec import Struct

from trainshed.core.sagemaker import Kind
from trainshed.store.connection import as_json, transaction
from trainshed.store.tags import Tags


class StoredResource(Struct, frozen=True):
    """A resource's row. Its reader must check the document, which may be damaged."""

    name: str  # in lower case
    document: str  # JSON
    changed_at: float


class Resources:
    """The table `resources`. As on SageMaker, the case of a name does not count."""

    def __init__(self, connection: sqlite3.Connection, tags: Tags) -> None:
        self._db = connection
        self._tags = tags

    def find(self, kind: Kind, name: str) -> StoredResource | None:
        found = self._select("kind = ? AND name = ?", kind, name.lower()) if name.isascii() else []
        return found[0] if found else None

    def of_kind(self, kind: Kind) -> list[StoredResource]:
        return self._select("kind = ?", kind)

    def starting_with(self, kind: Kind, start: str) -> list[StoredResource]:
        """The resources whose names begin so."""
        lowest = start.lower()
        return (
            self._select("kind = ? AND name >= ? AND name < ?", kind, lowest, f"{lowest}\x7f")
            if start.isascii()
            else []
        )

    def mentioning(self, kind: Kind, text: str) -> list[StoredResource]:
        """The resources whose documents hold a text anywhere, even if they are damaged elsewhere."""
        return self._select("kind = ? AND instr(document, ?)", kind, as_json(text)[1:-1])

    def put(self, kind: Kind, name: str, document: Mapping[str, Any]) -> None:
        """Add a resource, or replace its document."""
        row = kind, name.lower(), as_json(document), time.time()
        self._db.execute("INSERT OR REPLACE INTO resources VALUES (?, ?, ?, ?)", row)

    def remove(self, kind: Kind, name: str) -> None:
        """Delete a resource and its tags."""
        with transaction(self._db):
            self._db.execute("DELETE FROM resources WHERE kind = ? AND name = ?", (kind, name.lower()))
            self._tags.clear(kind, name.lower())

    def _select(self, condition: str, *values: object) -> list[StoredResource]:
        # The casts give even damaged values the right types.
        columns = "CAST(name AS TEXT), CAST(document AS TEXT), CAST(changed_at AS REAL)"
        found = self._db.execute(f"SELECT {columns} FROM resources WHERE {condition}", values)
        return [StoredResource(*row) for row in found]
