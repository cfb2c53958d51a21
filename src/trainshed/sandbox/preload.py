"""The sandbox of a preloaded library, which gives a host its /opt/ml, its /tmp and its name with no namespaces.

The library, whose source is in `native/`, takes the place of the C library's functions in each of the host's processes.
The calling process does not have it. So the functions here only fill a table, which `activate` writes out.
"""

import os
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from trainshed.core.errors import InputError
from trainshed.core.plan import Host, SandboxFeatures
from trainshed.core.sagemaker import OPT_ML
from trainshed.sandbox import elf, preload_table, switch, temporary
from trainshed.sandbox.temporary import TMP

FEATURES = SandboxFeatures("preload", has_opt_ml=True, has_host_names=True)
LIBRARY = Path(__file__).with_name(f"libtrainshed-{os.uname().machine}.so")

_PROCESSORS = ("x86_64", "aarch64")
_LONGEST_FIRST_LINE = 256
_CHANGED_NAMES_BYTES = 65536  # as in native/table.h
_LOADER_PATH = re.compile(r"[^:; ]+")  # one in LD_PRELOAD or LD_LIBRARY_PATH

_table = preload_table.Table()  # of the one host or worker whose first process this is


def obstacle() -> str | None:
    """Why the library cannot be used here, or None if it can."""
    if switch.forbids_preload():
        return switch.as_obstacle()
    if sys.platform != "linux" or os.uname().machine not in _PROCESSORS:
        return "the preloaded library needs Linux on x86-64 or ARM64"
    if not _has_glibc():
        return "the preloaded library needs glibc"
    if not LIBRARY.exists():
        return "this installation of Trainshed lacks its preloaded library"
    if os.statvfs(LIBRARY).f_flag & os.ST_NOEXEC:
        return f"{LIBRARY.parent} is on a file system that is mounted noexec"
    if not os.path.isdir("/proc/self/fd"):
        return "the preloaded library needs /proc"
    return None


def check_python(program: str) -> None:
    """Refuse an interpreter that would run without the library, and so might take its channels to be empty."""
    reason = None
    with suppress(OSError):  # it may be run but not read
        reason = elf.why_not_preloaded(program)
    if reason:
        raise InputError(
            f"{program} {reason}, so it cannot be given {OPT_ML} without namespaces. Give the job another --python,"
            f" or set {switch.VARIABLE}=paths and use the SM_* variables. See also `trainshed doctor`."
        )


def create() -> None:
    """There is nothing to make."""


def enter(host_name: str) -> None:
    """Take a name of one's own."""
    _table.settings["host name"] = host_name


def show_tree(tree: str, folders: Mapping[str, str], addresses: Mapping[str, str]) -> dict[str, str]:
    """Show the tree as /opt/ml, in an /opt of the host's own that also has the machine's entries."""
    tree = os.path.realpath(tree)
    folder = Path(f"{tree}-preload-{os.urandom(4).hex()}")  # a model's workers share one tree
    folder.mkdir()
    _table.settings |= {
        "tree": tree,
        "table": f"{folder}/table",
        "draft file": f"{folder}/draft-file",
        "changed names file": f"{folder}/changed-names",
        "hosts folder": os.path.dirname(os.path.dirname(tree)),
    }
    (folder / "changed-names").write_bytes(bytes(_CHANGED_NAMES_BYTES))
    opt, ml = os.path.split(OPT_ML)
    (folder / "opt").mkdir()
    mount(str(folder / "opt"), opt)
    with suppress(OSError):  # there is none, or the script could not list it either
        _share(opt, set(os.listdir(opt)) - {ml})
    (folder / "opt" / ml).symlink_to(tree)
    mount(tree, OPT_ML)
    for place, source in folders.items():
        mount(source, f"{OPT_ML}/{place}")
    if addresses:
        _show_hosts(addresses, folder)
    return {"TRAINSHED_HOSTS": ""}  # a job that is started from inside another would inherit that one's


def give_tmp(host: Host, settings: Iterable[str], needs: Iterable[str], *, has_pipes: bool) -> str:
    """Show the host's folder as /tmp, with those of the machine's entries that the texts name.

    Returns the path of a real link to it, so that programs which bypass the library share its temporary files.
    """
    link = temporary.make_link(host)
    view = replace(temporary.view_as_tmp(list(settings), needs), link=link)
    temporary.make_folder(host, view)
    os.chmod(host.tmp_folder, 0o1777)  # as any /tmp is; the home keeps other users out
    mount(host.tmp_folder, TMP)
    _share(TMP, view.shared)
    if link:
        _table.mounts[link] = link
    return link or host.tmp_folder


