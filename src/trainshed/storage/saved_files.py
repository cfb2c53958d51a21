"""Listing what a script left on a host that has ended, with its links read as the script saw them."""

import os
from collections import deque
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from trainshed.core import wire
from trainshed.core.errors import explain
from trainshed.core.outputs import OutputFolder, Role
from trainshed.core.plan import Host
from trainshed.core.sagemaker import OPT_ML
from trainshed.core.text import some_of
from trainshed.sandbox import temporary
from trainshed.storage.members import Member, tree_order
from trainshed.system.files import is_within
from trainshed.system.links import follow_links

# Within these, a member can be opened by its path wherever it is unpacked.
MAX_DEPTH = 100
MOST_NAME_BYTES = 2048

_NO_FILES = ("/proc", "/sys", "/dev/fd", "/dev/pts")  # what these show belongs to the reader, not to the script


class Listing(NamedTuple):
    """What is to be kept of one of a host's folders."""

    members: list[Member]  # parents first
    too_deep: list[Member]  # neither they nor their content are among the members
    warnings: list[str]  # of what is left out


def list_saved(host: Host, output: OutputFolder) -> Listing:
    """List one of the folders in which a script leaves results. Runs on the host's machine."""
    return _Walk(host, output).run()


class _Root(NamedTuple):
    """A folder that is taken with its content: the output folder itself, or one that a link leads to."""

    path: str
    name: str


