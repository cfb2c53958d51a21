"""Turns a rank's pairs of image and labels into batches."""

from __future__ import annotations

import tensorflow as tf


def for_training(pairs: tf.data.Dataset, batch_size: int) -> tf.data.Dataset:
    shuffled = pairs.map(_with_int_labels).cache().shuffle(512 * batch_size)
    return shuffled.map(_augment).batch(batch_size).prefetch(1)


def for_scoring(pairs: tf.data.Dataset, batch_size: int) -> tf.data.Dataset:
    return pairs.map(_with_int_labels).batch(batch_size).cache()


def _with_int_labels(image: tf.Tensor, labels: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    return image, tf.cast(labels, tf.int32)


def _augment(image: tf.Tensor, labels: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Mirror half of the images, and vary the exposure."""
    if tf.random.uniform(()) < 0.5:
        image, labels = tf.reverse(image, [1]), tf.reverse(labels, [1])
    return tf.minimum(image * tf.random.uniform((), 0.7, 1.3), 1.0), labels
