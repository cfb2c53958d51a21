"""A local channel as SageMaker would see it in S3: a sorted list of objects."""

import os
from collections.abc import Iterator

from trainshed.parts import trees
from trainshed.parts.trees import Choice, Entry
from trainshed.vocabulary.plan import HostPlan
from trainshed.vocabulary.spec import Channel


def entries(source: str, plan: HostPlan) -> Iterator[Entry]:
    """What a file or folder holds, less the job's own hosts: a channel may be the folder above them."""
    if not os.path.isdir(source):
        return iter([Entry(os.path.basename(source), source)])
    own = plan.host.siblings_folder
    return trees.walk(source, lambda e: Choice.LEAVE if e.path == own else Choice.TAKE, keep_links=False)


def objects(channel: Channel, plan: HostPlan) -> list[Entry]:
    """This host's files, in the order of their names. A sharded channel is dealt out in turn."""
    files = [e for e in entries(channel.source, plan) if not e.is_folder and e.link is None]
    files.sort(key=lambda entry: os.fsencode(entry.name))
    hosts = list(plan.addresses)
    return files[hosts.index(plan.host.name) :: len(hosts)] if channel.sharded else files
