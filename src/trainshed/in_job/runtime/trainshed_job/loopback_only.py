"""Turns other machines away from this process's listeners, where the host's agent cannot, as in a container.

TensorFlow's servers and PyTorch's store listen on every interface, and take no setting against it. So a thread looks
for new listeners, and gives each a filter that passes only packets from this machine. Where the kernel lets
only an administrator do that, the listener is tied to loopback instead.
"""

from __future__ import annotations

import ctypes
import functools
import os
import socket
import struct
import threading
import time
from contextlib import suppress

_PAUSE_S = 0.02
# A socket object of Python's could change a descriptor's blocking mode, so the C library is called. PyDLL keeps the
# interpreter's lock, for which a busy script would otherwise make each call wait.
_LIBC = ctypes.PyDLL(None)

_NAME_BYTES = 28  # enough for a socket's name in IPv4 or IPv6
_ADDRESS_OFFSET = 4  # in such a name, after the family and the port

# From linux/filter.h and linux/if_arp.h
_SO_FILTER = 26
_LOAD, _JUMP_IF_EQUAL, _RETURN = 0x20, 0x15, 0x06
_INTERFACE_KIND = 0xFFFFF01C
_LOOPBACK = 772
_WHOLE_PACKET, _NOTHING = 0xFFFFFFFF, 0
# A classic BPF program, which passes a packet only if it came in on a loopback interface.
_PROGRAM = [
    (_LOAD, 0, 0, _INTERFACE_KIND),
    (_JUMP_IF_EQUAL, 0, 1, _LOOPBACK),
    (_RETURN, 0, 0, _WHOLE_PACKET),
    (_RETURN, 0, 0, _NOTHING),
]
_CODE = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in _PROGRAM))
_FILTER = struct.pack("HP", len(_PROGRAM), ctypes.addressof(_CODE))


def install() -> None:
    """Guard every TCP listener that this process or one of its forks opens, for as long as they live."""
    _start_scanning()
    os.register_at_fork(after_in_child=_start_scanning)


def _start_scanning() -> None:
    threading.Thread(target=_scan_for_listeners, name="trainshed-loopback", daemon=True).start()


def _scan_for_listeners() -> None:
    while True:
        with suppress(OSError):  # the process has no descriptor to spare just now
            for descriptor in map(int, os.listdir("/proc/self/fd")):
                if _is_tcp_listener(descriptor) and not _has_filter(descriptor):
                    _guard(descriptor)
        time.sleep(_PAUSE_S)


def _guard(listener: int) -> None:
    """Attach the filter to a listener. If the kernel refuses, tie the listener to loopback where that does no harm."""
    if _set_option(listener, _SO_FILTER, _FILTER):
        return
    # A tied listener refuses even this machine's calls at its outer address, so one that expects those is left open.
    if _is_on_every_interface(listener) and _is_loopback(os.environ.get("MASTER_ADDR", "localhost")):
        _set_option(listener, socket.SO_BINDTODEVICE, b"lo")


def _is_on_every_interface(listener: int) -> bool:
    """Whether the socket is bound to 0.0.0.0 or to its IPv6 equivalent."""
    name = ctypes.create_string_buffer(_NAME_BYTES)
    _LIBC.getsockname(listener, name, ctypes.byref(ctypes.c_uint(_NAME_BYTES)))
    return not any(name.raw[_ADDRESS_OFFSET:])


@functools.lru_cache(maxsize=None)
def _is_loopback(host: str) -> bool:
    address = socket.getaddrinfo(host, None)[0][4][0]
    return address == "::1" or str(address).startswith("127.")


def _set_option(descriptor: int, name: int, value: bytes) -> bool:
    """Set a socket's option, and return whether the kernel took it."""
    return _LIBC.setsockopt(descriptor, socket.SOL_SOCKET, name, value, len(value)) == 0


def _is_tcp_listener(descriptor: int) -> bool:
    is_listening = _option(descriptor, socket.SO_ACCEPTCONN)
    return bool(is_listening) and _option(descriptor, socket.SO_PROTOCOL) == socket.IPPROTO_TCP


def _option(descriptor: int, name: int) -> int:
    """A socket's option. 0 if the descriptor is no socket."""
    value = ctypes.c_int()
    size = ctypes.c_uint(ctypes.sizeof(value))
    _LIBC.getsockopt(descriptor, socket.SOL_SOCKET, name, ctypes.byref(value), ctypes.byref(size))
    return value.value


def _has_filter(descriptor: int) -> bool:
    steps = ctypes.c_uint()  # asked with no room, the kernel gives the filter's length
    _LIBC.getsockopt(descriptor, socket.SOL_SOCKET, _SO_FILTER, None, ctypes.byref(steps))
    return bool(steps)
