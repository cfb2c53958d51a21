"""The agent's two pipes to whoever started it."""

import os
import select
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from trainshed.core import wire
from trainshed.core.events import Command, Event, Notice, Stop
from trainshed.core.plan import HostPlan

LIFELINE = 0
_EVENTS = 1
_ORPHAN_GRACE_S = 5  # with the supervisor gone, nobody could cut a long grace short


def _read() -> bytes:
    with suppress(ConnectionResetError):  # on another machine, the lifeline is a socket
        return os.read(LIFELINE, 1 << 16)
    return b""


class Link:
    def __init__(self) -> None:
        self.is_open = True
        self._decoder: wire.Decoder[Command] = wire.Decoder(Command)
        self._commands: list[Command] = []
        self._sending = threading.Lock()

    def receive_plan(self) -> HostPlan | None:
        """The first line; None if the sender went away before it."""
        data = b""
        while b"\n" not in data:
            if not (more := _read()):
                return None
            data += more
        line, _, rest = data.partition(b"\n")
        self._commands += self._decoder.feed(rest)
        return wire.decode(line, HostPlan)

    @property
    def has_unread(self) -> bool:
        return bool(self._commands)

    def receive(self) -> Command:
        """Wait for a command. The other end closes even if its holder is killed outright, and that means stop."""
        while not self._commands:
            if data := _read():
                self._commands += self._decoder.feed(data)
            else:
                self.is_open = False
                self._commands.append(Stop(_ORPHAN_GRACE_S))
        return self._commands.pop(0)

    def send(self, event: Event) -> None:
        data = memoryview(wire.encode(event))
        with self._sending, suppress(ConnectionError):
            while data:
                data = data[os.write(_EVENTS, data) :]

    def say(self, text: str) -> None:
        self.send(Notice(time.time(), text))

    def warn(self, text: str) -> None:
        self.send(Notice(time.time(), text, warning=True))

    @contextmanager
    def exit_on_any_command(self) -> Iterator[None]:
        """Before `Ready`, the only thing that can come is a stop, and there is nothing to save."""
        done = threading.Event()

        def watch() -> None:
            if not self._commands:
                select.select([LIFELINE], [], [])
            if not done.is_set():
                os._exit(0)

        threading.Thread(target=watch, daemon=True).start()
        try:
            yield
        finally:
            done.set()
