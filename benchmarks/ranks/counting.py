"""Counts what each rank sends, and how often it waits, in Trainshed's collectives and in a ring's allreduce.

Each host has one rank and a link of its own, whose bytes the kernel counts. The argument is the gradients' bytes.
"""

import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from mpi4py import MPI

from trainshed_job.collectives.allreduce import Allreduce
from trainshed_job.collectives.reduction import Op, Rule
from trainshed_job.collectives.waiting import Watchdog
from trainshed_job.collectives.world import connect

TENSORS = 100
SMALL_REPEATS = 50
SENT_BYTES_COLUMN = 8  # of /proc/net/dev

world = connect()
rounds = 0
uncounted_wait = Watchdog.wait


def counted_wait(*args: Any) -> None:
    """A round is a wait for messages, before which a rank can send nothing more."""
    global rounds  # noqa: PLW0603
    rounds += 1
    uncounted_wait(*args)


def sent_bytes() -> int:
    return int(Path("/proc/net/dev").read_text().partition("eth0:")[2].split()[SENT_BYTES_COLUMN])


def ring_allreduce(array: Any) -> None:
    """Sum in place: each block goes round the ring once to be added up, and once more to be handed out."""
    rank, size = world.rank, world.size
    watchdog = Watchdog(rank, lambda: "the ring")
    blocks = np.array_split(array, size)

    def pass_on(outgoing: Any, incoming: Any) -> None:
        requests = [
            MPI.COMM_WORLD.Irecv(incoming, (rank - 1) % size),
            MPI.COMM_WORLD.Isend(outgoing, (rank + 1) % size),
        ]
        watchdog.wait(lambda: MPI.Request.Testall(requests), list, 1.0)

    for step in range(size - 1):
        total = blocks[(rank - step - 1) % size]
        addition = np.empty_like(total)
        pass_on(blocks[(rank - step) % size], addition)
        total += addition
    for step in range(size - 1):
        pass_on(blocks[(rank - step + 1) % size], blocks[(rank - step) % size])


def count(action: Callable[[], object], repeats: int = 1) -> dict[str, float]:
    """The bytes and the rounds of one call, each on the rank that has most."""
    world.barrier()
    bytes_before, rounds_before = sent_bytes(), rounds
    for _ in range(repeats):
        action()
    own_rounds = rounds - rounds_before
    if repeats == 1:
        world.barrier()  # by then, all that this rank has sent has crossed its link
    counts = world.allgather_object((sent_bytes() - bytes_before, own_rounds))
    most_bytes, most_rounds = np.max(counts, 0) / repeats
    return {"bytes": most_bytes, "rounds": most_rounds}


def count_sum(reduce: Callable[[Any], object], floats: int) -> dict[str, float]:
    """`count` for a function that sums an array in place, whose result is checked."""
    array = np.ones(floats, np.float32)
    counts = count(lambda: reduce(array))
    assert (array == world.size).all()
    return counts


def allreduce(arrays: list[Any]) -> None:
    world.run(Allreduce(arrays, Rule(Op.Sum), in_place=True))


Watchdog.wait = counted_wait  # type: ignore[method-assign]
floats = int(sys.argv[1]) // 4
results = {
    "matching": count(world.barrier, SMALL_REPEATS),
    "one number": count(lambda: allreduce([np.zeros(1, np.float32)]), SMALL_REPEATS),
    "gradients": count_sum(lambda array: allreduce(np.array_split(array, TENSORS)), floats),
    "ring": count_sum(ring_allreduce, floats),
}
if world.rank == 0:
    print("COUNTED", json.dumps(results))
