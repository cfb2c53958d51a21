"""Launching ranks, and never hanging when one of them goes wrong."""

import json
import os
import re
import socket

import pytest

from support.shed import long, until

MPI = ("--distribution", "mpi", "--with", "numpy", "--max-run", "120")
THREE = (*MPI, "--processes-per-host", "3")
JOINED = """
import numpy as np
from trainshed_job.collectives.allreduce import Allreduce
from trainshed_job.collectives.reduction import Rule
from trainshed_job.collectives.world import connect
world = connect()
def reduce(name="gradients"): world.run(Allreduce([np.ones(9)], Rule()), name)
reduce()
"""


@pytest.fixture
def mpi_shed(shed):
    shed.use_index()
    return shed


def by_rank(result):
    return {int(rank): json.loads(value) for rank, value in re.findall(r":(\d+)\] REPORT (.*)", result.stdout)}


def test_torch_distributed_sets_torchruns_variables(shed):
    names = ["RANK", "LOCAL_RANK", "GROUP_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE"]
    script = f"report([env[name] for name in {names}] + [host, *sys.argv[1:]])"
    result = shed.run(
        script, "--distribution", "torch_distributed", "--hosts", "2", "--processes-per-host", "2", "--", "{rank}"
    )
    assert by_rank(result) == {
        rank: [str(rank), str(rank % 2), str(rank // 2), "4", "2", f"algo-{rank // 2 + 1}", str(rank)]
        for rank in range(4)
    }


@pytest.mark.index
@pytest.mark.long
@pytest.mark.timeout(900)
def test_torch_distributed_joins_real_ranks(mpi_shed):
    """By default, the tests of Ray and of the fault campaign join two ranks in this way."""
    script = """
    import torch, torch.distributed as dist
    dist.init_process_group("gloo")
    dist.all_reduce(total := torch.ones(1))
    report(total.item())
    dist.barrier()
    dist.destroy_process_group()
    """
    flags = (
        "--framework",
        "pytorch",
        "--distribution",
        "torch_distributed",
        "--hosts",
        "2",
        "--processes-per-host",
        "2",
    )
    assert by_rank(mpi_shed.run(script, *flags)) == dict.fromkeys(range(4), 4)


@pytest.mark.index
@pytest.mark.timeout(900)
def test_multi_worker_mirrored_joins_real_workers(mpi_shed):
    script = """
    import tensorflow as tf
    strategy = tf.distribute.MultiWorkerMirroredStrategy()
    report(float(strategy.reduce("SUM", strategy.run(lambda: tf.constant(float(host[-1]))), None)))
    """
    result = mpi_shed.run(
        script, "--framework", "tensorflow", "--distribution", "multi_worker_mirrored", "--hosts", "2"
    )
    assert by_rank(result) == {0: 3, 1: 3}


@pytest.mark.index
@pytest.mark.parametrize("ending", ["", "MPI.Finalize()"])
def test_plain_mpi4py_works_and_leaves_no_shared_memory(mpi_shed, ending):
    mpi_shed.write("code/requirements.txt", "horovod[pytorch]==0.28.1")
    script = f"""
    from mpi4py import MPI
    world = MPI.COMM_WORLD
    local = world.Split_type(MPI.COMM_TYPE_SHARED)
    assert [world.rank, local.rank] == [int(env[f"OMPI_COMM_WORLD_{{name}}"]) for name in ("RANK", "LOCAL_RANK")]
    assert json.loads(env["SM_FRAMEWORK_PARAMS"])["sagemaker_mpi_enabled"]
    report(world.gather(local.size))
    print(*{{word for word in open("/proc/self/maps").read().split() if word.startswith("/dev/shm/mpich")}})
    {ending}
    """
    result = mpi_shed.run(script, *MPI, "--hosts", "2", "--processes-per-host", "2", env={"PMIX_NAMESPACE": "slurm"})
    assert by_rank(result) == {0: [2] * 4, 1: None, 2: None, 3: None}
    assert "horovod is not installed" in result.stderr
    own_files = set(re.findall(r"/dev/shm/mpich\S+", result.stdout))  # other tests' jobs have theirs there too
    assert own_files
    assert not [path for path in own_files if os.path.exists(path)]


# Neighbours differ little, so each runs in one layout by default, and the next in the other.
LEAVING = [
    ("os.kill(os.getpid(), 9)", "rank 1 was killed by SIGKILL"),
    ("raise ValueError('bad batch')", "rank 1 exited with code 1: ValueError: bad batch"),
    ("import atexit; atexit.register(time.sleep, 600); 1 / 0", "rank 1: ZeroDivisionError"),
    ("raise SystemExit(3)", "rank 1 exited with code 3"),
    ("from mpi4py import MPI; MPI.COMM_WORLD.Abort(3); time.sleep(600)", "rank 1 exited with code 3"),
    ("from mpi4py import MPI; MPI.COMM_WORLD.Abort(3); os._exit(0)", "rank 1 exited with code 3"),
    ("sys.exit(0)", 'rank 1 finished without taking part in allreduce "gradients"'),
    ("os._exit(0)", 'rank 1 finished without taking part in allreduce "gradients"'),
]
LAYOUTS = ("--processes-per-host", "--hosts")


@pytest.mark.index
@pytest.mark.parametrize(
    ("layout", "mishap", "expected"),
    [
        (layout, *case) if layout == LAYOUTS[number % 2] else long(layout, *case)
        for number, case in enumerate(LEAVING)
        for layout in LAYOUTS
    ],
)
def test_a_rank_that_leaves_is_the_one_blamed(mpi_shed, layout, mishap, expected):
    mpi_shed.run(f"{JOINED}if world.rank == 1: {mishap}\nreduce()", *MPI, layout, "3", expect=1)
    assert expected in mpi_shed.show()["FailureReason"].splitlines()[0]


@pytest.mark.index
@pytest.mark.long
@pytest.mark.parametrize(("mishap", "expected"), [LEAVING[0], *LEAVING[-2:]])
def test_a_rank_that_leaves_is_blamed_by_those_that_only_hear_of_it_through_others(mpi_shed, mishap, expected):
    mpi_shed.run(f"{JOINED}if world.rank == 1: {mishap}\nreduce()", *MPI, "--hosts", "7", expect=1)
    assert expected in mpi_shed.show()["FailureReason"].splitlines()[0]


@pytest.mark.index
@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_stall_is_first_a_warning_and_then_an_error(mpi_shed, layout):
    """Five hosts meet in two rounds, so rank 0 also waits for rank 4, which has come and must not be blamed."""
    ranks = "5" if layout == "--hosts" else "3"
    limits = ("--env", "HOROVOD_STALL_CHECK_TIME_SECONDS=4", "--env", "HOROVOD_STALL_SHUTDOWN_TIME_SECONDS=6")
    result = mpi_shed.run(
        f"{JOINED}if world.rank == 2: time.sleep(600)\nreduce()", *MPI, layout, ranks, *limits, expect=1
    )
    assert re.search(r'warning: rank 0 has waited \d s for rank 2 in allreduce "gradients"', result.stdout)
    assert 's for rank 2 in allreduce "gradients"' in mpi_shed.show()["FailureReason"]


@pytest.mark.index
def test_ranks_in_different_operations_are_told_so(mpi_shed):
    mpi_shed.run(f"{JOINED}reduce() if world.rank else world.barrier()", *THREE, expect=1)
    reason = mpi_shed.show()["FailureReason"]
    assert "rank 0 in barrier" in reason
    assert 'ranks 1, 2 in allreduce "gradients"' in reason


@pytest.mark.index
@pytest.mark.parametrize(
    ("instead", "expected"), [("sys.exit()", "ended without starting"), ("time.sleep(600)", "has not started")]
)
def test_a_rank_that_never_starts_mpi_is_named(mpi_shed, instead, expected):
    script = f"if env['RANK'] == '1': {instead}\n{JOINED}"
    mpi_shed.run(script, *THREE, "--env", "HOROVOD_STALL_SHUTDOWN_TIME_SECONDS=6", expect=1)
    assert f"algo-1 rank 1: {expected} MPI" in mpi_shed.show()["FailureReason"]


@pytest.mark.index
def test_an_mpi4py_of_open_mpi_is_refused(mpi_shed):
    mpi_shed.write("project/mpi4py/__init__.py", "")
    mpi_shed.write("project/mpi4py/MPI.py", "def get_vendor(): return 'Open MPI', (4, 1, 6)")
    mpi_shed.write("project/train.py", "from mpi4py import MPI")
    flags = ("--name", "job", "--distribution", "mpi", "--processes-per-host", "2")
    mpi_shed.cli("run", "project/train.py", *flags, expect=1)
    assert "is built against Open MPI" in mpi_shed.show()["FailureReason"]


def test_one_rank_may_go_on_alone_and_all_can_be_stopped(mpi_shed):
    mpi_shed.start(f"{JOINED}if world.rank == 0: print('up'); time.sleep(600)", *MPI, "--hosts", "2")
    until(lambda: sum("python" in p.name() for p in mpi_shed.processes()) == 1, "rank 1 has ended")
    assert mpi_shed.cli("stop", "job").stdout.startswith("Stopped")


FIXED_PORT = """
server = socket.create_server(("0.0.0.0", PORT))
other = "algo-2" if host == "algo-1" else "algo-1"
while (peer := socket.socket()).connect_ex((other, PORT)): time.sleep(0.01)
peer.send(host.encode())
routes = [line.split()[:2] for line in Path("/proc/net/route").read_text().splitlines()[1:]]
report([server.accept()[0].recv(10).decode(), env["SM_NETWORK_INTERFACE_NAME"], routes])
"""


def test_a_private_network_lets_every_host_take_the_same_port_and_has_no_way_out(full_shed):
    result = full_shed.run(FIXED_PORT.replace("PORT", "2222"), "--hosts", "2", "--network", "private")
    only_the_subnet = [["eth0", "00004D0A"]]
    assert by_rank(result) == {0: ["algo-2", "eth0", only_the_subnet], 1: ["algo-1", "eth0", only_the_subnet]}


def test_a_port_that_the_machine_uses_suggests_a_private_network_which_needs_namespaces(paths_shed):
    with socket.socket() as taken:
        taken.bind(("", 0))
        script = f"socket.create_server(('', {taken.getsockname()[1]}))"
        assert "--network private" in paths_shed.run(script, expect=1).stdout
    assert "needs namespaces" in paths_shed.refused("run", "code/train.py", "--network", "private")


@pytest.mark.index
def test_tensors_really_cross_a_private_network(full_shed):
    full_shed.use_index()
    script = f"""{JOINED}
world.run(Allreduce([np.ones(1_000_000)], Rule()))
world.barrier()
report(int(Path("/proc/net/dev").read_text().partition("eth0:")[2].split()[0]))
"""
    received = by_rank(full_shed.run(script, *MPI, "--hosts", "2", "--network", "private"))
    assert min(received[0], received[1]) > 8_000_000


@pytest.mark.index
def test_a_wrapper_is_told_to_pass_mpis_descriptor_on(mpi_shed):
    wrapper = "sys.exit(subprocess.call([sys.executable, '-c', 'from mpi4py import MPI'], close_fds={}))"
    mpi_shed.run(wrapper.format(True), *THREE, expect=1)
    assert "close_fds=False" in mpi_shed.show()["FailureReason"]
    mpi_shed.run(wrapper.format(False), *THREE, name="mended")


@pytest.mark.index
def test_horovodrun_runs_in_the_working_folder(mpi_shed):
    mpi_shed.script(
        "from mpi4py import MPI; Path(f'out-{MPI.COMM_WORLD.rank}').write_text(host + sys.argv[2])", "train.py"
    )
    mpi_shed.write("hosts", "\ufeff# two\r\nlocalhost slots=1\r\n127.0.0.1:1\r\n")
    result = mpi_shed.cli(
        "horovodrun", "-np", "2", "--hostfile", "hosts", "--gloo", "python", "train.py", "-np", " {epoch}"
    )
    assert [(mpi_shed.work / f"out-{rank}").read_text() for rank in (0, 1)] == ["algo-1 {epoch}", "algo-2 {epoch}"]
    assert "no effect here: --gloo" in result.stderr
    assert (
        "] 3" in mpi_shed.cli("horovodrun", "-np", "3", "-H", "localhost:4", "printenv", "OMPI_COMM_WORLD_SIZE").stdout
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["horovodrun", "-np", "2", "-H", "gpu-7:2", "true"], "this machine only"),
        (["horovodrun", "-np", "3", "-H", "localhost:2", "true"], "only 2 slots"),
        (["horovodrun", "-np", "2", "--host-discovery-script", "x", "true"], "--engine ray --min-hosts"),
        (["horovodrun", "-np", "2", "no-such-command"], "is not a command on PATH"),
        (["run", "train.py", "--processes-per-host", "2"], "needs a distribution"),
        (["run", "train.py", "--distribution", "horovod"], "must be one of mpi"),
        (["run", "train.py", "--compat", "keras2", "--framework", "pytorch"], "is for TensorFlow"),
    ],
)
def test_what_cannot_be_launched_is_refused(shed, arguments, message):
    shed.write("train.py")
    assert message in shed.refused(*arguments)
