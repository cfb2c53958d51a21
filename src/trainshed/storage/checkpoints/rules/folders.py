"""Folders whose names count no steps, such as latest/ or fold_2/: when their new files may be published.

Such a folder may be one checkpoint, or only a place in which the script keeps many things. So its first files wait
until the save is over, as a numbered checkpoint's do, but not for ever.
"""

from collections.abc import Sequence

from trainshed.storage.checkpoints.rules.items import MAX_DOUBT_S, QUIET_S, Item, Moment
from trainshed.storage.checkpoints.rules.removals import UNREPLACED_S
from trainshed.storage.checkpoints.rules.signs import has_a_last_file, is_quiet, lacks_a_known_file, was_saved_on_signal
from trainshed.storage.checkpoints.survey import Kind, Proof

NEVER_QUIET_S = 30.0  # a folder that gains files for this long without a pause is no single save


def is_being_filled(items: Sequence[Item], unfinished: set[Item]) -> bool:
    """Whether a new file is still being written. One that stays open across saves, as a mapped array does, is not."""
    saved_again_at = max((item.entry.began_at for item in items if item.entry.writes > 1), default=0)
    return any(
        item.is_new
        and item in unfinished
        and item.entry.began_at > max(saved_again_at, item.disruptions.now - MAX_DOUBT_S)
        for item in items
        if not item.stands_alone
    )


def first_of_an_unfinished_save(loose: Sequence[Item], unfinished: set[Item]) -> set[Item]:
    """The new files at the top that must wait, since the script went straight on to a file that is unfinished.

    `loose` are the items that belong to no folder and have no number.
    """
    new = [item for item in loose if item.is_new and item.is_in_every_save and item.held_s < MAX_DOUBT_S]
    followers = [item for item in loose if item.is_new and item in unfinished and not item.stands_alone]
    return {
        item
        for item in new
        for follower in followers
        if follower.host == item.host
        and follower.role != item.role
        and 0 <= follower.entry.began_at - item.entry.closed_at < QUIET_S
    }


def is_rewritten_in_place(items: Sequence[Item]) -> bool:
    """Whether the script saves to the same names again, so that the rule for companions can tell its saves apart."""
    return any(item.entry.writes > 1 and item.is_in_every_save for item in items)


def is_filled(items: Sequence[Item], moment: Moment) -> bool:
    """Whether the save that brought new files to the folder is over. The caller has seen that none is unfinished."""
    present = [item for item in items if not item.is_gone and not item.stands_alone]
    was_renamed_into_place = all(item.entry.came_with_folder for item in present)
    if moment is Moment.COMPLETED or was_renamed_into_place or was_saved_on_signal(present):
        return True
    if lacks_a_known_file(present):
        return False
    if any(item.published and item.entry.kind is Kind.FILE for item in items):
        # The folder was published before, so it is filled unless a file has only just gone with no replacement.
        refilled = {item.role for item in present if item.is_new}
        missing = [item for item in items if item.is_gone and item.is_in_every_save and item.role not in refilled]
        return all(item.quiet_s >= UNREPLACED_S for item in missing)
    if is_rewritten_in_place(present) or is_quiet(present):
        return True
    if moment is Moment.RUNNING:
        return False
    files = [item for item in present if item.entry.kind is Kind.FILE]
    is_one_file_a_host = len({item.host for item in files}) == len(files)
    return has_a_last_file(present) or (is_one_file_a_host and all(item.entry.proof >= Proof.NONE for item in files))
