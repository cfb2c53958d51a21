"""Listing a folder that a script is changing."""

import os
import stat
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from trainshed.storage.checkpoints.places.layout import is_reserved
from trainshed.system.files import grant_owner

MAX_NAME_BYTES = 2048  # leaves room for the place's own path within the system's limit
MAX_DEPTH = 200

GONE = (FileNotFoundError, NotADirectoryError)


class Scan(NamedTuple):
    """The files, links and empty folders under a folder, by their relative names."""

    found: dict[str, os.stat_result]
    out_of_reach: list[str]  # names that are too long or too deep to be mirrored


def scan(top: str, on_folder: Callable[[str], object] = lambda _: None) -> Scan:
    """List a tree. `on_folder` is given each folder, as "" or "name/", before it is read."""
    result = Scan({}, [])
    prefixes = [""]
    while prefixes:
        prefix = prefixes.pop()
        with suppress(*GONE):
            grant_owner(f"{top}/{prefix}", stat.S_IRUSR | stat.S_IXUSR)
            on_folder(prefix)
            listed = os.listdir(f"{top}/{prefix}")
            if prefix and not listed:
                result.found[prefix[:-1]] = os.lstat(f"{top}/{prefix}")
            for name in listed:
                if _add(result, top, prefix + name):
                    prefixes.append(f"{prefix}{name}/")
    return result


def _add(result: Scan, top: str, name: str) -> bool:
    """Record a file or a link. Returns True for a folder, which is still to be read."""
    if is_reserved(name):
        return False
    if len(os.fsencode(name)) > MAX_NAME_BYTES or name.count("/") > MAX_DEPTH:
        result.out_of_reach.append(name)
        return False
    with suppress(*GONE):
        status = os.lstat(f"{top}/{name}")
        if stat.S_ISREG(status.st_mode) and not status.st_mode & stat.S_IRUSR:
            grant_owner(f"{top}/{name}", stat.S_IRUSR)
            status = os.lstat(f"{top}/{name}")
        if stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode):
            result.found[name] = status
        return stat.S_ISDIR(status.st_mode)
    return False


def identity_of(status: os.stat_result) -> str:
    """A text that differs between any two versions of a file. Its last part is the ctime, which no program can set."""
    return f"{status.st_ino}-{status.st_size}-{status.st_mtime_ns}-{status.st_ctime_ns}"


def is_same_content(identity: str, other: str) -> bool:
    """Whether two identities differ at most as a rename, a new hard link or a change of mode makes them."""
    return identity.rsplit("-", 1)[0] == other.rsplit("-", 1)[0]
