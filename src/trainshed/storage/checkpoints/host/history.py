"""What is known of the writes to one name. Unlike the watcher that gathers it, this exists on every system."""

import os
from contextlib import suppress
from dataclasses import dataclass

_FULL_BYTES = 1 << 20  # a disk with less room than this counts as full


@dataclass
class History:
    """The writes that the watcher has seen under one name."""

    closes: int = 0
    writes: int = 0  # saves; closes in quick succession count as one
    is_open: bool = False
    began_at: float = 0
    closed_at: float = 0
    first_closed_at: float = 0
    counted_at: float = 0  # when `writes` was last raised
    was_renamed: bool = False  # into this name, and not written since
    met_full_disk: bool = False
    folder_made_at: float = 0  # when a folder that holds the name was last made
    folder_renamed_at: float = 0  # or renamed into place


def is_disk_full(folder: str) -> bool:
    """Whether a write to this folder may just have failed for want of room."""
    with suppress(OSError):
        disk = os.statvfs(folder)
        free_blocks = disk.f_bavail if os.geteuid() else disk.f_bfree  # root may use the reserved blocks too
        return disk.f_blocks > 0 and free_blocks * disk.f_frsize < _FULL_BYTES
    return False
