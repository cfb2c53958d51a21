"""Carrying out the renames, links and new folders for which a host's processes bypass the preloaded library.

Rust's `tempfile`, and so safetensors, puts a finished file in its place that way. And a static program must not make
the machine's own /opt/ml. These calls are rare enough to be intercepted. This process loads the library to make them.
"""

import ctypes
import os
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path

from trainshed.sandbox import interception, socket_calls
from trainshed.sandbox.ports import Ports
from trainshed.sandbox.socket_calls import Call

_LEFT_TO_THE_KERNEL = -1  # as in native/agent_calls.c
_AT_FDCWD = -100
_LONGEST_PATH = 4096
_PERMISSIONS = 0o7777


def obstacle() -> str | None:
    """Why these calls cannot be intercepted here, or None if nothing is known to prevent it."""
    return socket_calls.obstacle(takes_sockets=False)


def carry_out(library: Path, table: Path) -> str | None:
    """Do so for all that this thread starts from now on. Returns why it cannot, if so."""
    for_ports = () if socket_calls.obstacle() else Ports.CALLS
    return obstacle() or interception.hand_over(socket_calls.PATH_CALLS, _Proxy(library, table).answer, for_ports)


class _Proxy:
    """Makes the calls of one host's processes."""

    def __init__(self, library: Path, table: Path) -> None:
        self._library_file = library
        self._table = table

    def answer(self, call: Call) -> None:
        """Carry a call out in the caller's place, or let it proceed."""
        try:
            with ExitStack() as stack:
                result = self._make(call, _Caller(call.thread, stack))
        except (OSError, OverflowError):  # the arguments are bad, which the kernel will say; or the caller has gone
            result = _LEFT_TO_THE_KERNEL
        if result == _LEFT_TO_THE_KERNEL:
            call.proceed()
        else:
            call.finish(result)

    def _make(self, call: Call, caller: "_Caller") -> int:
        if not caller.is_of_the_host():
            return _LEFT_TO_THE_KERNEL
        first, second, third, fourth, fifth, _ = call.arguments
        match call.name:
            case "mkdir":
                arguments = [*caller.place(_AT_FDCWD, first), caller.masked(second)]
            case "mkdirat":
                arguments = [*caller.place(first, second), caller.masked(third)]
            case "rename" | "link":
                arguments = [*caller.place(_AT_FDCWD, first), *caller.place(_AT_FDCWD, second), 0]
            case "renameat":
                arguments = [*caller.place(first, second), *caller.place(third, fourth), 0]
            case _:
                arguments = [*caller.place(first, second), *caller.place(third, fourth), ctypes.c_int(fifth).value]
        operation = call.name.removesuffix("2").removesuffix("at")
        return int(self._library[f"trainshed_{operation}"](*arguments))

    @cached_property
    def _library(self) -> ctypes.CDLL:
        """The library, which is loaded beside this process's C library, and takes the place of nothing."""
        library = ctypes.CDLL(str(self._library_file))
        library.trainshed_load_table(bytes(self._table))
        return library


class _Caller:
    """The thread that waits in a call. What is opened for it stays open until `stack` is closed."""

    def __init__(self, thread: int, stack: ExitStack) -> None:
        self._folder = f"/proc/{thread}"
        self._stack = stack
        lines = Path(self._folder, "status").read_bytes().splitlines()
        self._status = {name: value.split() for name, _, value in (line.partition(b":") for line in lines)}

    def is_of_the_host(self) -> bool:
        """Whether it sees what the host sees, with this process's rights. This process's own threads do not."""
        _, effective_user, *_ = self._status[b"Uid"]
        return int(self._status[b"Tgid"][0]) != os.getpid() and int(effective_user) == os.geteuid()

    def masked(self, mode: int) -> int:
        """A mode, less its umask."""
        return mode & _PERMISSIONS & ~int(self._status[b"Umask"][0], 8)

    def place(self, folder: int, pointer: int) -> tuple[int, bytes]:
        """A descriptor and a path that mean to this process what these two arguments mean to the caller."""
        path = os.pread(self._open("mem", os.O_RDONLY), _LONGEST_PATH, pointer).partition(b"\0")[0]
        if path.startswith(b"/proc/self/"):
            path = path.replace(b"/proc/self", self._folder.encode(), 1)
        if path.startswith(b"/"):
            return _AT_FDCWD, path
        descriptor = ctypes.c_int(folder).value
        return self._open("cwd" if descriptor == _AT_FDCWD else f"fd/{descriptor}", os.O_PATH), path

    def _open(self, name: str, flags: int) -> int:
        descriptor = os.open(f"{self._folder}/{name}", flags)
        self._stack.callback(os.close, descriptor)
        return descriptor
