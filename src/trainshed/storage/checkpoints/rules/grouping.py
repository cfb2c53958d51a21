"""Sorting the items into checkpoints. Names mostly tell, but the files beside a name and its history can overrule."""

from collections import defaultdict
from collections.abc import Sequence

from trainshed.storage.checkpoints import names
from trainshed.storage.checkpoints.names import Checkpoint
from trainshed.storage.checkpoints.rules.items import Item

_SAVES_IN_PLACE = 3  # a save may write one of its files twice


def by_checkpoint(items: Sequence[Item]) -> dict[Checkpoint, list[Item]]:
    """Group the items, and correct their `checkpoint`."""
    numbered = {item.checkpoint for item in items if item.checkpoint.is_step and not item.checkpoint.folder}
    for item in items:
        # critic_3.pt is numbered like its neighbour model_3.pt, though its own name says little.
        if numbered and not item.checkpoint.is_step and (alike := names.as_numbered_file(item.name)) in numbered:
            item.checkpoint = alike
    # Where a script saves to the same names again and again, as in a folder named for a seed, the number is no step.
    rewritten = {item.checkpoint for item in items if item.entry.writes >= _SAVES_IN_PLACE and item.is_in_every_save}
    checkpoints: dict[Checkpoint, list[Item]] = defaultdict(list)
    for item in items:
        if item.checkpoint in rewritten:
            item.checkpoint = item.checkpoint._replace(is_step=False)
        checkpoints[item.checkpoint].append(item)
    return checkpoints
