"""A host's own view of the machine: /opt/ml, its host name, /etc/hosts and its processes."""

import os
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

from trainshed.core.contract import OPT_ML
from trainshed.core.errors import explain
from trainshed.system import linux, paths, processes
from trainshed.system.files import atomic_file

SWITCH = "TRAINSHED_SANDBOX"

_HOST_NAMESPACES = linux.CLONE_NEWNS | linux.CLONE_NEWUTS | linux.CLONE_NEWPID
_BIND = linux.MS_BIND | linux.MS_REC
_DECIDING_FILES = (
    "sys/kernel/random/boot_id",
    "sys/kernel/apparmor_restrict_unprivileged_userns",
    "sys/kernel/unprivileged_userns_clone",
    "sys/user/max_user_namespaces",
    "sys/user/max_mnt_namespaces",
    "self/attr/current",
    "self/mounts",
    "self/status",
)


def obstacle(*, remembered: bool = True) -> str | None:
    """Why hosts cannot have namespaces here, or None if they can.

    Finding out takes 15 ms, so a yes is `remembered` for as long as nothing that bears on it changes.
    """
    if os.environ.get(SWITCH, "").lower() in ("off", "0", "false", "no"):
        return f"{SWITCH} is off"
    if sys.platform != "linux":
        return "this system has no Linux namespaces"
    memory, circumstances = paths.cache() / "sandbox-works", _circumstances()
    with suppress(OSError):
        if remembered and memory.read_bytes() == circumstances:
            return None
    # Only real mounts tell: Ubuntu 24.04 grants the namespace, but not the right to use it.
    found = rehearse(_make_mount_point)
    with suppress(OSError), atomic_file(memory, durable=False) as file:
        file.write(b"" if found else circumstances)
    return found


def _circumstances() -> bytes:
    """This boot, this container, this user's rights, and the settings that forbid namespaces."""
    facts = [f"{os.geteuid()} {sys.executable}".encode(errors="replace")]
    for name in _DECIDING_FILES:
        with suppress(OSError), open(f"/proc/{name}", "rb") as file:
            facts += [line for line in file if name != "self/status" or line.startswith((b"Cap", b"Seccomp"))]
    for kind in ("user", "mnt", "pid"):
        with suppress(OSError):
            facts.append(os.readlink(f"/proc/self/ns/{kind}".encode()))
    return b" ".join(facts)


def rehearse(action: Callable[[], None]) -> str | None:
    """Run `action` in throwaway namespaces. Returns the error that it met, if any."""
    reader, writer = os.pipe()

    def reporting(step: Callable[[], None]) -> None:
        try:
            step()
        except OSError as error:
            os.write(writer, explain(error).encode(errors="replace"))

    def inner() -> None:
        become_host("algo-1")
        action()
        os.write(writer, b"ok")

    def outer() -> None:
        unshare_host()
        processes.wait_for(processes.fork(lambda: reporting(inner)))

    child = processes.fork(lambda: reporting(outer))
    os.close(writer)
    with open(reader, "rb") as pipe:
        answer = pipe.read().decode()
    processes.wait_for(child)
    return None if answer == "ok" else answer or "the process that tried them was killed"


def unshare_host() -> None:
    """Leave the machine's namespaces. This process's next child is the host's first process."""
    try:
        linux.unshare(_HOST_NAMESPACES)
    except PermissionError:
        enter_user_namespace()
        linux.unshare(_HOST_NAMESPACES)


def enter_user_namespace() -> None:
    """Gain the right to mount. The user is mapped to itself, so that files stay the user's."""
    user, group = os.geteuid(), os.getegid()
    linux.unshare(linux.CLONE_NEWUSER)
    Path("/proc/self/setgroups").write_text("deny")
    Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
    Path("/proc/self/gid_map").write_text(f"{group} {group} 1")


def become_host(name: str) -> None:
    """The first steps of a host's first process. From here on, no mount reaches the machine."""
    linux.mount("", "/", flags=linux.MS_REC | linux.MS_SLAVE)
    linux.mount("proc", "/proc", "proc", linux.MS_NOSUID | linux.MS_NODEV | linux.MS_NOEXEC)
    linux.set_hostname(name)


def mount_hosts_file(addresses: Mapping[str, str], scratch: Path) -> None:
    private = scratch / "etc-hosts"
    ours = "".join(f"{address} {name}\n" for name, address in addresses.items())
    private.write_bytes(ours.encode() + Path("/etc/hosts").read_bytes())
    linux.mount(str(private), "/etc/hosts", flags=linux.MS_BIND)


def mount_opt_ml(tree: str) -> None:
    """Show `tree`, with all that is mounted below it, at /opt/ml."""
    descriptor = os.open(tree, os.O_PATH)  # the tree may itself lie under /opt
    try:
        _make_mount_point()
        linux.mount(f"/proc/self/fd/{descriptor}", OPT_ML, flags=_BIND)
    finally:
        os.close(descriptor)


def _make_mount_point() -> None:
    """Cover /opt with a tmpfs that holds all its old entries and an empty `ml`.

    An overlay would be shorter, but is refused when something is mounted below /opt.
    """
    if os.path.isdir(OPT_ML):
        return
    descriptor = os.open("/opt", os.O_RDONLY | os.O_DIRECTORY)
    try:
        entries = list(os.scandir(f"/proc/self/fd/{descriptor}"))
        linux.mount("tmpfs", "/opt", "tmpfs", options="mode=755")
        os.mkdir(OPT_ML)
        for entry in entries:
            with suppress(OSError):  # an entry that we cannot reach, the script could not reach either
                bring_back(Path(entry), Path("/opt", entry.name))
    finally:
        os.close(descriptor)


def bring_back(entry: Path, target: Path) -> None:
    """Show an entry of a folder that has been covered in the folder that covers it."""
    if entry.is_symlink():
        target.symlink_to(os.readlink(entry))
        return
    if entry.is_dir():
        target.mkdir()
    else:
        target.touch(exist_ok=False)
    linux.mount(str(entry), str(target), flags=_BIND)
