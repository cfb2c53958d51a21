"""The checks from which each server builds its rule of who is answered."""

import hmac
from urllib.parse import urlsplit

# A key of every request's scope. Its value is a function that says whether this process's own user sent the request.
IS_OWN_USER = "trainshed.is_own_user"

_LOOPBACK_NAMES = ("localhost", "127.0.0.1", "::1")
_DEFAULT_PORT = 80


def is_same_secret(given: str, secret: str) -> bool:
    """Compare a client's token, key or signature with the true one, in a time that tells nothing of either."""
    return hmac.compare_digest(given.encode(errors="replace"), secret.encode())


def loopback_port(host: str) -> int | None:
    """The port in a Host header such as "localhost:8642", or None unless the header names this machine's loopback."""
    try:
        parts = urlsplit(f"//{host}")
        port = parts.port or _DEFAULT_PORT
    except ValueError:
        return None
    is_only_name_and_port = parts.netloc == host and "@" not in host
    return port if is_only_name_and_port and parts.hostname in _LOOPBACK_NAMES else None
