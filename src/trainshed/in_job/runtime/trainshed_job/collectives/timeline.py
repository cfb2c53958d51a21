"""A trace of one rank's collectives, in the format that Perfetto and chrome://tracing open."""

from __future__ import annotations

import json
import os
import shutil
import threading
import time
from typing import Any


class Timeline:
    """The file of `HOROVOD_TIMELINE`, written as the events happen.

    Both viewers accept the file of a job that died before closing it.
    """

    def __init__(self, path: str, *, mark_cycles: bool) -> None:
        self._file = open(path, "w", buffering=1)  # noqa: SIM115
        self._path = os.path.abspath(path)
        self._lock = threading.Lock()
        self._mark_cycles = mark_cycles
        self._began = time.time()
        self._row_ends: list[int] = []  # when the last span in each of the viewer's rows ends
        details = {"name": "rank 0", "start_time_since_epoch_in_micros": int(self._began * 1e6)}
        self._file.write("[" + json.dumps({"name": "process_name", "ph": "M", "pid": 0, "args": details}))

    def record(self, kind: str, name: str | None, submitted_at: float, began: float) -> None:
        """Write two spans for an operation that has just ended: its wait for the other ranks, and its transfer."""
        details = {"tensor": f"{kind}.{name or 'noname'}"}
        submitted, started, ended = sorted(self._micros(at) for at in (submitted_at, began, time.time()))
        with self._lock:
            row = self._take_row(submitted, ended)
        for title, start, end in ((f"NEGOTIATE_{kind}", submitted, started), (kind, started, ended)):
            self._write(title.upper(), start, tid=row, ph="X", dur=end - start, args=details)

    def mark_cycle(self) -> None:
        """Write a marker for a round of the scheduler, if those were asked for."""
        if self._mark_cycles:
            self._write("CYCLE_START", self._micros(time.time()), tid=0, ph="i", s="g")

    def close(self) -> None:
        """End the file. One in the code folder, which is deleted with the host, is copied to the job's output."""
        with self._lock, self._file:
            self._file.write("]\n")
        if self._path.startswith(f"{os.environ.get('SAGEMAKER_BASE_DIR')}/code/"):
            shutil.copy(self._path, os.environ["SM_OUTPUT_DATA_DIR"])

    def _micros(self, at: float) -> int:
        """A time as microseconds since the start: whole ones, so that rounding cannot make two spans overlap."""
        return max(0, int((at - self._began) * 1e6))

    def _take_row(self, start: int, end: int) -> int:
        """The first row that is free from `start` on. Perfetto drops a span that overlaps another in its row."""
        for row, last_end in enumerate(self._row_ends):
            if last_end <= start:
                self._row_ends[row] = end
                return row
        self._row_ends.append(end)
        return len(self._row_ends) - 1

    def _write(self, name: str, at: int, **fields: Any) -> None:
        event = {"name": name, "pid": 0, "ts": at, **fields}
        with self._lock:
            if not self._file.closed:
                self._file.write(",\n" + json.dumps(event))
