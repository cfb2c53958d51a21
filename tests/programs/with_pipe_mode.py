"""Checks of `PipeModeDataset`. Each of the channels `tfrecord`, `recordio` and `textline` holds `RECORDS`."""

import os
from pathlib import Path

import tensorflow as tf

from sagemaker_tensorflow import PipeModeDataset, PipeModeDatasetException

RECORDS = [b"", b"\0", b"zeros\0\0", b"\xff\r", b"larger than a block" * 80_000]
RECORDS += [b"%05d" % number * 1200 for number in range(3000)]
FORMATS = ("TFRecord", "RecordIO", "TextLine")
v1 = tf.compat.v1


def tfrecords(**options):
    return PipeModeDataset("tfrecord", record_format="TFRecord", **options)


def epochs():
    """How many epochs of the channel `tfrecord` have been taken."""
    return int(Path(os.environ["SAGEMAKER_BASE_DIR"], "pipe_state/.tfrecord-pipe_mode-state").read_text())


def values(dataset):
    """All the dataset's records, as bytes."""
    return [record for batch in dataset.batch(500) for record in batch.numpy()]


def error_of(action, kind):
    """The message of the error of this kind that the action must raise."""
    try:
        action()
    except kind as error:
        return str(error)
    raise AssertionError(f"no {kind.__name__}")


def check_every_format_eagerly():
    for name in FORMATS:
        dataset = PipeModeDataset(name.lower(), name)
        assert isinstance(dataset, tf.data.Dataset)
        assert dataset.element_spec == tf.TensorSpec([], tf.string)
        assert (dataset.output_types, dataset.output_shapes) == (tf.string, [])
        assert values(dataset) == RECORDS


def check_every_iterator_takes_an_epoch():
    dataset, before = tfrecords(), epochs()
    held = iter(dataset)
    assert next(held).numpy() == RECORDS[0]
    assert values(dataset.take(2)) == RECORDS[:2]
    assert values(dataset.repeat(2)) == RECORDS * 2
    assert next(held).numpy() == RECORDS[1]
    assert epochs() == before + 4


def check_an_abandoned_iterator_closes_its_fifo():
    dataset, before = tfrecords(), len(os.listdir("/dev/fd"))
    for _ in range(12):
        assert values(dataset.take(1)) == RECORDS[:1]
    assert len(os.listdir("/dev/fd")) <= before + 2


def check_inside_a_function():
    @tf.function
    def count():
        total = 0
        for batch in tfrecords().batch(100):
            total += tf.size(batch)
        return total

    assert [int(count()), int(count())] == [len(RECORDS)] * 2


def check_in_a_tensorflow_1_graph():
    with tf.Graph().as_default(), v1.Session() as session:
        once = tfrecords().repeat(2).batch(10_000).make_one_shot_iterator().get_next()
        assert list(session.run(once)) == RECORDS * 2
        error_of(lambda: session.run(once), tf.errors.OutOfRangeError)
        assert session.run(v1.data.make_one_shot_iterator(tfrecords()).get_next()) == RECORDS[0]
        again = v1.data.make_initializable_iterator(tfrecords().batch(3))
        for _ in range(2):
            session.run(again.initializer)
            assert list(session.run(again.get_next())) == RECORDS[:3]


def check_keras_fits_and_a_mirrored_strategy_shares_batches_out():
    lengths = tfrecords().map(lambda record: tf.cast(tf.strings.length(record) % 7000, tf.float32)[None] / 6000)
    model = tf.keras.Sequential([tf.keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    losses = model.fit(lengths.map(lambda x: (x, x)).batch(64), epochs=2, verbose=0).history["loss"]
    assert losses[1] < losses[0]
    strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
    batches = map(strategy.experimental_local_results, strategy.experimental_distribute_dataset(tfrecords().batch(500)))
    assert [record for halves in batches for half in halves for record in half.numpy()] == RECORDS


def check_corruption_is_named_or_skipped():
    seen = []
    records = (record.numpy() for record in PipeModeDataset("corrupt", "TFRecord"))
    assert 'Channel "corrupt", epoch 0: record 2,' in error_of(lambda: seen.extend(records), tf.errors.OpError)
    assert seen == [b"a"]
    error_of(lambda: values(PipeModeDataset("corrupt", "TFRecord", max_corrupted_records_to_skip=1)), tf.errors.OpError)
    assert values(PipeModeDataset("corrupt", "TFRecord", max_corrupted_records_to_skip=2)) == [b"a", b"d"]


def check_mistakes_show_at_once():
    assert 'Did you mean "tfrecord"?' in error_of(lambda: PipeModeDataset("tfrecords"), PipeModeDatasetException)
    assert "not in Pipe mode" in error_of(lambda: PipeModeDataset("files"), PipeModeDatasetException)
    error_of(lambda: PipeModeDataset("recordio", max_corrupted_records_to_skip=1), PipeModeDatasetException)
    error_of(lambda: PipeModeDataset("recordio", "CSV"), tf.errors.InvalidArgumentError)


def check_timings_are_printed():
    assert values(tfrecords(benchmark=True, benchmark_records_interval=1000)) == RECORDS


tf.config.set_logical_device_configuration(
    tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 2
)
for name, check in list(globals().items()):
    if name.startswith("check_"):
        check()
        print("PASSED", name)
unfinished = iter(tfrecords().repeat().prefetch(20_000))  # still reading when the script ends
next(unfinished)
