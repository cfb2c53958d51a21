"""A host's own temporary folder: its /tmp where the sandbox can give that, and otherwise its TMPDIR."""

import os
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from trainshed.core import wire
from trainshed.core.plan import Host
from trainshed.system.files import is_within, real_paths_of

TMP = "/tmp"

_LONGEST_NAME = 255
_END_OF_NAME = re.compile(r"[^\w-]|$")


class View(Struct, frozen=True):
    """Where a host's processes see its temporary folder. It is stored, since links are followed after the host ends."""

    path: str
    shared: list[str] = []  # entries that are the machine's
    kept: list[str] = []  # entries of its own that outlive the host, if the script makes them
    link: str | None = None  # a link to it in the machine's /tmp

    def on_disk(self, path: str, host: Host) -> str:
        """Where a path that the host's processes use lies on the machine."""
        if self.link and is_within(path, self.link):
            return host.tmp_folder + path.removeprefix(self.link)
        if not is_within(path, self.path):
            return path
        rest = path.removeprefix(self.path)
        entry = rest.lstrip("/").partition("/")[0]
        return path if entry in self.shared else host.tmp_folder + rest

    def as_seen(self, path: str, host: Host) -> str:
        """The reverse of `on_disk`."""
        if not is_within(path, host.tmp_folder):
            return path
        return self.path + path.removeprefix(host.tmp_folder)


def view_of(host: Host) -> View | None:
    """The view that was stored for a host. None if it has had no temporary folder of its own."""
    with suppress(OSError, ValueError):
        return wire.decode(_view_file(host).read_bytes(), View)
    return None


def view_as_tmp(settings: Sequence[str], needs: Iterable[str]) -> View:
    """The view of a folder that takes the place of /tmp.

    The entries that the texts name are shared if they exist. The others that the user's `settings` name are kept.
    """
    texts = {*settings, *needs}
    shared = _present_with_link_targets(names_in([*texts, *real_paths_of(texts)]))
    kept = names_in(settings) - shared
    return View(TMP, sorted(shared), sorted(kept))


def names_in(texts: Iterable[str]) -> set[str]:
    """All that the texts may mean as entries of /tmp. In "/tmp/a b:/opt" a name could end at several places."""
    folders = "|".join(map(re.escape, {TMP, os.path.realpath(TMP)}))
    mention = re.compile(rf"(?<![\w.])(?:{folders})/+(?=([^/\0]{{1,{_LONGEST_NAME}}}))")
    names = set()
    for rest in mention.findall("\0".join(texts)):
        names |= {rest[: end.start()] for end in _END_OF_NAME.finditer(rest)}
    return names - {"", ".", ".."}


def make_folder(host: Host, view: View) -> None:
    """Make the host's temporary folder, and store the view of it."""
    os.mkdir(host.tmp_folder, 0o700)
    _view_file(host).write_bytes(wire.encode(view))


def link(host: Host) -> str:
    """Make the host's folder beside the machine's /tmp, and return the shortest path to it."""
    made = make_link(host)
    view = View(made or host.tmp_folder, link=made)
    make_folder(host, view)
    return view.path


def make_link(host: Host) -> str | None:
    """Make a link to the host's folder in the machine's /tmp: a Unix socket's path may have only about 100 bytes."""
    path = f"{TMP}/trainshed-{os.urandom(4).hex()}"
    try:
        os.symlink(host.tmp_folder, path)
    except OSError:  # a container's /tmp may be read-only
        return None
    return path


def remove_link(host: Host) -> None:
    """Remove what `make_link` has put in the machine's /tmp, if anything."""
    view = view_of(host)
    if view and view.link:
        with suppress(OSError):
            os.unlink(view.link)


def _present_with_link_targets(names: set[str]) -> set[str]:
    """The named entries that exist, with those to which they are links."""
    found: set[str] = set()
    while names:
        present = {name for name in names - found if os.path.lexists(f"{TMP}/{name}")}
        found |= present
        links = [f"{TMP}/{name}" for name in present if os.path.islink(f"{TMP}/{name}")]
        names = names_in(os.path.join(TMP, os.readlink(path)) for path in links)
    return found


def _view_file(host: Host) -> Path:
    return Path(host.folder, "tmp.json")
