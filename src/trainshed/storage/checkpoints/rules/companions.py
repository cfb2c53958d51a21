"""Files that every save rewrites one after another, such as model.pt and optimizer.pt, are published together.

Between two saves, each has been written equally often. In the middle of a save, a file is one write ahead of those
that came after it last time. A file that falls two writes behind is not part of every save, and holds nothing up.

For example, model.pt and then optimizer.pt were published after their third writes. When model.pt has had its fourth,
its lead is 1 and that of optimizer.pt is 0, so it waits. When both leads are 1, both are published.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, Self

from trainshed.storage.checkpoints import names
from trainshed.storage.checkpoints.rules.items import MAX_DOUBT_S, SAME_SAVE_S, Item, Moment
from trainshed.storage.checkpoints.rules.signs import is_answer_to_signal


def out_of_step(items: Sequence[Item], blocked: set[Item], moment: Moment) -> set[Item]:
    """The further files of one checkpoint that must wait, given the `blocked` ones that are unfinished or missing."""
    members = [item for item in items if item.is_in_every_save and _last_saved_at(item)]
    runs = list(_runs(members))
    groups = _rank_groups([item for item in members if item.published])
    waiting = set(blocked)
    if moment is not Moment.COMPLETED:
        for run in runs:
            waiting |= _ahead_of_followers(run)
        for group in groups:
            waiting |= _ahead_of_other_ranks(group)
        waiting |= _new_and_uneven(members)
    while True:  # each file that waits may hold up others
        before = len(waiting)
        for run in runs:
            waiting |= _tied_to(waiting, run, _lead)
        for group in groups:
            waiting |= _tied_to(waiting, group, _lead) | _tied_to(waiting, group, _closes_since_base)
        if len(waiting) == before:
            return waiting - blocked


def _last_saved_at(item: Item) -> float:
    """When the item's base version was closed: the published version, or else its first."""
    return item.published.closed_at if item.published else item.entry.first_closed_at


def _lead(item: Item) -> int:
    """How often the file has been written since its base version (see `_last_saved_at`)."""
    return item.entry.writes - (item.published.writes if item.published else 1)


def _closes_since_base(item: Item) -> int:
    """As `_lead`, but with every close counted."""
    return item.entry.closes - (item.published.closes if item.published else 1)


def _runs(members: Sequence[Item]) -> Iterator[list[Item]]:
    """Divide the files into runs: those that one host last wrote in one go, in the order in which it wrote them."""
    run: list[Item] = []
    for item in sorted(members, key=lambda item: (item.host, _last_saved_at(item), -_lead(item))):
        if run and (item.host != run[-1].host or _last_saved_at(item) - _last_saved_at(run[-1]) > SAME_SAVE_S):
            yield run
            run = []
        run.append(item)
    yield run


def _ahead_of_followers(run: Sequence[Item]) -> set[Item]:
    """The files that are one write ahead of a later one with which they have kept pace so far."""
    ahead = set()
    later: set[tuple[int, int]] = set()  # the leads and the writes of the files that follow
    for item in reversed(run):
        # One write more is allowed for, since a script may save its model once before it trains.
        one_behind = {(_lead(item) - 1, item.entry.writes - extra) for extra in (1, 2)}
        is_final = is_answer_to_signal(item) or item.quiet_s >= SAME_SAVE_S
        if item.is_changed and not later.isdisjoint(one_behind) and not is_final:
            ahead.add(item)
        if not item.is_gone:
            later.add((_lead(item), item.entry.writes))
    return ahead


def _rank_groups(members: Sequence[Item]) -> list[list[Item]]:
    """The files that differ only in the rank or the host that writes them."""
    groups: dict[str, list[Item]] = defaultdict(list)
    for item in members:
        groups[names.without_rank(item.name)].append(item)
    return [group for group in groups.values() if len(group) > 1]


class _Progress(NamedTuple):
    """How far a rank has come with its file: in all, and since the base version."""

    writes: int
    lead: int
    closes: int
    closes_since_base: int

    @classmethod
    def of(cls, item: Item) -> Self:
        return cls(item.entry.writes, _lead(item), item.entry.closes, _closes_since_base(item))

    def is_just_ahead_of(self, other: Self) -> bool:
        """Closes count too, since two quick ones may make one write on one host, and two writes on another."""
        by_a_write = (self.writes - 1, self.lead - 1) == (other.writes, other.lead)
        by_a_close = (self.closes - 1, self.closes_since_base - 1) == (other.closes, other.closes_since_base)
        return by_a_close or (by_a_write and self.closes > other.closes)


def _ahead_of_other_ranks(group: Sequence[Item]) -> set[Item]:
    """The files of a group that are one save ahead of another rank's or host's.

    What all ranks have written in answer to SIGTERM is one save, though the signal may have cost one of them another.
    """
    present = [item for item in group if not item.is_gone]
    if all(map(is_answer_to_signal, present)):
        return set()
    others = set(map(_Progress.of, present))
    recent = [item for item in present if item.is_changed and item.quiet_s < SAME_SAVE_S]
    return {item for item in recent if any(map(_Progress.of(item).is_just_ahead_of, others))}


def _new_and_uneven(members: Sequence[Item]) -> set[Item]:
    """The groups of which nothing is published yet, and in which one rank is a write ahead. Each waits as a whole."""
    uneven: set[Item] = set()
    for group in _rank_groups(members):
        if all(item.is_new and item.held_s < MAX_DOUBT_S for item in group) and _ahead_of_other_ranks(group):
            uneven.update(group)
    return uneven


def _tied_to(waiting: set[Item], group: Sequence[Item], lead_of: Callable[[Item], int]) -> set[Item]:
    """The changed files of a group that are of the same save as one that waits, or of the save before.

    If optimizer.pt is open for its fourth write, the fourth model.pt waits for it. If model.pt is open for its fifth,
    the fourth optimizer.pt waits too, since the model that goes with it is no more.
    """
    causes = [item for item in group if item in waiting]
    changed = [item for item in group if item.is_changed and item not in waiting]
    if any(item.is_gone for item in causes):
        return {item for item in changed if not item.is_new}
    began_at: dict[int, float] = defaultdict(float)  # the latest start of a write that waits, by its lead
    for item in causes:
        began_at[lead_of(item)] = max(began_at[lead_of(item)], item.entry.began_at)
    is_any_cause_new = any(item.is_new and item.entry.writes for item in causes)
    tied = set()
    for item in changed:
        latest = max(began_at.get(lead_of(item) + difference, 0) for difference in (-1, 0, 1))
        # A file that has been open, or torn, since before this one was last published is no part of its saves.
        is_recent = latest > 0 and latest >= (item.published.closed_at if item.published else 0)
        if is_recent and (lead_of(item) > 0 or (item.is_new and is_any_cause_new)):
            tied.add(item)
    return tied
