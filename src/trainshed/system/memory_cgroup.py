"""A cgroup of Trainshed's own making, in which the kernel holds some processes to a limit on memory.

In version 1 it lies below this process's cgroup. Version 2 lets no cgroup that holds processes give a controller to
its children, and the processes in ours are not ours to move. So there it lies beside this process's cgroup.
"""

import fcntl
import os
import sys
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from trainshed.core.errors import UnavailableError, explain
from trainshed.system import cgroups, processes
from trainshed.system.cgroups import Cgroup

SWITCH = "TRAINSHED_CGROUPS"

_OFF = ("off", "0", "false", "no")
_PREFIX = "trainshed-host-"
_TRIES = 3
_NEARLY = 0.95
_SYSTEMD_RUNS = Path("/run/systemd/system")
# The files of version 2 whose limits a process would escape by leaving its cgroup. Each is empty or "max" if unset.
_LIMITS = ("memory.max", "memory.high", "cpu.max", "cpuset.cpus", "cpuset.mems", "io.max")


class MemoryCgroup:
    """A new cgroup with a limit. Its maker and that one's forks hold a lock on it, which marks it as in use."""

    def __init__(self, limit: int) -> None:
        """Make it. Raises `UnavailableError`, with the reason, where this process may not."""
        self._limit = limit
        parent = _parent()
        _remove_abandoned(parent.folder)
        self._cgroup = replace(parent, folder=parent.folder / f"{_PREFIX}{os.urandom(6).hex()}")
        try:
            self._make()
            self._set_limits()
            self._members = os.open(self._cgroup.folder / "cgroup.procs", os.O_WRONLY)
            if processes.wait_for(processes.fork(self._try_joining)):
                raise UnavailableError(f"no process may be moved to a cgroup in {parent.folder}")
        except OSError as error:
            self.remove()
            raise UnavailableError(f"no cgroup can be made: {explain(error)}") from None
        except UnavailableError:
            self.remove()
            raise

    @property
    def version(self) -> int:
        return self._cgroup.version

    @property
    def folder(self) -> Path:
        return self._cgroup.folder

    def join(self, pid: int = 0) -> None:
        """Move a process in, with all that it will start. 0 means the caller."""
        os.write(self._members, str(pid).encode())

    def use(self) -> int:
        """The bytes that its processes hold, without the page cache, which the kernel takes back when it must."""
        counters = self._cgroup.counters("memory.stat")
        names = ("total_rss", "total_shmem") if self.version == 1 else ("anon", "shmem")
        return sum(counters.get(name, 0) for name in names)

    def peak(self) -> int:
        """The most that it has held. Before Linux 5.19, version 2 does not say, and this is the limit."""
        file = "memory.max_usage_in_bytes" if self.version == 1 else "memory.peak"
        return self._cgroup.number(file) or self._limit

    def oom_kills(self) -> int:
        """How many of its processes the kernel has killed for memory, for this limit or for any other."""
        return cgroups.oom_kills(self._cgroup) or 0

    def has_run_out(self) -> bool:
        """Whether the kernel has killed for this very limit, and not because the machine or an ancestor ran out."""
        if not self.oom_kills():
            return False
        if self.version == 1:
            return self.peak() >= _NEARLY * self._limit
        return self._cgroup.counters("memory.events").get("oom", 0) > 0

    def remove(self) -> None:
        """Remove it, if its processes have ended. Safe to repeat."""
        _remove(self._cgroup.folder)

    def _make(self) -> None:
        """Make the folder and lock it. In between, another process may take it for abandoned and remove it."""
        for _ in range(_TRIES):
            self._cgroup.folder.mkdir()
            with suppress(FileNotFoundError):
                lock = os.open(self._cgroup.folder, os.O_RDONLY)
                fcntl.flock(lock, fcntl.LOCK_EX)
                if self._cgroup.folder.exists():
                    return
                os.close(lock)

    def _set_limits(self) -> None:
        """Set the limit, and forbid swap, in which a job over its limit would crawl on."""
        folder = self._cgroup.folder
        if self.version == 1:
            limit_file, swap_file, swap_limit = "memory.limit_in_bytes", "memory.memsw.limit_in_bytes", self._limit
        else:
            limit_file, swap_file, swap_limit = "memory.max", "memory.swap.max", 0
            (folder / "memory.oom.group").write_text("1")  # a script must not go on without one of its workers
        (folder / limit_file).write_text(str(self._limit))
        if (folder / swap_file).exists():
            (folder / swap_file).write_text(str(swap_limit))
        elif _has_swap():
            raise UnavailableError("the machine has swap, which its cgroups do not count")
        if cgroups.oom_kills(self._cgroup) is None:
            raise UnavailableError("this kernel's cgroups do not count their kills")

    def _try_joining(self) -> None:
        try:
            self.join()
        except OSError:
            os._exit(1)


