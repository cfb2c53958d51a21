"""Following the writes to a folder as they happen, with inotify.

A scan shows what is there, but not when a file was opened and closed, how often it was saved, or that it was renamed
into place. The watcher adds that. Nothing depends on it to notice a change: where a watch fails or events are lost,
the next scan still finds every file.
"""

import os
import select
import threading
import time
from contextlib import suppress
from dataclasses import replace

from inotify_simple import Event, INotify, flags

from trainshed.storage.checkpoints.host.history import History, is_disk_full

_EVENTS = flags.CREATE | flags.MODIFY | flags.CLOSE_WRITE | flags.MOVED_TO | flags.ONLYDIR | flags.DONT_FOLLOW
_GATHER_S = 0.005  # the kernel merges the events of a long write while we wait
_ONE_SAVE_S = 0.25  # some libraries open a file several times for one save


class Watcher:
    """Keeps the history of every name in a folder. Raises OSError where inotify cannot be had."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._inotify = INotify(nonblocking=True)
        self._lock = threading.Lock()
        self._prefixes: dict[int, str] = {}  # by watch
        self._histories: dict[str, History] = {}
        self._folders_made_at: dict[str, float] = {}
        self._folders_renamed_at: dict[str, float] = {}
        self._touched: set[str] = set()
        self._last_closed = ""
        self._watch_tree("")
        self._wakeup, self._waker = os.pipe()
        self._thread = threading.Thread(target=self._listen, daemon=True)
        self._thread.start()

    def watch(self, prefix: str) -> bool:
        """Watch a folder, given as "" or "name/", if that is not done yet. Returns whether it is watched."""
        try:
            self._prefixes[self._inotify.add_watch(f"{self._folder}/{prefix}", _EVENTS)] = prefix
        except OSError:  # it has gone, or the user's watches are used up
            return False
        return True

    def touched(self) -> set[str]:
        """The names that were written since the last call."""
        self._read_events()
        with self._lock:
            touched, self._touched = self._touched, set()
        return touched

    def history(self, name: str) -> History:
        """A copy of what is known of a name, up to now."""
        self._read_events()
        parts = name.split("/")
        folders = ["/".join(parts[:depth]) for depth in range(1, len(parts) + 1)]
        with self._lock:
            return replace(
                self._histories.get(name, History()),
                folder_made_at=max(self._folders_made_at.get(folder, 0) for folder in folders),
                folder_renamed_at=max(self._folders_renamed_at.get(folder, 0) for folder in folders),
            )

    def forget(self, present: set[str], before: float) -> None:
        """Drop what is known of names that have gone, and were last written before that time."""
        with self._lock:
            self._histories = {
                name: history
                for name, history in self._histories.items()
                if name in present or max(history.began_at, history.closed_at) >= before
            }
            self._folders_made_at = {name: at for name, at in self._folders_made_at.items() if at >= before}
            self._folders_renamed_at = {name: at for name, at in self._folders_renamed_at.items() if at >= before}

    def close(self) -> None:
        """Stop the thread, and all watches."""
        os.close(self._waker)
        self._thread.join()
        os.close(self._wakeup)
        self._inotify.close()

    def _listen(self) -> None:
        """Read events as they come, so that each gets its true time, until `close` wakes this thread."""
        poll = select.poll()
        poll.register(self._inotify, select.POLLIN)
        poll.register(self._wakeup, select.POLLIN)
        while self._wakeup not in dict(poll.poll()):
            self._read_events()
            time.sleep(_GATHER_S)

    def _watch_tree(self, top: str) -> None:
        prefixes = [top]
        while prefixes:
            prefix = prefixes.pop()
            if self.watch(prefix):
                with suppress(OSError), os.scandir(f"{self._folder}/{prefix}") as entries:
                    prefixes += [f"{prefix}{entry.name}/" for entry in entries if entry.is_dir(follow_symlinks=False)]

    def _read_events(self) -> None:
        with self._lock:
            for event in self._inotify.read(timeout=0):
                if event.mask & flags.Q_OVERFLOW:
                    self._start_afresh()
                elif event.mask & flags.IGNORED:
                    self._prefixes.pop(event.wd, None)
                elif event.wd in self._prefixes:
                    self._note(event, self._prefixes[event.wd] + event.name, time.time())

    def _start_afresh(self) -> None:
        """Forget all histories and watch the tree again, since events were lost and new folders may lack watches."""
        self._histories.clear()
        self._folders_made_at.clear()
        self._folders_renamed_at.clear()
        self._watch_tree("")

    def _note(self, event: Event, name: str, now: float) -> None:
        """Add one event to the history of a name."""
        if event.mask & flags.ISDIR:
            if event.mask & flags.MOVED_TO:
                self._folders_renamed_at[name] = now
            elif event.mask & flags.CREATE:
                self._folders_made_at[name] = now
                self._folders_renamed_at.pop(name, None)
            self._watch_tree(f"{name}/")
            return
        self._touched.add(name)
        history = self._histories.setdefault(name, History())
        if event.mask & flags.CLOSE_WRITE and not history.is_open:
            return  # nothing was written, as when HDF5 only looks whether a file is there
        if not history.is_open:
            history.began_at = now
        history.is_open = not event.mask & (flags.CLOSE_WRITE | flags.MOVED_TO)
        history.was_renamed = bool(event.mask & flags.MOVED_TO)
        if not history.is_open:
            self._note_end(name, history, now)

    def _note_end(self, name: str, history: History, now: float) -> None:
        """Record that a write has ended, by a close or a rename."""
        history.closes += 1
        history.closed_at = now
        history.first_closed_at = history.first_closed_at or now
        history.met_full_disk = not history.was_renamed and is_disk_full(self._folder)
        if name != self._last_closed or now - history.counted_at > _ONE_SAVE_S:
            history.writes += 1
            history.counted_at = now
        self._last_closed = name
