"""Pipe mode under real TensorFlow: the drop-in, the example and the reference script."""

import platform
import random
import re
import shutil
import sys

import numpy as np
import pytest

from support.endpoints import NPY, serving
from support.records import flipped, recordio, tfrecord
from support.shed import REPOSITORY, long, shared, train

pytestmark = [pytest.mark.index, pytest.mark.timeout(900)]
RECORDS = [b"", b"\0", b"zeros\0\0", b"\xff\r", b"larger than a block" * 80_000]
RECORDS += [b"%05d" % number * 1200 for number in range(3000)]
BATCHES = [*(f"data_batch_{number}.bin" for number in range(1, 6)), "test_batch.bin"]

# With MPI, the oldest has the environment that other tests build.
oldest_and_newest = pytest.mark.parametrize("framework", ["tensorflow", long("tensorflow==2.14 --distribution mpi")])


@pytest.fixture
def example(shed):
    shed.use_index()
    ignored = shutil.ignore_patterns("data", "__pycache__")
    return shutil.copytree(REPOSITORY / "examples/image_classification", shed.work / "example", ignore=ignored)


def prepare(shed, example, *args, expect=0):
    return shed.cli(example / "prepare.py", *args, program=sys.executable, expect=expect)


def write_batches(shed, count):
    """Noisy images that are mostly red for label 0, and mostly blue for label 9."""
    chance = random.Random(0)
    for name in BATCHES:
        planes = {0: (180, 0, 0), 9: (0, 0, 180)}
        labels = [(0, 9)[number % 2] for number in range(count)]
        rows = (
            [label, *(base + chance.randrange(64) for base in planes[label] for _ in range(1024))] for label in labels
        )
        shed.write(f"cifar/{name}", b"".join(map(bytes, rows)))


@oldest_and_newest
def test_the_dataset(shed, framework):
    if framework != "tensorflow" and platform.machine() != "x86_64":
        pytest.skip("needs an old TensorFlow's wheels")
    shed.use_index()
    streams = {
        "tfrecord": b"".join(map(tfrecord, RECORDS)),
        "recordio": b"".join(recordio(r) if n % 500 else recordio(r[:2], r[2:5], r[5:]) for n, r in enumerate(RECORDS)),
        "textline": b"\n".join(RECORDS),
        "corrupt": tfrecord(b"a") + flipped(tfrecord(b"b"), 12) + flipped(tfrecord(b"c"), 12) + tfrecord(b"d"),
    }
    flags = ["--framework", *framework.split(), "--channel", "files=corrupt", "--max-run", "200"]
    for name, data in streams.items():
        shed.write(f"{name}/1", data[:1001])  # a record may run on into the next file
        shed.write(f"{name}/2", data[1001:])
        flags += ["--channel", f"{name}={name}", "--channel-set", f"{name}.mode=Pipe"]
    program = REPOSITORY / "tests/programs/with_pipe_mode.py"
    log = shed.cli("run", program, *flags).stdout
    assert re.findall(r"PASSED (\w+)", log) == re.findall(r"def (check_\w+)", program.read_text())
    assert "PipeModeDataset tfrecord: 3005 records" in log
    script = "from sagemaker_tensorflow import PipeModeDataset\nlist(PipeModeDataset('corrupt', 'TFRecord'))"
    shed.run(script, *flags, expect=1)
    assert 'Channel "corrupt", epoch 0: record 2, at byte 17, is corrupt' in shed.show()["FailureReason"].split("\n")[0]


@pytest.mark.long
def test_the_example_learns_and_exports(shed, example):
    write_batches(shed, 20)
    prepare(shed, example, "cifar")
    flags = ("--hp", "epochs=3", "--hp", "batch-size=8", "--hp", "slow-input=true")
    shed.cli("run", example, "--name", "job", *flags)
    metrics = {metric["MetricName"]: metric["Value"] for metric in shed.show()["FinalMetricDataList"]}
    assert metrics["test_accuracy"] > 0.9
    rows = np.fromfile(shed.work / "cifar/test_batch.bin", np.uint8).reshape(20, -1)
    images = rows[:, 1:].reshape(20, 3, 32, 32).transpose(0, 2, 3, 1).astype(np.float32)
    with serving(shed, "job") as endpoint:
        classes = endpoint.invoke(images, Accept=NPY).value.argmax(-1)
    assert np.mean(classes == rows[:, 0]) == pytest.approx(metrics["test_accuracy"], abs=1e-4)


@pytest.mark.long
def test_the_example_trains_and_resumes_under_a_mirrored_strategy(shed, example):
    """Two logical CPUs stand in for GPUs, and a small network for ResNet50, which takes a minute to mirror."""
    write_batches(shed, 20)
    prepare(shed, example, "cifar")
    script = """
        import tensorflow as tf, train
        train.hvd.init()
        (cpu,) = tf.config.list_physical_devices("CPU")
        tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
        layers = tf.keras.layers
        train.make_model = lambda: tf.keras.Sequential(
            [layers.Input((32, 32, 3)), layers.Rescaling(1 / 64), layers.Flatten(), layers.Dense(10, "softmax")]
        )
        train.train(train.parse_args(), tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"]))
    """
    shed.write("example/mirrored.py", script)
    flags = ("--entry-point", "mirrored.py", "--hp", "batch-size=4", "--checkpoints", "kept")
    shed.cli("run", example, *flags, "--hp", "epochs=5")
    log = shed.cli("run", example, *flags, "--name", "job").stdout
    assert re.findall(r"(?:epoch|steps)=(\d+)", log) == ["6", "66"]
    assert float(re.search(r"test_accuracy=(\S+)", log)[1]) > 0.9
    assert "1/saved_model.pb" in shed.model()


def test_the_converter_interleaves_colours_and_names_what_is_wrong(shed, example):
    write_batches(shed, 2)
    archive = shutil.make_archive(shed.work / "cifar", "gztar", shed.work, "cifar")
    prepare(shed, example, archive, "--shards", "9")
    prepare(shed, example, archive, "--shards", "2")
    assert len(list((example / "data/train").iterdir())) == 2
    row = (shed.work / "cifar/test_batch.bin").read_bytes()
    pixels = bytes(row[1 + colour * 1024 + pixel] for pixel in range(1024) for colour in range(3))
    assert pixels in (example / "data/test/part-00000.tfrecords").read_bytes()
    for content, complaint in ((row[:-1], "test_batch.bin is cut short"), (b"\x63" + row[1:], "has the label 99")):
        shed.write("cifar/test_batch.bin", content)
        assert complaint in prepare(shed, example, "cifar", expect=1).stderr
    assert "binary version" in prepare(shed, example, "example", expect=1).stderr


def test_the_reference_script_on_real_images_from_s3(shed, example, bucket):
    """Its 500 steps an epoch are fixed, and take minutes, so this goes only as far as its first batches."""
    shed.write("code/resnet.py", shared("reference-scripts/resnet_pipe_mode.py").read_bytes())
    prepare(shed, example, shared("data/cifar10/cifar-10-binary-subset.tar.gz"))
    bucket.put({path.name: path.read_bytes() for path in (example / "data/validation").iterdir()})
    script = """
        import resnet
        batches = resnet.get_dataset(400, "train").take(4)
        report([[images.shape.as_list(), len(set(labels.numpy()))] for images, labels in batches])
    """
    seen = shed.report(script, "--framework", "tensorflow", *train(bucket.uri, "Pipe"))
    assert seen == [[[400, 32, 32, 3], 10]] * 4
