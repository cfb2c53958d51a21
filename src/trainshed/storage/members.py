"""Listing a host's folder, and merging the listings of the same folder on several hosts."""

import os
import stat
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from trainshed.system.files import grant_owner


class Member(NamedTuple):
    """A file, folder or link on its way into an archive or to another machine."""

    name: str
    path: str  # where its content is
    host: str
    status: os.stat_result  # as the script left it
    link: str | None = None  # if set, the member is a link with this text, whatever lies at `path`

    @classmethod
    def at(cls, path: str, name: str, host: str) -> "Member":
        """Describe what is at `path` now, without following a link."""
        status = os.lstat(path)
        link = os.readlink(path) if stat.S_ISLNK(status.st_mode) else None
        return cls(name, path, host, status, link)

    @property
    def is_folder(self) -> bool:
        return self.link is None and stat.S_ISDIR(self.status.st_mode)

    @property
    def is_file(self) -> bool:
        return self.link is None and stat.S_ISREG(self.status.st_mode)

    @property
    def is_special(self) -> bool:
        """Whether it is a socket, a FIFO or a device."""
        return self.link is None and not self.is_folder and not self.is_file

    def unlock(self) -> None:
        """Give ourselves back the right to read it, if the script took that away."""
        needed = stat.S_IRWXU if self.is_folder else stat.S_IRUSR
        if self.status.st_mode & needed != needed:
            grant_owner(self.path, needed)


class Merged(NamedTuple):
    """The result of merging several hosts' listings of one folder."""

    members: list[Member]  # parents first
    displaced: list[Member]  # the other hosts' versions, where names clash, with all that lies below them
    clashes: list[str]  # a phrase for each such name


def list_folder(folder: Path, host: str = "") -> list[Member]:
    """List all that lies below a folder of ours, as it is, parents first. A missing folder is empty."""
    if not folder.is_dir():
        return []
    grant_owner(folder, stat.S_IRWXU)
    members = []
    pending = [(str(folder), "")]
    while pending:
        parent, prefix = pending.pop()
        for name in os.listdir(parent):
            member = Member.at(f"{parent}/{name}", prefix + name, host)
            member.unlock()
            members.append(member)
            if member.is_folder:
                pending.append((member.path, f"{member.name}/"))
    return sorted(members, key=tree_order)


def tree_order(member: Member) -> list[str]:
    """A key for sorting, by which each folder is followed by its content."""
    return member.name.split("/")


def merge(listings: Sequence[Sequence[Member]]) -> Merged:
    """Merge the hosts' listings of one folder. Where hosts have different content under one name, the first wins."""
    merged = Merged([], [], [])
    displaced_folders: set[tuple[str, str]] = set()  # by host and name; all that lies below them is displaced too
    for versions in _versions_by_name(listings):
        parent = os.path.dirname(versions[0].name)
        displaced = [member for member in versions if (member.host, parent) in displaced_folders]
        candidates = [member for member in versions if (member.host, parent) not in displaced_folders]
        if candidates:
            first, *others = candidates
            merged.members.append(first)
            differing = [other for other in others if not _has_same_content(first, other)]
            if differing:
                hosts = " or ".join(other.host for other in differing)
                merged.clashes.append(f"{first.name} (kept {first.host}'s, not {hosts}'s)")
            displaced += differing
        merged.displaced.extend(displaced)
        displaced_folders.update((member.host, member.name) for member in displaced if member.is_folder)
    return merged


def _versions_by_name(listings: Sequence[Sequence[Member]]) -> Iterator[list[Member]]:
    """For each name, in tree order, the members that the hosts have under it."""
    versions: dict[str, list[Member]] = {}
    for listing in listings:
        for member in listing:
            versions.setdefault(member.name, []).append(member)
    return iter(sorted(versions.values(), key=lambda same_name: tree_order(same_name[0])))


def _has_same_content(one: Member, other: Member) -> bool:
    import filecmp  # only jobs with several hosts compare files

    if one.is_file and other.is_file:
        return filecmp.cmp(one.path, other.path, shallow=False)
    return (one.is_folder, one.link) == (other.is_folder, other.link)
