"""Images in a running Docker daemon, or in anything else that serves Docker's API, such as Podman.

Every job of such an image asks for its ID, so what reads the image itself is imported where it is used.
"""

import os
import socket
import ssl
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException, HTTPResponse, HTTPSConnection
from io import BufferedReader
from pathlib import Path
from urllib.parse import quote, urlsplit

from msgspec import Struct

from trainshed.core.errors import explain
from trainshed.core.reporter import Reporter
from trainshed.core.text import one_line, size_text
from trainshed.images.docker_settings import config_folder, daemon_address
from trainshed.images.errors import NoDaemonError, NotInDaemonError, UnreachableError
from trainshed.images.manifests import MAX_DOCUMENT_BYTES, Description, Digest, Layer, decode

_ASK_TIMEOUT_S = 10
_SAVE_TIMEOUT_S = 1800  # the daemon may write the whole archive to its own disk before it sends a byte
_PLAIN_PORT = 2375
_TLS_PORT = 2376
_MAX_COMPLAINT_LENGTH = 300


class _Inspection(Struct, rename="pascal"):
    id: Digest


class DockerDaemon:
    """The source for `docker-daemon:NAME`. An image's digest is its ID."""

    def __init__(self, image: str, reporter: Reporter) -> None:
        self._image = image
        self._reporter = reporter
        self._files = ExitStack()

    def current_digest(self) -> str:
        with _get(f"/images/{quote(self._image, safe='/:')}/json", _ASK_TIMEOUT_S) as response:
            return decode(response.read(MAX_DOCUMENT_BYTES + 1), _Inspection, "the daemon's answer").id

    def describe(self, digest: str) -> Description:
        from trainshed.images.saved_images import SavedImages, spooled
        from trainshed.storage.transfers.meter import Meter

        meter = Meter(f"Copying {one_line(self._image)} from Docker", 0, self._reporter)
        copied = 0

        def on_bytes(size: int) -> None:
            nonlocal copied
            copied += size
            meter.step = size_text(copied)

        with meter, _get(f"/images/{digest}/get", _SAVE_TIMEOUT_S) as response:  # by its ID, since the tag may move
            archive = self._files.enter_context(spooled(response, on_bytes))
        self._saved = SavedImages(archive)
        return self._saved.describe(digest)

    def open_layer(
        self, layer: Layer, downloads: Path, on_bytes: Callable[[int], None]
    ) -> AbstractContextManager[BufferedReader]:
        return self._saved.open_layer(layer)

    def close(self) -> None:
        self._files.close()


@contextmanager
def _get(path: str, timeout_s: float) -> Iterator[HTTPResponse]:
    """The daemon's answer to a request, if that is a success."""
    address = daemon_address()
    daemon = f"Docker's daemon at {address}"
    try:
        connection = _connect(address, timeout_s)
    except (FileNotFoundError, NotADirectoryError, ConnectionRefusedError):
        raise NoDaemonError(f"no Docker daemon is running at {address}") from None
    except (OSError, ValueError) as error:
        raise UnreachableError(f"{daemon} cannot be reached: {explain(error)}") from None
    try:
        with closing(connection):
            connection.request("GET", path)
            response = connection.getresponse()
            if response.status == HTTPStatus.NOT_FOUND:
                raise NotInDaemonError(f"{daemon} does not have it")
            if response.status != HTTPStatus.OK:
                complaint = response.read(_MAX_COMPLAINT_LENGTH).decode(errors="replace").strip()
                raise UnreachableError(f"{daemon} answers {response.status}: {complaint}")
            yield response
    except (HTTPException, ConnectionError, TimeoutError, ssl.SSLError) as error:
        raise UnreachableError(f"the answer of {daemon} broke off: {explain(error)}") from None


def _connect(address: str, timeout_s: float) -> HTTPConnection:
    if address.startswith("unix://"):
        connection = HTTPConnection("docker")
        with ExitStack() as on_error:
            connection.sock = on_error.enter_context(socket.socket(socket.AF_UNIX))
            connection.sock.settimeout(timeout_s)
            connection.sock.connect(address.removeprefix("unix://"))
            on_error.pop_all()
        return connection

    url = urlsplit(address if "://" in address else f"tcp://{address}")
    if url.scheme != "tcp" or not url.hostname:
        raise UnreachableError(
            f"Docker's daemon is at {address}, and only unix:// and tcp:// can be used."
            " Write the image to a file with `docker save`, and name that as docker-archive:FILE"
        )
    if os.environ.get("DOCKER_TLS_VERIFY"):
        context = _tls_context()
        connection = HTTPSConnection(url.hostname, url.port or _TLS_PORT, timeout=_ASK_TIMEOUT_S, context=context)
    else:
        connection = HTTPConnection(url.hostname, url.port or _PLAIN_PORT, timeout=_ASK_TIMEOUT_S)
    connection.connect()
    connection.sock.settimeout(timeout_s)
    return connection


def _tls_context() -> ssl.SSLContext:
    folder = Path(os.environ.get("DOCKER_CERT_PATH") or config_folder())
    try:
        context = ssl.create_default_context(cafile=folder / "ca.pem")
        context.load_cert_chain(folder / "cert.pem", folder / "key.pem")
    except OSError as error:
        raise UnreachableError(f"ca.pem, cert.pem or key.pem in {folder} cannot be used: {error.strerror}") from None
    return context
