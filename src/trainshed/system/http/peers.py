"""Whether a connection on loopback comes from this process's own user."""

import os
import socket
import struct
import sys
from contextlib import suppress

import psutil

Address = tuple[str, int]

# From the kernel's sock_diag(7).
_NETLINK_SOCK_DIAG = 4
_SOCK_DIAG_BY_FAMILY = 20
_NLM_F_REQUEST = 1
_HEADER = struct.Struct("=IHHII")  # length, type, flags, sequence number, sender
_QUESTION = struct.Struct("=BBxxI")  # family, protocol, states
_ENDS = struct.Struct("!HH16s16s")  # a socket's own port, its peer's, its own address, its peer's
_INTERFACE_AND_COOKIE = struct.Struct("=III")
_ANSWER = struct.Struct("=xB62xII")  # state, user, inode
_ANY = 0xFFFFFFFF
_LOOPBACK_INDEX = 1
_LISTENING = 10
_MAX_ANSWER_BYTES = 8192
_ROOT = 0


def is_own_user(client: Address, server: Address) -> bool:
    """Whether the client's end of a TCP connection is open on this machine, and belongs to our user.

    On Linux root counts as our user, since it can become that user and read the model's files in any case.
    """
    if sys.platform == "linux":
        with suppress(OSError):  # the kernel lacks the module, or a sandbox forbids it
            return _owner_by_kernel(client, server) in (os.geteuid(), _ROOT)
    return is_in_own_process(client, server)


def _owner_by_kernel(client: Address, server: Address) -> int | None:
    """The user who made the client's socket, or None if it is closed. Raises OSError if the kernel finds none."""
    family = socket.AF_INET6 if ":" in client[0] else socket.AF_INET
    client_host, client_port = client
    server_host, server_port = server
    question = _QUESTION.pack(family, socket.IPPROTO_TCP, _ANY)
    question += _ENDS.pack(
        client_port, server_port, socket.inet_pton(family, client_host), socket.inet_pton(family, server_host)
    )
    question += _INTERFACE_AND_COOKIE.pack(_LOOPBACK_INDEX, _ANY, _ANY)
    header = _HEADER.pack(_HEADER.size + len(question), _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST, 0, 0)
    with socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, _NETLINK_SOCK_DIAG) as kernel:
        kernel.send(header + question)
        answer = kernel.recv(_MAX_ANSWER_BYTES, socket.MSG_DONTWAIT)
    _, answer_type, *_ = _HEADER.unpack_from(answer)
    if answer_type != _SOCK_DIAG_BY_FAMILY:
        raise OSError("The kernel names no such socket")
    state, user, inode = _ANSWER.unpack_from(answer, _HEADER.size)
    # A closed socket is reported as root's, and where there is none, a listener on its port is reported instead.
    return int(user) if inode and state != _LISTENING else None


def is_in_own_process(client: Address, server: Address) -> bool:
    """Look for the client's socket in each of our user's processes, which is slow and works on every system."""
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.uids().effective != os.geteuid():
                continue
            for connection in process.net_connections("tcp"):
                if _plain(connection.laddr) == client and _plain(connection.raddr) == server:
                    return True
    return False


def _plain(address: tuple[str, int] | tuple[()]) -> Address | None:
    """An IPv4 address as itself, also if an IPv6 socket has it."""
    return (address[0].removeprefix("::ffff:"), address[1]) if address else None
