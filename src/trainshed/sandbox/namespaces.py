"""The sandbox of Linux namespaces: a real /opt/ml, a host name, /etc/hosts, /tmp and processes of one's own."""

import os
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from trainshed.core.errors import explain
from trainshed.core.plan import Host, SandboxFeatures
from trainshed.core.sagemaker import OPT_ML
from trainshed.sandbox import switch, temporary
from trainshed.sandbox.temporary import TMP
from trainshed.system import linux, paths, processes
from trainshed.system.files import atomic_file

FEATURES = SandboxFeatures("namespaces", has_namespaces=True, has_opt_ml=True, has_host_names=True)

_HOST_NAMESPACES = linux.CLONE_NEWNS | linux.CLONE_NEWUTS | linux.CLONE_NEWPID
_BIND = linux.MS_BIND | linux.MS_REC
# The files under /proc on which it depends whether namespaces work.
_DECIDING_FILES = (
    "sys/kernel/random/boot_id",
    "sys/kernel/apparmor_restrict_unprivileged_userns",
    "sys/kernel/unprivileged_userns_clone",
    "sys/user/max_user_namespaces",
    "sys/user/max_mnt_namespaces",
    "self/attr/current",
    "self/mounts",
)


def obstacle(*, remembered: bool = True) -> str | None:
    """Why hosts cannot have namespaces here, or None if they can.

    Finding out takes 15 ms, so a yes is `remembered` for as long as nothing that bears on it changes.
    """
    if switch.forbids_namespaces():
        return switch.as_obstacle()
    if sys.platform != "linux":
        return "this system has no Linux namespaces"
    last_success = paths.cache() / "sandbox-works"
    circumstances = _circumstances()
    with suppress(OSError):
        if remembered and last_success.read_bytes() == circumstances:
            return None
    # Only real mounts tell: Ubuntu 24.04 grants the namespace, but not the right to use it.
    error = rehearse(_make_mount_point)
    with suppress(OSError), atomic_file(last_success, durable=False) as file:
        file.write(b"" if error else circumstances)
    return error


def create() -> None:
    """Leave the machine's namespaces. This process's next child is PID 1 of the new ones."""
    try:
        linux.unshare(_HOST_NAMESPACES)
    except PermissionError:
        enter_user_namespace()
        linux.unshare(_HOST_NAMESPACES)


def enter(host_name: str) -> None:
    """Take a /proc and a name of one's own. From here on, no mount reaches the machine."""
    linux.mount("", "/", flags=linux.MS_REC | linux.MS_SLAVE)
    linux.mount("proc", "/proc", "proc", linux.MS_NOSUID | linux.MS_NODEV | linux.MS_NOEXEC)
    linux.set_hostname(host_name)
    _scatter_process_ids()


def show_tree(tree: str, folders: Mapping[str, str], addresses: Mapping[str, str]) -> dict[str, str]:
    """Mount the tree, with all that is mounted below it, at /opt/ml, and list the hosts in /etc/hosts."""
    for place, folder in folders.items():
        linux.mount(folder, f"{tree}/{place}", flags=_BIND)
    if addresses:
        _mount_hosts_file(addresses, Path(tree).with_name("etc-hosts"))
    descriptor = os.open(tree, os.O_PATH)  # the tree may itself lie under /opt
    try:
        _make_mount_point()
        linux.mount(f"/proc/self/fd/{descriptor}", OPT_ML, flags=_BIND)
    finally:
        os.close(descriptor)
    return {"TRAINSHED_HOSTS": ""}  # a job that is started from inside another would inherit that one's


