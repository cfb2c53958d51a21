"""The checks from which each server builds its rule of who is answered."""

import hmac
from urllib.parse import urlsplit

# A key of every request's scope. Its value is a function that says whether this process's own user sent the request.
IS_OWN_USER = "trainshed.is_own_user"

_LOOPBACK_NAMES = ("localhost", "127.0.0.1", "::1")
_DEFAULT_PORT = 80


def is_same_secret(given: str, secret: str) -> bool:
    """Compare a client's token, key or signature with the true one, in a time that tells nothing of either."""
    return hmac.compare_digest(_as_bytes(given), _as_bytes(secret))


def is_bearer_of(authorization: str, token: str) -> bool:
    """Whether an Authorization header holds this token."""
    return is_same_secret(authorization, f"Bearer {token}")


def is_loopback_origin(origin: str) -> bool:
    """Whether an Origin header names a page of this machine's loopback, on any port."""
    scheme, _, host = origin.partition("://")
    return scheme in ("http", "https") and loopback_port(host) is not None


def loopback_port(host: str) -> int | None:
    """The port in a Host header such as "localhost:8642", or None unless the header names this machine's loopback."""
    try:
        parts = urlsplit(f"//{host}")
        port = parts.port or _DEFAULT_PORT
    except ValueError:
        return None
    is_only_name_and_port = parts.netloc == host and "@" not in host
    return port if is_only_name_and_port and parts.hostname in _LOOPBACK_NAMES else None


def _as_bytes(text: str) -> bytes:
    """Any text as bytes, which differ for different texts. With "replace", a stray surrogate would pass for "?"."""
    return text.encode(errors="surrogatepass")
