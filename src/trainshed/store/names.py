"""Searching the names of training jobs and tunings, in any case of their letters."""

import re
import sqlite3
from collections.abc import Collection
from typing import NamedTuple

from trainshed.core.sagemaker import Kind
from trainshed.store import rows

_WILDCARD = re.compile(r"[%_\\]")  # of LIKE, with its escape
_LONGEST_NAME = 255  # as that of a folder


class Match(NamedTuple):
    """A run whose name was searched for."""

    id: int
    kind: Kind
    name: str
    parent: int | None  # the run that submitted it


class Names:
    """Queries that read the index of names, and no specs. Each gives the newest run first."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._db = connection

    def every(self, kinds: Collection[Kind]) -> list[Match]:
        return self._select("TRUE", kinds, "")

    def starting_with(self, start: str, kinds: Collection[Kind]) -> list[Match]:
        return self._like(f"{_literal(start)}%", kinds) if _can_be_in_a_name(start) else []

    def ending_with(self, end: str, kinds: Collection[Kind]) -> list[Match]:
        return self._like(f"%{_literal(end)}", kinds) if _can_be_in_a_name(end) else []

    def newest_without_parent(self, kinds: Collection[Kind]) -> Match | None:
        """The newest run that no other run has submitted."""
        found = self._select("parent IS NULL", kinds, "LIMIT 1")
        return found[0] if found else None

    def _like(self, pattern: str, kinds: Collection[Kind]) -> list[Match]:
        return self._select("id IN (SELECT id FROM jobs WHERE name LIKE ? ESCAPE '\\')", kinds, "", pattern)

    def _select(self, condition: str, kinds: Collection[Kind], limit: str, *values: object) -> list[Match]:
        # The plus keeps SQLite from the index of kinds, through which it would read and sort every row.
        is_of_a_kind = " OR ".join(f"+{rows.is_of_kind(kind)}" for kind in kinds)
        query = f"SELECT id, kind, name, parent FROM jobs WHERE {condition} AND ({is_of_a_kind}) ORDER BY id DESC"
        found = self._db.execute(f"{query} {limit}", values)
        return [
            Match(run, Kind.TUNING if kind == Kind.TUNING else Kind.TRAINING, str(name), parent)
            for run, kind, name, parent in found
        ]


def _can_be_in_a_name(text: str) -> bool:
    return text.isascii() and text.isprintable() and len(text) <= _LONGEST_NAME


def _literal(text: str) -> str:
    return _WILDCARD.sub(r"\\\g<0>", text)
