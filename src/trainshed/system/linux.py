"""The system calls that the standard library lacks."""

import ctypes
import os
import signal
import struct
import sys
from collections.abc import Container
from pathlib import Path

CLONE_NEWNS = 0x00020000
CLONE_NEWUTS = 0x04000000
CLONE_NEWUSER = 0x10000000
CLONE_NEWPID = 0x20000000
CLONE_NEWNET = 0x40000000

MS_RDONLY = 0x1
MS_NOSUID = 0x2
MS_NODEV = 0x4
MS_NOEXEC = 0x8
MS_BIND = 0x1000
MS_MOVE = 0x2000
MS_REC = 0x4000
MS_SLAVE = 0x80000

_SYS_MOUNT_SETATTR = 442
_AT_FDCWD = -100
_AT_RECURSIVE = 0x8000
_PR_SET_PDEATHSIG = 1
_PR_SET_NAME = 15
_PR_CAPBSET_DROP = 24
_PR_SET_CHILD_SUBREAPER = 36
_PR_SET_NO_NEW_PRIVS = 38
_CAP_SYS_PTRACE = 19
_CAPABILITY_COUNT = 64  # at most; the kernel refuses the numbers that it does not know

_libc = ctypes.CDLL(None, use_errno=True)


def unshare(flags: int) -> None:
    """Move this process into new namespaces, of the kinds that the CLONE_ flags name."""
    _check(_libc.unshare(flags), "unshare")


def join_network(descriptor: int) -> None:
    """Move this thread, and the processes that it starts from now on, into a network namespace."""
    _check(_libc.setns(descriptor, CLONE_NEWNET), "setns")


def enter_user_namespace(user: int, group: int) -> None:
    """Enter a new user namespace, in which this process and its owner's files have these ids."""
    own_user = os.geteuid()
    own_group = os.getegid()
    unshare(CLONE_NEWUSER)
    Path("/proc/self/setgroups").write_text("deny")
    Path("/proc/self/uid_map").write_text(f"{user} {own_user} 1")
    Path("/proc/self/gid_map").write_text(f"{group} {own_group} 1")


def mount(source: str, target: str, kind: str = "", flags: int = 0, options: str = "") -> None:
    """Call mount(2). `kind` is the type of file system, and is empty for a bind mount."""
    result = _libc.mount(_c_text(source), _c_text(target), _c_text(kind), ctypes.c_ulong(flags), _c_text(options))
    _check(result, f"mount {kind}" if kind else f"mount on {target}")


def make_read_only(folder: str) -> None:
    """Make a folder read-only, with all that is mounted below it.

    A plain remount would fail on a mount that is nosuid.
    """
    mount(folder, folder, flags=MS_BIND | MS_REC)
    attributes = struct.pack("4Q", MS_RDONLY, 0, 0, 0)  # struct mount_attr: set one flag, and change nothing else
    path = os.fsencode(folder)
    system_call("mount_setattr", _SYS_MOUNT_SETATTR, _AT_FDCWD, path, _AT_RECURSIVE, attributes, len(attributes))


def set_hostname(name: str) -> None:
    _check(_libc.sethostname(name.encode(), ctypes.c_size_t(len(name))), "sethostname")


def adopt_orphans() -> None:
    """Make this process the parent of any descendant whose own parent ends. Linux only."""
    _prctl(_PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(1))


def die_with_parent() -> None:
    """Have the kernel kill this process when its parent ends. Linux only."""
    signal_on_parents_end(signal.SIGKILL)


def signal_on_parents_end(number: int) -> None:
    """Have the kernel send this process a signal when its parent ends. Linux only."""
    _prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(number))


def set_process_name(name: str) -> None:
    """Set the 15 characters that `top` shows. Linux only."""
    _prctl(_PR_SET_NAME, name.encode())


def forgo_new_privileges() -> None:
    """Make setuid programs, such as sudo, gain nothing when this thread or its descendants run them. Linux only."""
    _prctl(_PR_SET_NO_NEW_PRIVS, ctypes.c_ulong(1))


def limit_capabilities(kept: Container[int]) -> None:
    """Keep all other capabilities from the programs that this process runs, even as root. Linux only."""
    for capability in range(_CAPABILITY_COUNT):
        if capability not in kept:
            _prctl(_PR_CAPBSET_DROP, ctypes.c_ulong(capability))


def may_trace_any_process() -> bool:
    """Whether this process has CAP_SYS_PTRACE in its user namespace."""
    with open("/proc/self/status", "rb") as status:
        capabilities = next(int(line.split()[1], 16) for line in status if line.startswith(b"CapEff:"))
    return bool(capabilities & (1 << _CAP_SYS_PTRACE))


def system_call(name: str, number: int, *arguments: int | bytes) -> int:
    """Make a call for which the C library may have no function. `name` is for the error."""
    words = [ctypes.c_long(value) if isinstance(value, int) else value for value in (number, *arguments)]
    result: int = _libc.syscall(*words)
    _check(result, name)
    return result


def _prctl(option: int, value: object) -> None:
    if sys.platform == "linux":
        unused = ctypes.c_ulong(0)
        _libc.prctl(option, value, unused, unused, unused)


def _c_text(text: str) -> bytes | None:
    """A text as an argument of a C function. An empty one becomes NULL."""
    return os.fsencode(text) or None


def _check(result: int, what: str) -> None:
    """Raise OSError if the C function that returned `result` has failed."""
    if result < 0:
        number = ctypes.get_errno()
        raise OSError(number, f"{what}: {os.strerror(number)}")
