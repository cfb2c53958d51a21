"""Surveying one host's checkpoint folder: what is in it, and all that is known of how each file was written."""

import os
import stat
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

from msgspec.structs import replace

from trainshed.storage.checkpoints import names
from trainshed.storage.checkpoints.host import databases, formats
from trainshed.storage.checkpoints.host.copier import Copier
from trainshed.storage.checkpoints.host.history import History
from trainshed.storage.checkpoints.host.logs import Logs
from trainshed.storage.checkpoints.host.note_reader import NoteReader
from trainshed.storage.checkpoints.host.open_files import keep_writers_out, open_to_read
from trainshed.storage.checkpoints.host.pins import Pins
from trainshed.storage.checkpoints.host.scan import identity_of, scan
from trainshed.storage.checkpoints.host.timing import Timing
from trainshed.storage.checkpoints.survey import Disruptions, Entry, Kind, Proof, Survey, Wanted

if TYPE_CHECKING:
    from trainshed.storage.checkpoints.host.watcher import Watcher

_ASSUMED_CLOSED_S = 2.0  # where the system cannot tell that a file is open, it counts as closed after this long
_MAX_POINTER_BYTES = 16 << 10
_FORGET_S = 60  # between two clear-outs of the names that have gone


class HostFolder:
    """One host's checkpoint folder. Nothing in it was written before `empty_at`, unless it was restored."""

    def __init__(self, folder: Path, notes: Path, empty_at: float) -> None:
        self._folder = str(folder)
        self._notes = NoteReader(notes)
        self._logs = Logs()
        self._pins = Pins()
        self._copier = Copier(self._folder, self._logs, self._pins)
        self._watcher: Watcher | None = None
        self._entries: dict[str, Entry] = {}  # also of names that have gone, and may come back
        self._timing = Timing(self._folder, empty_at)
        self._forgot_at = empty_at

    def watch(self) -> None:
        """Follow the writes as they happen, where the system can."""
        if sys.platform == "linux":
            from trainshed.storage.checkpoints.host.watcher import Watcher  # inotify exists only on Linux

            with suppress(OSError):  # the user's inotify instances are used up, and scans alone must do
                self._watcher = Watcher(self._folder)

    def close(self) -> None:
        """Stop watching."""
        self.unpin()
        if self._watcher:
            self._watcher.close()
            self._watcher = None

    def disruptions(self) -> Disruptions:
        """What may have cut a save short, up to now."""
        return self._notes.disruptions()

    def take(self, wanted: Sequence[Wanted], stage: Path, *, has_ended: bool) -> list[str]:
        """Copy these versions into `stage`. Returns the names of those that had changed or gone meanwhile."""
        return self._copier.take(wanted, stage, has_ended=has_ended)

    def unpin(self) -> None:
        """Let go of the versions that the last survey has pinned."""
        self._pins.release()

    def survey(self, *, is_restored: bool = False, pins: bool = False) -> Survey:
        """List the folder. `Source.survey` explains the arguments."""
        self.unpin()
        started_at = time.time()
        touched = self._watcher.touched() if self._watcher else set()
        found, out_of_reach = scan(self._folder, self._watcher.watch) if self._watcher else scan(self._folder)
        entries = {}
        for name, status in found.items():
            if databases.is_side_file(self._folder, name):
                continue
            journals = [found[name + suffix] for suffix in databases.JOURNALS if name + suffix in found]
            before = self._entries.get(name)
            if before and before.identity == _identity(status, journals) and not before.is_open and name not in touched:
                entries[name] = before
            elif stat.S_ISREG(status.st_mode):
                entries[name] = self._file(name, status, journals, is_restored, pins)
            else:
                entries[name] = self._link_or_folder(name, status, is_restored)
        self._entries |= entries
        self._timing.note_survey(started_at)
        self._forget_gone(set(entries))
        return Survey(entries, self.disruptions(), out_of_reach, has_pins=bool(self._pins))

    def _file(
        self, name: str, status: os.stat_result, journals: list[os.stat_result], is_restored: bool, pins: bool
    ) -> Entry:
        """Describe a file. Writers are kept out meanwhile, so that all the facts are about one version."""
        path = f"{self._folder}/{name}"
        try:
            with open_to_read(path) as file:
                is_closed = keep_writers_out(file)
                status = os.fstat(file.fileno())
                if is_closed is None:
                    is_closed = abs(time.time() - status.st_ctime) > _ASSUMED_CLOSED_S
                history = self._history(name)
                is_closed = is_closed and os.path.samestat(os.lstat(path), status)
                entry = Entry(Kind.FILE, _identity(status, journals), status.st_size, is_open=not is_closed)
                if is_restored:
                    self._logs.note_published(name, file, status.st_size, is_restored=True)
                entry = self._with_times(name, status, entry, history, is_restored)
                entry = self._with_content(name, file, status, entry)
                if pins and entry.kind is Kind.FILE and not entry.is_open:
                    self._pins.add(name, file)
                return entry
        except OSError:  # it is being replaced
            if is_restored:
                raise
            entry = Entry(Kind.FILE, "unknown", status.st_size, is_open=True)
            return self._with_times(name, status, entry, self._history(name), is_restored)

    def _link_or_folder(self, name: str, status: os.stat_result, is_restored: bool) -> Entry:
        """Describe a link or an empty folder."""
        entry = Entry(Kind.EMPTY_FOLDER, _identity(status, []))
        if stat.S_ISLNK(status.st_mode):
            try:
                mentions = names.steps_named_in(os.readlink(f"{self._folder}/{name}"))
                entry = replace(entry, kind=Kind.LINK, size=status.st_size, mentions=mentions)
            except OSError:  # it is being replaced
                entry = replace(entry, kind=Kind.LINK, is_open=True)
        return replace(self._with_times(name, status, entry, self._history(name), is_restored), proof=Proof.CERTAIN)

    def _history(self, name: str) -> History | None:
        return self._watcher.history(name) if self._watcher else None

    def _with_times(
        self, name: str, status: os.stat_result, entry: Entry, history: History | None, is_restored: bool
    ) -> Entry:
        """Add when the entry was written, and how often. A restored one gets its modification time."""
        if is_restored:
            at = status.st_mtime
            return replace(entry, is_open=False, began_at=at, closed_at=at, first_closed_at=at)
        return self._timing.add_to(entry, name, status, self._entries.get(name), history)

    def _with_content(self, name: str, file: BinaryIO, status: os.stat_result, entry: Entry) -> Entry:
        """Add what the file's content, and the notes of the Python that wrote it, show."""
        if databases.is_usable(f"{self._folder}/{name}", file):
            return replace(entry, kind=Kind.DATABASE)
        open_for_s = entry.closed_at - entry.began_at if entry.is_open else 0
        kind = Kind.LOG if self._logs.is_log(name, file, status, open_for_s) else Kind.FILE
        if entry.is_open:
            return replace(entry, kind=kind)
        finding = formats.examine(file, name, status.st_size)
        self._notes.catch_up()
        return replace(
            entry,
            kind=kind,
            proof=_weigh(finding.proof, entry.proof, self._notes.proof_of(status)),
            is_readable=finding.is_readable,
            mentions=_mentions(file, status.st_size) if kind is Kind.FILE else (),
        )

    def _forget_gone(self, present: set[str]) -> None:
        """Now and then, drop what is known of the names that have gone and are not likely to come back."""
        now = time.time()
        if now - self._forgot_at < _FORGET_S:
            return
        self._forgot_at = now
        self._entries = {
            name: entry
            for name, entry in self._entries.items()
            if name in present or not (names.checkpoint_of(name).is_step or names.is_temporary(name))
        }
        kept = set(self._entries)
        self._timing.forget(kept)
        self._logs.forget(present)
        if self._watcher:
            self._watcher.forget(kept, before=now - _FORGET_S)


def _identity(status: os.stat_result, journals: list[os.stat_result]) -> str:
    """What tells this version from others. A database changes when its journals do."""
    return "folder" if stat.S_ISDIR(status.st_mode) else " ".join(map(identity_of, [status, *journals]))


def _weigh(by_content: Proof, by_events: Proof, by_notes: Proof) -> Proof:
    """Combine three proofs. The content counts most, then a rename, and then anything that speaks against the file."""
    if by_content in (Proof.CUT, Proof.CERTAIN):
        return by_content
    if by_events is Proof.CERTAIN:
        return by_events
    worst = min(by_events, by_notes)
    return worst if worst < Proof.NONE else max(by_content, by_events, by_notes)


def _mentions(file: BinaryIO, size: int) -> tuple[int, ...]:
    """The steps that a file names, if it is a short text and so may be a pointer."""
    content = os.pread(file.fileno(), size, 0) if size <= _MAX_POINTER_BYTES else b""
    return () if b"\0" in content else names.steps_named_in(content.decode(errors="replace"))
