"""Showing a user's data with no copy and no mount, through links that only the preloaded library can follow.

The library copies a file before its first write. `native/channels.h` says how.
"""

import os
from collections.abc import Sequence
from pathlib import Path

from trainshed.channels import local
from trainshed.sandbox import preload
from trainshed.system import trees
from trainshed.system.files import make_folders

# As in native/channels.h
_SOURCE_LINK = ".trainshed-source"
_UNREACHABLE = "/proc/trainshed"


def show(source: str, tree: str, place: str, *, is_read_only: bool) -> None:
    """Make `place`, a path in the host's tree, a folder that holds the content of a folder, or one file."""
    if not os.path.isdir(source):
        show_files(list(local.entries(source)), tree, place, is_read_only=is_read_only)
        return
    folder = os.path.realpath(source)
    make_folders(f"{tree}/{place}")
    os.symlink(f"{_UNREACHABLE}{folder}/.", Path(tree, place, _SOURCE_LINK))  # the dot marks the channel's top
    preload.add_channel(place, folder, is_read_only=is_read_only)


def show_files(files: Sequence[trees.Entry], tree: str, place: str, *, is_read_only: bool) -> None:
    """Show a choice of files, with a stand-in for each."""
    make_folders(f"{tree}/{place}")
    for file in files:
        stand_in = f"{tree}/{place}/{file.name}"
        make_folders(os.path.dirname(stand_in))
        os.symlink(_UNREACHABLE + os.path.abspath(file.path), stand_in)
    preload.add_channel(place, "", is_read_only=is_read_only)
