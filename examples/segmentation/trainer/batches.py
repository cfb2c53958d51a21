"""Turns a rank's pairs of image and labels into batches."""

from __future__ import annotations

import tensorflow as tf
from datasets.camvid.loader import VOID


def for_training(pairs: tf.data.Dataset, batch_size: int) -> tf.data.Dataset:
    shuffled = pairs.map(_with_int_labels).cache().shuffle(512 * batch_size)
    return shuffled.map(_augment).batch(batch_size).prefetch(1)


def for_scoring(pairs: tf.data.Dataset, batch_size: int) -> tf.data.Dataset:
    return pairs.map(_with_int_labels).batch(batch_size).cache()


def _with_int_labels(image: tf.Tensor, labels: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    return image, tf.cast(labels, tf.int32)


def _augment(image: tf.Tensor, labels: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Mirror half of the images, zoom most of them, and vary the light."""
    if tf.random.uniform(()) < 0.5:
        image, labels = tf.reverse(image, [1]), tf.reverse(labels, [1])
    if tf.random.uniform(()) < 0.7:  # zooming blurs, and the network must know sharp images too
        image, labels = _zoom(image, labels)
    gamma = tf.exp(tf.random.uniform((), -0.3, 0.3))
    exposure = tf.random.uniform((), 0.7, 1.3)
    tint = tf.random.uniform((3,), 0.93, 1.07)
    return tf.minimum(image**gamma * exposure * tint, 1.0), labels


def _zoom(image: tf.Tensor, labels: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """A random window, scaled to the image's size. What lies outside the image is void."""
    side = tf.exp(tf.random.uniform((), -0.35, 0.15))  # as a share of the image's
    centre = tf.random.uniform((2,), 0.35, 0.65)
    window = [tf.concat([centre - side / 2, centre + side / 2], axis=0)]
    size = image.shape[:2]
    images = tf.image.crop_and_resize(image[None], window, [0], size)
    labels = tf.image.crop_and_resize(labels[None, ..., None], window, [0], size, "nearest", VOID)
    return images[0], tf.cast(labels[0, ..., 0], tf.int32)
