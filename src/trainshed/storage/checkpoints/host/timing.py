"""When each version of a file was written, and how often its name has been saved.

The watcher's events say so exactly. Where there are none, the surveys before and after give bounds.
"""

import dataclasses
import os
import time

from msgspec.structs import replace

from trainshed.storage.checkpoints.host.history import History, is_disk_full
from trainshed.storage.checkpoints.host.scan import is_same_content
from trainshed.storage.checkpoints.survey import Entry, Kind, Proof

_NEVER_SEEN = Entry(Kind.FILE, identity="")


class Timing:
    """Adds times and counts of writes to the entries of one folder, which was last surveyed at `surveyed_at`."""

    def __init__(self, folder: str, surveyed_at: float) -> None:
        self._folder = folder
        self._surveyed_at = surveyed_at
        self._counted: dict[str, History] = {}  # each name's history as far as its entry has counted it

    def note_survey(self, started_at: float) -> None:
        """Record that a survey has been made. Whatever the next one finds new was begun after `started_at`."""
        self._surveyed_at = started_at

    def forget(self, kept: set[str]) -> None:
        """Drop all but these names."""
        self._counted = {name: history for name, history in self._counted.items() if name in kept}

    def add_to(
        self, entry: Entry, name: str, status: os.stat_result, before: Entry | None, history: History | None
    ) -> Entry:
        """Return `entry` with its times, its count of writes, and what the events prove about it.

        `before` is the name's entry in the last survey. `history` is None if the folder is not watched.
        """
        before = before or _NEVER_SEEN
        events = history or History()
        counted = self._counted.get(name, History())
        if events.first_closed_at != counted.first_closed_at:  # the watcher has lost events, and begun afresh
            counted = History()
        was_seen_closing = events.closes > counted.closes
        began_at = before.began_at if before.is_open else max(self._surveyed_at, events.folder_made_at)
        if was_seen_closing or events.is_open:
            began_at = events.began_at
        entry = replace(
            entry,
            serial=before.serial,
            writes=before.writes,
            closes=before.closes,
            began_at=began_at,
            first_closed_at=before.first_closed_at or events.first_closed_at,
            previous_size=before.previous_size if before.is_open or before is _NEVER_SEEN else before.size,
        )
        if entry.is_open:
            self._counted[name] = dataclasses.replace(events, closes=counted.closes)
            return replace(entry, closed_at=time.time(), writes=entry.writes + events.writes - counted.writes)
        self._counted[name] = events
        if was_seen_closing:
            entry = _closed_as_seen(entry, events, counted)
        elif history and not before.is_open and is_same_content(before.identity, entry.identity):
            return replace(before, identity=entry.identity)  # only its mode or its links have changed
        else:
            closed_at = time.time() if before.is_open else status.st_ctime
            proof = Proof.CUT if is_disk_full(self._folder) else Proof.NONE
            entry = replace(entry, writes=entry.writes + 1, closes=entry.closes + 1, closed_at=closed_at, proof=proof)
        entry = replace(entry, first_closed_at=entry.first_closed_at or entry.closed_at)
        if events.folder_renamed_at >= max(status.st_ctime, events.closed_at):
            return replace(entry, came_with_folder=True, proof=Proof.CERTAIN)
        return entry


def _closed_as_seen(entry: Entry, events: History, counted: History) -> Entry:
    """Complete the entry of a version whose closing the watcher has seen. It includes the `counted` events already."""
    proof = Proof.NONE
    if events.was_renamed:
        proof = Proof.CERTAIN
    elif events.met_full_disk:
        proof = Proof.CUT
    writes = entry.writes + events.writes - counted.writes
    closes = entry.closes + events.closes - counted.closes
    return replace(
        entry, serial=entry.serial + 1, writes=writes, closes=closes, closed_at=events.closed_at, proof=proof
    )
