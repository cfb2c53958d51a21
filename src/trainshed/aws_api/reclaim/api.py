"""`trainshed.gc`."""

import sqlite3
import time
from contextlib import closing, nullcontext
from pathlib import Path
from typing import NamedTuple

from trainshed.aws_api.reclaim import kept_trainers, leftovers
from trainshed.client import disk_usage
from trainshed.core.errors import InputError, TrainshedError
from trainshed.operations import disk_usage as endpoint_disk_usage
from trainshed.runtimes.warm import standbys
from trainshed.storage.embedded_s3 import Places
from trainshed.store.database import open_store
from trainshed.system import paths
from trainshed.system.files import size_of

DOWNLOADS = "Downloads"
LEFT_IN_S3 = "Left in S3"
JOB_KINDS = ("Jobs", "Tunings", "Executions", LEFT_IN_S3)  # these go only with `jobs`

_DAY_S = 24 * 3600


class Usage(NamedTuple):
    """One thing that takes room on the disk, and what `gc` has made of it."""

    kind: str
    name: str
    size: int  # in bytes
    used_at: float | None  # None while it is in use, and for what is never removed
    is_reclaimed: bool  # whether it was removed, or would be with `delete`
    reason_to_keep: str | None = None  # for what a removed job has left in S3, if only that keeps it


class DiskReport(NamedTuple):
    """All that takes room in the home and the cache."""

    items: list[Usage]

    @property
    def reclaimed(self) -> list[Usage]:
        """What was removed, or would be with `delete`."""
        return [item for item in self.items if item.is_reclaimed]


def gc(*, older_than: float = 30, jobs: bool = False, delete: bool = False) -> DiskReport:
    """Find what has lain unused for `older_than` days, and with `delete` remove it.

    Jobs, tunings and what removed ones have left in the embedded S3 count only with `jobs`.
    """
    if isinstance(older_than, bool) or not (isinstance(older_than, int | float) and older_than >= 0):
        raise InputError(f"older_than must be a number of days, 0 or more, not {older_than!r}.")
    began_at = time.time()
    cutoff = began_at - older_than * _DAY_S
    items = _loaded_frameworks(delete=delete)  # first, since each holds its environment
    owners = [disk_usage, endpoint_disk_usage, kept_trainers]
    for item in [item for owner in owners for item in owner.disk_items()]:
        is_old = item.used_at is not None and item.used_at <= cutoff
        is_reclaimed = is_old and (jobs or item.kind not in JOB_KINDS)
        if is_reclaimed and delete:
            is_reclaimed = item.remove()  # it may have come into use since
        items.append(Usage(item.kind, item.name, item.size, item.used_at, is_reclaimed))
    folder = paths.embedded_s3()
    if (folder / "index.db").exists():
        try:
            items += _embedded_s3(folder, began_at, cutoff if jobs else None, delete=delete)
        except sqlite3.Error as error:
            raise TrainshedError(f"Cannot use the index of the embedded S3 in {folder}: {error}.") from error
    return DiskReport(items)


def _loaded_frameworks(*, delete: bool) -> list[Usage]:
    """The standbys, which take memory. They are reclaimed whatever their age, since the next job only starts cold."""
    items = []
    for standby in standbys.living(paths.home()):
        name = f"{standby.record.framework}, kept loaded for the next job"
        items.append(Usage("In memory", name, standby.memory or 0, None, is_reclaimed=True))
        if delete:
            standby.end()
    return items


def _embedded_s3(folder: Path, began_at: float, cutoff: float | None, *, delete: bool) -> list[Usage]:
    """The leftovers, of which those unused since `cutoff` are reclaimed, and then all the other objects as one."""
    size = size_of(folder)
    items = []
    freed: list[Path] = []
    with open_store(paths.home()) as store, closing(Places(folder)) as s3:
        # The transaction keeps out any new job or model, which could refer to what has just been found unused.
        with store.transaction() if delete else nullcontext():
            for left in leftovers.find(store, s3, began_at=began_at, doomed_until=None if delete else cutoff):
                is_old = cutoff is not None and left.used_at <= cutoff
                is_reclaimed = is_old and not left.reason_to_keep
                if is_reclaimed and delete:
                    files = s3.drop(left.place.uri, left.contents)
                    is_reclaimed = files is not None
                    freed += files or []
                reason = left.reason_to_keep if is_old else None
                items.append(Usage(LEFT_IN_S3, left.place.uri, left.contents.size, left.used_at, is_reclaimed, reason))
        for file in freed:  # if this is cut off, the server deletes the rest at its next start
            file.unlink(missing_ok=True)
        if delete:
            leftovers.forget_cleared_runs(store, s3)
    others_size = max(0, size - sum(item.size for item in items))
    return [*items, Usage("Embedded S3", "all other objects", others_size, None, False)]
