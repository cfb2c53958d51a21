"""The user's terminal, lent to the ranks of an interactive job. `agent/terminal.py` is the other end."""

import os
import queue
import selectors
import shutil
import signal
import socket
import sys
import tempfile
import termios
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

from trainshed.client.log_view import LogView
from trainshed.core.errors import InputError
from trainshed.core.events import LogEntry, Notice, Output
from trainshed.core.spec import JobSpec
from trainshed.engines.registry import engine_of
from trainshed.sandbox.temporary import TMP
from trainshed.system.paths import CONSOLE_VARIABLE

_NEXT_RANK = b"\x1d"  # Ctrl-], as in telnet
_STDIN, _STDOUT = 0, 1
_USUAL_SIZE = (24, 80)  # lines and columns
_READ_SIZE = 1 << 16
_LINE_OF_INPUT_BYTES = 1024  # a terminal holds at least this much that has not been read yet
_ENTRIES_READ_AHEAD = 100
_POLL_S = 0.02
_INPUT_FLAGS, _LOCAL_FLAGS, _SPECIAL_KEYS = 0, 3, 6  # their indices among a terminal's attributes


@dataclass
class _Rank:
    """A rank that has a terminal."""

    host: str
    number: int
    connection: socket.socket  # brings what it prints
    master: int  # of its terminal
    open_line: bytes = b""  # what it has printed since its last line feed, such as a prompt


