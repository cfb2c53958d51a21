"""What a local source holds."""

import os
from collections.abc import Iterator

from trainshed.system import trees
from trainshed.system.trees import Choice, Entry


def entries(source: str, own_folder: str = "") -> Iterator[Entry]:
    """A file, or all below a folder, less the folder of the job's own hosts: a channel may lie above that."""
    if not os.path.isdir(source):
        return iter([Entry(os.path.basename(source), source)])

    def choose(entry: Entry) -> Choice:
        return Choice.LEAVE if entry.path == own_folder else Choice.TAKE

    return trees.walk(source, choose, keep_links=False)
