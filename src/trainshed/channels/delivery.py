"""Putting each channel in place, in the way that its mode and the host allow."""

from collections.abc import Callable
from pathlib import Path

from trainshed.channels import listing
from trainshed.parts import trees
from trainshed.vocabulary.plan import HostPlan
from trainshed.vocabulary.text import some_of


def deliver(name: str, plan: HostPlan, warn: Callable[[str], None], fail: Callable[[OSError], None]) -> None:
    """Make one channel readable below input/data. `fail` is for errors that come while the script runs."""
    channel = plan.channels[name]
    place = f"input/data/{name}"
    target = Path(plan.host.tree, place)
    if channel.mode == "Pipe" or channel.sharded:
        files = listing.objects(channel, plan)
        if not files:
            warn(f'Channel "{name}" has no file for {plan.host.name}')
        if channel.mode == "Pipe":
            from trainshed.channels.pipe import start_feeding

            start_feeding(target, [file.path for file in files], fail)
        else:
            trees.copy(files, target)
    elif plan.host.private:
        from trainshed.channels.mounting import Mounter

        mounter = Mounter(plan, name)
        mounter.show(channel.source, place)
        if mounter.refusals:
            warn(f'Channel "{name}" was copied, since no overlay could be put on {some_of(mounter.refusals, 2)}')
    else:
        trees.copy(listing.entries(channel.source, plan), target)
