"""Giving a host TCP ports of its own, which no other machine can reach, while it stays in the machine's network.

A socket that is bound to a fixed port of every interface, of localhost or of one of the machine's addresses is bound
to the host's own loopback address instead. The host's connections to that port follow it there. All other connections
are left alone, so the package index and the machine's services are reached as usual.
"""

import errno
import os
import socket
import threading
from collections.abc import Callable
from functools import cache

from trainshed.sandbox import interception, loopback, socket_calls
from trainshed.sandbox.socket_calls import Call

_EVERY_INTERFACE = ("0.0.0.0", "::")
_LOCALHOST = ("127.0.0.1", "127.0.1.1", "::1")  # the second is the machine's own name on Debian
_IPV4_IN_IPV6 = "::ffff:"


def confine(address: str, on_listening: Callable[[str, int], None]) -> str | None:
    """Keep the listeners of all that this thread starts from now on to `address`. Returns why it cannot, if so.

    `on_listening` is told the address and port of each listener that is on an address of the host's own.
    """
    return hand_calls_to(Ports(address, on_listening))


def hand_calls_to(ports: "Ports") -> str | None:
    """Let `ports` answer the calls of all that this thread starts from now on. Returns why it cannot, if so."""
    return ports.obstacle() or interception.hand_over(ports.CALLS, ports.answer)


class Ports:
    """The listeners of one host. `theirs` is always the socket of the process whose call is being answered."""

    CALLS: tuple[str, ...] = ("bind", "listen", "connect")

    def __init__(self, address: str, on_listening: Callable[[str, int], None]) -> None:
        self._address = address
        self._ipv6_address = loopback.for_ipv6(address)
        self._on_listening = on_listening
        self._listeners: dict[int, set[str]] = {}  # for each port, the addresses on which it has been opened

    def obstacle(self) -> str | None:
        """Why it cannot answer calls on this machine, or None if it can."""
        return socket_calls.obstacle()

    def answer(self, call: Call) -> None:
        """Carry a call out in the caller's place, or let it proceed."""
        handlers = {"bind": self._bind, "listen": self._listen, "connect": self._connect}
        try:
            handlers[call.name](call)
        except (OSError, OverflowError):
            # The arguments are bad, which the kernel will say; or the caller, as ssh-agent does, forbids inspection.
            call.proceed()

    def _bind(self, call: Call) -> None:
        asked = call.address()
        if asked is None or not _must_move(*asked):
            call.proceed()
            return
        address, port = asked
        with call.open_socket() as theirs:
            if not _is_tcp(theirs):
                call.proceed()
                return
            own = self._ipv6_address if _takes_only_ipv6(theirs, address) else self._address
            try:
                self._bind_own(theirs, own, port)
            except OSError as error:
                call.finish(error.errno or errno.EINVAL)
            else:
                call.finish(0)

    def _bind_own(self, theirs: socket.socket, own: str, port: int) -> None:
        """Bind a socket that has asked for `port` to one of the host's own addresses."""
        theirs.bind((_adapt(theirs, own), port))

    def _listen(self, call: Call) -> None:
        with call.open_socket() as theirs:
            if _is_tcp(theirs):
                self._note_listener(theirs)
        call.proceed()

    def _note_listener(self, theirs: socket.socket) -> None:
        """Record where a socket is about to listen, and turn other machines away from it."""
        address, port = theirs.getsockname()[:2]
        address = address.removeprefix(_IPV4_IN_IPV6)
        if address in (self._address, self._ipv6_address):
            self._listeners.setdefault(port, set()).add(address)
            self._on_listening(address, port)
        elif address.startswith("127.") or address == "::1":
            self._listeners.pop(port, None)
        else:
            theirs.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"lo")
            # It now refuses even our own calls to the machine's outer address, so those are led to loopback.
            self._listeners[port] = {"127.0.0.1"}

    def _connect(self, call: Call) -> None:
        asked = call.address() if self._listeners else None
        place = self._own_place(*asked) if asked else None
        if place is None:
            call.proceed()
            return
        theirs = call.open_socket()
        if not _is_tcp(theirs):
            theirs.close()
            call.proceed()
        elif os.get_blocking(theirs.fileno()):  # a listener whose backlog is full keeps it waiting
            threading.Thread(target=self._connect_own, args=(call, theirs, *place), daemon=True).start()
        else:
            self._connect_own(call, theirs, *place)

    def _connect_own(self, call: Call, theirs: socket.socket, address: str, port: int) -> None:
        """Connect the caller's socket in its place, and end its call with the result."""
        try:
            with theirs:
                result = theirs.connect_ex((_adapt(theirs, address), port))
        except OSError as error:
            result = error.errno or errno.EINVAL
        call.finish(result)

    def _own_place(self, address: str, port: int) -> tuple[str, int] | None:
        """Where a connection is led that is meant for one of this host's listeners. None for any other."""
        own = self._own_listener(address, port)
        return (own, port) if own else None

    def _own_listener(self, address: str, port: int) -> str | None:
        """The address of this host's listener for which a connection is meant, or None if it is meant for another."""
        opened = self._listeners.get(port)
        address = address.removeprefix(_IPV4_IN_IPV6)
        if not opened:
            return None
        if address in _LOCALHOST or address in _EVERY_INTERFACE:
            opened = opened - {"127.0.0.1"}  # that one is found with no help
        elif address not in _machine_addresses():
            return None
        if ":" in address and self._ipv6_address in opened:
            return self._ipv6_address
        return next(iter(opened - {self._ipv6_address}), None)


def _must_move(address: str, port: int) -> bool:
    """Whether a socket that asks for this is to be bound to the host's own address.

    A port that the kernel chooses clashes with none, and a client may ask for one, so that is left until it listens.
    """
    address = address.removeprefix(_IPV4_IN_IPV6)
    if address in _EVERY_INTERFACE or address in _LOCALHOST:
        return port != 0
    return not address.startswith("127.") and address in _machine_addresses()


@cache
def _machine_addresses() -> set[str]:
    """The addresses of all the machine's interfaces."""
    import psutil  # slow to import, and most jobs never need the answer

    return {entry.address.partition("%")[0] for entries in psutil.net_if_addrs().values() for entry in entries}


def _is_tcp(theirs: socket.socket) -> bool:
    return theirs.family in (socket.AF_INET, socket.AF_INET6) and theirs.type == socket.SOCK_STREAM


def _takes_only_ipv6(theirs: socket.socket, address: str) -> bool:
    """Whether a socket that is bound to this address would refuse IPv4."""
    if theirs.family == socket.AF_INET or address.startswith(_IPV4_IN_IPV6):
        return False
    return address != "::" or bool(theirs.getsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY))


def _adapt(theirs: socket.socket, address: str) -> str:
    """Let a socket of either family use an IPv4 address. Returns the address in the form that it takes."""
    if theirs.family == socket.AF_INET:
        return address
    if theirs.getsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY):
        theirs.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
    return _IPV4_IN_IPV6 + address
