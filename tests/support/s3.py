"""A real S3 server, MinIO, on loopback; and a proxy before it that can misbehave."""

import http.client
import itertools
import os
import shutil
import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import boto3
import pytest

from support.shed import REPOSITORY, until

KEY = "trainshed-test-key"
SECRET = "trainshed-test-secret"
_numbers = itertools.count()


def program():
    """The path of MinIO. The test is skipped if there is none."""
    found = shutil.which("minio", path=f"{REPOSITORY}/.cache/minio/bin{os.pathsep}{os.environ['PATH']}")
    if not found:
        pytest.skip("needs MinIO, which `make test` installs")
    return found


@contextmanager
def minio(folder, variables=None):
    """Run a server that keeps its data in this folder, and yield its port."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    settings = {"MINIO_ROOT_USER": KEY, "MINIO_ROOT_PASSWORD": SECRET, "MINIO_UPDATE": "off", "MINIO_BROWSER": "off"}
    settings |= variables or {}
    command = [program(), "server", "--quiet", "--address", f"127.0.0.1:{port}", folder / "data"]
    with subprocess.Popen(command, env=settings | {"HOME": str(folder), "PATH": os.defpath}) as server:
        try:
            until(lambda: _is_ready(port), "MinIO is ready")
            yield port
        finally:
            server.kill()


def _is_ready(port):
    with suppress(OSError), closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        connection.request("GET", "/minio/health/cluster")
        return connection.getresponse().status == 200
    return False


class Bucket:
    """A new bucket, with a client that goes straight to the server."""

    def __init__(self, port):
        self.name = f"bucket-{next(_numbers)}"
        self.uri = f"s3://{self.name}"
        endpoint = f"http://127.0.0.1:{port}"
        self.client = boto3.client(
            "s3", "us-east-1", endpoint_url=endpoint, aws_access_key_id=KEY, aws_secret_access_key=SECRET
        )
        self.client.create_bucket(Bucket=self.name)

    def put(self, objects):
        """Store these contents, by key."""
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda key: self.client.put_object(Bucket=self.name, Key=key, Body=objects[key]), objects))

    def get(self, key):
        return self.client.get_object(Bucket=self.name, Key=key)["Body"].read()


class Proxy(ThreadingHTTPServer):
    """A proxy that notes each request in `requests`, as its method, path and range.

    A test may replace `meddle(request, status, body)`, which returns the status and body to answer with. A body that
    is only the start of the real one breaks the connection off there. With `is_down`, every connection is reset.
    """

    def __init__(self, port, listener=None):
        super().__init__(("127.0.0.1", 0), _Forwarding)
        if listener:
            self.socket.close()
            self.socket = listener
        self.upstream = port
        self.url = "http://{}:{}".format(*self.socket.getsockname())
        self.settings = {"AWS_ENDPOINT_URL": self.url, "AWS_ACCESS_KEY_ID": KEY, "AWS_SECRET_ACCESS_KEY": SECRET}
        self.is_down = False
        self.requests = []
        self.meddle = lambda request, status, body: (status, body)
        threading.Thread(target=self.serve_forever, kwargs={"poll_interval": 0.02}, daemon=True).start()

    def reads(self):
        """The key and the range of each GET of an object."""
        found = []
        for method, path, byte_range in self.requests:
            if method == "GET" and "?" not in path:
                _, _bucket, key = path.split("/", 2)
                found.append((key, byte_range))
        return found

    def handle_error(self, *_):
        pass  # a job that ends drops its connections


class _Forwarding(BaseHTTPRequestHandler):
    """Passes one connection's requests on for a `Proxy`."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def forward(self):
        if self.server.is_down:
            raise ConnectionResetError
        request = (self.command, self.path, self.headers["Range"])
        self.server.requests.append(request)
        with closing(http.client.HTTPConnection("127.0.0.1", self.server.upstream)) as upstream:
            sent = self.rfile.read(int(self.headers["Content-Length"] or 0))
            upstream.request(self.command, self.path, sent or None, dict(self.headers))
            answer = upstream.getresponse()
            whole = answer.read()
        status, body = self.server.meddle(request, answer.status, whole)
        is_cut = status == answer.status and body != whole and whole.startswith(body)
        self.send_response_only(status)
        for name, value in answer.getheaders():
            if name.lower() not in ("content-length", "transfer-encoding"):
                self.send_header(name, value)
        if self.command == "HEAD":
            length = answer.getheader("Content-Length", 0)
        elif is_cut:
            length = len(whole)  # more than will come, so that the client sees a broken connection
        else:
            length = len(body)
        self.send_header("Content-Length", length)
        self.end_headers()
        self.wfile.write(body)
        self.close_connection = is_cut

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = forward  # noqa: N815

    def log_message(self, *_):
        pass
