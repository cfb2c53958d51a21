"""A host's own temporary folder: its /tmp where it has namespaces, and otherwise its TMPDIR."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from trainshed.core import wire
from trainshed.core.plan import Host
from trainshed.sandbox import namespaces
from trainshed.system import linux
from trainshed.system.files import is_within

TMP = "/tmp"

_LONGEST_NAME = 255
_END_OF_NAME = re.compile(r"[^\w-]|$")


class View(Struct, frozen=True):
    """Where a host's processes see its temporary folder. It is stored, since links are followed after the host ends."""

    path: str
    shared: list[str] = []  # entries that are the machine's
    kept: list[str] = []  # entries of its own that outlive the host, if the script makes them

    def on_disk(self, path: str, host: Host) -> str:
        """Where a path that the host's processes use lies on the machine."""
        rest = path.removeprefix(self.path)
        is_own = is_within(path, self.path) and rest.lstrip("/").partition("/")[0] not in self.shared
        return host.tmp_folder + rest if is_own else path

    def as_seen(self, path: str, host: Host) -> str:
        """The reverse of `on_disk`."""
        return self.path + path.removeprefix(host.tmp_folder) if is_within(path, host.tmp_folder) else path


def view_of(host: Host) -> View | None:
    """None if the host has had no temporary folder of its own."""
    with suppress(OSError, ValueError):
        return wire.decode(_view_file(host).read_bytes(), View)
    return None


def names_in(texts: Iterable[str]) -> set[str]:
    """All that the texts may mean as entries of /tmp. In "/tmp/a b:/opt" a name could end at several places."""
    folders = "|".join(map(re.escape, {TMP, os.path.realpath(TMP)}))
    mention = re.compile(rf"(?<![\w.])(?:{folders})/+(?=([^/\0]{{1,{_LONGEST_NAME}}}))")
    names = set()
    for rest in mention.findall("\0".join(texts)):
        names |= {rest[: end.start()] for end in _END_OF_NAME.finditer(rest)}
    return names - {"", ".", ".."}


def mount(host: Host, names: set[str], kept: set[str]) -> None:
    """Cover /tmp with the host's folder, and bring back those of the named entries that exist.

    `kept` are the names under which the script may leave results.
    """
    shared = sorted(_with_link_targets(names))
    _make_folder(host, View(TMP, shared, sorted(kept.difference(shared))))
    os.chmod(host.tmp_folder, 0o1777)  # for programs that change their user; the home keeps other users out
    machines = os.open(TMP, os.O_PATH)
    try:
        linux.mount(host.tmp_folder, TMP, flags=linux.MS_BIND)
        for name in shared:
            with suppress(FileNotFoundError):  # it was deleted just now
                namespaces.bring_back(Path(f"/proc/self/fd/{machines}", name), Path(TMP, name))
    finally:
        os.close(machines)


def link(host: Host) -> str:
    """A short path to the host's folder. That of a Unix socket below it may have only about 100 bytes."""
    path = f"{TMP}/trainshed-{os.urandom(4).hex()}"
    try:
        os.symlink(host.tmp_folder, path)
    except OSError:  # a container's /tmp may be read-only
        path = host.tmp_folder
    _make_folder(host, View(path))
    return path


def remove_link(host: Host) -> None:
    view = None if host.private else view_of(host)
    if view and view.path != host.tmp_folder:
        with suppress(OSError):
            os.unlink(view.path)


def _with_link_targets(names: set[str]) -> set[str]:
    """The named entries that exist, with those to which they are links."""
    found: set[str] = set()
    while names:
        present = {name for name in names - found if os.path.lexists(f"{TMP}/{name}")}
        found |= present
        links = [f"{TMP}/{name}" for name in present if os.path.islink(f"{TMP}/{name}")]
        names = names_in(os.path.join(TMP, os.readlink(path)) for path in links)
    return found


def _make_folder(host: Host, view: View) -> None:
    os.mkdir(host.tmp_folder, 0o700)
    _view_file(host).write_bytes(wire.encode(view))


def _view_file(host: Host) -> Path:
    return Path(host.folder, "tmp.json")
