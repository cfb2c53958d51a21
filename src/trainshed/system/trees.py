"""Listing and copying a user's folder so that the result stands on its own, whatever its links do."""

import os
from collections.abc import Callable, Iterable, Iterator
from enum import Enum, auto
from pathlib import Path
from typing import NamedTuple

from trainshed.core.errors import InputError
from trainshed.system.files import copy_file, is_within, make_folders

MAX_DEPTH = 200  # whatever copies or archives the folder later may recurse
MAX_NAME_BYTES = 3000  # of a path below the root; Linux takes 4,096, and a copy lies in some other folder


class Entry(NamedTuple):
    name: str  # relative to the root of the walk
    path: str  # where the content really is
    is_folder: bool = False
    link: str | None = None  # if set, the entry stays a link, with this text


class Choice(Enum):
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

    def describe(child: os.DirEntry[str], name: str, ancestors: dict[str, str]) -> Entry | None:
        path = os.path.realpath(child.path) if child.is_symlink() else child.path
        if child.is_symlink() and not os.path.exists(path):
            return Entry(name, path, link=os.readlink(child.path))
        inside = ancestors.get(path)
        if inside is None and keep_links and child.is_symlink() and is_within(path, root):
            inside = os.path.relpath(path, root)
        if inside is not None:
            return Entry(name, path, link=os.path.relpath(f"/{inside}", f"/{os.path.dirname(name)}"))
        return Entry(name, path, child.is_dir()) if child.is_dir() or child.is_file() else None

    def descend(folder: str, prefix: str, ancestors: dict[str, str]) -> Iterator[Entry]:
        with os.scandir(folder) as listing:
            children = sorted(listing, key=lambda child: child.name)
        for child in children:
            if (entry := describe(child, prefix + child.name, ancestors)) is None:
                continue
            choice = choose(entry)
            if choice is Choice.TAKE or (choice is Choice.EMPTY and entry.is_folder):
                _check_name(entry.name, root)
                yield entry
            if choice is Choice.TAKE and entry.is_folder:
                yield from descend(entry.path, f"{entry.name}/", {**ancestors, entry.path: entry.name})

    return descend(root, "", {root: "."})


def check_depth(root: Path, title: str) -> None:
    """Refuse a folder that is too deep to be copied. The error calls it `title`."""
    try:
        for _ in walk(str(root)):
            pass
    except InputError as error:
        raise InputError(str(error).replace(os.path.realpath(root), title)) from None


def _check_name(name: str, root: str) -> None:
    if name.count("/") >= MAX_DEPTH:
        fault = f"is nested deeper than the limit of {MAX_DEPTH} levels"
    elif len(os.fsencode(name)) > MAX_NAME_BYTES:
        fault = f"holds a path longer than the limit of {MAX_NAME_BYTES:,} bytes"
    else:
        return
    raise InputError(f"The folder {os.path.join(root, name.partition('/')[0])} {fault}.")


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
