"""Teaches Python's `socket` the hosts' names, such as algo-1. Without namespaces there is no private /etc/hosts."""

from __future__ import annotations

import functools
import json
import socket
from typing import Any, Callable


def install(table: str) -> None:
    """Wrap the functions and methods that take a host's name. `table` is a JSON object of names and addresses."""
    addresses = json.loads(table)

    def translated(value: Any) -> Any:
        """A name or a socket's address, with one of the job's hosts replaced by its IP address."""
        if isinstance(value, tuple) and value:
            return (translated(value[0]), *value[1:])
        return addresses.get(value, value) if isinstance(value, str) else value

    def translating(function: Callable[..., Any], position: int) -> Callable[..., Any]:
        """The function, with its argument at this position translated: 0 for the first, and -1 for the last."""

        @functools.wraps(function)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            changed = list(args)
            if len(changed) > max(position, 0):
                changed[position] = translated(changed[position])
            if "host" in kwargs:
                kwargs["host"] = translated(kwargs["host"])
            return function(*changed, **kwargs)

        return wrapper

    for name in ("getaddrinfo", "gethostbyname", "gethostbyname_ex"):
        setattr(socket, name, translating(getattr(socket, name), 0))
    for name in ("bind", "connect", "connect_ex", "sendto"):
        setattr(socket.socket, name, translating(getattr(socket.socket, name), -1))
