"""Where a job's cluster is, and whether anything answers there. Needs no Ray."""

import os
import socket
from urllib.parse import urlsplit

from trainshed.core.errors import InputError, explain

AUTO = "auto"  # the cluster that this machine is a node of

_CLIENT_PORT = 10001
_PATIENCE_S = 5


def chosen(address: str | None) -> str:
    """The job's own `address`, or else RAY_ADDRESS, or else `AUTO`."""
    return (address or os.environ.get("RAY_ADDRESS") or AUTO).strip()


def obstacle(address: str) -> str | None:
    """Why nothing answers at the address, or None if something does. Ray itself would try for minutes."""
    if address == AUTO:
        return None
    try:
        socket.create_connection(_endpoint(address), _PATIENCE_S).close()
    except (OSError, UnicodeError) as error:
        return "no answer" if isinstance(error, TimeoutError) else explain(error)
    return None


def _endpoint(address: str) -> tuple[str, int]:
    """The host and the port of HOST:PORT or ray://HOST[:PORT]. Raises `InputError` for anything else."""
    try:
        parts = urlsplit(address if "://" in address else f"//{address}")
        port = parts.port or (_CLIENT_PORT if parts.scheme else None)
        if parts.scheme in ("", "ray") and parts.hostname and port and not (parts.path or parts.username):
            return parts.hostname, port
    except ValueError:
        pass
    raise InputError(
        f'"{address}" is not the address of a Ray cluster. Write HEAD:6379 or "auto" on one of its nodes,'
        f" and ray://HEAD:{_CLIENT_PORT} elsewhere."
    )
