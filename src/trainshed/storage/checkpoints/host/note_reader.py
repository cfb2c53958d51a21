"""Reading the notes that a host's processes leave (see `checkpoints.notes`)."""

import math
import os
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from trainshed.storage.checkpoints import notes
from trainshed.storage.checkpoints.survey import NOTICE_S, Disruptions, Proof
from trainshed.system.locks import is_locked

# The words that `trainshed_job.save_notes` writes, and what each proves about a file.
_CRASHED = "crashed"
_PROOFS = {
    "opened": Proof.ABANDONED,
    "closed": Proof.CLOSED,
    "dropped": Proof.LIKELY,
    "failed": Proof.CUT,
    notes.KILLED: Proof.CUT,
}
_MAX_FILES = 200_000  # whose closings are remembered; the oldest are forgotten first


class _Closing(NamedTuple):
    """How a file was closed, and what it was like then."""

    proof: Proof
    size: int | None = None  # None if the file was still open
    modified_ns: int = 0


class NoteReader:
    """Follows one host's notes."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._offset = 0
        self._closings: dict[int, _Closing] = {}  # by inode
        self._times: dict[str, list[float]] = {
            word: [] for word in (notes.STARTED, notes.SIGNALLED, notes.FAILED, notes.DIED, notes.ENDED, _CRASHED)
        }
        self._agent_seen_at = 0.0

    def catch_up(self) -> None:
        """Read the lines that are new."""
        with suppress(FileNotFoundError), self._path.open("rb") as file:
            file.seek(self._offset)
            for line in file:
                if not line.endswith(b"\n"):
                    break
                self._offset += len(line)
                with suppress(ValueError, TypeError):  # a full disk tears lines
                    self._note(*line.decode().split())

    def proof_of(self, status: os.stat_result) -> Proof:
        """How this version of a closed file was closed, if a Python wrote it."""
        closing = self._closings.get(status.st_ino)
        if closing is None:
            return Proof.NONE
        if closing.size is None:
            # The note of an open file stands for the first closed version that follows it, and for no later one.
            closing = closing._replace(size=status.st_size, modified_ns=status.st_mtime_ns)
            self._closings[status.st_ino] = closing
        is_of_this_version = (closing.size, closing.modified_ns) == (status.st_size, status.st_mtime_ns)
        return closing.proof if is_of_this_version else Proof.NONE

    def disruptions(self) -> Disruptions:
        """What may have cut a save short, up to now."""
        now = time.time()
        is_agent_alive = is_locked(self._path)
        self.catch_up()
        signals = self._times[notes.SIGNALLED]
        crashes = self._times[_CRASHED]
        deaths = [*self._times[notes.FAILED], *self._times[notes.DIED]]
        was_killed = bool(signals or self._times[notes.DIED])
        ends = self._times[notes.ENDED]
        spans = [(at, at) for at in signals]
        spans += [(at - NOTICE_S, at) for at in (*deaths, *crashes)]
        if is_agent_alive:
            self._agent_seen_at = now
        elif self._times[notes.STARTED] and not ends:  # the agent has died, and the script with it
            spans.append((self._agent_seen_at, math.inf))
            ends = [self._agent_seen_at]
            was_killed = True
        signalled_at = signals[0] if signals else None
        has_failed = bool(deaths) or any(at > (signalled_at or math.inf) for at in crashes)
        has_ended_in_order = bool(signals and self._times[notes.ENDED]) and not has_failed
        stops = [*signals, *deaths, *ends]
        return Disruptions(now, spans, stops, signalled_at, was_killed, has_ended_in_order)

    def _note(self, word: str, time_text: str, *number_texts: str) -> None:
        """Take in one line: an event on the host, or how a file was opened or closed."""
        at = float(time_text)
        if word in self._times:
            self._times[word].append(at)
        elif word in _PROOFS:
            inode, *version = map(int, number_texts)
            self._closings.pop(inode, None)  # so that it becomes the newest
            self._closings[inode] = _Closing(_PROOFS[word], *version)
            if len(self._closings) > _MAX_FILES:
                del self._closings[next(iter(self._closings))]
