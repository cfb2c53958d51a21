"""Stand-ins on loopback for what no program here provides: a registry that misbehaves, and Docker's daemon."""

import http.client
import json
import shutil
import socketserver
import ssl
import subprocess
import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import unquote

from support.images import config_of, digest_of, link, tar


class Request(NamedTuple):
    method: str
    path: str
    headers: dict
    body: bytes


class Answer(NamedTuple):
    """A response. If its Content-Length is more than its body, the connection breaks off there."""

    status: int
    body: bytes = b""
    headers: dict | None = None


class _Handler(BaseHTTPRequestHandler):
    def respond(self):
        body = self.rfile.read(int(self.headers["Content-Length"] or 0))
        request = Request(self.command, self.path, dict(self.headers), body)
        self.server.requests.append(request)
        answer = self.server.answer(request)
        self.send_response_only(answer.status)
        for name, value in ({"Content-Length": len(answer.body)} | (answer.headers or {})).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(answer.body)

    do_CONNECT = do_GET = do_HEAD = do_POST = respond  # noqa: N815

    def log_message(self, *_):
        pass


class _Running:
    """Serves in a thread during a `with` block, and notes each request in `requests`."""

    daemon_threads = True

    def __enter__(self):
        self.requests = []
        threading.Thread(target=self.serve_forever, kwargs={"poll_interval": 0.01}, daemon=True).start()
        return self

    def __exit__(self, *_):
        self.stop()

    def stop(self):
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        pass  # clients try TLS first, and drop connections


class WebServer(_Running, ThreadingHTTPServer):
    """A server whose `answer(request)` gives each `Answer`. With an SSL context, it speaks HTTPS."""

    def __init__(self, answer, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.answer = answer
        self.host = f"127.0.0.1:{self.server_port}"


def mutual_tls(folder):
    """A server's SSL context, which wants a client's certificate. Writes the client's ca.pem, cert.pem and key.pem."""
    certificate, key = folder / "cert.pem", folder / "key.pem"
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=test"
    options = ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    subprocess.run([*command.split(), *options], check=True, capture_output=True)
    shutil.copy(certificate, folder / "ca.pem")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    context.load_verify_locations(certificate)
    context.verify_mode = ssl.CERT_REQUIRED
    return context


def forward(request, host, **headers):
    """What the server at `host` answers to this request, with these headers changed."""
    with closing(http.client.HTTPConnection(host)) as connection:
        connection.request(request.method, request.path, headers=request.headers | headers)
        response = connection.getresponse()
        return Answer(response.status, response.read(), dict(response.getheaders()))


class Daemon(_Running, socketserver.ThreadingUnixStreamServer):
    """The two calls of Docker's API that give an image, on a socket in this folder."""

    def __init__(self, folder):
        super().__init__(str(folder / "docker.sock"), _Handler)
        self.variables = {"DOCKER_HOST": f"unix://{self.server_address}"}
        self.ids = {}  # by name
        self.archives = {}  # by ID

    def build(self, name, *layers, **settings):
        """Act as if `docker build -t NAME` had made an image of these layers. Returns its ID."""
        archives = [layer if isinstance(layer, bytes) else tar(layer) for layer in layers]
        image_id = digest_of(json.dumps(config_of(archives, **settings)).encode())
        self.ids[_in_full(name)] = image_id
        self.archives[image_id] = tar(saved({name: archives}, **settings))
        return image_id

    def answer(self, request):
        name, _, call = unquote(request.path).removeprefix("/images/").rpartition("/")
        image_id = self.ids.get(_in_full(name), name)
        if image_id not in self.archives:
            return Answer(404, b'{"message": "No such image"}')
        return Answer(200, self.archives[image_id] if call == "get" else json.dumps({"Id": image_id}).encode())


def _in_full(name):
    return name if ":" in name else f"{name}:latest"


def saved(images, **settings):
    """The entries of the archive that `docker save` wrote before version 25, for plain layers by their image's name."""
    entries = {}
    manifest = []
    for name, archives in images.items():
        paths = []
        for archive in archives:
            first = next((path for path, content in entries.items() if content == archive), None)
            paths.append(f"{len(entries):064x}/layer.tar")
            entries[paths[-1]] = link(f"../{first}") if first else archive
        config = json.dumps(config_of(archives, **settings)).encode()
        config_path = digest_of(config).removeprefix("sha256:") + ".json"
        entries[config_path] = config
        manifest.append({"Config": config_path, "RepoTags": [_in_full(name)], "Layers": paths})
    return entries | {"manifest.json": json.dumps(manifest)}
