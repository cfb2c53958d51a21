"""`trainshed serve`, and requests to it."""

import http.client
import io
import json
from contextlib import closing, contextmanager
from typing import NamedTuple

import numpy as np

JSON, CSV, LINES, NPY = "application/json", "text/csv", "application/jsonlines", "application/x-npy"


class Reply(NamedTuple):
    status: int
    content_type: str
    body: bytes

    @property
    def value(self):
        assert self.status == 200, self.body
        return np.load(io.BytesIO(self.body)) if self.content_type == NPY else json.loads(self.body)

    def says(self, status, text):
        assert (self.status, text in json.loads(self.body)["error"]) == (status, True), self


class Endpoint:
    def __init__(self, process, port):
        self.process, self.port = process, port

    def ask(self, method, path, body=None, **headers):
        with closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=100)) as connection:
            connection.request(method, path, body, {name.replace("_", "-"): text for name, text in headers.items()})
            response = connection.getresponse()
            return Reply(response.status, response.getheader("Content-Type"), response.read())

    def invoke(self, body, content_type=JSON, path="/invocations", **headers):
        """An array goes as NPY, and whatever is not text or bytes as JSON."""
        if isinstance(body, np.ndarray):
            np.save(saved := io.BytesIO(), body)
            body, content_type = saved.getvalue(), NPY
        body = body if isinstance(body, bytes) else (body if isinstance(body, str) else json.dumps(body)).encode()
        return self.ask("POST", path, body, Content_Type=content_type, **headers)

    def metric(self, name):
        lines = self.ask("GET", "/metrics").body.decode().splitlines()
        return next(float(line.split()[-1]) for line in lines if line.startswith(f"trainshed_{name} "))


@contextmanager
def serving(shed, *args, **options):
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
