"""From a Pipe channel of TFRecords to batches of images."""

from __future__ import annotations

import tensorflow as tf

from sagemaker_tensorflow import PipeModeDataset

SHAPE = (32, 32, 3)
FEATURES = {"image": tf.io.FixedLenFeature([], tf.string), "label": tf.io.FixedLenFeature([], tf.int64)}
SHUFFLE_BUFFER = 10_000
LARGEST_SHIFT = 2


def records(channel: str) -> tf.data.Dataset:
    """Keras wants to know an epoch's length, and a stream does not say, so its first epoch is spent counting."""
    stream = PipeModeDataset(channel, record_format="TFRecord")
    count = stream.reduce(tf.constant(0, tf.int64), lambda total, _: total + 1)
    return tf.data.experimental.assert_cardinality(count)(stream)  # `apply` would give a v1 dataset, which forgets it


def parse(record: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    features = tf.io.parse_single_example(record, FEATURES)
    image = tf.reshape(tf.io.decode_raw(features["image"], tf.uint8), SHAPE)
    return tf.cast(image, tf.float32), features["label"]


def augment(image: tf.Tensor, label: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    padded = tf.pad(image, [[LARGEST_SHIFT] * 2, [LARGEST_SHIFT] * 2, [0, 0]], "REFLECT")
    return tf.image.random_flip_left_right(tf.image.random_crop(padded, SHAPE)), label


def waste_time(image: tf.Tensor, label: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Blur the image again and again, with a kernel too narrow to change it."""
    bell = tf.nn.softmax(-(tf.range(-5.0, 6.0) ** 2) / (2 * 0.1**2))
    kernel = tf.tile((bell[:, None] * bell)[:, :, None, None], [1, 1, 3, 1])
    images = image[None]
    for _ in range(20):
        images = tf.nn.depthwise_conv2d(images, kernel, [1, 1, 1, 1], "SAME")
    return images[0], label


def for_training(channel: str, batch_size: int, *, slow: bool, share: tuple[int, int]) -> tf.data.Dataset:
    """The channel shuffles the files for each epoch, and the buffer mixes the records of neighbouring ones.

    `share` is the number of hosts, and this one's index. All read the same stream, and keep equally many records of it.
    """
    stream = records(channel)
    own = stream.shard(*share).take(len(stream) // share[0])
    images = own.shuffle(SHUFFLE_BUFFER).map(parse).map(augment, tf.data.AUTOTUNE)
    if slow:
        images = images.map(waste_time)
    return images.batch(batch_size, drop_remainder=True).prefetch(tf.data.AUTOTUNE)


def for_scoring(channel: str, batch_size: int) -> tf.data.Dataset:
    return records(channel).map(parse).batch(batch_size).prefetch(tf.data.AUTOTUNE)
