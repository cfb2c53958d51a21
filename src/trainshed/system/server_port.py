"""Keeping the API server's port from other users of the machine while the server is down.

Jobs and launch code keep the server's address, and would send their data to whoever listened there next. So each binds
the port too, without listening. Linux lets only sockets of one user share a port in this way.
"""

import errno
import socket
import sys
from collections.abc import Mapping
from contextlib import suppress
from urllib.parse import urlsplit

from trainshed.system.listeners import BACKLOG
from trainshed.system.paths import SERVER_VARIABLE

_ADDRESS = "127.0.0.1"


def hold(variables: Mapping[str, str]) -> None:
    """Hold the port of the server that the variables name, until this process ends. It stays held across `exec`."""
    if sys.platform != "linux" or not variables.get(SERVER_VARIABLE):
        return
    # The server is not this user's, or not in this network, if that fails; and then nothing is ours to keep.
    with suppress(OSError), socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        holder.bind((_ADDRESS, urlsplit(variables[SERVER_VARIABLE]).port or 0))
        holder.set_inheritable(True)
        holder.detach()


def allow_holding(listener: socket.socket) -> None:
    """Let this user's other processes hold the port on which the server listens."""
    if sys.platform == "linux":
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)


def take_back(port: int) -> socket.socket | None:
    """Listen on a port that is only being held. None if something else has it."""
    if sys.platform != "linux" or not _refuses_connections(port):
        return None
    try:
        listener = socket.create_server((_ADDRESS, port), backlog=BACKLOG, reuse_port=True)
    except OSError:
        return None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _refuses_connections(port: int) -> bool:
    with socket.socket() as probe:
        probe.settimeout(1)
        return probe.connect_ex((_ADDRESS, port)) == errno.ECONNREFUSED