class _Walk:
    """One walk through an output folder, breadth first, which gathers its listing."""

    def __init__(self, host: Host, output: OutputFolder) -> None:
        self._host = host
        self._output = output
        self._tree = os.path.realpath(host.tree)
        self._tmp = temporary.view_of(host)
        self._mounts = _mounts_of(host)
        self._root = _Root(self._root_path(), "")
        self._started_ns = _start_time_ns(host)
        self._folder_names = {self._root.path: ""}  # of those taken, by path, so that no loop of links is followed
        self._members: list[Member] = []
        self._too_deep: list[Member] = []
        self._left_out: dict[str, list[str]] = {}  # by reason

    def run(self) -> Listing:
        if os.path.lexists(self._root.path):
            self._walk(Member.at(self._root.path, "", self._host.name))
        members = sorted(self._members, key=tree_order)
        if self._output.role is Role.WORKING_FOLDER:
            members = [member for member in members if not member.is_folder and self._is_new(member)]
        warnings = []
        for reason, names in self._left_out.items():
            warnings.append(f"{self._output.path}: {reason}: {some_of(sorted(names))}")
        return Listing(members, self._too_deep, warnings)

    def _root_path(self) -> str:
        """Where the output folder lies on disk. Empty if there is none to list."""
        if self._output.role is Role.TMP:
            return self._host.tmp_folder if self._tmp and self._tmp.kept else ""
        return self._resolve(f"{self._tree}/{self._output.path}") or ""

    def _walk(self, top: Member) -> None:
        if not top.is_folder:  # the script has put a file in the folder's place
            self._take(top._replace(name=os.path.basename(self._output.path)), self._root)
            return
        self._unlock(top)
        pending = deque([(top, self._root)])
        while pending:
            folder, root = pending.popleft()
            for child in self._children(folder):
                member = self._take(child, root)
                if member and member.is_folder:
                    is_followed = child.link is not None
                    pending.append((member, _Root(member.path, member.name) if is_followed else root))

    def _children(self, folder: Member) -> list[Member]:
        """A folder's entries, by name, without those that this output leaves out."""
        children = []
        for entry in sorted(os.listdir(folder.path)):
            name = os.path.join(folder.name, entry)
            if not self._is_skipped(name):
                with suppress(FileNotFoundError):  # outside the tree, other programs go on working
                    children.append(Member.at(f"{folder.path}/{entry}", name, self._host.name))
        return children

    def _is_skipped(self, name: str) -> bool:
        if self._output.role is Role.WORKING_FOLDER:
            return os.path.basename(name) == "__pycache__"
        if self._output.role is Role.TMP and self._tmp:
            return name.partition("/")[0] not in self._tmp.kept
        return name in self._output.without

    def _take(self, found: Member, root: _Root) -> Member | None:
        """Add what stands for `found` to the members, and return it. None if nothing does."""
        if found.name.count("/") >= MAX_DEPTH or len(os.fsencode(found.name)) > MOST_NAME_BYTES:
            self._too_deep.append(found)
            return None
        member: Member | None = found
        if found.link is not None:
            member = self._follow(found, root)
        elif root != self._root and not self._is_the_jobs(found):
            member = self._foreign(found._replace(link=found.path))
        if member is None:
            return None
        if member.is_special:
            self._leave_out("sockets, FIFOs and devices cannot be kept", member.name)
            return None
        if member.is_folder and member.path in self._folder_names:
            member = _as_link(member, self._folder_names[member.path])
        if member.link is None and not self._can_read(member):
            return None
        if member.is_folder:
            self._folder_names[member.path] = member.name
        self._members.append(member)
        return member

    def _follow(self, link: Member, root: _Root) -> Member | None:
        """What stands for a link: a relative link if it stays in the folder, or else what it leads to."""
        target = self._resolve(link.path)
        if target is None:
            return self._foreign(link)
        is_not_listed = any(is_within(target, f"{self._root.path}/{name}") for name in self._output.without)
        for folder in (self._root, root):
            if is_within(target, folder.path) and not (is_not_listed and folder == self._root):
                return _as_link(link, os.path.join(folder.name, os.path.relpath(target, folder.path)))
        if self._output.role not in (Role.WORKING_FOLDER, Role.TMP):
            with suppress(OSError):
                content = Member.at(target, link.name, link.host)
                if self._is_the_jobs(content):
                    return content
        return self._foreign(link)

    def _foreign(self, link: Member) -> Member | None:
        """What stands for a link to nothing of the job's: itself, except in the product, which must stand alone."""
        if self._output.role is not Role.PRODUCT:
            return link
        self._leave_out("these links lead to no file of the job's, and are left out", f"{link.name} -> {link.link}")
        return None

    def _is_the_jobs(self, member: Member) -> bool:
        """Whether it lies in the host's tree, channels apart, or was written while the script ran."""
        if is_within(member.path, self._tree):
            return not is_within(member.path, f"{self._tree}/input/data")
        holds_the_job = is_within(self._tree, member.path)
        is_no_file = any(is_within(member.path, folder) for folder in _NO_FILES)
        return self._is_new(member) and not holds_the_job and not is_no_file

    def _is_new(self, member: Member) -> bool:
        """Whether it was made or changed after the script's start."""
        return self._started_ns is not None and member.status.st_ctime_ns >= self._started_ns

    def _can_read(self, member: Member) -> bool:
        """Whether it can be opened. If not, the listing will warn of it."""
        try:
            self._unlock(member)
            os.close(os.open(member.path, os.O_RDONLY))
        except PermissionError as error:
            self._leave_out("these cannot be read, and are left out", explain(error))
            return False
        return True

    def _unlock(self, member: Member) -> None:
        """Make it readable, if it is in the host's tree. What lies elsewhere is not ours to change."""
        if is_within(member.path, self._tree):
            member.unlock()

    def _leave_out(self, reason: str, name: str) -> None:
        self._left_out.setdefault(reason, []).append(name)

    def _resolve(self, path: str) -> str | None:
        """As `realpath` would have answered the script, given and returning paths on disk. None for a loop."""
        if self._host.sandbox.has_opt_ml and is_within(path, self._tree):
            path = OPT_ML + path.removeprefix(self._tree)
        elif self._tmp:
            path = self._tmp.as_seen(path, self._host)
        current = follow_links(path, self._on_disk)
        if current is None:
            return None
        return self._on_disk(current)

    def _on_disk(self, path: str) -> str:
        """Where a path that the script used lies on the machine."""
        for seen_at, place in sorted(self._mounts.items(), reverse=True):  # the innermost first
            if is_within(path, seen_at):
                return f"{self._tree}/{place}{path.removeprefix(seen_at)}"
        if self._host.sandbox.has_opt_ml and is_within(path, OPT_ML):
            return self._tree + path.removeprefix(OPT_ML)
        return self._tmp.on_disk(path, self._host) if self._tmp else path


def _as_link(member: Member, target_name: str) -> Member:
    """The member as a relative link to another of the same listing."""
    return member._replace(link=os.path.relpath(f"/{target_name}", f"/{os.path.dirname(member.name)}"))


def _mounts_of(host: Host) -> dict[str, str]:
    """The folders of the host's tree that its script also saw elsewhere, by that path."""
    file = Path(host.mounts_file)
    return wire.decode(file.read_bytes(), dict[str, str]) if file.exists() else {}


def _start_time_ns(host: Host) -> int | None:
    """When the host's script was ready to start, by the clock that dates its files. None if it never was."""
    mark = Path(host.start_mark)
    return mark.stat().st_ctime_ns if mark.exists() else None


def holds_files(members: list[Member]) -> bool:
    """Whether any is a regular file, as against folders and links alone."""
    return any(member.is_file for member in members)
