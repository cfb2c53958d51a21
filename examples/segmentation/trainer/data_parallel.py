"""A training loop on the smdistributed API."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Callable, Sequence

import numpy as np
import tensorflow as tf
from datasets.camvid.loader import DatasetLoader
from tensorflow import keras

import smdistributed.dataparallel.tensorflow as sdp
from trainer import batches
from trainer.checkpoint import BestCheckpoint, Progress
from trainer.optimizer import Optimizer
from trainer.scores import Scores, class_weights, confusion_matrix, dice_loss, weighted_loss


@dataclass
class TrainerParams:
    num_classes: int
    batch_size: int  # for each rank
    learning_rate: float  # for one rank; multiplied by their number, and lowered to zero along a cosine
    epochs: int
    save_checkpoint: bool = False
    checkpoint_path: Path | None = None
    load_best_checkpoint_after_fit: bool = False


class Trainer:
    """Every rank must make one and call the same methods, since ranks wait for each other in them.

    Callbacks, checkpoints and the export happen on rank 0 alone.
    """

    def __init__(
        self,
        params: TrainerParams,
        dataset_loader: DatasetLoader,
        model: keras.Model,
        extra_callbacks: Sequence[keras.callbacks.Callback] = (),
    ) -> None:
        if params.save_checkpoint and params.checkpoint_path is None:
            raise ValueError("save_checkpoint needs a checkpoint_path.")
        self.params, self.model = params, model
        self.training = batches.for_training(dataset_loader.train, params.batch_size)
        self.validation = batches.for_scoring(dataset_loader.val, params.batch_size)
        self.weights = class_weights(self._count_pixels(dataset_loader.train))
        steps = max(1, params.epochs * len(self.training))
        self.optimizer = Optimizer(model.trainable_variables, params.learning_rate * sdp.size(), steps)

        leads = sdp.rank() == 0
        self.callbacks = keras.callbacks.CallbackList(list(extra_callbacks) if leads else [], model=model)
        self.checkpoint = BestCheckpoint(model, params.checkpoint_path) if leads and params.checkpoint_path else None
        self.variables = [*model.weights, *self.optimizer.variables]
        self.progress = self.checkpoint and Progress(self.variables, self.checkpoint)

        # An open batch size, so that a short last batch does not build the graphs again.
        self._train_step = tf.function(self._learn, input_signature=self.training.element_spec)
        self._score_step = tf.function(self._score, input_signature=self.training.element_spec)

    def fit(self) -> None:
        """Train, going on from the last epoch that was saved. Given only best weights, start from those."""
        done = int(sum_over_ranks(self.progress.restore() if self.progress else 0))
        if done:
            sdp.broadcast_variables(self.variables, root_rank=0)
        elif self._restore():
            self._keep_if_best(self._measure(self._score_step, self.validation))
        self.callbacks.on_train_begin()
        for epoch in range(done, self.params.epochs):
            self.callbacks.on_epoch_begin(epoch)
            scores = self._run_epoch()
            if self.progress and self.params.save_checkpoint:
                self.progress.save(epoch + 1)
            self.callbacks.on_epoch_end(epoch, scores)
        if self.params.load_best_checkpoint_after_fit:
            self._restore()
        self.callbacks.on_train_end()

    def evaluate(self, pairs: tf.data.Dataset) -> Scores:
        """The scores over the `pairs` of all ranks together."""
        return self._measure(self._score_step, batches.for_scoring(pairs, self.params.batch_size))

    def save_model(self, model_path: Path) -> None:
        """Export a SavedModel, which takes images of any size, to `model_path`/1."""
        if sdp.rank() == 0:
            images = tf.TensorSpec((None, None, None, 3), tf.float32, name="images")
            saved = tf.Module()  # Keras's own export takes a signature only from Keras 3 on
            saved.weights = list(self.model.weights)
            saved.serve = tf.function(lambda images: self.model(images, training=False), input_signature=[images])
            tf.saved_model.save(saved, str(Path(model_path, "1")), signatures=saved.serve)

    def _count_pixels(self, pairs: tf.data.Dataset) -> np.ndarray:
        counts = sum(np.bincount(labels.numpy().ravel(), minlength=256) for _, labels in pairs)
        return sum_over_ranks(counts[: self.params.num_classes])

    def _restore(self) -> bool:
        """Give every rank the weights of rank 0, from its checkpoint if it has one. Says whether it had."""
        restored = self.checkpoint is not None and self.checkpoint.restore()
        sdp.broadcast_variables(self.model.weights, root_rank=0)
        return bool(sum_over_ranks(restored))

    def _run_epoch(self) -> dict[str, float]:
        training = self._measure(self._train_step, self.training)
        self._average_statistics()
        validation = self._measure(self._score_step, self.validation)
        self._keep_if_best(validation)
        return {
            "loss": training.loss,
            "mean_iou": training.mean_iou,
            "val_loss": validation.loss,
            "val_mean_iou": validation.mean_iou,
        }

    def _average_statistics(self) -> None:
        """Batch normalisation gathers its statistics on each rank apart, but all ranks must score the same model."""
        for statistic in self.model.non_trainable_weights:
            statistic.assign(sdp.oob_allreduce(tf.convert_to_tensor(statistic)))

    def _keep_if_best(self, validation: Scores) -> None:
        if self.checkpoint and self.params.save_checkpoint:
            self.checkpoint.offer(validation.mean_iou)

    def _measure(self, step: Callable[..., tuple[tf.Tensor, ...]], data: tf.data.Dataset) -> Scores:
        results = [step(images, labels) for images, labels in data]
        loss, weight, confusion = (sum_over_ranks(np.sum(part, axis=0, dtype=np.float64)) for part in zip(*results))
        return Scores(float(loss / weight), confusion)

    def _learn(self, images: tf.Tensor, labels: tf.Tensor) -> tuple[tf.Tensor, ...]:
        with tf.GradientTape() as tape:
            probabilities = self.model(images, training=True)
            loss, weight = weighted_loss(labels, probabilities, self.weights)
            mean_loss = tf.math.divide_no_nan(loss, weight)  # a batch may be all void
            objective = mean_loss + dice_loss(labels, probabilities)
        gradients = sdp.DistributedGradientTape(tape).gradient(objective, self.model.trainable_variables)
        self.optimizer.apply(gradients)
        return loss, weight, confusion_matrix(labels, probabilities)

    def _score(self, images: tf.Tensor, labels: tf.Tensor) -> tuple[tf.Tensor, ...]:
        probabilities = self.model(images, training=False)
        return (*weighted_loss(labels, probabilities, self.weights), confusion_matrix(labels, probabilities))


def sum_over_ranks(values: np.ndarray | float) -> np.ndarray:
    """In float64, since float32 cannot count millions of pixels exactly."""
    return sdp.oob_allreduce(tf.constant(np.asarray(values, np.float64)), op=sdp.ReduceOp.SUM).numpy()
