"""Running the web page's server, for `trainshed ui`."""

from urllib.parse import quote

import click

from trainshed.inference.connections import IS_OWN_USER, HttpServer
from trainshed.system.listeners import listen, token_from
from trainshed.ui.guard import INVITATION
from trainshed.ui.pages import make_app


def serve_page(port: int, *, opens: bool) -> None:
    """Print the page's address, and serve it until a signal comes. With `opens`, start a browser too."""
    token, _ = token_from("TRAINSHED_UI_TOKEN")
    listener = listen("127.0.0.1", port)
    address = f"http://127.0.0.1:{listener.getsockname()[1]}/?token="
    click.echo(address + quote(token, safe=""))
    if opens:
        click.launch(address + INVITATION)
    app = make_app(token, (lambda scope: scope[IS_OWN_USER]()) if opens else None)
    HttpServer(app, timeout_graceful_shutdown=1).run([listener])
