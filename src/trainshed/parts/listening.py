"""A server's socket, opened before the server, so that its address can be printed and its errors explained."""

import errno
import socket

from trainshed.vocabulary.errors import InputError, explain


def listen(host: str, port: int) -> socket.socket:
    """Port 0 takes any that is free."""
    try:
        family, _, _, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        server = socket.create_server(address[:2], family=family, backlog=2048)
    except (OSError, UnicodeError) as error:
        if getattr(error, "errno", None) == errno.EADDRINUSE:
            raise InputError(f"Port {port} is in use. Choose another --port; 0 takes any that is free.") from None
        raise InputError(f"Cannot listen on {host}, port {port}: {explain(error)}.") from None
    server.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return server
