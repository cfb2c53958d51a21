"""The process in Trainshed's interpreter that runs one job or one endpoint for the launcher."""

from __future__ import annotations

import codecs
import json
import os
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any

_HOLDS_TRAINSHED = str(Path(__file__).parents[5])  # a notebook may have put that folder on its path by hand
_PROGRAM = f"import sys; sys.path.append({_HOLDS_TRAINSHED!r}); import trainshed.aws_api.local_mode.main as m; m.main()"
_PIECE_BYTES = 1 << 16


class Child:
    """Gets an order on stdin, and gives one answer on a pipe. What it prints appears on the launcher's stdout.

    It has a session of its own, so that Ctrl-C reaches it only through the launcher, as a notebook's interrupt does.
    """

    def __init__(self, order: dict[str, Any]) -> None:
        line = json.dumps(order, default=str).encode() + b"\n"
        answers, their_end = os.pipe()
        self._answers = os.fdopen(answers)
        try:
            self._process: Any = subprocess.Popen(
                [os.environ["TRAINSHED_PYTHON"], "-E", "-P", "-u", "-c", _PROGRAM, str(their_end), str(os.getpid())],
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                pass_fds=[their_end],
                start_new_session=True,
            )
        finally:
            os.close(their_end)
        self._has_printed_all = threading.Event()
        threading.Thread(target=self._relay_output, daemon=True).start()
        self._send(line)

    def answer(self) -> dict[str, Any]:
        """Wait for the answer. Raises `RuntimeError` if that is an error, and stops the child on an interrupt."""
        try:
            with self._answers:
                line = self._answers.readline()
        except BaseException:
            self.stop()
            raise
        answer: dict[str, Any] = json.loads(line or "{}")
        if line and "error" not in answer:
            return answer
        status = self.wait()
        raise RuntimeError(answer.get("error") or f"Trainshed's process for local mode ended with status {status}.")

    def stop(self) -> None:
        """Ask the child to stop, and wait for its end. Each further interrupt is passed on, which hurries it."""
        while True:
            self._send(b"stop\n")
            with suppress(KeyboardInterrupt):
                self.wait()
                return

    def wait(self) -> int:
        """Wait until the child has ended and its output is printed, and return its exit status."""
        self._has_printed_all.wait()
        status = self._process.wait()
        self._process.stdin.close()
        return status

    def _send(self, line: bytes) -> None:
        with suppress(BrokenPipeError, ValueError):  # it has ended already
            while line:
                line = line[self._process.stdin.write(line) :]

    def _relay_output(self) -> None:
        """Copy the child's output to `sys.stdout`, which in a notebook is not the process's own."""
        decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        try:
            with self._process.stdout as output:
                for piece in iter(lambda: output.read(_PIECE_BYTES), b""):
                    _show(decoder.decode(piece))
        finally:
            self._has_printed_all.set()


def _show(text: str) -> None:
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    with suppress(OSError, ValueError):  # nobody reads the launcher's output any more, and the job goes on
        sys.stdout.write(text.encode(encoding, errors="replace").decode(encoding))
        sys.stdout.flush()
