"""A group of ranks that take part in the same operations: all of the job's, or one of Horovod's process sets."""

from __future__ import annotations

import pickle
from typing import Any, NoReturn, Sequence

import numpy as np

from trainshed_job.collectives.errors import name_ranks
from trainshed_job.collectives.operations import Allgather, Custom, Objects, checked_root
from trainshed_job.collectives.reduction import Op, Rule

_NO_PLACE = -1


class Group:
    """Some ranks, as this one sees them. `run`, `submit` and `wait` are those of the group's own scheduler.

    `ranks` and `job_rank` are numbered as in the whole job, and `rank` is this rank's place among `ranks`. `number`
    tells the group from the others that exist now, and is the same on every rank.
    """

    def __init__(self, ranks: Sequence[int], job_rank: int, scheduler: Any, number: int) -> None:
        self.ranks = ranks
        self.size = len(ranks)
        self.job_rank = job_rank
        self.is_member = job_rank in ranks
        self.rank = ranks.index(job_rank) if self.is_member else _NO_PLACE
        self.number = number
        self.is_world = number == 0
        self.scheduler = scheduler
        self.run = scheduler.run
        self.submit = scheduler.submit
        self.wait = scheduler.wait

    def barrier(self) -> None:
        self.run(Custom("barrier"))

    def broadcast_object(self, value: Any, root: int, name: str | None = None) -> Any:
        """The root's value, on every rank. The root is numbered as in the whole job."""
        load = self.run(Objects(value, checked_root(root, self.ranks), self.job_rank, _dumps), name)
        return value if self.job_rank == root else load()[0]

    def allgather_object(self, value: Any, name: str | None = None) -> list[Any]:
        """A list of all ranks' values, in the order of the ranks."""
        load = self.run(Objects(value, None, self.job_rank, _dumps), name)
        return load()

    def selective_gradient(self, mine: Any, gradient: Any, rule: Rule) -> Any:
        """The gradient of Min, Max or Product with respect to this rank's input, given that of its result."""
        (inputs, _), (gradients, _) = self.run(Allgather([mine[None], gradient[None]]))
        total = gradients.sum(0) * rule.prescale * rule.postscale
        if rule.op == Op.Product:
            product_of_others = np.delete(inputs * rule.prescale, self.rank, 0).prod(0)
            return (total * product_of_others).astype(mine.dtype)
        # The ranks whose input is the least, or the greatest, share the gradient equally.
        scaled = inputs * rule.prescale
        chosen = scaled == rule.combine.reduce(scaled)
        return (total * chosen[self.rank] / np.maximum(chosen.sum(0), 1)).astype(mine.dtype)


class Outsider:
    """Stands for the scheduler of a group that this rank does not belong to, and refuses every operation.

    The refusal waits until an operation is run, since a graph may hold one in a branch that only the members take.
    """

    def __init__(self, rank: int, ranks: Sequence[int]) -> None:
        self._refusal = f"rank {rank} is not in the process set ({name_ranks(ranks)}). Ask its included() first."

    def run(self, *_: Any, **__: Any) -> NoReturn:
        raise ValueError(self._refusal)

    submit = wait = run


def _dumps(value: Any) -> bytes:
    """Pickle a value, with cloudpickle if the job has it."""
    try:
        import cloudpickle  # type: ignore[import-not-found]  # as Horovod does, for lambdas and local classes
    except ImportError:
        return pickle.dumps(value, pickle.HIGHEST_PROTOCOL)
    return cloudpickle.dumps(value)
