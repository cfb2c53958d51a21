"""TCP ports that only a model's container and its own endpoint can use, while both stay in the machine's network.

A host's ports (see `ports`) keep their numbers, and answer every user of the machine. These differ in two ways:

- Each fixed port is moved to one that the kernel chooses, since another program may have 8080 on every interface.
- Each such listener has a key (TCP's MD5 signatures, RFC 2385), and the kernel drops what is not signed with it.
  The container's own connections, such as those from nginx to its upstreams, are led there and signed.
"""

import errno
import os
import socket
import struct
from collections.abc import Iterable

from trainshed.sandbox import loopback, socket_calls
from trainshed.sandbox.made_sockets import MadeSockets
from trainshed.sandbox.ports import Ports
from trainshed.sandbox.socket_calls import Call

_CLOSED_PORT = 0  # to which every connection is refused
_KEY_BYTES = 32
_MULTIPATH_TCP = 262  # the protocol of Go's listeners, which takes no key. Where it is refused, Go uses plain TCP

# From linux/tcp.h
_TCP_MD5SIG_EXT = 32
_HAS_PREFIX = 1
_SIGNATURE = struct.Struct("128sBBHi80s")  # peers' address, flags, prefix length, key length, interface, key
_ANY_IPV4_PEER = {
    socket.AF_INET: struct.pack("H", socket.AF_INET),
    socket.AF_INET6: struct.pack("H6x16s", socket.AF_INET6, socket.inet_pton(socket.AF_INET6, "::ffff:0.0.0.0")),
}


class PrivatePorts(Ports):
    """The listeners of one container. Pass it to `ports.hand_calls_to`.

    The container's connections to the `reserved` ports of localhost never reach the machine's, even before it listens.
    """

    CALLS = (*Ports.CALLS, "socket")

    def __init__(self, reserved: Iterable[int]) -> None:
        block, self._claim = loopback.claim_block()
        super().__init__(f"{block}.1", lambda *_: None)
        self._key = os.urandom(_KEY_BYTES) if _has_signatures() else None
        self._moved = dict.fromkeys(reserved, _CLOSED_PORT)  # the real ports, by those that were asked for
        self._listeners[_CLOSED_PORT] = {self._address}
        self._made = MadeSockets() if socket_calls.obstacle() else None

    @property
    def names(self) -> dict[str, str]:
        """Entries for /etc/hosts. Servers look up the address that they are bound to, and DNS may take long to fail."""
        return {"trainshed-ports": self._address, "trainshed-ports6": self._ipv6_address}

    @property
    def keeps_other_users_out(self) -> bool:
        """Whether this kernel can sign connections."""
        return self._key is not None

    def obstacle(self) -> str | None:
        return socket_calls.obstacle(takes_sockets=self._made is None)

    def answer(self, call: Call) -> None:
        if call.name == "socket":
            self._socket(call)
        elif self._made:
            self._made.lend(call, super().answer)
        else:
            super().answer(call)

    def open_ports(self) -> list[int]:
        """The fixed ports that the container has taken, by the numbers that it knows."""
        moved = self._moved.copy().items()
        return sorted(asked for asked, real in moved if real != _CLOSED_PORT and real in self._listeners)

    def socket_for(self, port: int) -> tuple[socket.socket, tuple[str, int]]:
        """A new socket that may connect to one of the container's reserved ports, and where that now is."""
        ours = socket.socket()
        place = super()._own_place("127.0.0.1", self._moved[port]) or (self._address, _CLOSED_PORT)
        if self._is_signed(place[1]):
            self._sign(ours)
        return ours, place

    def _socket(self, call: Call) -> None:
        _, _, protocol, *_ = call.arguments
        if protocol == _MULTIPATH_TCP:
            call.finish(errno.EPROTONOSUPPORT)
        elif self._made:
            self._made.make(call)
        else:
            call.proceed()

    def _bind_own(self, theirs: socket.socket, own: str, port: int) -> None:
        """A port that is asked for again gets the same place, so that it is shared or refused as it would be."""
        if not port:
            super()._bind_own(theirs, own, port)
            return
        self._sign(theirs)
        super()._bind_own(theirs, own, self._moved.get(port, 0))
        real = theirs.getsockname()[1]
        self._listeners.setdefault(real, set()).add(own)  # now, since a socket that we have made is then let go
        self._moved[port] = real

    def _own_place(self, address: str, port: int) -> tuple[str, int] | None:
        plain = address.removeprefix("::ffff:")
        real = self._moved.get(port, port)
        is_real_address = plain in (self._address, self._ipv6_address)  # the container has asked a socket where it is
        place = (plain, real) if is_real_address else super()._own_place(address, real)
        if place is None and port in self._moved:
            return super()._own_place(address, _CLOSED_PORT)
        if place and self._is_signed(real) and not _is_in_use(place):
            return self._address, _CLOSED_PORT
        return place

    def _connect_own(self, call: Call, theirs: socket.socket, address: str, port: int) -> None:
        if self._is_signed(port):
            try:
                self._sign(theirs)
            except OSError as error:
                theirs.close()
                call.finish(error.errno or errno.EINVAL)
                return
        super()._connect_own(call, theirs, address, port)

    def _is_signed(self, real_port: int) -> bool:
        return real_port != _CLOSED_PORT and real_port in self._moved.copy().values()

    def _sign(self, theirs: socket.socket) -> None:
        if self._key:
            _set_key(theirs, self._key)


def _set_key(target: socket.socket, key: bytes) -> None:
    """Make a socket sign all that it sends over IPv4, and drop whatever comes without that signature."""
    signature = _SIGNATURE.pack(_ANY_IPV4_PEER[target.family], _HAS_PREFIX, 0, len(key), 0, key)
    target.setsockopt(socket.IPPROTO_TCP, _TCP_MD5SIG_EXT, signature)


def _is_in_use(place: tuple[str, int]) -> bool:
    """Whether a socket still has this address. If none has, a signed connection would not be refused, but hang."""
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind(place)
        except OSError:
            return True
    return False


def _has_signatures() -> bool:
    """Whether the kernel was built with TCP's MD5 signatures, and allows them."""
    with socket.socket() as trial:
        try:
            _set_key(trial, bytes(_KEY_BYTES))
        except OSError:
            return False
    return True
