"""Choosing, from all that has changed on the hosts, what makes a whole state together with what is published."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from trainshed.storage.checkpoints.names import Checkpoint
from trainshed.storage.checkpoints.rules import companions, folders, removals
from trainshed.storage.checkpoints.rules.files import FileJudge, Verdict
from trainshed.storage.checkpoints.rules.groups import by_checkpoint
from trainshed.storage.checkpoints.rules.items import MAX_DOUBT_S, Item, Moment
from trainshed.storage.checkpoints.rules.series import Series, SeriesMemory


class Selection(NamedTuple):
    """The changes that take the place from one whole state to the next."""

    publish: set[Item]
    remove: set[Item]
    doubtful: set[Item]  # those of both sets whose published versions are to be kept aside


@dataclass
class Memory:
    """What the rules remember from one pass to the next."""

    series: dict[str, SeriesMemory] = field(default_factory=lambda: defaultdict(SeriesMemory))
    waiting_since: dict[Checkpoint, float] = field(default_factory=dict)  # of folders that count no steps


class Selector:
    """Makes the selection of one pass. `missed` are items that changed again before they could be copied."""

    def __init__(
        self, items: Sequence[Item], missed: Collection[Item], memory: Memory, moment: Moment, now: float, hosts: int
    ) -> None:
        self._items = items
        self._memory = memory
        self._moment = moment
        self._now = now
        self._hosts = hosts
        self._checkpoints = by_checkpoint(items)
        self._series: dict[str, list[list[Item]]] = defaultdict(list)
        for checkpoint, members in self._checkpoints.items():
            if checkpoint.number:
                self._series[checkpoint.series].append(members)
        judge = FileJudge(items, moment)
        self._verdicts = {item: judge.verdict(item) for item in items if item.is_changed}
        self._unfinished = {item for item, verdict in self._verdicts.items() if verdict is Verdict.UNFINISHED}
        self._unfinished.update(missed)
        self._pointers = [item for item in items if not item.checkpoint.is_step and not item.is_gone]

    def select(self) -> Selection:
        """Decide what is to be published and removed."""
        ready = self._ready_new_files()
        ready |= {item for item in self._verdicts if not item.is_new}
        ready -= self._unfinished
        ready -= self._pointing_ahead(ready)
        for checkpoint, members in self._checkpoints.items():
            if any(item.is_changed for item in members):
                ready -= self._waiting_for_companions(checkpoint, members, ready)
        ready -= self._pointing_ahead(ready)  # again, since more checkpoints may be waiting now
        doubtful = {item for item in ready if self._verdicts[item] is Verdict.DOUBTFUL}
        remove = self._settled_removals(ready)
        return Selection(ready, remove, doubtful | self._without_successor(remove, ready))

    def _without_successor(self, remove: set[Item], ready: set[Item]) -> set[Item]:
        """The files to remove whose role no later file has taken over."""
        if not remove:
            return set()
        deletions = self._deletions(ready)
        newest: dict[str, tuple[int, ...]] = defaultdict(tuple)  # by series
        for item in self._items:
            if self._is_kept(item, ready):
                newest[item.checkpoint.series] = max(newest[item.checkpoint.series], item.checkpoint.number)
        return {
            item
            for item in remove
            if newest[item.checkpoint.series] <= item.checkpoint.number and not deletions.is_harmless(item)
        }

    def _ready_new_files(self) -> set[Item]:
        """The new files whose checkpoints are complete."""
        complete: set[Item] = set()
        for name, checkpoints in self._series.items():
            series = Series(checkpoints, self._memory.series[name], self._moment, self._now, self._hosts)
            complete |= series.complete(self._unfinished, self._pointers)
        for checkpoint, members in self._checkpoints.items():
            new = {item for item in members if item.is_new}
            if checkpoint.is_step:
                continue
            if not checkpoint.folder or not new or new <= complete or self._is_folder_ready(checkpoint, members):
                complete |= new
                self._memory.waiting_since.pop(checkpoint, None)
            else:
                complete |= {item for item in new if item.stands_alone}
        if self._moment is not Moment.COMPLETED:
            complete -= folders.first_of_an_unfinished_save(self._checkpoints.get(Checkpoint(), []), self._unfinished)
        return complete

    def _is_folder_ready(self, checkpoint: Checkpoint, members: Sequence[Item]) -> bool:
        """Whether the new files of a folder whose name counts no steps may be published."""
        waited_s = self._now - self._memory.waiting_since.setdefault(checkpoint, self._now)
        if folders.is_being_filled(members, self._unfinished) and waited_s < MAX_DOUBT_S:
            return False
        if waited_s >= folders.NEVER_QUIET_S and not folders.is_being_filled(members, self._unfinished):
            return True
        is_judged_by_series = bool(checkpoint.number) and all(item.is_new or item.stands_alone for item in members)
        if is_judged_by_series and not folders.is_rewritten_in_place(members) and self._has_forerunner(checkpoint):
            return False
        return folders.is_filled(members, self._moment)

    def _has_forerunner(self, checkpoint: Checkpoint) -> bool:
        """Whether the checkpoint's series has any other checkpoint."""
        return len(self._series[checkpoint.series]) > 1

    def _waiting_for_companions(self, checkpoint: Checkpoint, members: Sequence[Item], ready: set[Item]) -> set[Item]:
        """The changed files of one checkpoint that must wait for others of it."""
        changed = {item for item in members if item.is_changed and not item.stands_alone}
        if changed and all(item.entry.came_with_folder for item in changed) and self._hosts == 1:
            return set() if changed <= ready else changed
        if checkpoint.is_step and all(item.is_new for item in members):
            return set()  # its series has judged it as a whole
        missing = {item for item in members if item.is_gone} - self._settled_in(checkpoint, members, ready)
        blocked = (changed - ready) | missing
        waiting = companions.out_of_step(members, blocked, self._moment)
        is_one_save = checkpoint.is_step or checkpoint in self._memory.waiting_since
        if is_one_save and (waiting or changed - ready):
            return changed
        return waiting

    def _settled_in(self, checkpoint: Checkpoint, members: Sequence[Item], ready: set[Item]) -> set[Item]:
        """The deleted files of one checkpoint that may now be removed from the place."""
        gone = [item for item in members if item.is_gone]
        if not gone:
            return set()
        if checkpoint.is_step:
            return removals.Rotation(self._series[checkpoint.series], ready, self._moment).settled()
        deletions = self._deletions(ready)
        is_saving = self._is_saving(gone, ready)
        return {item for item in gone if deletions.is_settled(item, is_saving)}

    def _deletions(self, ready: set[Item]) -> removals.Deletions:
        return removals.Deletions([item for item in self._items if self._is_kept(item, ready)], self._moment)

    def _is_kept(self, item: Item, ready: set[Item]) -> bool:
        """Whether the place will hold a version of the item after this pass."""
        return item in ready or not (item.is_new or item.is_gone)

    def _is_saving(self, gone: Sequence[Item], ready: set[Item]) -> bool:
        """Whether a file that may be meant to replace these is not published yet."""
        start = min(item.entry.closed_at for item in gone)
        end = min(item.gone_at or 0 for item in gone) + removals.UNREPLACED_S
        return any(item not in ready and start < item.entry.began_at < end for item in self._verdicts)

    def _pointing_ahead(self, ready: set[Item]) -> set[Item]:
        """The pointers, such as a link called `latest`, that name a checkpoint which is not published."""
        if self._moment is Moment.COMPLETED and not self._unfinished:
            return set()
        held = {
            item.checkpoint.step
            for item in self._verdicts
            if item.checkpoint.number and item not in ready and not item.stands_alone
        }
        return {
            item
            for item in self._pointers
            if item in ready
            and held.intersection(item.entry.mentions) - {item.checkpoint.step}
            and item.held_s < MAX_DOUBT_S
        }

    def _settled_removals(self, ready: set[Item]) -> set[Item]:
        """The deleted files that may now be removed from the place. What a published pointer still names stays."""
        settled: set[Item] = set()
        for checkpoints in self._series.values():
            settled |= removals.Rotation(checkpoints, ready, self._moment).settled()
        for checkpoint, members in self._checkpoints.items():
            is_whole_series_folder = bool(checkpoint.number) and all(item.is_gone for item in members)
            if not checkpoint.is_step and not is_whole_series_folder:
                settled |= self._settled_in(checkpoint, members, ready)
        still_named = {
            step
            for item in self._pointers
            if item.published and item.is_changed and item not in ready
            for step in item.published.mentions
        }
        return {item for item in settled if item.checkpoint.step not in still_named}