class Console:
    """Shows one rank's output as it is, and sends it the keys. The other ranks' lines are tagged, as in the log.

    Start the job within `offered`, and then call `attend`.
    """

    def __init__(self, view: LogView) -> None:
        if not hasattr(sys.stdout, "buffer"):
            raise InputError("An interactive job needs a terminal, and a notebook has none.")
        self._view = view
        self._resources = ExitStack()
        self._selector = self._resources.enter_context(selectors.PollSelector())  # epoll refuses a file as stdin
        folder = tempfile.mkdtemp(prefix="trainshed-", dir=TMP)  # private, and short enough for a socket's address
        self._resources.callback(shutil.rmtree, folder, ignore_errors=True)
        self._address = f"{folder}/console"
        self._listener = self._resources.enter_context(socket.socket(socket.AF_UNIX))
        self._listener.bind(self._address)
        self._listener.listen(socket.SOMAXCONN)
        self._selector.register(self._listener, selectors.EVENT_READ, self._accept)
        self._ranks: dict[int, _Rank] = {}
        self._focus = 0  # the rank that has the terminal
        self._connected: set[int] = set()  # the ranks whose output comes from their terminals, and not from the log
        self._unsent = b""
        self._has_input_ended = False
        self._has_named_keys = False
        self._raw_mode = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._raw_mode.close()
        for key in list(self._selector.get_map().values()):
            if isinstance(key.fileobj, socket.socket):
                key.fileobj.close()
        for rank in self._ranks.values():
            os.close(rank.master)
        self._resources.close()

    @contextmanager
    def offered(self) -> Iterator[None]:
        """Have the agents that descend from processes started in this block connect to the console."""
        os.environ[CONSOLE_VARIABLE] = self._address
        try:
            yield
        finally:
            del os.environ[CONSOLE_VARIABLE]

    def attend(self, entries: Iterable[LogEntry]) -> None:
        """Serve the ranks, and print the log's entries, until those end."""
        waiting: queue.Queue[LogEntry | Exception | None] = queue.Queue(_ENTRIES_READ_AHEAD)
        threading.Thread(target=_read_ahead, args=(entries, waiting), daemon=True).start()
        while True:
            self._serve(_POLL_S if waiting.empty() else 0)
            if waiting.empty():
                continue
            entry = waiting.get()
            if entry is None:
                break
            if isinstance(entry, Exception):
                raise entry
            if not (isinstance(entry, Output) and entry.rank in self._connected):
                self._print(entry)
        while self._ranks and self._serve(0):
            pass
        self._raw_mode.close()
        self._view.print([], sys.stdout, sys.stderr)

    def _serve(self, timeout_s: float) -> bool:
        """Deal with keys, output and new ranks. Returns whether there were any."""
        self._send_keys()
        ready = self._selector.select(timeout_s)
        for key, _ in ready:
            if key.fd in self._selector.get_map():
                key.data()
        return bool(ready)

    def _accept(self) -> None:
        connection, _ = self._listener.accept()
        self._selector.register(connection, selectors.EVENT_READ, partial(self._take_terminal, connection))

    def _take_terminal(self, connection: socket.socket) -> None:
        """Receive a rank's number and terminal, which its agent sends when it is about to start the rank."""
        self._selector.unregister(connection)
        message, masters, _, _ = socket.recv_fds(connection, _READ_SIZE, 1)
        if not masters:  # the host has not come that far
            connection.close()
            return
        host, number = message.decode().split()
        rank = _Rank(host, int(number), connection, masters[0])
        if not self._ranks:
            self._focus = 0
            self._begin_raw_mode()
        self._ranks[rank.number] = rank
        self._selector.register(connection, selectors.EVENT_READ, partial(self._show_output, rank))
        self._resize()
        with suppress(OSError):
            connection.send(b"\n")
        self._connected.add(rank.number)
        if len(self._ranks) > 1 and not self._has_named_keys:
            self._has_named_keys = True
            self._say("Rank 0 has the terminal. Ctrl-] passes it to the next rank")

    def _show_output(self, rank: _Rank) -> None:
        data = b""
        with suppress(ConnectionError):
            data = rank.connection.recv(_READ_SIZE)
        if not data:
            self._on_end(rank)
            return
        lines, line_feed, rest = (rank.open_line + data).rpartition(b"\n")
        rank.open_line = rest[-_READ_SIZE:]
        if rank.number == self._focus:
            self._write(data)
        elif line_feed:
            self._print_tagged(rank, lines + line_feed)

    def _on_end(self, rank: _Rank) -> None:
        self._selector.unregister(rank.connection)
        rank.connection.close()
        os.close(rank.master)
        if rank.open_line and rank.number == self._focus:
            self._write(b"\n")
        elif rank.open_line:
            self._print_tagged(rank, rank.open_line + b"\n")
        del self._ranks[rank.number]
        if not self._ranks:
            self._raw_mode.close()
        elif rank.number == self._focus:
            self._pass_terminal_on()

    def _pass_terminal_on(self) -> None:
        """Give the terminal to the next rank, and show its prompt again."""
        numbers = sorted(self._ranks)
        following = next((number for number in numbers if number > self._focus), numbers[0])
        if following == self._focus:
            return
        if self._focus in self._ranks and self._ranks[self._focus].open_line:
            self._write(b"\n")
        self._focus = following
        self._print_entries([Notice(time.time(), f"Rank {following} has the terminal")])
        self._write(self._ranks[following].open_line)

    def _read_keys(self) -> None:
        keys = b""
        with suppress(OSError):
            keys = os.read(_STDIN, _LINE_OF_INPUT_BYTES)
        self._has_input_ended = not keys
        if keys == _NEXT_RANK and len(self._ranks) > 1:
            self._pass_terminal_on()
        else:
            self._unsent += keys

    def _send_keys(self) -> None:
        """Type into the rank's terminal as much as it takes, and listen for more keys only once it has taken all."""
        rank = self._ranks.get(self._focus)
        if rank and self._has_input_ended and not self._unsent:
            for each in self._ranks.values():
                with suppress(OSError):
                    each.connection.shutdown(socket.SHUT_WR)  # its agent then types the ends of file
        if rank and self._unsent:
            with suppress(OSError):
                self._unsent = self._unsent[os.write(rank.master, self._unsent) :]
        wants_keys = bool(rank) and not self._unsent and not self._has_input_ended
        is_listening = _STDIN in self._selector.get_map()
        if wants_keys and not is_listening:
            self._selector.register(_STDIN, selectors.EVENT_READ, self._read_keys)
        elif is_listening and not wants_keys:
            self._selector.unregister(_STDIN)

    def _print(self, entry: LogEntry) -> None:
        """Print an entry of the log between the lines of the rank that has the terminal."""
        rank = self._ranks.get(self._focus)
        prompt = rank.open_line.rpartition(b"\r")[2] if rank else b""
        if prompt:
            self._write(b"\n")
        self._print_entries([entry])
        if prompt:
            self._write(prompt)

    def _print_tagged(self, rank: _Rank, lines: bytes) -> None:
        self._print(Output(time.time(), rank.host, rank.number, lines.decode(errors="backslashreplace")))

    def _say(self, text: str) -> None:
        self._print(Notice(time.time(), text))

    def _print_entries(self, entries: list[LogEntry]) -> None:
        self._view.print(entries, sys.stdout, sys.stderr, is_last=bool(self._ranks))

    def _write(self, data: bytes) -> None:
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()

    def _begin_raw_mode(self) -> None:
        """Have every key, Ctrl-C too, go to the rank, whose own terminal edits lines and sends signals."""
        self._view.print([], sys.stdout, sys.stderr)  # ends a line that is open
        if not os.isatty(_STDIN):
            return
        before = termios.tcgetattr(_STDIN)
        raw = termios.tcgetattr(_STDIN)
        raw[_INPUT_FLAGS] &= ~(termios.ICRNL | termios.IXON)
        raw[_LOCAL_FLAGS] &= ~(termios.ECHO | termios.ICANON | termios.IEXTEN | termios.ISIG)
        raw[_SPECIAL_KEYS][termios.VMIN] = 1
        raw[_SPECIAL_KEYS][termios.VTIME] = 0
        self._raw_mode.callback(_set_attributes, before)
        _set_attributes(raw)
        if threading.current_thread() is threading.main_thread():
            self._handle_while_raw(signal.SIGWINCH, lambda *_: self._resize())
            for ending in (signal.SIGTERM, signal.SIGHUP):  # so that the terminal is restored, and the socket removed
                self._handle_while_raw(ending, lambda number, _: sys.exit(128 + number))

    def _handle_while_raw(self, number: int, handler: Any) -> None:
        self._raw_mode.callback(signal.signal, number, signal.signal(number, handler))

    def _resize(self) -> None:
        """Give the ranks' terminals the size of the user's window. COLUMNS and LINES would not follow that."""
        size = _USUAL_SIZE
        with suppress(termios.error):  # the output goes to a pipe or a file
            size = termios.tcgetwinsize(_STDOUT)
        for rank in self._ranks.values():
            with suppress(termios.error):
                termios.tcsetwinsize(rank.master, size)


def console_for(spec: JobSpec, view: LogView) -> Console:
    """A console for this job. Raises `InputError` if its hosts could not reach one."""
    if not engine_of(spec).hosts_are_here:
        raise InputError("An interactive job needs its hosts on this machine. Add --engine local.")
    return Console(view)


def _set_attributes(attributes: list[Any]) -> None:
    with suppress(termios.error):  # the terminal has been closed
        termios.tcsetattr(_STDIN, termios.TCSADRAIN, attributes)


def _read_ahead(entries: Iterable[LogEntry], waiting: "queue.Queue[LogEntry | Exception | None]") -> None:
    """Put the entries into the queue, and then None, or the error that has ended them."""
    try:
        for entry in entries:
            waiting.put(entry)
    except Exception as error:
        waiting.put(error)
    else:
        waiting.put(None)
