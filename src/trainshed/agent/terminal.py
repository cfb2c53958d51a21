"""A pseudo-terminal for a rank of an interactive job, and its connection to the user's console.

The console gets the terminal's master, through which it types and sets the window's size. Only the agent reads the
master, so that the job's log lacks nothing, and it sends a copy over the connection. The job does not depend on the
console: once that has gone, the rank reads an end of file, as those of other jobs do.
"""

import os
import select
import socket
import termios
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from trainshed.core.plan import HostPlan

_CONSOLE_PATIENCE_S = 10  # for it to connect, to size the window, and to take the last output
_POLL_S = 0.05
_END_OF_FILE = b"\x04"
_END_OF_FILE_EVERY_S = 1  # unlike a closed pipe, a terminal gives it to only one read
_READ_SIZE = 1 << 16
_OUTPUT_FLAGS = 1  # their index among a terminal's attributes


def connect_to_console(address: str, plan: HostPlan) -> dict[int, socket.socket]:
    """One connection for each of the host's ranks, or none if the console has gone.

    Call it before the sandbox hides the machine's /tmp, in which the console listens.
    """
    connections = {}
    for process in plan.processes:
        if process.rank is None:
            continue
        connection = socket.socket(socket.AF_UNIX)
        connection.settimeout(_CONSOLE_PATIENCE_S)
        try:
            connection.connect(address)
        except OSError:
            connection.close()
        else:
            connections[process.rank] = connection
    return connections


class Terminal:
    """One rank's terminal. `device` is the rank's end, and what the rank prints is written to `output`."""

    def __init__(self, connection: socket.socket, host: str, rank: int, output: int) -> None:
        self._connection = connection
        self._output = output
        self._has_keyboard = True
        self._is_finishing = False
        self._master, self.device = os.openpty()
        attributes = termios.tcgetattr(self.device)
        attributes[_OUTPUT_FLAGS] &= ~termios.ONLCR  # the user's own terminal adds the carriage returns
        termios.tcsetattr(self.device, termios.TCSANOW, attributes)
        os.set_blocking(self._master, False)
        with suppress(OSError):  # the relay finds out if the console has gone
            socket.send_fds(connection, [f"{host} {rank}".encode()], [self._master])
            connection.recv(1)  # says that the window has its size
        connection.settimeout(None)
        self._relay = threading.Thread(target=self._keep_relaying, daemon=True)
        self._relay.start()

    def finish(self, drain_output: Callable[[], None]) -> None:
        """Pass on what the rank has printed so far, and give the console back. Safe to repeat."""
        self._is_finishing = True
        deadline = time.monotonic() + _CONSOLE_PATIENCE_S
        while self._relay.is_alive() and time.monotonic() < deadline:
            drain_output()  # or the relay may wait for room in the pipe
            self._relay.join(_POLL_S)

    def _keep_relaying(self) -> None:
        next_end_of_file_at = 0.0
        with self._connection:
            while self._relay_once():
                if not self._has_keyboard and time.monotonic() >= next_end_of_file_at:
                    next_end_of_file_at = time.monotonic() + _END_OF_FILE_EVERY_S
                    with suppress(OSError):
                        os.write(self._master, _END_OF_FILE)
        os.close(self._output)

    def _relay_once(self) -> bool:
        """Pass on one piece of output, if any comes soon. False when no more will."""
        was_finishing = self._is_finishing
        sources = [self._master, self._connection.fileno()] if self._has_keyboard else [self._master]
        readable, _, _ = select.select(sources, [], [], _POLL_S)
        if self._connection.fileno() in readable and not self._is_keyboard_there():
            self._has_keyboard = False
        if self._master not in readable:
            return not was_finishing  # a daemon may hold the terminal open for good
        try:
            data = os.read(self._master, _READ_SIZE)
        except BlockingIOError:
            return True
        except OSError:  # Linux's way to say that all have closed the terminal
            return False
        os.write(self._output, data)
        with suppress(OSError):
            self._connection.sendall(data)
        return bool(data)

    def _is_keyboard_there(self) -> bool:
        """Whether the console may still type. It ends its side of the connection when its own input has ended."""
        with suppress(OSError):
            return bool(self._connection.recv(1))
        return False
