"""Muon for the inner convolutions, and Adam for the other weights. ENet learns in fewer epochs that way."""

from __future__ import annotations

from typing import Sequence

import tensorflow as tf
from tensorflow import keras

MOMENTUM = 0.9
KERNEL_STEP = 0.3  # the root mean square of a kernel's update, as a share of the learning rate
WEIGHT_DECAY = 0.05


class Optimizer:
    """Updates `weights`, at a learning rate that falls to zero along a cosine in so many `steps`."""

    def __init__(self, weights: Sequence[keras.Variable], learning_rate: float, steps: int) -> None:
        self.weights = weights
        self.schedule = keras.optimizers.schedules.CosineDecay(learning_rate, steps)
        kernels = [index for index, weight in enumerate(weights) if len(weight.shape) == 4]
        inner_kernels = kernels[1:-1]  # those that touch neither the image nor the classes
        self.momenta = {index: tf.Variable(tf.zeros(weights[index].shape), trainable=False) for index in inner_kernels}
        self.others = [index for index in range(len(weights)) if index not in self.momenta]
        self.adam = keras.optimizers.Adam(self.schedule, beta_2=0.99)
        self.adam.build([weights[index] for index in self.others])

    @property
    def variables(self) -> list[keras.Variable | tf.Variable]:
        """The state that a checkpoint must hold."""
        return [*self.adam.variables, *self.momenta.values()]

    def apply(self, gradients: Sequence[tf.Tensor]) -> None:
        """Take one step. The gradients are in the order of the weights."""
        rate = self.schedule(self.adam.iterations)
        for index, momentum in self.momenta.items():
            kernel, gradient = self.weights[index], gradients[index]
            momentum.assign(MOMENTUM * momentum + gradient)
            direction = orthogonalised(MOMENTUM * momentum + gradient)  # Nesterov's look ahead
            kernel.assign_sub(rate * (KERNEL_STEP * direction + WEIGHT_DECAY * kernel))
        self.adam.apply_gradients([(gradients[index], self.weights[index]) for index in self.others])


@tf.function
def orthogonalised(update: tf.Tensor) -> tf.Tensor:
    """A kernel's update, taken as a matrix, with its singular values evened out and a root mean square near 1.

    The weak directions of a gradient then move as fast as the strong ones.
    """
    matrix = tf.math.l2_normalize(tf.reshape(update, (-1, update.shape[-1])), epsilon=1e-24)
    is_tall = matrix.shape[0] > matrix.shape[1]
    if is_tall:  # the products below are smaller for a wide matrix
        matrix = tf.transpose(matrix)
    for _ in range(5):  # Newton-Schulz iterations, with Muon's coefficients
        gram = tf.matmul(matrix, matrix, transpose_b=True)
        matrix = 3.4445 * matrix + (2.0315 * gram @ gram - 4.775 * gram) @ matrix
    if is_tall:
        matrix = tf.transpose(matrix)
    return tf.reshape(matrix, update.shape) * max(matrix.shape) ** 0.5
