"""ENet's five stages."""

from __future__ import annotations

from dataclasses import dataclass

import tensorflow as tf
from tensorflow import keras

from enet.blocks import Asymmetric, Bottleneck, Downsampling, Initial, Regular, Upsampling, transposed_convolution

SMALLEST_SCALE = 8


@dataclass
class ENetParams:
    input_dim: tuple[int, int, int]
    num_object_classes: int
    dropout_rate1: float  # in stage 1
    dropout_rate2: float  # in all later stages


class ENetModel(keras.Model):
    """From images (batch, height, width, 3) of any size to class probabilities (batch, height, width, classes)."""

    def __init__(self, params: ENetParams) -> None:
        super().__init__(name="enet")
        early, late = params.dropout_rate1, params.dropout_rate2
        self.initial = Initial()
        self.down1, self.stage1 = Downsampling(64, early), [Regular(64, early) for _ in range(4)]
        self.down2, self.stage2 = Downsampling(128, late), context_stage(late)
        self.stage3 = context_stage(late)
        self.up4, self.stage4 = Upsampling(64, late), [Regular(64, late) for _ in range(2)]
        self.up5, self.stage5 = Upsampling(16, late), [Regular(16, late)]
        self.classifier = transposed_convolution(params.num_object_classes)
        self(tf.zeros((1, *params.input_dim)))  # makes the weights

    def call(self, images: tf.Tensor, training: bool = False) -> tf.Tensor:
        height, width = tf.shape(images)[1], tf.shape(images)[2]
        x = tf.image.per_image_standardization(images)  # some scenes were filmed at dusk
        x = tf.pad(x, [(0, 0), (0, -height % SMALLEST_SCALE), (0, -width % SMALLEST_SCALE), (0, 0)])
        x = self.initial(x, training=training)
        x, indices1 = self.down1(x, training=training)
        x = through(self.stage1, x, training)
        x, indices2 = self.down2(x, training=training)
        x = through([*self.stage2, *self.stage3], x, training)
        x = through(self.stage4, self.up4(x, indices2, training=training), training)
        x = through(self.stage5, self.up5(x, indices1, training=training), training)
        return tf.nn.softmax(self.classifier(x)[:, :height, :width])


def context_stage(dropout: float) -> list[Bottleneck]:
    """The eight blocks of stage 2 or 3, which see ever more of the image."""
    return [
        *(Regular(128, dropout), Regular(128, dropout, dilation=2)),
        *(Asymmetric(128, dropout), Regular(128, dropout, dilation=4)),
        *(Regular(128, dropout), Regular(128, dropout, dilation=8)),
        *(Asymmetric(128, dropout), Regular(128, dropout, dilation=16)),
    ]


def through(blocks: list[Bottleneck], x: tf.Tensor, training: bool) -> tf.Tensor:
    for block in blocks:
        x = block(x, training=training)
    return x
