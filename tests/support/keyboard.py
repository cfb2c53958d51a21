"""A command on a pseudo-terminal, at which the test types as a user does."""

import fcntl
import os
import select
import termios
import time
from contextlib import suppress

PATIENCE_S = 60


class Keyboard:
    """Runs `trainshed` with a terminal of 100 columns and 30 lines as its controlling one."""

    def __init__(self, shed, *args, **options):
        self.master, self.device = os.openpty()
        termios.tcsetwinsize(self.master, (30, 100))
        self.text = ""  # all that it has printed
        self._seen = 0
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), self.device)
        self.process = shed.popen(
            *args,
            env={"NO_COLOR": "1", "TERM": "dumb", "COLUMNS": "80", "LINES": "24"},
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
            **streams | options,
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        self.hang_up()
        os.close(self.device)

    def type(self, keys):
        os.write(self.master, keys.encode())

    def expect(self, text):
        """Wait until this text follows whatever was last expected."""
        deadline = time.monotonic() + PATIENCE_S
        while text not in self.text[self._seen :]:
            assert time.monotonic() < deadline, f"{text!r} did not come:\n{self.text}"
            self._read(0.1)
        self._seen = self.text.index(text, self._seen) + len(text)

    def answer(self, prompt, line):
        """Wait for a prompt, and type a line."""
        self.expect(prompt)
        self.type(f"{line}\r")

    def finish(self):
        """Wait for the command to end, check that it has left the terminal in order, and return its exit code."""
        deadline = time.monotonic() + PATIENCE_S
        while self._read(0.05) or self.process.poll() is None:
            assert time.monotonic() < deadline, f"the command did not end:\n{self.text}"
        while self._read(0):
            pass
        local_flags = termios.tcgetattr(self.device)[3]
        assert local_flags & termios.ECHO
        assert local_flags & termios.ICANON
        return self.process.returncode

    def hang_up(self):
        """Close the terminal's window."""
        if self.master is not None:
            os.close(self.master)
        self.master = None

    def _read(self, timeout_s):
        data = b""
        if select.select([self.master], [], [], timeout_s)[0]:
            with suppress(OSError):
                data = os.read(self.master, 65536)
        self.text += data.decode(errors="replace").replace("\r", "")
        return data
