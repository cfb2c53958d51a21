"""Process sets, which are not supported. Each use raises an error, rather than doing something else."""

from __future__ import annotations

from typing import Any, NoReturn

from trainshed_job.collectives import world


class ProcessSet:
    """Raises when it is made."""

    def __init__(self, *_: Any, **__: Any) -> None:
        add_process_set()


class _AllRanks:
    """The class of `global_process_set`, the only process set there is."""

    process_set_id = 0

    @property
    def ranks(self) -> list[int]:
        return list(range(self.size()))

    def size(self) -> int:
        return world.connect().size

    def rank(self) -> int:
        return world.connect().rank

    def included(self) -> bool:
        return True


global_process_set = _AllRanks()


def add_process_set(*_: Any, **__: Any) -> NoReturn:
    raise NotImplementedError(
        "Trainshed's Horovod does not offer process sets: all ranks take part in every operation."
    )


remove_process_set = add_process_set


def require_all_ranks(process_set: Any) -> None:
    """Raise unless a `process_set` argument means all the ranks."""
    if process_set is not global_process_set and process_set is not None:
        add_process_set()
