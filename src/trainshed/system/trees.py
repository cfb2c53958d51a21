"""Listing and copying a user's folder so that the result stands on its own, whatever its links do."""

import os
from collections.abc import Callable, Iterable, Iterator
from enum import Enum, auto
from pathlib import Path

from msgspec import Struct

from trainshed.core.errors import InputError
from trainshed.system.files import copy_file, is_within, make_folders

MAX_DEPTH = 200  # whatever copies or archives the folder later may recurse
MAX_NAME_BYTES = 3000  # of a path below the root; Linux takes 4,096, and a copy lies in some other folder


class Entry(Struct, frozen=True):
    """A file, a folder or a link that a walk has found."""

    name: str  # relative to the root of the walk
    path: str  # where the content really is
    is_folder: bool = False
    link: str | None = None  # if set, the entry stays a link, with this text


class Choice(Enum):
    """What a walk does with an entry."""

    TAKE = auto()
    EMPTY = auto()  # a folder without its content; a file is left out
    LEAVE = auto()


Chooser = Callable[[Entry], Choice]


def walk(root: str, choose: Chooser = lambda _: Choice.TAKE, *, keep_links: bool = True) -> Iterator[Entry]:
    """Every folder and regular file below `root`, parents first.

    A link that leads outside is replaced by what it leads to. One that stays inside remains a link if
    `keep_links`; one that dangles or would loop always does.
    """
    root = os.path.realpath(root)

    def descend(folder: str, prefix: str, ancestors: dict[str, str]) -> Iterator[Entry]:
        with os.scandir(folder) as listing:
            children = sorted(listing, key=lambda child: child.name)
        for child in children:
            entry = _describe(child, prefix + child.name, ancestors, root if keep_links else None)
            if entry is None:
                continue
            choice = choose(entry)
            if choice is Choice.TAKE or (choice is Choice.EMPTY and entry.is_folder):
                _check_name(entry.name, root)
                yield entry
            if choice is Choice.TAKE and entry.is_folder:
                yield from descend(entry.path, f"{entry.name}/", {**ancestors, entry.path: entry.name})

    return descend(root, "", {root: "."})


def _describe(child: os.DirEntry[str], name: str, ancestors: dict[str, str], link_root: str | None) -> Entry | None:
    """The entry for one child of a folder, or None for a device, a FIFO or a socket.

    `ancestors` gives the name of each folder that the walk is in, by its real path. A link to anything within
    `link_root` stays a link.
    """
    is_link = child.is_symlink()
    path = os.path.realpath(child.path) if is_link else child.path
    if is_link and not os.path.exists(path):
        return Entry(name, path, link=os.readlink(child.path))

    target_name = ancestors.get(path)  # following it would loop
    if target_name is None and is_link and link_root and is_within(path, link_root):
        target_name = os.path.relpath(path, link_root)
    if target_name is not None:
        return Entry(name, path, link=os.path.relpath(f"/{target_name}", f"/{os.path.dirname(name)}"))

    if child.is_dir() or child.is_file():
        return Entry(name, path, is_folder=child.is_dir())
    return None


def check_depth(root: Path, title: str) -> None:
    """Refuse a folder that is too deep to be copied. The error calls it `title`."""
    try:
        for _ in walk(str(root)):
            pass
    except InputError as error:
        raise InputError(str(error).replace(os.path.realpath(root), title)) from None


def _check_name(name: str, root: str) -> None:
    """Refuse a path below `root` that is too deep or too long."""
    if name.count("/") >= MAX_DEPTH:
        fault = f"is nested deeper than the limit of {MAX_DEPTH} levels"
    elif len(os.fsencode(name)) > MAX_NAME_BYTES:
        fault = f"holds a path longer than the limit of {MAX_NAME_BYTES:,} bytes"
    else:
        return
    top_folder = os.path.join(root, name.partition("/")[0])
    raise InputError(f"The folder {top_folder} {fault}.")


def copy(entries: Iterable[Entry], target: Path) -> None:
    """Make `target` hold these entries. Everything in it is writable."""
    target.mkdir(parents=True, exist_ok=True)
    for entry in entries:
        path = os.path.join(target, entry.name)
        if entry.link is not None:
            os.symlink(entry.link, path)
        elif entry.is_folder:
            make_folders(path)
        else:
            make_folders(os.path.dirname(path))
            copy_file(entry.path, path)
