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

KEY, SECRET = "trainshed-test-key", "trainshed-test-secret"
_numbers = itertools.count()


def program():
    found = shutil.which("minio", path=f"{REPOSITORY}/.cache/minio/bin{os.pathsep}{os.environ['PATH']}")
    return found or pytest.skip("needs MinIO, which `make test` installs")


@contextmanager
def minio(folder, variables=None):
    """Yields the server's port."""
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
    def __init__(self, port):
        self.name = f"bucket-{next(_numbers)}"
        self.uri = f"s3://{self.name}"
        endpoint = f"http://127.0.0.1:{port}"
        self.client = boto3.client(
            "s3", "us-east-1", endpoint_url=endpoint, aws_access_key_id=KEY, aws_secret_access_key=SECRET
        )
        self.client.create_bucket(Bucket=self.name)

    def put(self, objects):
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda key: self.client.put_object(Bucket=self.name, Key=key, Body=objects[key]), objects))

    def get(self, key):
        return self.client.get_object(Bucket=self.name, Key=key)["Body"].read()


class Proxy(ThreadingHTTPServer):
    """Notes each request. `meddle(request, status, body)` may give another status, or a shorter body to break off."""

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
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def reads(self):
        """The key and the range of each GET of an object."""
        gets = (request for request in self.requests if request[0] == "GET" and "?" not in request[1])
        return [(path.split("/", 2)[2], wanted) for _, path, wanted in gets]

    def handle_error(self, *_):
        pass  # a job that ends drops its connections


class _Forwarding(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def forward(self):
        if self.server.is_down:
            raise ConnectionResetError
        self.server.requests.append(request := (self.command, self.path, self.headers["Range"]))
        with closing(http.client.HTTPConnection("127.0.0.1", self.server.upstream)) as upstream:
            sent = self.rfile.read(int(self.headers["Content-Length"] or 0))
            upstream.request(self.command, self.path, sent or None, dict(self.headers))
            answer = upstream.getresponse()
            whole = answer.read()
        status, body = self.server.meddle(request, answer.status, whole)
        is_cut = status == answer.status and whole.startswith(body)
        self.send_response_only(status)
        for name, value in answer.getheaders():
            if name.lower() not in ("content-length", "transfer-encoding"):
                self.send_header(name, value)
        length = answer.getheader("Content-Length", 0) if self.command == "HEAD" else len(whole if is_cut else body)
        self.send_header("Content-Length", length)
        self.end_headers()
        self.wfile.write(body)
        self.close_connection = is_cut and body != whole

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = forward  # noqa: N815

    def log_message(self, *_):
        pass
