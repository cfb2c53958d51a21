"""Running the web page's server, for `trainshed ui`."""

from urllib.parse import quote

import click

from trainshed.system.http.server import HttpServer
from trainshed.system.listeners import listen, token_from
from trainshed.ui.guard import INVITATION
from trainshed.ui.pages import make_app

_DRAIN_S = 1


def serve_page(port: int, *, opens_browser: bool) -> None:
    """Print the page's address, and serve the page until a signal comes."""
    token, _ = token_from("TRAINSHED_UI_TOKEN")
    listener = listen("127.0.0.1", port)
    address = f"http://127.0.0.1:{listener.getsockname()[1]}/?token="

    def announce() -> None:
        click.echo(address + quote(token, safe=""))
        if opens_browser:
            click.launch(address + INVITATION)

    app = make_app(token, has_invitation=opens_browser)
    HttpServer(app, on_ready=announce, drain_s=_DRAIN_S).run([listener])
