"""What another user of the machine can read, see in `ps`, or ask of a server."""

import http.client
import json
import os
import socket
import stat
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import psutil
import pytest

from trainshed.core.errors import InputError
from trainshed.remote import scratch
from trainshed.system import paths
from trainshed.system.http import peers

from support.as_nobody import NOBODY
from support.endpoints import serving
from support.shed import REPOSITORY, until

as_root = pytest.mark.skipif(os.geteuid() != 0 or sys.platform != "linux", reason="only root can be a second user")

ANSWERING = """
def model_fn(folder): pass
def transform_fn(model, body, content_type, accept): return "the answer", "text/plain"
"""
ASKING = """
import http.client, sys
for request in sys.argv[2:]:
    connection = http.client.HTTPConnection("127.0.0.1", int(sys.argv[1]))
    connection.request(*request.split())
    print(connection.getresponse().status)
"""


def as_nobody(*command):
    prefix = [sys.executable, REPOSITORY / "tests/support/as_nobody.py", sys.base_prefix, sys.prefix, "--"]
    return subprocess.run([*prefix, *command], capture_output=True, text=True, cwd="/", check=False)


def statuses_for_nobody(port, *requests):
    result = as_nobody(sys.executable, "-c", ASKING, str(port), *requests)
    assert not result.stderr
    return [int(line) for line in result.stdout.split()]


def mode_of(path):
    return stat.S_IMODE(path.stat().st_mode)


@as_root
def test_a_secret_is_in_no_file_that_others_can_read_and_on_no_command_line(shed):
    cache = shed.root / "cache"
    shed.env["TRAINSHED_CACHE"] = str(cache)
    for folder in (shed.home, cache):
        folder.mkdir()
        folder.chmod(0o777)
    secret = os.urandom(8).hex()
    script = shed.script("print('up', env['A'][::-1], env['B'][::-1]); time.sleep(600)")
    with shed.popen("run", script, "--name", "job", "--env", f"A={secret}", f"--env=B=https://u:{secret}@x") as run:
        try:
            assert f"up {secret[::-1]} x@{secret[::-1]}" in run.stdout.readline()
            listing = as_nobody("ps", "-eww", "-o", "args").stdout
            assert "--name job --env A=* --env=*" in listing
            assert secret not in listing
        finally:
            shed.cli("stop", "job")
    assert any(secret.encode() in path.read_bytes() for path in shed.home.glob("jobs.db*"))
    assert not as_nobody("grep", "-rlas", secret, shed.root).stdout
    assert (mode_of(shed.home), mode_of(cache)) == (0o700, 0o700)


def test_the_server_does_not_show_the_command_that_it_was_started_for(shed):
    try:
        assert shed.cli("exec", "--", "echo", "--token", "hush").stdout == "--token hush\n"
        pid = json.loads((shed.home / "server/access.json").read_text())["pid"]
        assert "hush" not in psutil.Process(pid).cmdline()
    finally:
        shed.cli("server", "--stop")


def test_a_new_cache_and_a_nodes_new_home_are_closed(tmp_path, monkeypatch):
    monkeypatch.setenv("TRAINSHED_HOME", str(tmp_path / "a/home"))
    monkeypatch.setenv("TRAINSHED_CACHE", str(tmp_path / "b/cache"))
    os.close(scratch.claim("job")[1])
    paths.environments()
    assert (mode_of(tmp_path / "a/home"), mode_of(tmp_path / "b/cache")) == (0o700, 0o700)


@pytest.mark.parametrize("kind", ["sticky", pytest.param("with the files of others", marks=as_root)])
def test_a_folder_that_others_need_is_refused_and_left_open(tmp_path, monkeypatch, kind):
    mode = 0o1777 if kind == "sticky" else 0o755
    tmp_path.chmod(mode)
    if kind != "sticky":
        (tmp_path / "theirs").touch()
        os.chown(tmp_path / "theirs", NOBODY, NOBODY)
    monkeypatch.setenv("TRAINSHED_HOME", str(tmp_path))
    with pytest.raises(InputError, match=r"Other users can enter .* Set TRAINSHED_HOME"):
        paths.home()
    assert mode_of(tmp_path) == mode


@as_root
def test_serve_answers_its_own_user_and_no_other(shed):
    with serving(shed, shed.write("model/code/inference.py", ANSWERING).parents[1]) as endpoint:
        assert endpoint.invoke("1").body == b"the answer"
        requests = ["POST /invocations", "POST /endpoints/x/invocations", "GET /v1/models/x", "GET /metrics"]
        assert statuses_for_nobody(endpoint.port, *requests, "GET /ping") == [403, 403, 403, 403, 200]
        assert endpoint.metric("batch_requests_sum") == 1


@pytest.mark.parametrize("is_ours", [peers.is_own_user, peers.is_in_own_process])
@pytest.mark.parametrize(("listened", "called"), [("127.0.0.1",) * 2, ("127.0.0.1", "::ffff:127.0.0.1"), ("::1",) * 2])
def test_a_client_is_known_by_any_address_and_only_while_its_socket_is_open(is_ours, listened, called):
    try:
        listener = socket.create_server((listened, 0), family=socket.AF_INET6 if ":" in listened else socket.AF_INET)
        client = socket.create_connection((called, listener.getsockname()[1]))
    except OSError:
        pytest.skip("needs IPv6")
    with listener, client, listener.accept()[0] as accepted:
        ends = accepted.getpeername()[:2], accepted.getsockname()[:2]
        assert is_ours(*ends)
        client.close()  # the kernel now reports it as root's, whoever made it
        assert not is_ours(*ends)


@as_root
def test_a_browser_is_started_with_an_address_that_serves_only_its_own_user_once(shed):
    opener = shed.write("bin/xdg-open", f'#!/bin/sh\nprintf %s "$1" > {shed.work}/opened\n')
    opener.chmod(0o755)
    opened = Path(shed.work, "opened")
    with shed.popen("ui", "--port", "0", "--open", env={"PATH": f"{opener.parent}:{shed.env['PATH']}"}) as page:
        try:
            token = page.stdout.readline().strip().rpartition("=")[2]
            address = until(lambda: opened.exists() and opened.read_text(), "the browser has been started")
            assert token not in address
            port, _, query = address.removeprefix("http://127.0.0.1:").partition("/")

            def visit():
                with closing(http.client.HTTPConnection("127.0.0.1", int(port))) as connection:
                    connection.request("GET", f"/{query}")
                    answer = connection.getresponse()
                    return answer.status, token in json.dumps(answer.getheaders())

            assert statuses_for_nobody(port, f"GET /{query}") == [401]
            assert [visit(), visit()] == [(303, True), (401, False)]
        finally:
            page.terminate()
