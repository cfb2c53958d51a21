"""Symbolic links in a tree that processes see at other paths than those on the disk."""

import os
from collections.abc import Callable
from pathlib import Path

_MOST_LINKS = 40  # that Linux follows in one path


def follow_links(path: str, on_disk: Callable[[str], str | Path]) -> str | None:
    """As `realpath` would answer those processes, or None for a loop. `on_disk` tells where a path of theirs lies."""
    pending = path.split("/")[::-1]  # the steps that are left, with the next one last
    current = "/"
    links = 0
    while pending:
        step = os.path.normpath(os.path.join(current, pending.pop()))
        try:
            target = os.readlink(on_disk(step))
        except OSError:  # no link
            current = step
            continue
        links += 1
        if links > _MOST_LINKS:
            return None
        if target.startswith("/"):
            current = "/"
        pending += target.split("/")[::-1]
    return current
