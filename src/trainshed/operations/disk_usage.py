"""The room that endpoints' copies of their models take, for `gc`."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from trainshed.client.disk_usage import Holding
from trainshed.operations import documents
from trainshed.system import paths
from trainshed.system.files import remove_tree, size_of


def holdings() -> Iterator[Holding]:
    """A copy whose endpoint is gone can never be used again, so it counts as unused since the beginning of time."""
    # The copies are listed first: an endpoint's document is written before its copy, which has a name of its own.
    for copy in sorted(paths.home().glob("server/model-copies/*/*")):
        used_at = None if documents.path_of("endpoint", copy.parent.name).exists() else 0
        yield Holding("Model copies", size_of(copy), used_at, partial(_remove, copy))


def _remove(copy: Path) -> bool:
    remove_tree(copy)
    return True
