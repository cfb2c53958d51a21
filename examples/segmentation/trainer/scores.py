"""The loss and the scores of a segmentation. Void pixels, labelled beyond the last class, count in none of them."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import tensorflow as tf


@dataclass(frozen=True)
class Scores:
    loss: float
    confusion: np.ndarray  # pixels, with a row for each true class and a column for each predicted one

    @property
    def class_iou(self) -> np.ndarray:
        """Intersection over union; NaN for a class that neither occurs nor is predicted."""
        hits = np.diag(self.confusion)
        union = self.confusion.sum(axis=0) + self.confusion.sum(axis=1) - hits
        return hits / np.where(union > 0, union, np.nan)

    @property
    def mean_iou(self) -> float:
        return float(np.nanmean(self.class_iou))


def class_weights(pixel_counts: np.ndarray) -> np.ndarray:
    """The ENet paper's weights: about 50 for a class that hardly occurs, and 1.4 for one that fills every image."""
    return 1 / np.log(1.02 + pixel_counts / pixel_counts.sum())


def weighted_loss(labels: tf.Tensor, probabilities: tf.Tensor, weights: np.ndarray) -> tuple[tf.Tensor, tf.Tensor]:
    """The sum of the pixels' weighted cross-entropies, and the sum of their weights."""
    classes = len(weights)
    pixel_weights = tf.gather(tf.constant([*weights, 0.0], tf.float32), tf.minimum(labels, classes))
    of_truth = tf.reduce_sum(probabilities * tf.one_hot(labels, classes), axis=-1)
    return -tf.reduce_sum(pixel_weights * tf.math.log(of_truth + 1e-7)), tf.reduce_sum(pixel_weights)


def dice_loss(labels: tf.Tensor, probabilities: tf.Tensor) -> tf.Tensor:
    """One minus the classes' mean overlap with the truth. As in mean IoU, a rare class counts as much as any."""
    classes = probabilities.shape[-1]
    truth = tf.one_hot(labels, classes)
    predicted = probabilities * tf.cast(labels < classes, tf.float32)[..., None]
    shared = tf.reduce_sum(predicted * truth, axis=(0, 1, 2))
    total = tf.reduce_sum(predicted + truth, axis=(0, 1, 2))
    return 1 - tf.reduce_mean((2 * shared + 1) / (total + 1))


def confusion_matrix(labels: tf.Tensor, probabilities: tf.Tensor) -> tf.Tensor:
    classes = probabilities.shape[-1]
    cells = tf.minimum(labels, classes) * classes + tf.argmax(probabilities, axis=-1, output_type=tf.int32)
    counts = tf.math.bincount(tf.reshape(cells, [-1]), minlength=classes**2)
    return tf.reshape(counts[: classes**2], (classes, classes))  # void fills a further row, which is cut off
