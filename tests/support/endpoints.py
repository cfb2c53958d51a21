"""`trainshed serve`, and requests to it."""

import http.client
import io
import json
from contextlib import closing, contextmanager
from typing import NamedTuple

import numpy as np

JSON = "application/json"
CSV = "text/csv"
LINES = "application/jsonlines"
NPY = "application/x-npy"


class Reply(NamedTuple):
    """An endpoint's answer to one request."""

    status: int
    content_type: str
    body: bytes

    @property
    def value(self):
        """The decoded body of an answer that must be a success."""
        assert self.status == 200, self.body
        return np.load(io.BytesIO(self.body)) if self.content_type == NPY else json.loads(self.body)

    def says(self, status, text):
        """Check that this is an error with this status, whose message holds this text."""
        assert self.status == status, self
        assert text in json.loads(self.body)["error"], self


class Endpoint:
    """A running `trainshed serve`."""

    def __init__(self, process, port):
        self.process = process
        self.port = port

    def ask(self, method, path, body=None, **headers):
        """Send a request. Underscores in the names of headers become dashes."""
        with closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=100)) as connection:
            connection.request(method, path, body, {name.replace("_", "-"): text for name, text in headers.items()})
            response = connection.getresponse()
            return Reply(response.status, response.getheader("Content-Type"), response.read())

    def invoke(self, body, content_type=JSON, path="/invocations", **headers):
        """Ask for a prediction. An array goes as NPY, and whatever is not text or bytes as JSON."""
        if isinstance(body, np.ndarray):
            saved = io.BytesIO()
            np.save(saved, body)
            body = saved.getvalue()
            content_type = NPY
        elif isinstance(body, str):
            body = body.encode()
        elif not isinstance(body, bytes):
            body = json.dumps(body).encode()
        return self.ask("POST", path, body, Content_Type=content_type, **headers)

    def metric(self, name):
        """The value of one of the server's Prometheus metrics, named without its prefix."""
        lines = self.ask("GET", "/metrics").body.decode().splitlines()
        return next(float(line.split()[-1]) for line in lines if line.startswith(f"trainshed_{name} "))


@contextmanager
def serving(shed, *args, **options):
    """Run `trainshed serve` with these arguments on a free port, and yield its `Endpoint`."""
    with (
        (shed.root / "serve.log").open("w+") as log,
        shed.popen("serve", *args, "--port", "0", stderr=log, **options) as server,
    ):
        try:
            announced = server.stdout.readline()
            assert announced, (shed.root / "serve.log").read_text()
            yield Endpoint(server, int(announced.rpartition(":")[2]))
        finally:
            server.terminate()
