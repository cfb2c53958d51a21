"""A server's socket and token, made before the server so that they can be printed and their errors explained."""

import errno
import os
import secrets
import socket

from trainshed.core.errors import InputError, explain

BACKLOG = 2048

_MIN_TOKEN_LENGTH = 16
_NEW_TOKEN_BYTES = 24


def listen(host: str, port: int) -> socket.socket:
    """Open a listening TCP socket, or raise InputError. Port 0 takes any that is free."""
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
    """Return the token that a variable gives, or else a new one, and whether it is new.

    The variable is removed, so that no child inherits it.
    """
    token = os.environ.pop(variable, "").strip()
    if not token:
        return secrets.token_urlsafe(_NEW_TOKEN_BYTES), True
    if len(token) < _MIN_TOKEN_LENGTH or not (token.isascii() and token.isprintable()):
        raise InputError(f"{variable} must be at least {_MIN_TOKEN_LENGTH} characters of ASCII.")
    return token, False
