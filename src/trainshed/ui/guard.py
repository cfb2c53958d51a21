"""Who may see the page: whoever holds its token, asks by a loopback name, and does not come from another site."""

import secrets
from collections.abc import Callable
from urllib.parse import quote, urlencode, urlsplit

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

INVITATION = "browser"  # stands for the token in the address that a browser is started with, which `ps` shows

_LOOPBACK_NAMES = ("localhost", "127.0.0.1", "::1")
_HEADERS = {
    # Plotly sets styles from its script.
    "Content-Security-Policy": "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data: blob:;"
    " base-uri 'none'; form-action 'self'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
}


class Guard:
    """With `is_invited`, the first request for `INVITATION` that it approves of gets the token as a cookie."""

    def __init__(self, app: ASGIApp, token: str, is_invited: Callable[[Scope], bool] | None = None) -> None:
        self._app = app
        self._token = token
        self._is_invited = is_invited

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
                MutableHeaders(scope=message).setdefault("Cache-Control", "no-store")
            await send(message)

        if scope["type"] == "http":
            await (self._turn_away(Request(scope)) or self._app)(scope, receive, send_with_headers)

    def _turn_away(self, request: Request) -> Response | None:
        host, origin = request.headers.get("host", ""), request.headers.get("origin")
        if (port := _loopback_port(host)) is None:  # as when another site's name is made to lead here
            return PlainTextResponse("Trainshed answers only as localhost.", 403)
        if origin not in (None, f"http://{host}"):
            return PlainTextResponse("Trainshed does not answer other sites.", 403)
        if self._is_token(request.headers.get("authorization", "").removeprefix("Bearer ")):
            return None
        cookie = f"trainshed-{port}"  # a browser shares cookies among ports
        if request.method == "GET" and self._admits(request, request.query_params.get("token", "")):
            rest = urlencode([pair for pair in request.query_params.multi_items() if pair[0] != "token"])
            response = RedirectResponse("/" + quote(request.scope["path"].lstrip("/")) + f"?{rest}" * bool(rest), 303)
            response.set_cookie(cookie, self._token, httponly=True, samesite="lax")
            return response
        if not self._is_token(request.cookies.get(cookie, "")):
            return PlainTextResponse("Open the address that `trainshed ui` has printed, which holds its token.", 401)
        if request.method not in ("GET", "HEAD") and not origin:
            return PlainTextResponse("A change needs an Origin header, or the token as a bearer.", 403)
        return None

    def _admits(self, request: Request, given: str) -> bool:
        if given == INVITATION and self._is_invited and self._is_invited(request.scope):
            self._is_invited = None
            return True
        return self._is_token(given)

    def _is_token(self, given: str) -> bool:
        return secrets.compare_digest(given.encode(errors="replace"), self._token.encode())


def _loopback_port(host: str) -> int | None:
    """Any port will do, since ssh may have forwarded another."""
    try:
        parts = urlsplit(f"//{host}")
        return (
            (parts.port or 80)
            if parts.hostname in _LOOPBACK_NAMES and parts.netloc == host and "@" not in host
            else None
        )
    except ValueError:
        return None
