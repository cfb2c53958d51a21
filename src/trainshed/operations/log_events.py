"""A log as CloudWatch has it: whole lines, in a stream for each host, whose times never fall."""

import functools
import sqlite3
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from trainshed.client.log_view import LogView
from trainshed.core import wire
from trainshed.core.events import LogEntry, Output
from trainshed.core.text import as_shown
from trainshed.store.log import damage_notice

_LONGEST = 256 * 1024  # CloudWatch's limit for one event
_PAGE_BYTES = 1 << 20
_LATEST_S = 1e10


class Event(NamedTuple):
    """One line of a log."""

    number: int  # the same after a restart of the server
    host: str
    at_ms: int
    text: str


@functools.lru_cache(maxsize=64)
def events_of(log: Path, created_at: float, first_host: str) -> "Events":
    """The index of a log, which is kept between requests. `created_at` tells a job from a removed one of its name."""
    return Events(log, first_host)


class Events:
    """A temporary index of a log's lines. Clients ask again and again for all since some time, so each is read once."""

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
        """Index what has been added to the log. Once it has ended, that includes lines that were never finished."""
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
        """The events of these hosts after the one numbered `edge`, or before it, in their order."""
        # The plus signs keep SQLite from using the index, so that it walks the rows in their order.
        conditions = [f"+host IN ({', '.join('?' * len(hosts))})", "+at >= ?", "+at < ?"]
        conditions.append("rowid < ?" if backwards else "rowid > ?")
        conditions += ["instr(text, ?)"] * len(holding)
        order = "DESC" if backwards else "ASC"
        query = f"SELECT rowid, * FROM events WHERE {' AND '.join(conditions)} ORDER BY rowid {order} LIMIT ?"
        events = []
        size = 0
        with self._lock:
            if not backwards:
                first = self._first_since(times[0], hosts)
                if first is None:
                    return []
                edge = max(edge, first - 1)
            for row in self._db.execute(query, [*hosts, *times, edge, *holding, limit]):
                event = Event(*row)
                events.append(event)
                size += len(event.text)
                if size > _PAGE_BYTES:
                    break
        return sorted(events)

    def _first_since(self, at_ms: int, hosts: Sequence[str]) -> int | None:
        """The number of these hosts' first event at or after a time. Times rise with the numbers."""
        query = "SELECT rowid FROM events WHERE host = ? AND at >= ? ORDER BY at, rowid LIMIT 1"
        return min((number for host in hosts for (number,) in self._db.execute(query, (host, at_ms))), default=None)

    def _add(self, entries: list[LogEntry]) -> None:
        self._db.executemany(
            "INSERT INTO events VALUES (?, ?, ?)", (row for each in entries for row in self._rows(each))
        )

    def _rows(self, entry: LogEntry) -> Iterator[tuple[str, int, str]]:
        """The lines that an entry completes."""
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
