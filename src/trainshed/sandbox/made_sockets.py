"""Reaching other processes' TCP sockets where the kernel does not let us take them, as in Docker by default.

We make each in its caller's place, and keep a copy for as long as `ports` may still have to act on it.
"""

import errno
import os
import socket
from collections.abc import Callable
from contextlib import suppress

from trainshed.sandbox.socket_calls import Call

_TYPE_BITS = 0xF  # of the second argument of `socket`, whose other bits are flags
_INT_BITS = 0xFFFFFFFF
_MOST_COPIES = 256  # beyond that the oldest goes, which its process has most likely closed unused


class MadeSockets:
    """The TCP sockets of some processes that are not yet bound to a fixed port, connected or listening."""

    def __init__(self) -> None:
        self._copies: dict[int, int] = {}  # our descriptors, by their inodes

    def make(self, call: Call) -> None:
        """Answer a call of `socket`."""
        family, kind, protocol = (argument & _INT_BITS for argument in call.arguments[:3])
        if family not in (socket.AF_INET, socket.AF_INET6) or kind & _TYPE_BITS != socket.SOCK_STREAM:
            call.proceed()
            return
        try:
            with socket.socket(family, kind, protocol) as made:
                call.give(made.fileno(), os.O_CLOEXEC if kind & socket.SOCK_CLOEXEC else 0)
                inode = os.fstat(made.fileno()).st_ino
                self._copies[inode] = made.detach()
        except OverflowError:
            call.finish(errno.EINVAL)
        except OSError as error:
            call.finish(error.errno or errno.EINVAL)
        if len(self._copies) > _MOST_COPIES:
            self._drop(next(iter(self._copies)))

    def lend(self, call: Call, answer: Callable[[Call], None]) -> None:
        """Let `answer` reach the socket of a call. A copy that outlived its use would keep a port or a connection."""
        inode = 0
        asked = None
        with suppress(OSError, OverflowError):  # the arguments are bad, which the kernel will say
            inode = os.stat(f"/proc/{call.thread}/fd/{call.arguments[0] & _INT_BITS}").st_ino
            asked = call.address() if call.name == "bind" else None
        call.known_socket = self._copies.get(inode)
        answer(call)
        if call.known_socket is None:
            return
        with call.open_socket() as theirs:
            has_fixed_port = bool(asked and asked[1] and theirs.getsockname()[1])
        if call.name != "bind" or has_fixed_port:
            self._drop(inode)

    def _drop(self, inode: int) -> None:
        os.close(self._copies.pop(inode))
