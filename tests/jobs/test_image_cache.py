"""The images' cache, as real processes share it: pulls side by side, killed ones, other users, and `gc`."""

import random
import shutil
import signal
import stat
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from support.image_servers import WebServer, forward
from support.images import build_image, file, folder, hard_link, link, shell_layer
from support.registry import log_in
from support.shed import until

LARGE = random.Random(0).randbytes(1 << 20)

# Prints what is reported and then the image's root, and holds the image until its input ends.
GET = """
import signal, sys
from trainshed.core.errors import InputError
from trainshed.core.reporter import Reporter
from trainshed.images.cache import get_image
signal.signal(signal.SIGINT, signal.default_int_handler)
try:
    print(get_image(sys.argv[1], Reporter.of_texts(print)).root)
except InputError as error:
    sys.exit(str(error))
sys.stdin.read()
"""


def with_own_cache(shed):
    shed.cache = shed.root / "cache"
    shed.env |= {"TRAINSHED_CACHE": str(shed.cache), "PYTHONUNBUFFERED": "1"}
    return shed


@pytest.fixture
def own_shed(shed):
    """A shed with a cache of its own, which it may empty."""
    return with_own_cache(shed)


def start_pull(shed, reference):
    return shed.popen("-c", GET, reference, program=sys.executable, stdin=subprocess.PIPE)


def root_from(pull):
    """Let a pull end, and return its image's root."""
    stdout, stderr = pull.communicate()
    assert pull.returncode == 0, stderr
    return Path(stdout.splitlines()[-1])


def test_pulls_share_their_work_and_outlive_a_killed_one(own_shed, registry):
    is_released = threading.Event()
    downloads = []

    def stall(request):
        answer = forward(request, registry.host)
        if len(answer.body) > len(LARGE) // 2:
            downloads.append(request)
            is_released.wait()
        return answer

    with WebServer(stall) as front:
        own_shed.env |= log_in(own_shed.root / "docker", front.host)
        built = [build_image(own_shed.work / name, {"large": LARGE}, {"name": name}) for name in "ab"]
        one, other = (registry.push(image).replace(registry.host, front.host) for image in built)
        killed = start_pull(own_shed, one)
        until(lambda: downloads, "the download has begun")
        same, sharing = start_pull(own_shed, one), start_pull(own_shed, other)
        assert same.stdout.readline().startswith("Waiting for another pull of")
        assert sharing.stdout.readline().startswith("Pulling")
        assert "unfinished" not in own_shed.cli("gc", "--older-than", "0", "--delete").stdout

        killed.kill()
        killed.communicate()
        is_released.set()
        roots = [root_from(same), root_from(sharing)]

    assert [(root / "name").read_text() for root in roots] == ["a", "b"]
    assert (roots[0] / "large").read_bytes() == LARGE
    assert (roots[0] / "large").samefile(roots[1] / "large")
    assert len(downloads) == 2


def test_ctrl_c_ends_a_stalled_pull_and_gc_takes_what_it_left(own_shed, registry):
    is_stalled, is_released = threading.Event(), threading.Event()

    def stall(request):
        answer = forward(request, registry.host)
        if len(answer.body) > len(LARGE) // 2:
            is_stalled.set()
            is_released.wait()
        return answer

    with WebServer(stall) as front:
        own_shed.env |= log_in(own_shed.root / "docker", front.host)
        reference = registry.push(build_image(own_shed.work / "image", {"large": LARGE}))
        pull = start_pull(own_shed, reference.replace(registry.host, front.host))
        until(is_stalled.is_set, "the download has begun")
        pull.send_signal(signal.SIGINT)
        assert "KeyboardInterrupt" in pull.communicate()[1]
        is_released.set()

    assert "1 part of unfinished pulls" in own_shed.cli("gc", "--older-than", "0", "--delete").stdout
    assert not list(own_shed.cache.glob("images/*/*/"))


