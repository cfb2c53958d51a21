"""Sorting the items into checkpoints. A name mostly tells, but its neighbours and its history can overrule it."""

from collections import defaultdict
from collections.abc import Sequence

from trainshed.storage.checkpoints import names
from trainshed.storage.checkpoints.names import Checkpoint
from trainshed.storage.checkpoints.rules.items import Item

_SAVES_IN_PLACE = 3  # this many writes show that a name is saved again and again; one save may write a file twice


def by_checkpoint(items: Sequence[Item]) -> dict[Checkpoint, list[Item]]:
    """Group the items by their checkpoints. An item's `checkpoint` is corrected where its name alone misleads."""
    numbered = {item.checkpoint for item in items if item.checkpoint.is_step and not item.checkpoint.folder}
    for item in items:
        # critic_3.pt is numbered like its neighbour model_3.pt, though its own name says little.
        if numbered and not item.checkpoint.is_step:
            by_own_number = names.as_numbered_file(item.name)
            if by_own_number in numbered:
                item.checkpoint = by_own_number
    # Where a script saves to the same names again and again, as in a folder named for a seed, the number is no step.
    rewritten = {item.checkpoint for item in items if item.entry.writes >= _SAVES_IN_PLACE and item.is_in_every_save}
    checkpoints: dict[Checkpoint, list[Item]] = defaultdict(list)
    for item in items:
        if item.checkpoint in rewritten:
            item.checkpoint = item.checkpoint._replace(is_step=False)
        checkpoints[item.checkpoint].append(item)
    return checkpoints
