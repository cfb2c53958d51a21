"""The collectives core and each framework's face, on real ranks. The checks themselves are in `programs`."""

import platform

import numpy as np
import pytest

from support.endpoints import serving
from support.ranks import KERAS_2, ONE_HOST, THREE_HOSTS, TWO_HOSTS, run_checks
from support.shed import long, shared

pytestmark = [pytest.mark.index, pytest.mark.timeout(900)]


@pytest.mark.parametrize(
    "layout",
    [
        ONE_HOST[1],
        long(ONE_HOST[2]),
        ONE_HOST[3],
        TWO_HOSTS,
        ("--hosts", "2", "--processes-per-host", "2"),
        long(("--processes-per-host", "8")),
        long(("--hosts", "7")),
        long(("--hosts", "3", "--processes-per-host", "2")),
    ],
    ids=" ".join,
)
def test_the_core(shed, layout):
    run_checks(shed, "core.py", "--with", "numpy", *layout)


@pytest.mark.parametrize("layout", [long(ONE_HOST[2]), ONE_HOST[3]], ids=" ".join)
def test_the_core_without_its_compiled_library(shed, layout):
    flags = ("--with", "numpy", "--env", "WITHOUT_LIBRARY=1")
    run_checks(shed, "core.py", *flags, *layout, only=["sums_of_floats", "other_collectives"])


def test_the_core_in_every_mode(local_shed):
    run_checks(local_shed, "core.py", "--with", "numpy", *THREE_HOSTS, only=["other_collectives"])


def test_horovod_run(shed):
    result = run_checks(shed, "with_run.py", "--with", "numpy", *ONE_HOST[1])
    assert "horovod.run have no effect here: use_gloo" in result.stdout


@pytest.mark.parametrize("layout", [ONE_HOST[2], long(THREE_HOSTS)], ids=" ".join)
def test_pytorch(shed, layout):
    """It is launched as `smdistributed`, under which Horovod's API works as well. The other tests here take `mpi`."""
    flags = ("--framework", "pytorch", "--distribution", "smdistributed", "--env", "HOROVOD_FUSION_THRESHOLD=30")
    run_checks(shed, "with_torch.py", *flags, *layout)


@pytest.mark.parametrize("compat", [(), long(KERAS_2)], ids=["Keras 3", "Keras 2"])
def test_tensorflow_on_two_ranks(shed, compat):
    result = run_checks(shed, "with_tensorflow.py", "--framework", "tensorflow", *compat, *ONE_HOST[2])
    assert "runs without XLA" in result.stdout


@pytest.mark.long
@pytest.mark.parametrize("compat", [(), KERAS_2], ids=["Keras 3", "Keras 2"])
def test_tensorflow_on_three_ranks(shed, compat):
    only = ["keras_parity", "tape_parity", "tensorflow_1", "process_set"]
    run_checks(shed, "with_tensorflow.py", "--framework", "tensorflow", *compat, *THREE_HOSTS, only=only)


@pytest.mark.long
def test_the_oldest_tensorflow(shed):
    run_checks(shed, "with_tensorflow.py", "--framework", "tensorflow==2.14", *KERAS_2, *ONE_HOST[2])


@pytest.mark.parametrize(
    ("program", "framework", "only"),
    [
        ("with_torch.py", "pytorch", []),
        long("with_tensorflow.py", "tensorflow", []),
    ],
)
def test_the_way_that_gpu_tensors_take_with_the_cpu_standing_in(shed, program, framework, only):
    flags = ("--env", "TRAINSHED_NCCL=force", "--env", "HOROVOD_FUSION_THRESHOLD=30")
    run_checks(shed, program, "--framework", framework, *ONE_HOST[2], *flags, only=only)


def test_tensorflow_ranks_choose_their_gpus_after_init(shed):
    run_checks(shed, "tensorflow_on_stand_in_gpus.py", "--framework", "tensorflow", *ONE_HOST[2])


def test_pytorch_ranks_keep_to_their_own_gpus(shed):
    run_checks(shed, "torch_on_stand_in_gpus.py", "--framework", "pytorch", *ONE_HOST[2])


@pytest.mark.skipif(platform.machine() != "x86_64", reason="MXNet's wheels are for x86-64")
@pytest.mark.parametrize("layout", [ONE_HOST[2], long(THREE_HOSTS)], ids=" ".join)
def test_mxnet(shed, layout):
    run_checks(shed, "with_mxnet.py", "--framework", "mxnet", *layout)


@pytest.fixture
def sentiment(shed):
    """Runs the reference script. Its 250 steps are fixed, so the batches are tiny. A review's words give its label."""
    source = shared("reference-scripts/sentiment_horovod.py").read_text()
    shed.use_index()
    shed.write("unchanged/train.py", source.encode())
    shed.write("corrected/train.py", source.replace("SparseCategoricalCrossentropy", "BinaryCrossentropy").encode())
    chance = np.random.default_rng(0)
    for kind in ("zeros", "real"):
        for split, count in (("train", 250), ("test", 16)):
            folder = shed.work / kind / split
            folder.mkdir(parents=True)
            labels = np.arange(count) % 2 if kind == "real" else np.zeros(count, int)
            np.save(folder / f"x_{split}.npy", chance.integers(5, size=(count, 400)) + 5 * labels[:, None])
            np.save(folder / f"y_{split}.npy", labels)

    def run(script, data, name, *flags, expect=0):
        channels = [word for split in ("train", "test") for word in ("--channel", f"{split}={data}/{split}")]
        flags = ("--framework", "tensorflow", "--distribution", "mpi", *ONE_HOST[2], *channels, *flags)
        shed.cli("run", f"{script}/train.py", "--name", name, "--hp", "batch_size=1", *flags, expect=expect)
        return shed.show(name)

    return run


def test_the_reference_sentiment_script_runs_unchanged(shed, sentiment):
    sentiment("unchanged", "zeros", "zeros", *KERAS_2)
    with serving(shed, "zeros") as endpoint:
        assert 0 <= endpoint.invoke([[1] * 400]).value["predictions"][0][0] <= 1


@pytest.mark.long
def test_the_reference_sentiment_script_is_told_that_it_needs_keras_2(sentiment):
    assert "--compat keras2" in sentiment("unchanged", "zeros", "keras3", expect=1)["FailureReason"]


@pytest.mark.long
def test_the_reference_sentiment_script_learns_once_its_loss_is_corrected(sentiment):
    failed = sentiment("unchanged", "real", "real", *KERAS_2, expect=1)
    assert "label value of 1" in failed["FailureReason"].splitlines()[0]
    learnt = sentiment("corrected", "real", "learns", *KERAS_2, "--metric", r"accuracy=val_accuracy: (\S+)")
    assert learnt["FinalMetricDataList"][0]["Value"] > 0.9
