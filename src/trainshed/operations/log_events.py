"""A log as CloudWatch has it: whole lines, in a stream for each host, whose times never fall."""

import functools
import sqlite3
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from trainshed.client.log_view import LogView
from trainshed.core import wire
from trainshed.core.events import LogEntry, Output
from trainshed.core.text import as_shown
from trainshed.store.log import damage_notice

_LONGEST = 256 * 1024  # CloudWatch's limit for one event
_PAGE_BYTES = 1 << 20
_LATEST_S = 1e10


class Event(NamedTuple):
    number: int  # the same after a restart of the server
    host: str
    at_ms: int
    text: str


@functools.lru_cache(maxsize=64)
def events_of(log: Path, created_at: float, first_host: str) -> "Events":
    """`created_at` tells a job from a removed one of the same name."""
    return Events(log, first_host)


class Events:
    """Clients ask again and again for all since some time, so each line is read once, into a temporary index."""

    def __init__(self, log: Path, first_host: str) -> None:
        self._log = log
        self._first_host = first_host  # whose stream has Trainshed's own lines
        self._lock = threading.Lock()
        self._read = 0
        self._latest_ms = 0
        self._decoder: wire.Decoder[LogEntry] = wire.Decoder(LogEntry)
        self._unfinished: dict[tuple[str, object], str] = {}
        self._db = sqlite3.connect("", check_same_thread=False)
        self._db.executescript("CREATE TABLE events (host, at, text); CREATE INDEX by_time ON events (host, at)")

    def catch_up(self, *, has_ended: bool) -> None:
        with self._lock, self._db, self._log.open("rb") as file:
            file.seek(self._read)
            while block := file.read(_PAGE_BYTES):
                self._read += len(block)
                entries = self._decoder.feed_marking_damage(block)
                self._add([entry or damage_notice(self._log, 0) for entry in entries])
            if has_ended:
                rows = [self._row(host, text) for (host, _), text in self._unfinished.items() if text]
                self._db.executemany("INSERT INTO events VALUES (?, ?, ?)", rows)
                self._unfinished.clear()

    def page(
        self,
        hosts: Sequence[str],
        times: tuple[int, int],
        edge: int,
        limit: int,
        *,
        backwards: bool,
        holding: Sequence[str] = (),
    ) -> list[Event]:
        """Those after the one numbered `edge`, or before it; in their order."""
        values: list[Any] = [*hosts, *times, edge, *holding, limit]
        query = f"SELECT rowid, * FROM events WHERE +host IN ({', '.join('?' * len(hosts))}) AND +at >= ? AND +at < ?"
        query += f" AND rowid {'<' if backwards else '>'} ?{' AND instr(text, ?)' * len(holding)}"
        events, size = [], 0
        with self._lock:
            if not backwards:  # times rise with the numbers, so the index finds where to begin
                firsts = "SELECT rowid FROM events WHERE host = ? AND at >= ? ORDER BY at, rowid LIMIT 1"
                found = [row[0] for host in hosts for row in self._db.execute(firsts, (host, times[0]))]
                if not found:
                    return []
                values[len(hosts) + 2] = max(edge, min(found) - 1)
            for row in self._db.execute(f"{query} ORDER BY rowid {'DESC' * backwards} LIMIT ?", values):
                events.append(Event(*row))
                if (size := size + len(row[3])) > _PAGE_BYTES:
                    break
        return sorted(events)

    def _add(self, entries: list[LogEntry]) -> None:
        self._db.executemany(
            "INSERT INTO events VALUES (?, ?, ?)", (row for each in entries for row in self._rows(each))
        )

    def _rows(self, entry: LogEntry) -> Iterator[tuple[str, int, str]]:
        if 0 <= entry.at < _LATEST_S:  # a damaged time would become that of all later events
            self._latest_ms = max(self._latest_ms, int(entry.at * 1000))
        if not isinstance(entry, Output):
            if entry.progress is None:
                yield self._row(self._first_host, LogView().notice(entry).rstrip())
            return
        source = entry.host, entry.role or entry.rank
        *lines, rest = (self._unfinished.get(source, "") + entry.text).split("\n")
        self._unfinished[source] = rest[-_LONGEST:]
        yield from (self._row(entry.host, line) for line in lines if line.strip())

    def _row(self, host: str, line: str) -> tuple[str, int, str]:
        return host, self._latest_ms, as_shown(line)[:_LONGEST].encode(errors="replace").decode()
