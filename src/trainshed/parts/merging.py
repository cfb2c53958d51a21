"""One folder out of the same folder on several hosts."""

import os
import stat
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from trainshed.parts.files import grant_owner
from trainshed.vocabulary.plan import Host


class Member(NamedTuple):
    name: str
    path: str
    host: str
    status: os.stat_result  # as the script left it

    @property
    def is_folder(self) -> bool:
        return stat.S_ISDIR(self.status.st_mode)


class Merged(NamedTuple):
    members: list[Member]  # parents first
    clashes: list[str]  # names with different content on different hosts
    left_out: list[str]  # sockets, FIFOs and devices


def on_disk(host: Host, folder: str) -> Path:
    """A script may have replaced the folder by a link into its own /opt/ml, which is not ours."""
    path = Path(host.tree, folder)
    if path.is_symlink() and (target := path.readlink()).is_relative_to(host.root):
        return host.tree / target.relative_to(host.root)
    return path


def merge(folders: Mapping[str, Path]) -> Merged:
    """Merge the hosts' folders. Where names clash, the earliest host wins."""
    merged = Merged([], [], [])
    _merge_into(merged, "", {host: str(folder) for host, folder in folders.items() if folder.is_dir()})
    return merged


def _merge_into(merged: Merged, prefix: str, folders: Mapping[str, str]) -> None:
    versions: dict[str, list[Member]] = {}
    for member in _children(prefix, folders):
        if stat.S_IFMT(member.status.st_mode) in (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK):
            versions.setdefault(member.name, []).append(member)
        else:
            merged.left_out.append(member.name)
    for name, (first, *others) in sorted(versions.items()):
        merged.members.append(first)
        if differing := [other.host for other in others if not _same(first, other)]:
            merged.clashes.append(f"{name} (kept {first.host}'s, not {' or '.join(differing)}'s)")
        if first.is_folder:
            _merge_into(merged, f"{name}/", {m.host: m.path for m in (first, *others) if m.is_folder})


def _children(prefix: str, folders: Mapping[str, str]) -> Iterator[Member]:
    for host, folder in folders.items():
        grant_owner(folder, stat.S_IRWXU)
        for name in os.listdir(folder):
            path = f"{folder}/{name}"
            member = Member(prefix + name, path, host, os.lstat(path))
            if not member.status.st_mode & stat.S_IRUSR:
                grant_owner(path, stat.S_IRUSR)
            yield member


def _same(one: Member, other: Member) -> bool:
    import filecmp

    if stat.S_IFMT(one.status.st_mode) != stat.S_IFMT(other.status.st_mode):
        return False
    if stat.S_ISLNK(one.status.st_mode):
        return os.readlink(one.path) == os.readlink(other.path)
    return one.is_folder or filecmp.cmp(one.path, other.path, shallow=False)
