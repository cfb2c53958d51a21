"""A command on a real pseudo-terminal, and what that terminal shows."""

import os
import pty
import re
import select
import termios
from contextlib import contextmanager, suppress

from support.shed import until

CODE_OR_CHARACTER = re.compile(r"\x1b\[[?\d;]*[A-Za-z]|.", re.DOTALL)


class Screen:
    """The reading end of a terminal that knows carriage returns and wipes, and passes over other codes."""

    def __init__(self, descriptor, process):
        self.process = process
        self._descriptor = descriptor
        self._received = b""

    @property
    def lines(self):
        """The lines that are to be seen now. The last is the cursor's."""
        with suppress(OSError):  # the command has ended
            while select.select([self._descriptor], [], [], 0)[0] and (data := os.read(self._descriptor, 65536)):
                self._received += data
        lines = [[]]
        column = 0
        for piece in CODE_OR_CHARACTER.findall(self._received.decode(errors="replace")):
            if piece == "\n":
                lines.append([])
            elif piece == "\r":
                column = 0
            elif piece == "\x1b[K":
                del lines[-1][column:]
            elif not piece.startswith("\x1b"):
                lines[-1][column : column + 1] = piece
                column += 1
        return ["".join(line) for line in lines]

    def wait_for_last_line(self, pattern):
        """Wait until the cursor's line matches, and return that line."""
        return until(lambda: re.fullmatch(pattern, self.lines[-1]), f"the last line is {pattern}")[0]

    def final_text(self, expect=0):
        """Wait for the command to end, and return what it has left on the screen."""
        until(lambda: self.lines and self.process.poll() is not None, "the command has ended")
        text = "\n".join(self.lines)
        assert self.process.returncode == expect, text
        return text


@contextmanager
def on_screen(shed, *args, columns=100, **options):
    """Start a command whose stdout and stderr are a terminal."""
    ours, its = pty.openpty()
    termios.tcsetwinsize(its, (24, columns))
    options = {"stdout": its, "stderr": its, "env": {"TERM": "xterm"}} | options
    with shed.popen(*args, **options) as process:
        os.close(its)
        try:
            yield Screen(ours, process)
        finally:
            process.kill()
            os.close(ours)
