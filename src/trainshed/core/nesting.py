"""The limit on how deeply the lists and tables of a user's input may be nested."""

from collections.abc import Mapping

MAX_DEPTH = 64  # far below Python's recursion limit, which JSON's encoder and others would meet


def is_too_deep(value: object) -> bool:
    """Whether lists and tables lie more than `MAX_DEPTH` levels deep, as they do in a value that holds itself."""
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        containers = {id(item): item for item in level if isinstance(item, Mapping | list | tuple)}
        if not containers:
            return False
        level = []
        for container in containers.values():
            level += container.values() if isinstance(container, Mapping) else container
    return True
