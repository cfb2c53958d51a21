"""When what a script has deleted may be deleted from the place.

A script may delete its old checkpoint before it writes the new one, and it deletes a folder one file at a time. So a
deletion waits for what replaces it, and a checkpoint goes whole.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence

from trainshed.storage.checkpoints import names
from trainshed.storage.checkpoints.rules.items import MAX_DOUBT_S, QUIET_S, Item, Moment
from trainshed.storage.checkpoints.survey import Kind

UNREPLACED_S = 20.0  # a file that nothing has replaced for this long was deleted for good

_SUCCESSOR_LEAD_S = 2.0  # a file that appears this shortly before a deletion may be its reason


class Rotation:
    """Judges the deletions in one series. `ready` are the files that are about to be published."""

    def __init__(self, checkpoints: Sequence[Sequence[Item]], ready: set[Item], moment: Moment) -> None:
        self._checkpoints = checkpoints
        self._ready = ready
        self._moment = moment
        self._fresh_roles: set[tuple[int | None, str]] = set()  # by host (or any)
        self._newest: dict[tuple[int | None, str], tuple[int, ...]] = defaultdict(tuple)  # by host (or any) and role
        self._last_begun_at: dict[int, float] = defaultdict(float)  # by host
        for items in checkpoints:
            for item in items:
                if item in ready or (item.published and not item.is_gone):
                    self._note_kept(item)

    def settled(self) -> set[Item]:
        """The deleted files that may now be removed from the place."""
        return {item for items in self._checkpoints for item in self._settled_of(items)}

    def _note_kept(self, item: Item) -> None:
        """Take note of a file that the place will hold after this pass."""
        for host in (item.host, None):
            self._newest[host, item.role] = max(self._newest[host, item.role], item.checkpoint.number)
            if item in self._ready:
                self._fresh_roles.add((host, item.role))
        self._last_begun_at[item.host] = max(self._last_begun_at[item.host], item.entry.began_at)

    def _settled_of(self, items: Sequence[Item]) -> list[Item]:
        """The files of one checkpoint that may now be removed from the place."""
        gone = [item for item in items if item.is_gone]
        if not gone:
            return []
        is_saved_anew = any(item in self._ready for item in items)
        has_waited = self._moment is Moment.COMPLETED or min(item.quiet_s for item in gone) >= MAX_DOUBT_S
        is_superseded = _holds_for_each_writer(self._is_superseded, gone)
        is_all_gone = all(item.is_gone for item in items)
        if is_all_gone and _holds_for_each_writer(self._has_any_other, gone):
            # The script has dropped its newest checkpoint, perhaps as damaged, and an older one remains.
            has_waited = has_waited or min(item.quiet_s for item in gone) >= QUIET_S
        if is_saved_anew or not is_superseded:
            is_settled = has_waited or (is_saved_anew and self._is_within_one_host(items))
            return gone if is_settled else []
        remaining = [item for item in items if item.published and not item.is_gone]
        emptied_hosts = {item.host for item in gone} - {item.host for item in remaining}
        if emptied_hosts:
            # Often only rank 0 rotates, and the hosts share no disk. What the others hold of that folder is no use.
            rest = [item for item in remaining if item.checkpoint.folder and self._has_own_later(item)]
            return gone + rest
        has_moved_on = all(self._last_begun_at[item.host] > (item.gone_at or 0) for item in gone)
        return gone if has_waited or has_moved_on else []  # the script keeps a part of its old checkpoints

    def _is_superseded(self, item: Item) -> bool:
        """Whether the file's writer has a later file in its role, or one that is about to be published."""
        return self._has_own_later(item) or (_writing_host(item), item.role) in self._fresh_roles

    def _has_own_later(self, item: Item) -> bool:
        """Whether the place will hold a file of the same writer and role with a higher number."""
        return self._newest[_writing_host(item), item.role] > item.checkpoint.number

    def _has_any_other(self, item: Item) -> bool:
        """Whether the place will hold any file of the same writer and role."""
        return bool(self._newest[_writing_host(item), item.role])

    def _is_within_one_host(self, items: Sequence[Item]) -> bool:
        """Whether all of a checkpoint's deleted and ready files are on one host."""
        return len({item.host for item in items if item.is_gone or item in self._ready}) == 1


def _writing_host(item: Item) -> int | None:
    """The host that wrote the file. None for a file that was restored, and so is on every host alike."""
    return item.host if item.entry.writes else None


def _holds_for_each_writer(condition: Callable[[Item], bool], items: Sequence[Item]) -> bool:
    """Whether every host and rank has a file among these that meets the condition. Each may save at its own pace."""
    met: dict[object, bool] = defaultdict(bool)
    for item in items:
        met[_writing_host(item), names.ranks_in(item.name)] |= condition(item)
    return all(met.values())


class Deletions:
    """Judges the deletions of unnumbered files. `kept` are the files that are, or are about to be, published."""

    def __init__(self, kept: Sequence[Item], moment: Moment) -> None:
        self._moment = moment
        self._written = [item for item in kept if item.entry.writes and not item.stands_alone]
        self._swapped = {item.checkpoint for item in kept if item.is_changed and item.entry.came_with_folder}
        self._newest_by_role: dict[str, float] = defaultdict(float)
        for item in self._written:
            if item.is_new or not item.checkpoint.folder:  # in a folder, an older one may be of the same save
                self._newest_by_role[item.role] = max(self._newest_by_role[item.role], item.entry.first_closed_at)

    def is_settled(self, item: Item, is_saving: bool) -> bool:
        """Whether a deleted file is to go. `is_saving` says that a file which may replace it is not published yet."""
        if self.is_harmless(item) or item.quiet_s >= MAX_DOUBT_S:
            return True
        if is_saving:
            return False
        has_waited = item.quiet_s >= QUIET_S or self._moment is Moment.ENDED
        return item.quiet_s >= UNREPLACED_S or (has_waited and self._has_successor(item))

    def is_harmless(self, item: Item) -> bool:
        """Whether nothing is lost with a file: it is empty, its folder was swapped, or a newer one has its role."""
        is_empty = item.entry.kind is Kind.EMPTY_FOLDER or not item.entry.size
        is_rotated = self._newest_by_role[item.role] > item.entry.closed_at
        return self._moment is Moment.COMPLETED or is_empty or is_rotated or item.checkpoint in self._swapped

    def _has_successor(self, item: Item) -> bool:
        """Whether a file with a new name, and at least half the size, appeared when this one was deleted."""
        if item.entry.writes > 1:
            return False  # a name that was saved again and again will be once more
        since = max(item.entry.closed_at, (item.gone_at or 0) - _SUCCESSOR_LEAD_S)
        return any(new.entry.first_closed_at > since and 2 * new.entry.size >= item.entry.size for new in self._written)
