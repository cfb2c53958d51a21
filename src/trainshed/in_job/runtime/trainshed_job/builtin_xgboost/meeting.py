"""How a job's hosts exchange a message each, before XGBoost has connected them."""

from __future__ import annotations

import json
import socket
import time
from contextlib import ExitStack, suppress
from typing import Any, Sequence

_PATIENCE_S = 3600  # a host comes only when it has read its data
_GREETING_PATIENCE_S = 10
_RETRY_S = 0.05
_LONGEST_LINE = 1 << 20


def exchange(hosts: Sequence[str], current_host: str, port: int, message: Any) -> dict[str, Any]:
    """Each host's message, by host. All of them call this, and meet at the first."""
    first = hosts[0]
    address = socket.gethostbyname(first), port
    if current_host == first:
        return _collect(hosts, address, message)
    with _connect(first, address) as link, link.makefile("rb") as answers:
        _send(link, [current_host, message])
        answer = answers.readline(_LONGEST_LINE)
    if not answer:
        raise ConnectionError(f"{first} has left before all hosts had met.")
    return json.loads(answer)


def _collect(hosts: Sequence[str], address: tuple[str, int], own_message: Any) -> dict[str, Any]:
    """Wait for the other hosts' messages, and send each of them all."""
    messages = {hosts[0]: own_message}
    links = []
    with ExitStack() as stack:
        listener = stack.enter_context(socket.socket())
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind(address)
        listener.listen(len(hosts))
        listener.settimeout(_PATIENCE_S)
        while len(messages) < len(hosts):
            try:
                link = stack.enter_context(listener.accept()[0])
            except socket.timeout:
                absent = ", ".join(host for host in hosts if host not in messages)
                raise TimeoutError(f"{absent} did not come to port {address[1]} within {_PATIENCE_S} s.") from None
            link.settimeout(_GREETING_PATIENCE_S)
            with suppress(OSError, ValueError, TypeError), link.makefile("rb") as lines:  # then it is no host of ours
                host, message = json.loads(lines.readline(_LONGEST_LINE))
                if host in hosts and host not in messages:
                    messages[host] = message
                    links.append(link)
        listener.close()  # before any host can come back for another meeting
        for link in links:
            _send(link, messages)
    return messages


def _connect(host: str, address: tuple[str, int]) -> socket.socket:
    deadline = time.monotonic() + _PATIENCE_S
    while time.monotonic() < deadline:
        with suppress(ConnectionRefusedError):
            return socket.create_connection(address, _PATIENCE_S)
        time.sleep(_RETRY_S)
    raise TimeoutError(f"{host} did not open port {address[1]} within {_PATIENCE_S} s.")


def _send(link: socket.socket, value: Any) -> None:
    link.sendall(json.dumps(value).encode() + b"\n")