def _parent() -> Cgroup:
    """The cgroup in which this process may make one that limits memory. Raises `UnavailableError`."""
    if sys.platform != "linux":
        raise UnavailableError("this system has no cgroups")
    if os.environ.get(SWITCH, "").lower() in _OFF:
        raise UnavailableError(f"{SWITCH} is {os.environ[SWITCH]}")
    own = cgroups.own("memory")
    if own is None:
        raise UnavailableError("no cgroups are mounted")
    takes_children = own.version == 1 or "memory" in own.words("cgroup.subtree_control")  # as the machine's root does
    parent = own if takes_children else own.lineage()[:2][-1]
    if not _is_delegated(parent):
        raise UnavailableError(f"the cgroup {parent.folder} is not delegated to this user")
    if not takes_children:
        _make_room_beside(own, parent)
    return parent


def _make_room_beside(own: Cgroup, parent: Cgroup) -> None:
    """Let the parent's children have limits on memory, unless one would free a job from those of our own cgroup."""
    if "memory" not in parent.words("cgroup.controllers"):
        raise UnavailableError(f"the cgroup {parent.folder} lacks the memory controller")
    if parent == own:
        raise UnavailableError(f"the topmost cgroup, {own.folder}, holds processes")
    for file in _LIMITS:
        if own.words(file)[:1] not in ([], ["max"]):
            raise UnavailableError(f"a job would escape the limit in {own.folder / file}")
    if "memory" not in parent.words("cgroup.subtree_control"):
        try:
            (parent.folder / "cgroup.subtree_control").write_text("+memory")
        except OSError as error:
            raise UnavailableError(f"the memory controller cannot be enabled in {parent.folder}: {error}") from None


def _is_delegated(cgroup: Cgroup) -> bool:
    """Whether this user may make cgroups in this one. Root can write anywhere, and so heeds systemd's mark."""
    if not os.access(cgroup.folder, os.W_OK):
        return False
    if os.geteuid() != 0 or cgroup.version == 1 or not _SYSTEMD_RUNS.exists():
        return True
    for ancestor in cgroup.lineage():
        for mark in ("user.delegate", "trusted.delegate"):
            with suppress(OSError):
                if os.getxattr(ancestor.folder, mark) == b"1":
                    return True
    return False


def _has_swap() -> bool:
    with suppress(OSError):
        return len((cgroups.PROC / "swaps").read_bytes().splitlines()) > 1  # the first line is a heading
    return False


def _remove_abandoned(parent: Path) -> None:
    """Remove the cgroups whose makers were killed before they could."""
    for folder in parent.glob(f"{_PREFIX}*"):
        with suppress(OSError):
            lock = os.open(folder, os.O_RDONLY)
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                _remove(folder)
            finally:
                os.close(lock)


def _remove(folder: Path) -> None:
    """Remove a cgroup and any below it. The kernel keeps one that still holds a process."""
    for below, _, _ in os.walk(folder, topdown=False):
        with suppress(OSError):
            os.rmdir(below)