def test_gc_takes_only_what_no_process_and_no_other_image_needs(own_shed):
    unused, held = (build_image(own_shed.work / name, {"large": LARGE}, {"name": name}) for name in ("unused", "held"))
    unused_root = root_from(start_pull(own_shed, unused))
    holder = start_pull(own_shed, held)
    holder.stdout.readline()
    held_root = Path(holder.stdout.readline().strip())

    *listed, totals = own_shed.cli("gc", "--older-than", "0", "--delete").stdout.strip().split("\n")
    assert unused in listed[1]
    assert totals.split()[:4] == ["Images", "2", "1.1", "MB"]  # the shared layer counts once,
    assert totals.split()[5] == "kB"  # and stays
    assert not unused_root.exists()
    assert (held_root / "large").read_bytes() == LARGE
    assert len(list(own_shed.cache.glob("images/layers/*/"))) == 2

    holder.communicate()
    own_shed.cli("gc", "--older-than", "0", "--delete")
    assert not [path for path in own_shed.cache.glob("images/*/*") if path.suffix not in (".used", ".lock")]


@pytest.mark.parametrize("full_shed", ["unprivileged"], indirect=True)
def test_an_unprivileged_user_unpacks_and_removes_closed_folders(full_shed):
    shed = with_own_cache(full_shed)
    lower = {
        "closed": folder(0o000, uid=7),
        "closed/inner": folder(0o555),
        "closed/inner/old": "",
        "shadow": file("1", 0),
    }
    upper = {"closed/inner/.wh.old": "", "closed/inner/new": file("2", 0o4555, uid=7), "copy": hard_link("shadow")}
    root = root_from(start_pull(shed, build_image(shed.work / "image", lower, upper)))

    assert {str(path.relative_to(root)): stat.filemode(path.stat().st_mode) for path in root.rglob("*")} == {
        "closed": "dr-x------",
        "closed/inner": "dr-xr-xr-x",
        "closed/inner/new": "-r-xr-xr-x",
        "shadow": "-r--------",
        "copy": "-r--------",
    }
    assert {path.stat().st_uid for path in root.rglob("*")} == {shed.work.stat().st_uid}
    shed.cli("gc", "--older-than", "0", "--delete")
    assert not root.exists()


def test_a_full_disk_is_named_and_leaves_no_files(own_shed):
    if not own_shed.private:
        pytest.skip("needs namespaces, to mount a small disk")
    reference = build_image(own_shed.work / "image", {"large": bytes(2 << 20)})
    own_shed.cache.mkdir()
    steps = 'mount -t tmpfs -o size=1m,mode=700 tmpfs "$0" && "$@"; find "$0" -type f -size +0'
    command = ["--map-root-user", "--mount", "sh", "-c", steps, own_shed.cache, sys.executable, "-c", GET, reference]
    result = own_shed.cli(*command, program="unshare")
    assert f"the disk that holds {own_shed.cache} is full" in result.stderr
    assert str(own_shed.cache) not in result.stdout


@pytest.mark.long
def test_a_root_is_what_umoci_unpacks(own_shed):
    def listing(root):
        command = ["find", "-mindepth", "1", "-printf", r"%p %M %l\n", "-type", "f", "-exec", "sha256sum", "{}", "+"]
        return sorted(subprocess.run(command, cwd=root, capture_output=True, check=True).stdout.splitlines())

    if not shutil.which("umoci"):
        pytest.skip("needs umoci")
    layers = [
        {"bin/tool": file("1", 0o700), "etc/.wh.group": "", "opt/a/b": "b", "opt/c": hard_link("etc/passwd")},
        {"opt/a": folder(0o750), "opt/a/new": "", "opt/a/.wh..wh..opq": "", "tmp": link("/opt/a"), "tmp/d": "d"},
        {"home": "now a file", "opt/c": folder(), "usr/bin/.wh.cat": ""},
    ]
    root = root_from(start_pull(own_shed, build_image(own_shed.work / "image", *layers, base=shell_layer())))
    own_shed.cli("unpack", "--rootless", "--image", "image:latest", "bundle", program="umoci")
    assert listing(root) == listing(own_shed.work / "bundle/rootfs")
