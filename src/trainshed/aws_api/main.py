"""Running the server until a signal ends it."""

import os
import socket
import sys
import time
from collections.abc import Callable
from contextlib import closing

from msgspec.structs import replace

from trainshed.aws_api import access, control, shell_variables
from trainshed.aws_api.access import Access
from trainshed.aws_api.app import App
from trainshed.aws_api.s3.routes import EmbeddedS3
from trainshed.aws_api.s3.store import ObjectStore
from trainshed.aws_api.s3.upstream import UpstreamS3
from trainshed.core.errors import InputError
from trainshed.operations import settings
from trainshed.operations.endpoints.keeper import Keeper
from trainshed.store.database import open_store
from trainshed.system import linux, paths, processes, server_port
from trainshed.system.http.server import HttpServer
from trainshed.system.listeners import listen
from trainshed.system.locks import try_lock
from trainshed.version import __version__


def serve(port: int | None, on_ready: Callable[[Access], None]) -> None:
    linux.set_process_name("trainshed-api")
    processes.forbid_forking()
    with open_store(paths.home()):  # first, since a home is not upgraded while a server holds its lock
        _take_lock()
    known, named = access.load(), settings.read().s3
    s3 = UpstreamS3(named) if named else EmbeddedS3(ObjectStore(paths.embedded_s3()))
    listener = _listen(port, known.port)
    server_port.allow_holding(listener)
    own = replace(known, port=listener.getsockname()[1], pid=os.getpid(), version=__version__)
    access.keep(own, named.bucket if named else None)
    os.environ.update(TRAINSHED_HOME=str(paths.home()), TRAINSHED_CACHE=str(paths.cache()))
    os.chdir("/")
    shell_variables.drop_the_shells()
    control.become(access.job_variables(own, os.environ))  # jobs inherit them, and submitting one reads S3 too
    with closing(Keeper(paths.home())) as endpoints:
        server = HttpServer(App(own, s3, endpoints), on_ready=lambda: on_ready(own), drain_s=5)
        server.run([listener])


def _take_lock() -> None:
    """It is held until the process ends. Those who only look hold it too, for moments."""
    for _ in range(20):
        if try_lock(paths.server() / "lock") is not None:
            return
        time.sleep(0.01)
    raise InputError(f"The server runs already, at {access.load().url}. End it with `trainshed server --stop`.")


def _listen(wanted: int | None, former: int) -> socket.socket:
    port = former if wanted is None else wanted
    try:
        return listen("127.0.0.1", port)
    except InputError:
        if port == former and (listener := server_port.take_back(port)):
            return listener
        if wanted is not None:
            raise
    print(f"Port {former} is taken, so jobs that are still running cannot reach this server.", file=sys.stderr)
    return listen("127.0.0.1", 0)
