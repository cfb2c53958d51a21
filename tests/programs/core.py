"""Checks of `trainshed_job.collectives`, against NumPy on all ranks' data together."""

import ctypes
import functools
import json
import os
import random
import threading

import numpy as np
from mpi4py import MPI

from horovod.common import basics as hvd
from horovod.common.process_sets import group_of
from trainshed_job.collectives import native
from trainshed_job.collectives.allreduce import Allreduce
from trainshed_job.collectives.float_sum import FloatSum, Plan
from trainshed_job.collectives.operations import Allgather, Alltoall, Broadcast, Reducescatter, Rows
from trainshed_job.collectives.reduction import Op, Rule
from trainshed_job.collectives.world import connect

from checking import close, raises, run_checks

if "WITHOUT_LIBRARY" in os.environ:  # as on macOS
    native.library = None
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


def check_sums_around_the_size_that_two_hosts_swap_in_one_message():
    for count in (100_000, 196_607, 196_608):
        data = np.random.default_rng(count).random((size, count), "float32")
        close(np.concatenate(world.run(Allreduce(np.array_split(data[rank], 3), Rule(Op.Sum)))), data.sum(0))


def check_sums_of_floats_are_rounded_as_numpy_rounds_them():
    """On one host the ranks are added in their order, in C as in NumPy. The arrays end anywhere in a chunk."""
    data = [np.random.default_rng(n).random((size, n), "float32") for n in (1, 0, 70_001, 17, 2_100_000, 3)]
    tolerance = 0 if world.is_one_host else 1e-4
    for rule in (Rule(Op.Sum), Rule(Op.Average, 0.3, 7.1)):
        divisor = size if rule.op == Op.Average else 1
        for in_place in (False, True):
            mine = [stacked[rank].copy() for stacked in data]
            results = world.run(Allreduce(mine, rule, in_place=in_place))
            for own, result, stacked in zip(mine, results, data, strict=True):
                expected = functools.reduce(np.add, stacked * rule.prescale) / divisor * rule.postscale
                assert (abs(result - expected) <= tolerance).all()
                assert np.array_equal(own, result if in_place else stacked[rank])


def check_sums_of_floats_by_a_plan_match_ordinary_ones():
    def planned(arrays):
        plan = Plan([array.shape for array in arrays], Rule(Op.Sum), size, ["the first", "the second"])
        addresses = plan.address_list(*(array.ctypes.data for array in arrays))
        world.run(FloatSum(plan, ctypes.addressof(addresses), ctypes.addressof(addresses)))
        return arrays

    ones = np.ones((9, 2), "float32")
    others = [None, Rows(np.arange(9), ones, ones.shape)]
    first, second = world.run(Allreduce(others, Rule(Op.Sum))) if rank else planned([ones.copy(), ones.copy()])
    close([first, second], [ones, size * ones])
    if size > 1:
        with raises("the shape of the second: (1,) on rank 0; (2,) on rank"):
            planned([ones, np.ones(2 if rank else 1, "float32")])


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
    close(world.run(Broadcast([np.full((3, 4), rank).T], size - 1, range(size)))[0], np.full((4, 3), size - 1))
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


def check_process_sets_overlap_and_run_beside_the_world():
    hvd.init()
    if size < 3:
        return
    sets = [hvd.add_process_set(range(1, size)), hvd.add_process_set(range(0, size, 2))]
    groups = [world, *(group_of(each) for each in sets if each.included())]
    random.Random(rank).shuffle(groups)
    data = data_of_all_ranks((300_000,))
    requests = [(group, group.submit(Allreduce([data[rank]], Rule()), "same")) for group in groups for _ in range(3)]
    for group, request in requests:
        close(group.wait(request)[0], data[list(group.ranks)].mean(0))
    if rank:
        group = group_of(sets[0])
        assert (sets[0].rank(), sets[0].size()) == (rank - 1, size - 1)
        assert hvd.allgather_object(rank, process_set=sets[0]) == sets[0].ranks
        assert hvd.broadcast_object(rank, 1, process_set=sets[0]) == 1
        assert group.run(Broadcast([np.array(rank)], 1, group.ranks)) == [1]
        with raises("root_rank must be among those that take part (ranks 1, 2"):
            hvd.broadcast_object(rank, 0, process_set=sets[0])
        with raises('allreduce "loss" of the process set (ranks 1, 2', "(2,) on rank 1; (3,) on rank"):
            group.run(Allreduce([np.ones(min(rank + 1, 3))], Rule()), "loss")
        unfinished = group.submit(Allreduce([np.ones(1)], Rule(Op.Sum)), "by all")
        unmatched = group.submit(Allreduce([np.ones(1)], Rule()), f"only by {rank}")
    else:
        with raises("rank 0 is not in the process set (ranks 1, 2"):
            hvd.barrier(sets[0])
    assert all(map(hvd.remove_process_set, sets))
    if rank:
        assert group.wait(unfinished) == [size - 1]
        with raises("the process set was removed"):
            group.wait(unmatched)


def check_process_sets_are_registered_alike_on_all_ranks():
    if size == 1:
        return
    first, others = hvd.ProcessSet([0]), hvd.ProcessSet(MPI.COMM_WORLD.Split(int(rank > 0), -rank))
    with raises("is not registered"):
        hvd.barrier(first)
    hvd.init(MPI.COMM_WORLD, [others])
    assert (others.process_set_id, others.ranks) == ((2, list(range(1, size))) if rank else (1, [0]))
    assert hvd.allgather_object(rank, process_set=others) == others.ranks
    with raises("Entry 1 of process_sets has the same ranks as another set"):
        hvd.init(process_sets=[first, hvd.ProcessSet([0])])
    hvd.init(process_sets=[first])
    with raises("There is a process set of rank 0 already"):
        hvd.add_process_set([0])
    with raises("the ranks disagree on the process set to add: [0] on rank 0; [1] on rank"):
        hvd.add_process_set([min(rank, 1)])
    for ranks in ([], [1, 1], [size]):
        with raises(f"needs ranks from 0 to {size - 1}, each once"):
            hvd.add_process_set(ranks)
    assert [hvd.remove_process_set(each) for each in (first, first, hvd.global_process_set)] == [True, False, False]
    assert hvd.add_process_set(first).process_set_id == 1
    hvd.shutdown()
    hvd.init(process_sets="dynamic")
    with raises("is not registered"):
        hvd.barrier(first)


def check_a_process_set_names_those_who_keep_it_waiting():
    """This is the last check, since it ends with a wait for a rank that has finished."""
    if size < 3:
        return
    last = size - 1
    if size == 4:  # one layout is enough, since it takes five seconds
        crossed = hvd.add_process_set([2, 3])
        if crossed.included():
            with raises("different operations of the process set (ranks 2, 3)", "rank 3 in barrier"):
                hvd.barrier(crossed) if rank == 3 else hvd.allgather_object(0, process_set=crossed)
    left = hvd.add_process_set([0, last])
    os.environ["HOROVOD_STALL_SHUTDOWN_TIME_SECONDS"] = "0.1"  # each set reads it when it is made
    stalled = hvd.add_process_set([1, last])
    if rank == 1:
        with raises("rank 1 has waited", f"for rank {last} in barrier of the process set (ranks 1, {last})"):
            hvd.barrier(stalled)
    world.barrier()
    if rank == 0:
        with raises(f"rank {last} finished without taking part in barrier of the process set (ranks 0, {last})"):
            hvd.barrier(left)


run_checks(globals())
