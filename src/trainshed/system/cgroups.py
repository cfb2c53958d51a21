"""The control groups that this process is in, and the limits that they set. Nothing here changes one.

A machine may have version 2's one hierarchy, version 1's hierarchy for each controller, or some of both.
"""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from trainshed.system.files import is_within

PROC = Path("/proc")


class Cgroup(Struct, frozen=True):
    """One control group. Reading a file that it lacks gives nothing, as reading a limit that is not set does."""

    folder: Path
    top: Path  # where its hierarchy is mounted. In a container, the ancestors above that cannot be seen
    version: int

    def lineage(self) -> list["Cgroup"]:
        """This cgroup, and then its ancestors."""
        depth = len(self.folder.parts) - len(self.top.parts)
        return [Cgroup(folder, self.top, self.version) for folder in [self.folder, *self.folder.parents[:depth]]]

    def words(self, file: str) -> list[str]:
        try:
            with open(f"{self.folder}/{file}", "rb") as opened:
                return opened.read().decode().split()
        except OSError:
            return []

    def number(self, file: str) -> int | None:
        """The number that a file starts with. None for "max" and -1, which stand for no limit."""
        words = self.words(file)
        return int(words[0]) if words and words[0].isdecimal() else None

    def counters(self, file: str) -> dict[str, int]:
        """The lines of a file that has a name and a number on each."""
        words = self.words(file)
        return dict(zip(words[::2], map(int, words[1::2]), strict=False))


def own(controller: str) -> Cgroup | None:
    """This process's cgroup in the hierarchy that has the controller. None if that is not mounted."""
    try:
        lines = os.fsdecode((PROC / "self/cgroup").read_bytes()).splitlines()
    except OSError:
        return None
    paths: dict[str, str] = {}
    for line in lines:
        _, controllers, path = line.split(":", 2)
        paths |= dict.fromkeys(controllers.split(","), path)
    version = 1 if controller in paths else 2
    path_in_hierarchy = paths.get(controller) or paths.get("")
    if not path_in_hierarchy or ".." in path_in_hierarchy.split("/"):  # it lies outside the container's view
        return None
    for root, top in _mounts(controller, version):
        if is_within(path_in_hierarchy, root):
            return Cgroup(Path(f"{top}/{path_in_hierarchy.removeprefix(root)}"), Path(top), version)
    return None


def cpu_quota() -> float | None:
    """How many cores' worth of time this process's cgroup and its ancestors allow, if any sets a quota."""
    quotas = []
    for cgroup in _lineage("cpu"):
        words = cgroup.words("cpu.max") or cgroup.words("cpu.cfs_quota_us") + cgroup.words("cpu.cfs_period_us")
        with suppress(ValueError):
            quota, period = map(int, words)
            if quota > 0:
                quotas.append(quota / period)
    return min(quotas, default=None)


def memory_limit() -> int | None:
    """The lowest limit on memory of this process's cgroup and its ancestors. Version 1 gives a huge one for none."""
    limits = []
    for cgroup in _lineage("memory"):
        if cgroup.version == 1:  # which also tells of the ancestors that cannot be seen
            return cgroup.counters("memory.stat").get("hierarchical_memory_limit")
        limits += [cgroup.number("memory.max"), cgroup.number("memory.high")]
    return min(filter(None, limits), default=None)


def oom_kills(cgroup: Cgroup) -> int | None:
    """How many of this very cgroup's processes the kernel has killed for memory. None if it keeps no count."""
    files = ["memory.oom_control"] if cgroup.version == 1 else ["memory.events.local", "memory.events"]
    for file in files:
        counters = cgroup.counters(file)
        if "oom_kill" in counters:
            return counters["oom_kill"]
    return None


def oom_counter() -> Cgroup | None:
    """The cgroup that counts this process if it is killed for memory: the nearest that has the controller."""
    return next((cgroup for cgroup in _lineage("memory") if oom_kills(cgroup) is not None), None)


def _lineage(controller: str) -> list[Cgroup]:
    cgroup = own(controller)
    return cgroup.lineage() if cgroup else []


def _mounts(controller: str, version: int) -> Iterator[tuple[str, str]]:
    """For each mount of the controller's hierarchy, the latest first: the cgroup that it shows, and where."""
    with suppress(OSError):
        for line in reversed((PROC / "self/mountinfo").read_bytes().splitlines()):
            mount, found, system = line.partition(b" - cgroup " if version == 1 else b" - cgroup2 ")
            if found and (version == 2 or controller.encode() in system.split()[-1].split(b",")):
                root, place = mount.split()[3:5]
                yield unescaped(root), unescaped(place)


def unescaped(path: bytes) -> str:
    """A path of mountinfo, which writes spaces and backslashes in octal."""
    if b"\\" in path:
        path = re.sub(rb"\\([0-7]{3})", lambda found: bytes([int(found[1], 8)]), path)
    return os.fsdecode(path)
