"""Which of a channel's items a host gets, and in what order."""

import random
from collections.abc import Sequence
from typing import TypeVar

from trainshed.core.spec import Channel

T = TypeVar("T")


def share(items: Sequence[T], channel: Channel, *, host: int, hosts: int, epoch: int = 0) -> Sequence[T]:
    """The items that one host gets in one epoch.

    Every host shuffles alike, and a sharded channel is then dealt out in turn.
    """
    if channel.shuffle_seed is not None:
        # Python promises the same `random()` in every version, and does not promise that of `shuffle`.
        draw = random.Random(f"{channel.shuffle_seed}/{epoch}").random
        items = sorted(items, key=lambda _: draw())
    return items[host::hosts] if channel.sharded else items
