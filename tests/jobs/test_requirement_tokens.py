"""A token in a requirement's address opens the repository, and shows on no command line."""

import base64
import functools
import http.server
import os
import shutil
import subprocess
import threading

import psutil
import pytest

from support.wheels import make_wheel

PROJECT = """
[project]
name = "{name}"
version = "1"
[build-system]
requires = []
build-backend = "backend"
backend-path = ["."]
"""
BACKEND = """
import glob, shutil
def build_wheel(folder, *_, **__):
    (wheel,) = glob.glob("*.whl")
    shutil.copy(wheel, folder)
    return wheel
"""


def make_repository(shed, name):
    source = shed.write(f"{name}/pyproject.toml", PROJECT.format(name=name)).parent
    shed.write(f"{name}/backend.py", BACKEND)
    make_wheel(source, name, "1")
    steps = f"""
    git init -qb main; git add .; git -c user.name=a -c user.email=a@example.com commit -qm a
    git clone -q --bare . ../served/{name}.git; git -C ../served/{name}.git update-server-info
    """
    subprocess.run(["sh", "-ec", steps], cwd=source, check=True)


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_git_gets_each_repositorys_token_but_not_as_an_argument(shed):
    secret = os.urandom(8).hex()
    credentials = {"one": f"ada:{secret}/1", "two": f"{secret}:"}
    seen = set()

    class Handler(http.server.SimpleHTTPRequestHandler):
        def do_GET(self):
            seen.update(" ".join(each.info["cmdline"] or []) for each in psutil.process_iter(["cmdline"]))
            wanted = base64.b64encode(credentials[self.path[1:4]].encode()).decode()
            if self.headers["Authorization"] == f"Basic {wanted}":
                super().do_GET()
                return
            self.send_response(401)
            self.send_header("WWW-Authenticate", "Basic")
            self.end_headers()

    for name in credentials:
        make_repository(shed, name)
    handler = functools.partial(Handler, directory=shed.work / "served")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        host = f"127.0.0.1:{server.server_port}"
        shed.write("code/requirements.txt", f"two @ git+http://${{TOKEN}}@{host}/two.git\n")
        shed.env |= {"TRAINSHED_CACHE": str(shed.root / "cache"), "TOKEN": secret, "GIT_CONFIG_COUNT": "0"}
        requirement = f"one @ git+http://ada:{secret}%2F1@{host}/one.git@main"
        try:
            assert shed.report("import one, two; report(one.version + two.version)", "--with", requirement) == "11"
        finally:
            server.shutdown()
    assert any(f"{host}/one.git" in line for line in seen)
    assert not [line for line in seen if secret in line]