def mount(source: str, target: str) -> None:
    """Show a folder or a file of the machine's at the absolute path `target`."""
    _table.mounts[target] = os.path.realpath(source)


def add_channel(place: str, source: str, *, is_read_only: bool) -> None:
    """Have the library follow the stand-ins below a path in /opt/ml. `source` is the folder that they show, if one."""
    seen = f"{OPT_ML}/{place}"
    _table.channels[seen] = source
    if is_read_only:
        _table.read_only.add(seen)


def protect(folders: Iterable[str], exceptions: Iterable[str]) -> None:
    """Have the library refuse all changes in these folders of the machine's, but for the exceptions within them."""
    _table.is_protected |= dict.fromkeys(folders, True) | dict.fromkeys(exceptions, False)


def activate(variables: Mapping[str, str]) -> dict[str, str]:
    """Write the table, and add the variables that load the library."""
    table_file = Path(_table.settings["table"])
    if not is_active():
        _table.settings["library"] = _loadable_path()
        table_file.write_bytes(_table.encode())
        from trainshed.sandbox import direct_calls  # hosts with namespaces do not pay for it

        direct_calls.carry_out(LIBRARY, table_file)  # `doctor` tells if that cannot be done
    activated = {**variables, preload_table.VARIABLE: str(table_file)}
    # The loader reads these two before the library is there.
    if "LD_PRELOAD" in variables:
        activated["LD_PRELOAD"] = _LOADER_PATH.sub(lambda path: on_disk(path[0]), variables["LD_PRELOAD"])
    if "LD_LIBRARY_PATH" in variables:
        folders = variables["LD_LIBRARY_PATH"]
        activated["LD_LIBRARY_PATH"] = _LOADER_PATH.sub(lambda path: _table.library_folders(path[0]), folders)
    libraries = [activated.get("LD_PRELOAD"), _table.settings["library"]]  # ours last, so theirs get the seen paths
    activated["LD_PRELOAD"] = ":".join(filter(None, libraries))
    return activated


def is_active() -> bool:
    """Whether this process has called `activate`."""
    return "library" in _table.settings


def on_disk(path: str) -> str:
    """The path by which this process, which has no library, reaches what the host's processes call `path`."""
    return _table.on_disk(path)


def command(argv: Sequence[str]) -> list[str]:
    """The command, left to a shell if only a process with the library can find its program or its interpreter."""
    program = argv[0]
    if not is_active() or program == "python":
        return list(argv)
    is_hidden = on_disk(program) != program
    with suppress(OSError), open(program, "rb") as file:
        first_line = os.fsdecode(file.readline(_LONGEST_FIRST_LINE))
        interpreter = first_line.removeprefix("#!").strip()
        is_hidden |= first_line.startswith("#!") and on_disk(interpreter) != interpreter
    return ["/bin/sh", "-c", 'exec "$0" "$@"', *argv] if is_hidden else list(argv)


def _has_glibc() -> bool:
    try:
        return bool(os.confstr("CS_GNU_LIBC_VERSION"))
    except (OSError, ValueError):
        return False


def _share(folder: str, names: Iterable[str]) -> None:
    """Show entries of a folder of the machine's in the host's own folder that covers it."""
    cover = on_disk(folder)
    for name in names:
        path = f"{folder}/{name}"
        os.symlink(path, f"{cover}/{name}")  # so that it is listed
        _table.mounts[path] = path


def _show_hosts(addresses: Mapping[str, str], folder: Path) -> None:
    """Make the hosts' names resolve, also for the libraries that read the machine's files themselves, as gRPC does."""
    _table.addresses |= addresses
    lines = "".join(f"{address} {name}\n" for name, address in addresses.items()).encode()
    with suppress(OSError):
        lines += Path("/etc/hosts").read_bytes()
    (folder / "hosts").write_bytes(lines)
    mount(str(folder / "hosts"), "/etc/hosts")
    (folder / "hostname").write_text(_table.settings["host name"] + "\n")
    mount(str(folder / "hostname"), "/proc/sys/kernel/hostname")


def _loadable_path() -> str:
    """A path to the library that has no space or colon, at which the loader would split LD_PRELOAD."""
    if _LOADER_PATH.fullmatch(str(LIBRARY)):
        return str(LIBRARY)
    return f"/proc/{os.getpid()}/fd/{os.open(LIBRARY, os.O_RDONLY)}"  # this process outlives the host's others
