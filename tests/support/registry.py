"""A real registry of images, CNCF's Distribution, on loopback and with a password."""

import base64
import itertools
import json
import os
import shutil
import socket
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
import requests

from support.images import blob_path
from support.shed import REPOSITORY, until

USER = "tester"
PASSWORD = "registry-test-password"
_BCRYPT_OF_PASSWORD = "$2b$04$njOrC9.u4MDr1YSRJGREfOuNPEDY8A.TvPVmXGNhQpX1srLIgQ1VC"
_numbers = itertools.count()


def program():
    """The path of the registry. The test is skipped if there is none."""
    folders = f"{REPOSITORY}/.cache/registry/usr/bin{os.pathsep}{os.environ['PATH']}"
    found = shutil.which("docker-registry", path=folders)
    if not found:
        pytest.skip("needs docker-registry, which `make test` installs on Debian and Ubuntu")
    return found


@contextmanager
def running_registry(folder):
    """Run a registry that keeps its data in this folder, and yield it as a `Registry`."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        registry = Registry(probe.getsockname()[1])
    (folder / "htpasswd").write_text(f"{USER}:{_BCRYPT_OF_PASSWORD}\n")
    settings = {
        "version": "0.1",
        "log": {"level": "error", "accesslog": {"disabled": True}},
        "storage": {"filesystem": {"rootdirectory": str(folder / "data")}},
        "http": {"addr": registry.host, "secret": "none"},
        "auth": {"htpasswd": {"realm": "tests", "path": str(folder / "htpasswd")}},
    }
    (folder / "config.yml").write_text(json.dumps(settings))
    command = [program(), "serve", folder / "config.yml"]
    with subprocess.Popen(command, env={"OTEL_TRACES_EXPORTER": "none"}, stderr=subprocess.DEVNULL) as server:
        try:
            until(registry.is_ready, "the registry is ready")
            yield registry
        finally:
            server.kill()


def log_in(folder, host, password=PASSWORD):
    """Store credentials in a folder as `docker login` does, and return the variable that points to them."""
    auth = base64.b64encode(f"{USER}:{password}".encode()).decode()
    Path(folder).mkdir(parents=True, exist_ok=True)
    Path(folder, "config.json").write_text(json.dumps({"auths": {host: {"auth": auth}}}))
    return {"DOCKER_CONFIG": str(folder)}


class Registry:
    """A client of the running registry."""

    def __init__(self, port):
        self.port = port
        self.host = f"127.0.0.1:{port}"

    def is_ready(self):
        with suppress(requests.ConnectionError):
            return self._request("GET", "").ok
        return False

    def log_in(self, folder):
        """Store its credentials in a folder, and return the variable that points to them."""
        return log_in(folder, self.host)

    def push(self, image, name=None):
        """Push what `build_image` has returned, as REPOSITORY:TAG or under a new name. Returns its reference."""
        name = name or f"image-{next(_numbers)}:latest"
        repository, _, tag = name.partition(":")
        layout = Path(str(image).removeprefix("oci:"))
        (descriptor,) = json.loads((layout / "index.json").read_text())["manifests"]
        self._push_manifest(layout, descriptor, repository, tag or "latest")
        return f"{self.host}/{name}"

    def _push_manifest(self, layout, descriptor, repository, tag):
        content = blob_path(layout, descriptor["digest"]).read_bytes()
        manifest = json.loads(content)
        if "manifests" in manifest:
            for listed in manifest["manifests"]:
                self._push_manifest(layout, listed, repository, listed["digest"])
        else:
            for blob in [manifest["config"], *manifest["layers"]]:
                self._push_blob(layout, blob["digest"], repository)
        headers = {"Content-Type": descriptor["mediaType"]}
        answer = self._request("PUT", f"{repository}/manifests/{tag}", data=content, headers=headers)
        assert answer.ok, answer.text

    def _push_blob(self, layout, digest, repository):
        if not self._request("HEAD", f"{repository}/blobs/{digest}").ok:
            place = self._request("POST", f"{repository}/blobs/uploads/").headers["Location"].partition("/v2/")[2]
            answer = self._request("PUT", f"{place}&digest={digest}", data=blob_path(layout, digest).read_bytes())
            assert answer.ok, answer.text

    def _request(self, method, path, **options):
        with requests.Session() as session:
            session.trust_env = False  # no proxy
            return session.request(method, f"http://{self.host}/v2/{path}", auth=(USER, PASSWORD), **options)
