"""Without namespaces there is no private /etc/hosts, so Python's `socket` is taught the hosts' names."""

from __future__ import annotations

import functools
import json
import socket
from typing import Any, Callable


def install(table: str) -> None:
    """`table` is a JSON object of names and addresses."""
    addresses = json.loads(table)

    def translated(value: Any) -> Any:
        if isinstance(value, tuple) and value:
            return (translated(value[0]), *value[1:])
        return addresses.get(value, value) if isinstance(value, str) else value

    def translating(function: Callable[..., Any], position: int) -> Callable[..., Any]:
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
