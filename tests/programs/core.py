"""Checks of `trainshed_job.collectives`, against NumPy on all ranks' data together."""

import json
import random
import threading

import numpy as np

from trainshed_job.collectives.operations import Allgather, Allreduce, Alltoall, Broadcast, Reducescatter, Rows
from trainshed_job.collectives.reduction import Op, Rule
from trainshed_job.collectives.world import connect

from checking import close, raises, run_checks

world = connect()
rank, size = world.rank, world.size


def data_of_all_ranks(shape, dtype="float32"):
    """An array for each rank, stacked. Every rank makes the same stack, of small whole numbers."""
    return np.random.default_rng(0).integers(-4, 5, (size, *shape)).astype(dtype)


def check_every_reduction_of_every_type_and_size():
    expected = {Op.Sum: np.sum, Op.Min: np.min, Op.Max: np.max, Op.Product: np.prod, Op.Average: np.mean}
    types = ("float16", "float32", "float64", "int8", "int32", "int64")
    data = [data_of_all_ranks(shape, dtype) for dtype in types for shape in ((), (0,), (3, 5))] + [
        data_of_all_ranks((1_300_001,))
    ]
    for op, reduce in expected.items():
        for result, stacked in zip(world.run(Allreduce([each[rank] for each in data], Rule(op))), data, strict=True):
            assert (result.dtype, result.shape) == (stacked.dtype, stacked.shape[1:])
            close(result, reduce(stacked, 0).astype(stacked.dtype), 1e-3)


def check_all_ranks_get_the_same_bits_and_results_are_not_overwritten():
    mine = np.random.default_rng(rank).random(300_000, "float32")
    (first,) = world.run(Allreduce([mine], Rule()))
    kept, view = first.copy(), first[10:]
    del first
    world.run(Allreduce([mine * 0], Rule()))
    assert (view == kept[10:]).all()
    assert len(set(world.allgather_object(kept.tobytes()))) == 1


def check_sparse_missing_and_mixed_items():
    rows = Rows(np.array([rank, 0]), np.ones((2, 2)), (9, 2))
    items = [rows, rows if rank else None, rows if rank else np.ones((9, 2)), None]
    sparse, partial, mixed, nowhere = world.run(Allreduce(items, Rule(Op.Sum)))
    total = np.sum(world.allgather_object(rows.dense()), 0)
    zeros = world.broadcast_object(rows.dense(), 0)
    close(sparse.dense(), total)
    close(partial.dense() if size > 1 else 0, total - zeros)
    close(mixed, total - zeros + 1)
    assert nowhere is None


def check_adasum_adds_orthogonal_vectors_and_averages_parallel_ones():
    orthogonal, parallel = world.run(Allreduce([np.eye(size)[rank], np.ones(3)], Rule(Op.Adasum)))
    close(orthogonal, np.ones(size))
    close(parallel, np.ones(3))


def check_the_other_collectives():
    ((rows, counts),) = world.run(Allgather([np.full((rank, 2), rank)]))
    assert (rows[:, 0].tolist(), counts) == ([r for r in range(size) for _ in range(r)], list(range(size)))
    close(world.run(Broadcast([np.full((3, 4), rank).T], size - 1, size))[0], np.full((4, 3), size - 1))
    received, counts = world.run(Alltoall(np.full(sum(range(size)), rank), list(range(size)), size))
    assert (received.tolist(), counts) == ([r for r in range(size) for _ in range(rank)], [rank] * size)
    data = data_of_all_ranks((7, 2))
    close(world.run(Reducescatter([data[rank]], Rule()))[0], np.array_split(data.mean(0), size)[rank])


def check_named_operations_match_in_any_order_and_from_any_thread():
    order = random.Random(rank).sample(range(30), 30)
    requests = {n: world.submit(Allreduce([np.full(n, n)], Rule(Op.Sum)), f"async {n}") for n in order}
    results = {}

    def reduce(n):
        results[n] = world.run(Allreduce([np.full(n, n)], Rule(Op.Sum)), f"thread {n}")[0]

    threads = [threading.Thread(target=reduce, args=(n,)) for n in order]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    for n in order:
        assert world.wait(requests[n])[0].tolist() == results[n].tolist() == [n * size] * n


def check_ranks_that_have_joined_count_as_zero():
    sums = [world.run(Allreduce([np.ones(1)], Rule(Op.Sum)))[0][0] for _ in range(rank)]
    assert sums == [size - 1 - step for step in range(rank)]
    assert world.join() == size - 1


def check_disagreements_name_the_operation_and_the_ranks_and_do_no_harm():
    if size == 1:
        return
    with raises('allreduce "loss"', "the shape of the tensor: (2,) on rank 0; (3,) on rank"):
        world.run(Allreduce([np.ones(3 if rank else 2)], Rule()), "loss")
    with raises("allgather", "float32 on rank 0; int64 on rank"):
        world.run(Allgather([np.ones(2, "int64" if rank else "float32")]))
    with raises("Average on rank 0; Sum on rank"):
        world.run(Allreduce([np.ones(2)], Rule(Op.Sum if rank else Op.Average)))
    assert world.allgather_object(rank) == list(range(size))


def check_the_timeline_is_json():
    world.start_timeline("timeline.json", mark_cycles=False)
    world.run(Allreduce([np.ones(1)], Rule()), 'a "name"')
    world.stop_timeline()
    if rank == 0:
        with open("timeline.json") as file:
            assert [event["name"] for event in json.load(file)][1:] == ["NEGOTIATE_ALLREDUCE", "ALLREDUCE"]


def check_no_spans_overlap_in_a_row_of_the_timeline():
    """Perfetto would drop them. Here rank 0 has three operations open before any can begin."""
    world.start_timeline("overlaps.json", mark_cycles=False)
    for _ in range(2):
        if rank:
            world.barrier()
        requests = [world.submit(Allreduce([np.ones(1)], Rule()), f"open {n}") for n in range(3)]
        if not rank:
            world.barrier()
        for request in requests:
            world.wait(request)
    world.stop_timeline()
    if rank == 0:
        with open("overlaps.json") as file:
            spans = [event for event in json.load(file) if event["ph"] == "X"]
        assert len(spans) == 16
        ends = {}
        for span in spans:
            assert span["ts"] >= ends.get(span["tid"], 0), span
            ends[span["tid"]] = span["ts"] + span["dur"]
        assert len(ends) <= 4, "rows are used again"


run_checks(globals())
