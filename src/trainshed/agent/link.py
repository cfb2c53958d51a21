"""The agent's two pipes to whoever started it."""

import os
import select
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from trainshed.core import wire
from trainshed.core.events import Command, Event, Stop
from trainshed.core.plan import HostPlan
from trainshed.core.reporter import Reporter

LIFELINE = 0
_EVENTS = 1
_ORPHAN_GRACE_S = 5  # with the supervisor gone, nobody could cut a long grace short


def _read() -> bytes:
    """Wait for bytes on the lifeline. Empty once it has closed."""
    with suppress(ConnectionResetError):  # on another machine, the lifeline is a socket
        return os.read(LIFELINE, 1 << 16)
    return b""


class Link(Reporter):
    """The plan and the commands come in on stdin, which is the lifeline. Events and notices go out on stdout."""

    def __init__(self) -> None:
        super().__init__(self.send)
        self.is_open = True  # until the lifeline is seen to have closed
        self._decoder: wire.Decoder[Command] = wire.Decoder(Command)
        self._commands: list[Command] = []
        self._sending = threading.Lock()

    def receive_plan(self) -> HostPlan | None:
        """Wait for the plan, which is the first line. None if the sender went away before it."""
        data = b""
        while b"\n" not in data:
            more = _read()
            if not more:
                return None
            data += more
        line, _, rest = data.partition(b"\n")
        self._commands += self._decoder.feed(rest)
        return wire.decode(line, HostPlan)

    @property
    def has_unread(self) -> bool:
        """Whether a command has been taken from the lifeline, but not yet received."""
        return bool(self._commands)

    def receive(self) -> Command:
        """Wait for a command. The other end closes even if its holder is killed outright, and that means stop."""
        while not self._commands:
            data = _read()
            if data:
                self._commands += self._decoder.feed(data)
            else:
                self.is_open = False
                self._commands.append(Stop(_ORPHAN_GRACE_S))
        return self._commands.pop(0)

    def send(self, event: Event) -> None:
        """Send an event whole, from any thread. If nobody listens any more, it is dropped."""
        data = memoryview(wire.encode(event))
        with self._sending, suppress(ConnectionError):
            while data:
                data = data[os.write(_EVENTS, data) :]

    @contextmanager
    def exit_on_any_command(self) -> Iterator[None]:
        """End this process at once if a command comes. Before `Ready` that can only be a stop, with nothing to save."""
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
