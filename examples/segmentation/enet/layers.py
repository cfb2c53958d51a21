"""The small operations that ENet's blocks are made of."""

from __future__ import annotations

import tensorflow as tf
from tensorflow import keras


class BatchNorm(keras.layers.Layer):
    """Batch normalisation on TensorFlow's fused kernel, which Keras 3's own layer does not use."""

    def __init__(self, initial_scale: float = 1.0) -> None:
        super().__init__()
        self.initial_scale = keras.initializers.Constant(initial_scale)

    def build(self, shape: tuple[int | None, ...]) -> None:
        channels = shape[-1:]
        self.scale = self.add_weight(name="scale", shape=channels, initializer=self.initial_scale)
        self.offset = self.add_weight(name="offset", shape=channels, initializer="zeros")
        self.mean = self.add_weight(name="mean", shape=channels, initializer="zeros", trainable=False)
        self.variance = self.add_weight(name="variance", shape=channels, initializer="ones", trainable=False)

    def call(self, x: tf.Tensor, training: bool = False) -> tf.Tensor:
        weights = (self.scale, self.offset, self.mean, self.variance)
        x, mean, variance = tf.compat.v1.nn.fused_batch_norm(
            x, *weights, is_training=bool(training), exponential_avg_factor=0.1
        )
        if training:
            self.mean.assign(mean)
            self.variance.assign(variance)
        return x


class PReLU(keras.layers.Layer):
    """One learnt slope for each channel, so the weights fit any image size."""

    def build(self, shape: tuple[int | None, ...]) -> None:
        self.slope = self.add_weight(name="slope", shape=shape[-1:], initializer=keras.initializers.Constant(0.25))

    def call(self, x: tf.Tensor) -> tf.Tensor:
        positive = tf.nn.relu(x)
        return positive + self.slope * (x - positive)


def pool(x: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """The maximum of each 2x2 window, and where in the flattened batch it was."""
    return tf.nn.max_pool_with_argmax(x, ksize=2, strides=2, padding="VALID", include_batch_in_index=True)


def unpool(x: tf.Tensor, indices: tf.Tensor) -> tf.Tensor:
    """Double the height and width: each value goes where `pool` found its maximum, and the rest is zero."""
    size = tf.shape(x, tf.int64)
    flat = tf.scatter_nd(tf.reshape(indices, [-1, 1]), tf.reshape(x, [-1]), [4 * tf.size(x, tf.int64)])
    return tf.reshape(flat, [size[0], 2 * size[1], 2 * size[2], x.shape[-1]])
