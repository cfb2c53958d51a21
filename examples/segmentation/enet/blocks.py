"""ENet's initial block and its bottlenecks."""

from __future__ import annotations

import tensorflow as tf
from tensorflow import keras

from enet.layers import BatchNorm, PReLU, pool, unpool


def convolution(filters: int, kernel: int | tuple[int, int], stride: int = 1, dilation: int = 1) -> keras.layers.Layer:
    return keras.layers.Conv2D(filters, kernel, stride, "same", dilation_rate=dilation, use_bias=False)


def transposed_convolution(filters: int) -> keras.layers.Layer:
    """Doubles the height and width."""
    return keras.layers.Conv2DTranspose(filters, 3, 2, "same", use_bias=False)


class Initial(keras.layers.Layer):
    """Halves the image: 13 learnt filters beside the three pooled colours."""

    def __init__(self) -> None:
        super().__init__()
        self.filters, self.norm, self.activation = convolution(13, 3, stride=2), BatchNorm(), PReLU()

    def call(self, images: tf.Tensor, training: bool = False) -> tf.Tensor:
        joined = tf.concat([self.filters(images), tf.nn.max_pool2d(images, 2, 2, "VALID")], axis=-1)
        return self.activation(self.norm(joined, training=training))


class Bottleneck(keras.layers.Layer):
    """A projection to a quarter of the channels, the `main` convolutions and an expansion, added to a shortcut."""

    def __init__(self, channels: int, dropout: float, main: list[keras.layers.Layer], stride: int = 1) -> None:
        super().__init__()
        self.channels = channels
        self.branch = [
            *(convolution(channels // 4, stride, stride), BatchNorm(), PReLU()),
            *(*main, BatchNorm(), PReLU()),
            *(convolution(channels, 1), BatchNorm(initial_scale=0.1), PReLU()),  # so a block starts near its shortcut
            keras.layers.SpatialDropout2D(dropout),
        ]
        self.activation = PReLU()

    def call(self, x: tf.Tensor, training: bool = False) -> tf.Tensor:
        return self.merge(x, x, training)

    def merge(self, x: tf.Tensor, shortcut: tf.Tensor, training: bool) -> tf.Tensor:
        for layer in self.branch:
            x = layer(x, training=training)
        return self.activation(x + shortcut)


class Regular(Bottleneck):
    def __init__(self, channels: int, dropout: float, dilation: int = 1) -> None:
        super().__init__(channels, dropout, [convolution(channels // 4, 3, dilation=dilation)])


class Asymmetric(Bottleneck):
    def __init__(self, channels: int, dropout: float) -> None:
        super().__init__(channels, dropout, [convolution(channels // 4, (5, 1)), convolution(channels // 4, (1, 5))])


class Downsampling(Bottleneck):
    """Also returns the pooling indices, for the `Upsampling` that undoes it."""

    def __init__(self, channels: int, dropout: float) -> None:
        super().__init__(channels, dropout, [convolution(channels // 4, 3)], stride=2)

    def call(self, x: tf.Tensor, training: bool = False) -> tuple[tf.Tensor, tf.Tensor]:
        pooled, indices = pool(x)
        shortcut = tf.pad(pooled, [(0, 0), (0, 0), (0, 0), (0, self.channels - x.shape[-1])])
        return self.merge(x, shortcut, training), indices


class Upsampling(Bottleneck):
    def __init__(self, channels: int, dropout: float) -> None:
        super().__init__(channels, dropout, [transposed_convolution(channels // 4)])
        self.narrow, self.norm = convolution(channels, 1), BatchNorm()

    def call(self, x: tf.Tensor, indices: tf.Tensor, training: bool = False) -> tf.Tensor:
        shortcut = unpool(self.norm(self.narrow(x), training=training), indices)
        return self.merge(x, shortcut, training)
