"""Signs that a save of several files is over, or that it is not."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

from trainshed.storage.checkpoints.rules.items import MAX_DOUBT_S, QUIET_S, Item

# A file that a framework writes early in a save, and the one that it writes last.
_EARLY_AND_LAST_FILES = (
    ("training_args.bin", "trainer_state.json"),
    (".distcp", ".metadata"),
    (".data-00000-of-00001", ".index"),
    ("latest.weights.h5", "training_metadata.json"),
)
_SHARD = re.compile(r"\d+-of-(\d+)")
_QUIET_PAUSES = 3  # a save is over after this many times its own longest pause


def is_quiet(items: Sequence[Item]) -> bool:
    """Whether nothing has been written for much longer than the save itself ever paused."""
    written = sorted((item for item in items if not item.stands_alone), key=lambda item: item.entry.closed_at)
    fresh = [item.entry for item in written if item.is_changed]
    longest_pause = max((second.began_at - first.closed_at for first, second in pairwise(fresh)), default=0)
    needed_s = min(max(QUIET_S, _QUIET_PAUSES * longest_pause), MAX_DOUBT_S)
    last_by_host = {item.host: item for item in written if item.is_changed}
    return all(item.quiet_s >= needed_s for item in last_by_host.values())


def was_saved_on_signal(items: Sequence[Item]) -> bool:
    """Whether the script wrote these files in answer to SIGTERM, and then exited by itself."""
    written = [item for item in items if item.is_changed and not item.stands_alone]
    return bool(written) and all(map(is_answer_to_signal, written))


def is_answer_to_signal(item: Item) -> bool:
    """Whether the script wrote this version after SIGTERM, and then exited by itself. It may be published already."""
    return item.was_begun_after_signal and item.disruptions.has_ended_in_order


def lacks_a_known_file(items: Sequence[Item]) -> bool:
    """Whether a framework's layout, or names such as 1-of-4, show that a file is still to come."""
    present = [item.name for item in items]
    for early, last in _EARLY_AND_LAST_FILES:
        # Hugging Face's Trainer writes its state only into numbered checkpoints, and not in save_model().
        is_last_due = early != "training_args.bin" or items[0].checkpoint.is_step
        if is_last_due and _any_ends_with(present, early) and not _any_ends_with(present, last):
            return True
    shards: Counter[tuple[str, int]] = Counter()  # by the rest of their name, and how many there should be
    for name in set(present):
        shard = _SHARD.search(name)
        if shard:
            shards[_SHARD.sub("", name), int(shard[1])] += 1
    return any(count < total for (_, total), count in shards.items())


def has_a_last_file(items: Sequence[Item]) -> bool:
    """Whether the items include the file that a known framework writes last."""
    present = [item.name for item in items]
    return any(
        _any_ends_with(present, early) and _any_ends_with(present, last) for early, last in _EARLY_AND_LAST_FILES
    )


def _any_ends_with(present: Sequence[str], ending: str) -> bool:
    return any(name.endswith(ending) for name in present)