def give_tmp(host: Host, settings: Iterable[str], needs: Iterable[str], *, has_pipes: bool) -> str:
    """Cover /tmp with the host's folder, and show in it those of the machine's entries that the texts name."""
    if not os.path.isdir(TMP):
        return temporary.link(host)
    view = temporary.view_as_tmp(list(settings), needs)
    temporary.make_folder(host, view)
    os.chmod(host.tmp_folder, 0o1777)  # for programs that change their user; the home keeps other users out
    if has_pipes:
        # The threads that feed pipes stay behind with the machine's /tmp, to which links and manifests may lead.
        linux.unshare(linux.CLONE_NEWNS)
    machine_tmp = os.open(TMP, os.O_PATH)
    try:
        linux.mount(host.tmp_folder, TMP, flags=linux.MS_BIND)
        for name in view.shared:
            with suppress(FileNotFoundError):  # it was deleted just now
                uncover(Path(f"/proc/self/fd/{machine_tmp}", name), Path(TMP, name))
    finally:
        os.close(machine_tmp)
    return TMP


def activate(variables: Mapping[str, str]) -> dict[str, str]:
    """Add no variable. Mounts are seen at once."""
    return dict(variables)


def on_disk(path: str) -> str:
    """The same path. The caller sees what its processes see."""
    return path


def command(argv: Sequence[str]) -> list[str]:
    """The same command."""
    return list(argv)


def enter_user_namespace() -> None:
    """Gain the right to mount. The user is mapped to itself, so that files stay the user's."""
    linux.enter_user_namespace(os.geteuid(), os.getegid())


def rehearse(action: Callable[[], None]) -> str | None:
    """Run `action` in throwaway namespaces. Returns the error that it met, if any."""
    reader, writer = os.pipe()

    def report_error_of(step: Callable[[], None]) -> None:
        try:
            step()
        except OSError as error:
            os.write(writer, explain(error).encode(errors="replace"))

    def inside() -> None:
        enter("algo-1")
        action()
        os.write(writer, b"ok")

    def outside() -> None:
        create()
        processes.wait_for(processes.fork(lambda: report_error_of(inside)))

    child = processes.fork(lambda: report_error_of(outside))
    os.close(writer)
    with open(reader, "rb") as pipe:
        answer = pipe.read().decode()
    processes.wait_for(child)
    if answer == "ok":
        return None
    return answer or "the process that tried them was killed"


def _scatter_process_ids() -> None:
    """Number this namespace's further processes from a random start.

    Hosts share /dev/shm, where libraries name files after a process id. If two processes with one id start together,
    LLVM's and Intel's OpenMP abort.
    """
    with suppress(OSError):  # a kernel may be built without this setting
        limit = int(Path("/proc/sys/kernel/pid_max").read_bytes())
        Path("/proc/sys/kernel/ns_last_pid").write_text(str(1 + int.from_bytes(os.urandom(4)) % (limit - 1)))


def _circumstances() -> bytes:
    """This boot, this container, this user's rights, and the settings that forbid namespaces."""
    facts = [f"{os.geteuid()} {sys.executable}".encode(errors="replace")]
    for name in _DECIDING_FILES:
        with suppress(OSError), open(f"/proc/{name}", "rb") as file:
            facts += file
    with suppress(OSError), open("/proc/self/status", "rb") as file:
        facts += [line for line in file if line.startswith((b"Cap", b"Seccomp"))]
    for kind in ("user", "mnt", "pid"):
        with suppress(OSError):
            facts.append(os.readlink(f"/proc/self/ns/{kind}".encode()))
    return b" ".join(facts)


def _mount_hosts_file(addresses: Mapping[str, str], file: Path) -> None:
    """Cover /etc/hosts with `file`, which gets the job's hosts and then the machine's own lines."""
    lines = "".join(f"{address} {name}\n" for name, address in addresses.items())
    file.write_bytes(lines.encode() + Path("/etc/hosts").read_bytes())
    linux.mount(str(file), "/etc/hosts", flags=linux.MS_BIND)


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
                uncover(Path(entry), Path("/opt", entry.name))
    finally:
        os.close(descriptor)


def uncover(entry: Path, target: Path) -> None:
    """Show an entry of a covered folder at `target`, in the folder that covers it."""
    if entry.is_symlink():
        target.symlink_to(os.readlink(entry))
        return
    if entry.is_dir():
        target.mkdir()
    else:
        target.touch(exist_ok=False)
    linux.mount(str(entry), str(target), flags=_BIND)
