"""A server's socket and token, made before the server so that they can be printed and their errors explained."""

import errno
import os
import secrets
import socket

from trainshed.core.errors import InputError, explain

BACKLOG = 2048

_SHORTEST_TOKEN = 16


def listen(host: str, port: int) -> socket.socket:
    """Port 0 takes any that is free."""
    try:
        family, _, _, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        server = socket.create_server(address[:2], family=family, backlog=BACKLOG)
    except (OSError, UnicodeError) as error:
        if getattr(error, "errno", None) == errno.EADDRINUSE:
            raise InputError(f"Port {port} is in use. Choose another --port; 0 takes any that is free.") from None
        raise InputError(f"Cannot listen on {host}, port {port}: {explain(error)}.") from None
    server.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return server


def token_from(variable: str) -> tuple[str, bool]:
    """The one that a variable gives, or else a new one; and whether it is new."""
    if not (token := os.environ.pop(variable, "").strip()):
        return secrets.token_urlsafe(24), True
    if len(token) < _SHORTEST_TOKEN or not (token.isascii() and token.isprintable()):
        raise InputError(f"{variable} must be at least {_SHORTEST_TOKEN} characters of ASCII.")
    return token, False
