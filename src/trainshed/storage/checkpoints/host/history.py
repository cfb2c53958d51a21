"""What is known of the writes to one name. Unlike the watcher that gathers it, this exists on every system."""

import os
from contextlib import suppress
from dataclasses import dataclass

_FULL_BYTES = 1 << 20


@dataclass
class History:
    """What happened under one name."""

    closes: int = 0
    writes: int = 0
    is_open: bool = False
    began_at: float = 0
    closed_at: float = 0
    first_closed_at: float = 0
    counted_at: float = 0
    was_renamed: bool = False  # into this name, and not written since
    met_full_disk: bool = False
    folder_made_at: float = 0  # when a folder that holds the name was last made
    folder_renamed_at: float = 0  # or renamed into place


def is_disk_full(folder: str) -> bool:
    """Whether a write to this folder may just have failed for want of room."""
    with suppress(OSError):
        disk = os.statvfs(folder)
        free_blocks = disk.f_bavail if os.geteuid() else disk.f_bfree
        return disk.f_blocks > 0 and free_blocks * disk.f_frsize < _FULL_BYTES
    return False
