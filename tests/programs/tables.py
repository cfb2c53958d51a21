"""Checks of `Table` itself. The variable FOLDER names one that all hosts share."""

import os
import shutil
import tracemalloc
from pathlib import Path

import numpy as np

from trainshed_job.collectives.operations import Custom
from trainshed_job.collectives.world import connect
from trainshed_job.embeddings import SGD, Adam, Table

from checking import close, raises, run_checks

world = connect()
FOLDER = Path(os.environ["FOLDER"])


def take_step(table, ids):
    """Take one step on these rows, with the same result on any number of ranks."""
    found = table.lookup(ids)
    table.add_gradient(found.keys, found.rows + 1)
    table.step()


def all_rows(table):
    """All the table's rows, fetched by a lookup."""
    found = table.lookup(np.arange(table.rows))
    return found.rows[found.places]


def on_rank_0(action):
    """Have rank 0 alone act, while the other ranks wait."""
    world.barrier()
    if world.rank == 0:
        action()
    world.barrier()


def check_every_size_of_table_gives_its_own_rows():
    for rows, width in ((1, 3), (2, 3), (1024, 3), (1025, 3), (40_000, 64)):  # the last needs several turns of a slot
        table = Table(rows, width)
        whole = world.broadcast_object(table.gather(world.size - 1), world.size - 1)
        assert len(np.unique(whole, axis=0)) == rows
        close(all_rows(table), whole, 0)
        ids = np.random.default_rng(world.rank).integers(rows, size=(world.rank * 7, 2), dtype=np.uint16)
        found = table.lookup(ids)
        close(found.rows[found.places], whole[ids], 0)
        assert len(found.rows) == len(np.unique(ids))


def check_a_lookup_is_the_same_whether_or_not_the_meeting_carries_its_keys():
    table = Table(100_000, 1)
    whole = world.broadcast_object(table.gather(), 0)

    def look_up(ids):
        found = table.lookup(ids)
        close(found.rows[found.places], whole[ids], 0)

    for count in (8192, 8193, 0):  # rank 0 asks the last rank for just as many as fit, or for more
        last_ranks_ids = np.flatnonzero(np.arange(table.rows) % 1024 % world.size == world.size - 1)
        look_up(last_ranks_ids[:count] if world.rank == 0 else np.arange(5))
    # The ranks come to one meeting with different operations.
    beside = world.submit(Custom("beside")) if world.rank == 0 else None
    look_up(np.arange(world.rank, 50))
    world.wait(beside or world.submit(Custom("beside")))
    look_up(np.arange(world.rank, 60))


def check_a_rank_holds_only_its_share():
    tracemalloc.start()
    table = Table(200_000, 32, Adam())
    take_step(table, np.arange(100))
    table.save(FOLDER / "share")
    table.load(FOLDER / "share")
    assert tracemalloc.get_traced_memory()[1] < 3 * 200_000 * 32 * 4 / world.size * 1.02 + (18 << 20)  # NumPy's buffer
    tracemalloc.stop()


def check_gradients_add_up_and_are_averaged():
    table = Table(5, 1, SGD(lambda steps: steps + 1), initializer=lambda _, shape: np.full(shape, 9))
    for _ in range(2):
        for ids in ([0, 1], [1, 4]):
            keys = table.lookup(ids if world.rank == 0 else []).keys
            table.add_gradient(keys, np.full((len(keys), 1), world.size))
        table.step()
    close(all_rows(table)[:, 0], [6, 3, 9, 9, 6])


def check_a_gradient_may_belong_to_any_lookup_on_any_rank():
    for takes_last in (True, False, world.rank == 0):
        table = Table(8, 1, SGD(world.size), initializer=0)
        earlier, last = table.lookup([0, 1]), table.lookup([2, 3])
        table.add_gradient((last if takes_last else earlier).keys, np.ones((2, 1)))
        table.step()
        lasts = sum(world.allgather_object(takes_last))
        close(all_rows(table)[:, 0], np.repeat([lasts - world.size, -lasts, 0, 0], 2))


def check_mistakes_are_named():
    table = Table(10, 2, name="users")
    for bad in (10, -1):
        with raises(f"The id {bad}, at [1, 0]", '"users"', "from 0 to 9"):
            table.lookup([[3], [bad]])
    with raises("must be integers"):
        table.lookup([1.5])
    with raises("SGD, Adagrad or Adam"):
        Table(10, 2, "adam")
    if world.size > 1:
        with raises('disagree on table "items"', "11 by 2"):
            Table(10 + world.rank, 2, name="items")


def check_bad_checkpoints_are_named_and_a_save_cut_short_loses_nothing():
    table, folder = Table(3000, 2, Adam()), FOLDER / "faults"
    with raises("holds no checkpoint"):
        table.load(folder)
    table.save(folder)
    table.save(folder)
    assert {path.name[:6] for path in folder.iterdir()} == {"save-2"}
    saved = all_rows(table)
    take_step(table, [1, 2])
    on_rank_0(lambda: shutil.copy(next(folder.iterdir()), folder / "save-3.rank-0-of-2.npz"))
    table.load(folder)
    close(all_rows(table), saved, 0)
    with raises("has rows = 3000", "has 3001"):
        Table(3001, 2, Adam()).load(folder)
    with raises("has optimizer = Adam"):
        Table(3000, 2).load(folder)
    world.barrier()
    own = folder / f"save-2.rank-{world.rank}-of-{world.size}.npz"
    content = bytearray(own.read_bytes())
    content[len(content) // 2] ^= 1
    own.write_bytes(content)
    with raises(str(own), "damaged"):
        table.load(folder)
    on_rank_0(own.unlink)
    with raises("not whole", "save-3.rank-1-of-2.npz"):
        table.load(folder)


def check_a_checkpoint_goes_on_as_if_never_saved():
    """The checkpoint is that of the job before, which had another number of ranks."""
    resumed = Table(2100, 1, Adam(0.1))
    unbroken = Table(2100, 1, Adam(0.1), seed=1, initializer=lambda generator, shape: generator.random(shape))
    resumed.load(FOLDER / "handed-on")
    assert resumed.steps > 0
    for _ in range(resumed.steps + 1):
        take_step(unbroken, np.arange(0, 2100, 7))
    take_step(resumed, np.arange(0, 2100, 7))
    close(all_rows(resumed), all_rows(unbroken))
    resumed.save(FOLDER / "handed-on")


run_checks(globals())
