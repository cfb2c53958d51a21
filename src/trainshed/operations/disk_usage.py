"""The room that endpoints' copies of their models take, for `gc`."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from trainshed.client.disk_usage import DiskItem
from trainshed.core.sagemaker import Kind
from trainshed.store.database import open_store
from trainshed.system import paths
from trainshed.system.files import remove_tree, size_of


def disk_items() -> Iterator[DiskItem]:
    """Each copy. One whose endpoint is gone can never be used again, so it counts as unused since time began."""
    # The copies are listed first: an endpoint is stored before its copy is made, and that has a name of its own.
    copies = sorted(paths.model_copies().glob("*/*"))
    with open_store(paths.home()) as store:
        endpoints = {endpoint.name for endpoint in store.resources.of_kind(Kind.ENDPOINT)}
    for copy in copies:
        used_at = None if copy.parent.name in endpoints else 0
        name = f"the model of the endpoint {copy.parent.name}"
        yield DiskItem("Model copies", size_of(copy), used_at, partial(_remove, copy), name)


def _remove(copy: Path) -> bool:
    remove_tree(copy)
    return True
