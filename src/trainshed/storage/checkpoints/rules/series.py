"""Numbered checkpoints, such as checkpoint-500/ or ckpt-3.index: when one has all its files.

The best sign is that it has the files that the checkpoints before it had. The first of a series has no such example. It
is complete once it was renamed into place, a pointer names it, the script has gone on to the next, or all is quiet.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from trainshed.storage.checkpoints import names
from trainshed.storage.checkpoints.rules.items import MAX_DOUBT_S, Item, Moment
from trainshed.storage.checkpoints.rules.signs import has_a_last_file, is_quiet, lacks_a_known_file, was_saved_on_signal
from trainshed.storage.checkpoints.survey import Kind

Shape = Counter[str]  # how many files a checkpoint has in each role

_SAVES_UNTIL_APART = 4  # after this many saves out of step, the hosts are taken to save at their own pace
_NEARBY = 20  # checkpoints on either side with which one is compared


@dataclass
class SeriesMemory:
    """What the passes before have shown of one series."""

    waiting_since: float | None = None
    short_shapes: dict[tuple[int, ...], Shape] = field(default_factory=dict)  # of finished saves that lacked files
    unshared_numbers: set[tuple[int, ...]] = field(default_factory=set)  # of saves at which hosts were out of step

    @property
    def are_hosts_apart(self) -> bool:
        """Whether each host saves at its own pace, so that no checkpoint will ever have files of all."""
        return len(self.unshared_numbers) >= _SAVES_UNTIL_APART


class _Neighbours(NamedTuple):
    """The shapes of the checkpoints before and after one.

    An *example* is the shape of what is published of a checkpoint, or is about to be.
    """

    earlier_examples: Sequence[Shape]
    later_examples: Sequence[Shape]
    later: Sequence[Shape]

    def expected_of(self, shape: Shape, is_folder: bool) -> Shape:
        """The files that the last two examples of this kind both had.

        Numbered files in one folder may be of several kinds, so only examples that share a role with them count.
        """
        examples = (*self.later_examples, *self.earlier_examples)
        alike = [each for each in examples if each and (is_folder or not each.keys().isdisjoint(shape))][-2:]
        return alike[0] & alike[-1] if alike else Counter()


class Series:
    """Judges the checkpoints of one series in one pass. Each checkpoint is given as its items."""

    def __init__(
        self, checkpoints: Sequence[Sequence[Item]], memory: SeriesMemory, moment: Moment, now: float, hosts: int
    ) -> None:
        self._checkpoints = sorted(checkpoints, key=lambda items: items[0].checkpoint.number)
        self._memory = memory
        self._moment = moment
        self._now = now
        self._hosts = hosts

    def complete(self, unfinished: set[Item], pointers: Sequence[Item]) -> set[Item]:
        """The new files of the checkpoints that are complete."""
        self._note_pace()
        if not self._memory.are_hosts_apart:
            return self._complete(self._checkpoints, unfinished, pointers)
        ready: set[Item] = set()
        for host in range(self._hosts):
            own = [[item for item in items if item.host == host and item.entry.writes] for items in self._checkpoints]
            ready |= self._complete([items for items in own if items], unfinished, pointers)
        return ready

    def _note_pace(self) -> None:
        """Count the saves at which the hosts are out of step: one is at 24 and the other at 8, rather than at 23."""
        if self._memory.are_hosts_apart:
            return
        numbers: dict[int, set[tuple[int, ...]]] = {}  # of the checkpoints that each host has written
        for items in self._checkpoints:
            for item in items:
                if item.entry.writes and not item.is_gone:
                    numbers.setdefault(item.host, set()).add(item.checkpoint.number)
        if len(numbers) < 2:
            return
        newest = [max(own) for own in numbers.values()]
        slowest = min(newest)
        saves_ahead = max(sum(number > slowest for number in own) for own in numbers.values())
        if set.intersection(*numbers.values()) and saves_ahead < 2:
            self._memory.unshared_numbers.clear()
        else:
            self._memory.unshared_numbers.add(slowest)

    def _complete(
        self, checkpoints: Sequence[Sequence[Item]], unfinished: set[Item], pointers: Sequence[Item]
    ) -> set[Item]:
        """The new files of the complete ones among `checkpoints`. Each complete one is an example for later ones."""
        ready: set[Item] = set()
        present = [[item for item in items if not item.is_gone] for items in checkpoints]
        shapes = [shape_of(items) for items in present]
        examples = [shape_of([item for item in items if not item.is_new]) for items in checkpoints]
        is_any_waiting = False
        for index, items in enumerate(present):
            new = {item for item in items if item.is_new}
            if not new:
                continue
            before = slice(max(0, index - _NEARBY), index)
            after = slice(index + 1, index + 1 + _NEARBY)
            neighbours = _Neighbours(examples[before], examples[after], [shape for shape in shapes[after] if shape])
            is_finished = not any(item in unfinished and not item.stands_alone for item in items)
            if is_finished and self._has_all(items, shapes[index], neighbours, pointers):
                ready |= new
                examples[index] = shapes[index]
            else:
                is_any_waiting = True
        if ready or not is_any_waiting:
            self._memory.waiting_since = None
            self._memory.short_shapes.clear()
        elif self._memory.waiting_since is None:
            self._memory.waiting_since = self._now
        return ready

    def _has_all(self, items: Sequence[Item], shape: Shape, neighbours: _Neighbours, pointers: Sequence[Item]) -> bool:
        """Whether a checkpoint, whose files are all finished, has all the files that it will get."""
        is_folder = bool(items[0].checkpoint.folder)
        expected = neighbours.expected_of(shape, is_folder)
        is_marked_whole = all(item.entry.came_with_folder for item in items) or was_saved_on_signal(items)
        # A rename or a save on the signal vouches for only one host's part, so several hosts must also have the shape.
        if self._moment is Moment.COMPLETED or (is_marked_whole and (self._hosts == 1 or expected <= shape)):
            return True
        if all(item.entry.kind is Kind.EMPTY_FOLDER for item in items) or (expected and not shape):
            return min(item.quiet_s for item in items) >= MAX_DOUBT_S
        if not shape or (expected and expected <= shape):
            return True
        is_over = is_quiet(items) or bool(neighbours.later)
        if expected or lacks_a_known_file(items):
            is_left_behind = any(shape < example for example in neighbours.later_examples)
            return is_over and not is_left_behind and self._is_new_shape(items[0].checkpoint.number, shape)
        if any(shape < other for other in neighbours.later):
            return False
        return is_over or not is_folder or self._is_announced(items, pointers)

    def _is_new_shape(self, number: tuple[int, ...], shape: Shape) -> bool:
        """Whether saves have fewer files from now on, as they do with fewer hosts.

        A single save with fewer files is taken to be torn, until a second is like it or the wait is over.
        """
        self._memory.short_shapes[number] = shape
        is_repeated = sum(other == shape for other in self._memory.short_shapes.values()) > 1
        waited_s = self._now - (self._memory.waiting_since or self._now)
        return is_repeated or waited_s >= MAX_DOUBT_S

    def _is_announced(self, items: Sequence[Item], pointers: Sequence[Item]) -> bool:
        """Whether the script has written what it writes last: the framework's last file, or a pointer."""
        if self._hosts > 1 and self._moment is Moment.RUNNING:
            return False  # another host may not have begun yet
        step = items[0].checkpoint.step
        closed_at = max(item.entry.closed_at for item in items)
        is_named = any(step in each.entry.mentions and each.entry.closed_at >= closed_at for each in pointers)
        return is_named or has_a_last_file(items)


def shape_of(items: Sequence[Item]) -> Shape:
    """Count the files in each role, leaving out those that not every save writes."""
    return Counter(
        item.role
        for item in items
        if item.entry.kind is not Kind.EMPTY_FOLDER and not item.stands_alone and not names.is_occasional(item.name)
    )
