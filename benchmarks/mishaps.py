"""The faults of the campaign. Each strikes a running job, lasts until its block ends, and yields whether it hit."""

import random
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import psutil

from support.cluster import NODES

T = TypeVar("T")


class Scene(NamedTuple):
    shed: Any
    proxy: Any
    chance: random.Random
    script: str = "saving.py"
    aim: Callable[[], None] = lambda: None  # waits for the moment to strike, once the victim has been found


class Mishap(NamedTuple):
    strike: Callable[[Scene], AbstractContextManager[bool]]
    may_fail_with: str | None = None  # what a job that it fails must say; without this, the job must complete
    needs_ray: bool = False


def _once_there(find: Callable[[], list[T]]) -> list[T]:
    """A moment that comes before the victim's start is put off until then."""
    deadline = time.monotonic() + 3
    while time.monotonic() < deadline:
        with suppress(psutil.Error):
            if found := find():
                return found
        time.sleep(0.02)
    return []


def kill_one(scene: Scene, find: Callable[[], list[psutil.Process]], signal_number: int = signal.SIGKILL) -> bool:
    """Signal one of the processes that `find` gives. Returns whether there was one."""
    with suppress(IndexError, psutil.Error):
        victim = scene.chance.choice(_once_there(find))
        scene.aim()
        victim.send_signal(signal_number)
        return True
    return False


def _busy_node(scene: Scene) -> tuple[int, bool]:
    busy = _once_there(lambda: [node for node in NODES if scene.shed.cluster.processes(node)])
    return scene.chance.choice(busy or NODES), bool(busy)


def _children(scene: Scene, name: str) -> list[psutil.Process]:
    return [child for parent in scene.shed.named(f"trainshed-{name}") for child in parent.children()]


def ranks_of(scene: Scene) -> list[psutil.Process]:
    return [child for child in _children(scene, "agent") if scene.script in child.cmdline()]


@contextmanager
def _kill_rank(scene: Scene) -> Iterator[bool]:
    yield kill_one(scene, lambda: ranks_of(scene))


@contextmanager
def _kill_agent(scene: Scene) -> Iterator[bool]:
    """Or any other process between the supervisor and the script."""

    def find() -> list[psutil.Process]:
        return [
            *scene.shed.named("trainshed-node"),
            *(p for n in ("super", "node", "keep") for p in _children(scene, n)),
        ]

    yield kill_one(scene, find)


@contextmanager
def _kill_supervisor(scene: Scene) -> Iterator[bool]:
    yield kill_one(scene, lambda: scene.shed.named("trainshed-super"))


@contextmanager
def _kill_node(scene: Scene) -> Iterator[bool]:
    node, is_busy = _busy_node(scene)
    scene.shed.cluster.kill(node)
    yield is_busy


@contextmanager
def _cut_link(scene: Scene) -> Iterator[bool]:
    """For a moment, or for good."""
    node, is_busy = _busy_node(scene)
    scene.shed.cluster.cut(node)
    if scene.chance.random() < 0.4:
        time.sleep(scene.chance.uniform(0.5, 4))
        scene.shed.cluster.cut(node, "up")
    yield is_busy


@contextmanager
def _fill_disk(scene: Scene) -> Iterator[bool]:
    """The submitter's or a node's, for a moment or until the job has ended."""
    cluster, disk = scene.shed.cluster, scene.shed.root
    if cluster and scene.chance.random() < 0.5:
        disk = cluster.folder(_busy_node(scene)[0]) / "home"
    filler, is_running = Path(disk, "filler"), bool(scene.shed.named("trainshed-super"))
    with suppress(OSError), filler.open("wb", buffering=0) as file:
        while True:
            file.write(bytes(1 << 20))
    if scene.chance.random() < 0.4:
        time.sleep(scene.chance.uniform(0.1, 1))
        filler.unlink()
    yield is_running
    filler.unlink(missing_ok=True)


@contextmanager
def _stop_s3(scene: Scene) -> Iterator[bool]:
    is_running = bool(scene.shed.named("trainshed-super"))
    scene.proxy.is_down = True
    time.sleep(scene.chance.uniform(0.5, 5))
    scene.proxy.is_down = False
    yield is_running


MISHAPS = {
    "kill a rank": Mishap(_kill_rank),
    "kill an agent": Mishap(_kill_agent),
    "kill the supervisor": Mishap(_kill_supervisor, "supervisor ended without a verdict"),
    "kill a node": Mishap(_kill_node, needs_ray=True),
    "cut a link": Mishap(_cut_link, needs_ray=True),
    "fill a disk": Mishap(_fill_disk, "No space left|disk is full"),
    "stop S3": Mishap(_stop_s3, "Cannot (restore|publish) the checkpoints"),
}
