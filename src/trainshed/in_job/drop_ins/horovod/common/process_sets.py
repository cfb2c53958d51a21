"""Process sets: subsets of the ranks, each of which runs its own collectives."""

from __future__ import annotations

import itertools
import operator
from typing import Any, Iterable, Sequence, Tuple

from trainshed_job.collectives.errors import name_ranks, require_agreement
from trainshed_job.collectives.group import Group
from trainshed_job.collectives.world import World

Ranks = Tuple[int, ...]

_GLOBAL_ID = 0

# The registered sets by their ids, which are the same on every rank. It is empty before `init` and after `shutdown`.
_groups: dict[int, Any] = {}


class ProcessSet:
    """Some of the ranks, from a list of them or an MPI communicator. `init` or `add_process_set` registers it."""

    def __init__(self, ranks_or_comm: Any) -> None:
        self.process_set_id: int | None = None
        self.mpi_comm = ranks_or_comm if hasattr(ranks_or_comm, "Get_group") else None
        ranks = ranks_or_comm if self.mpi_comm is None else _ranks_of(self.mpi_comm)
        try:
            self.ranks = sorted(map(operator.index, ranks))
        except TypeError:
            raise ValueError(f"A ProcessSet needs a list of ranks or an MPI communicator, not {ranks!r}.") from None

    def size(self) -> int | None:
        """The number of its ranks, or None if it is not registered."""
        return None if self.process_set_id is None else group_of(self).size

    def rank(self) -> int | None:
        """This rank's place in the set, or None if the set is not registered."""
        if self.process_set_id is None:
            return None
        group = group_of(self)
        if not group.is_member:
            raise ValueError(f"rank {group.job_rank} is not in {self}. Ask its included() first.")
        return group.rank

    def included(self) -> bool:
        return joined_world().rank in self.ranks

    def __repr__(self) -> str:
        return f"ProcessSet(process_set_id={self.process_set_id}, ranks={self.ranks}, mpi_comm={self.mpi_comm})"


global_process_set = ProcessSet([])
global_process_set.process_set_id = _GLOBAL_ID


def _ranks_of(comm: Any) -> list[int]:
    """The numbers that a communicator's ranks have in the whole job."""
    from mpi4py import MPI  # a job of one rank may have no mpi4py

    return MPI.Group.Translate_ranks(comm.Get_group(), list(range(comm.Get_size())), MPI.COMM_WORLD.Get_group())


def start(world: World, comm: Any, process_sets: Sequence[ProcessSet]) -> None:
    """Register the global set, and those given to `init`. All ranks take part if any of those is new."""
    _groups[_GLOBAL_ID] = world
    global_process_set.ranks = list(world.ranks)
    if comm is not None:
        global_process_set.mpi_comm = comm
    if not all(_find(process_set.ranks) for process_set in process_sets):
        _register_static(process_sets)
    seen = {_GLOBAL_ID}
    for index, process_set in enumerate(process_sets):
        number = group_of_ranks(process_set.ranks).number
        if number in seen:
            raise ValueError(f"Entry {index} of process_sets has the same ranks as another set: {process_set}.")
        seen.add(number)
        process_set.process_set_id = number


def stop() -> None:
    """Forget all sets. The ranks do not do this together, so nothing is freed."""
    _groups.clear()


def is_started() -> bool:
    return bool(_groups)


def joined_world() -> World:
    """The world that `init` joined. Raises before `init`."""
    if not _groups:
        raise ValueError("Horovod has not been initialized; call hvd.init() first.")
    return _groups[_GLOBAL_ID]


def group_of(process_set: Any) -> Group:
    """The group that a `process_set` argument means. Raises unless that set is registered."""
    world = joined_world()
    if process_set is None or process_set is global_process_set:
        return world
    group = _groups.get(_checked(process_set).process_set_id)  # type: ignore[arg-type]
    if group is None or list(group.ranks) != process_set.ranks:  # the id of a removed set is used again
        raise ValueError(f"{process_set} is not registered. Give it to hvd.init() or hvd.add_process_set().")
    return group


def group_of_id(process_set_id: int) -> Group | None:
    """The group of the set with this id, if there is one."""
    return _groups.get(process_set_id)


def ranks_unless_global(process_set: Any) -> Ranks | None:
    """A `process_set` argument in a form that can be saved, and that `group_of_ranks` takes."""
    if process_set is None or process_set is global_process_set:
        return None
    return tuple(_checked(process_set).ranks)


def group_of_ranks(ranks: Sequence[int] | None) -> Group:
    """The group of the registered set that has just these ranks. None means all."""
    world = joined_world()
    group = world if ranks is None else _find(ranks)
    if group is None:
        raise ValueError(
            f"No process set of {name_ranks(ranks or ())} is registered."
            " Give one to hvd.init() or hvd.add_process_set()."
        )
    return group


def add_process_set(process_set: ProcessSet | Iterable[int]) -> ProcessSet:
    """Register a set, and return it. All ranks of the job must make the same call."""
    if not isinstance(process_set, ProcessSet):
        process_set = ProcessSet(process_set)
    _require_same_everywhere("the process set to add", process_set.ranks)
    if _find(process_set.ranks):
        raise ValueError(f"There is a process set of {name_ranks(process_set.ranks)} already.")
    process_set.process_set_id = _register(tuple(process_set.ranks)).number
    return process_set


def remove_process_set(process_set: ProcessSet) -> bool:
    """Remove a set, and return whether it was registered. All ranks of the job must make the same call."""
    group = _find(_checked(process_set).ranks)
    if group is None or group.is_world or group.number != process_set.process_set_id:
        return False
    _require_same_everywhere("the process set to remove", process_set.ranks)
    process_set.process_set_id = None
    joined_world().remove_group(_groups.pop(group.number))
    return True


def _checked(process_set: Any) -> ProcessSet:
    if not isinstance(process_set, ProcessSet):
        raise TypeError(f"process_set must be a hvd.ProcessSet, not {process_set!r}.")
    return process_set


def _find(ranks: Sequence[int]) -> Group | None:
    """The group of the registered set that has just these ranks, if there is one."""
    for group in _groups.values():
        if list(group.ranks) == list(ranks):
            return group
    return None


def _require_same_everywhere(what: str, value: object) -> None:
    """Raise on all ranks unless they all have the same value."""
    values = joined_world().allgather_object(str(value), what)
    require_agreement(what, dict(enumerate(values)))


def _register_static(process_sets: Sequence[ProcessSet]) -> None:
    """Register the sets that any rank has given to `init`. Only those from communicators may differ by rank."""
    listed = [tuple(each.ranks) for each in process_sets if each.mpi_comm is None]
    from_comms = [tuple(each.ranks) for each in process_sets if each.mpi_comm is not None]
    _require_same_everywhere("the process sets for init", list(map(list, listed)))
    from_comms_by_rank = joined_world().allgather_object(from_comms, "the communicators for init")
    for ranks in itertools.chain(*from_comms_by_rank, listed):
        if not _find(ranks):
            _register(ranks)


def _register(ranks: Ranks) -> Group:
    """Make the group of these ranks, under the lowest free id."""
    world = joined_world()
    if not ranks or len(set(ranks)) < len(ranks) or not set(ranks) <= set(world.ranks):
        raise ValueError(f"A process set needs ranks from 0 to {world.size - 1}, each once, not {list(ranks)}.")
    number = next(number for number in itertools.count() if number not in _groups)
    _groups[number] = world.add_group(ranks, number)
    return _groups[number]
