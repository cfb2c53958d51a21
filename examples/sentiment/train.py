"""Tells good reviews from bad, with Horovod's Keras API: an ordinary SageMaker script."""

from __future__ import annotations

import argparse
import json
import os
import shutil
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import tensorflow as tf
from tensorflow import keras
from tensorflow.keras import ops

import horovod.tensorflow.keras as hvd

PAIR_BUCKETS = 1_000_003  # pairs of words share so many weights
LINEAR_SHARE = 2 / 3  # of the verdict; the convolutional network has the rest


class Reviews(NamedTuple):
    tokens: np.ndarray
    labels: np.ndarray

    def select(self, rows: slice) -> Reviews:
        return Reviews(self.tokens[rows], self.labels[rows])


def parse_args() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--batch-size", type=int, default=32, help="for each rank")
    parser.add_argument("--learning-rate", type=float, default=0.001, help="multiplied by the number of ranks")
    parser.add_argument("--embedding-size", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--train", type=Path, default=os.environ["SM_CHANNEL_TRAIN"])
    parser.add_argument("--test", type=Path, default=os.environ["SM_CHANNEL_TEST"])
    parser.add_argument("--model-dir", type=Path, default=os.environ["SM_MODEL_DIR"])
    return parser.parse_args()


def use_own_gpu() -> None:
    gpus = tf.config.list_physical_devices("GPU")
    if gpus:
        tf.config.set_visible_devices(gpus[hvd.local_rank()], "GPU")


def load(folder: Path, split: str) -> Reviews:
    return Reviews(np.load(folder / f"x_{split}.npy"), np.load(folder / f"y_{split}.npy"))


def equal_shard(reviews: Reviews) -> Reviews:
    """This rank's share. The remainder is dropped: a rank with one more step would wait for the others in vain."""
    count = len(reviews.labels)
    if count < hvd.size():
        raise ValueError(f"{count} reviews are too few to share among {hvd.size()} ranks.")
    return reviews.select(slice(hvd.rank(), count - count % hvd.size(), hvd.size()))


def convolutional_logit(tokens: keras.KerasTensor, vocabulary_size: int, embedding_size: int) -> keras.KerasTensor:
    network = keras.Sequential(
        [
            keras.layers.Embedding(vocabulary_size, embedding_size),
            keras.layers.SpatialDropout1D(0.3),
            keras.layers.Conv1D(250, 3, activation="relu"),
            keras.layers.GlobalMaxPooling1D(),
            keras.layers.Dropout(0.3),
            keras.layers.Dense(250, activation="relu"),
            keras.layers.Dropout(0.2),
            keras.layers.Dense(1),
        ]
    )
    return network(tokens)


def linear_logit(tokens: keras.KerasTensor, vocabulary_size: int) -> keras.KerasTensor:
    """The sum of a weight for each distinct word, and for each distinct pair of neighbouring words."""
    pairs = ops.mod(tokens[:, :-1] * vocabulary_size + tokens[:, 1:], PAIR_BUCKETS)
    features = ops.sort(ops.concatenate([tokens, pairs + vocabulary_size], axis=1))
    is_new = ops.not_equal(features, ops.roll(features, 1, axis=1))
    weights = keras.layers.Embedding(vocabulary_size + PAIR_BUCKETS, 1, embeddings_initializer="zeros")(features)
    return ops.sum(weights[:, :, 0] * ops.cast(is_new, "float32"), axis=1, keepdims=True)


def make_model(length: int, vocabulary_size: int, embedding_size: int) -> keras.Model:
    """Gives two logits for each review. Each is trained on the label by itself, so they make different mistakes."""
    tokens = keras.Input((length,), dtype="int32", name="tokens")
    logits = [convolutional_logit(tokens, vocabulary_size, embedding_size), linear_logit(tokens, vocabulary_size)]
    return keras.Model(tokens, ops.concatenate(logits, axis=1))


def chance_of_positive(logits: tf.Tensor) -> tf.Tensor:
    """The two logits' joint verdict."""
    return ops.sigmoid((1 - LINEAR_SHARE) * logits[:, :1] + LINEAR_SHARE * logits[:, 1:])


def loss(labels: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
    both_labels = ops.tile(ops.reshape(labels, (-1, 1)), (1, 2))
    return keras.losses.binary_crossentropy(both_labels, logits, from_logits=True)


def accuracy(labels: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
    return keras.metrics.binary_accuracy(ops.reshape(labels, (-1, 1)), chance_of_positive(logits))


def make_classifier(model: keras.Model) -> keras.Model:
    """The model as it is scored and served: from word ids to one probability."""
    return keras.Model(model.input, chance_of_positive(model.output))


def print_epoch(epoch: int, logs: dict[str, float]) -> None:
    if hvd.rank() == 0:
        names = ("loss", "accuracy", "val_loss", "val_accuracy")
        print(f"epoch={epoch + 1}", *(f"{name}={logs[name]:.4f}" for name in names), flush=True)


@hvd.elastic.run
def fit(state: hvd.elastic.KerasState, reviews: Reviews, rate: float, args: argparse.Namespace) -> None:
    """Train on nine tenths of the reviews, which prepare.py has shuffled, and validate on the rest."""
    if state.epoch:  # or it would repeat the first epoch's order, and with that its dropout
        keras.utils.set_random_seed(args.seed + hvd.rank() + hvd.size() * state.epoch)
    held_out = len(reviews.labels) // 10
    state.model.fit(
        *equal_shard(reviews.select(slice(held_out, None))),
        validation_data=tuple(equal_shard(reviews.select(slice(held_out)))),
        batch_size=args.batch_size,
        initial_epoch=state.epoch,
        epochs=args.epochs,
        verbose=0,
        callbacks=[
            hvd.callbacks.LearningRateWarmupCallback(initial_lr=rate, warmup_epochs=1),
            hvd.callbacks.LearningRateScheduleCallback(initial_lr=rate, multiplier=0.25, start_epoch=1),
            hvd.callbacks.MetricAverageCallback(),
            hvd.elastic.UpdateEpochStateCallback(state),
            hvd.elastic.CommitStateCallback(state, batches_per_commit=sys.maxsize),  # so only after each epoch
            keras.callbacks.LambdaCallback(on_epoch_end=print_epoch),
        ],
    )


def count_correct(model: keras.Model, reviews: Reviews) -> tuple[int, int]:
    """How many reviews all ranks together got right, and how many they scored: each exactly once."""
    tokens, labels = reviews.select(slice(hvd.rank(), None, hvd.size()))
    positive = model.predict(tokens, batch_size=64, verbose=0)[:, 0] > 0.5
    correct, scored = hvd.allreduce(np.array([np.sum(positive == labels), len(labels)]), op=hvd.Sum)
    return int(correct), int(scored)


def main() -> None:
    args = parse_args()
    hvd.init()
    use_own_gpu()
    keras.utils.set_random_seed(args.seed + hvd.rank())
    training, test = load(args.train, "train"), load(args.test, "test")
    vocabulary = args.train / "vocabulary.json"

    model = make_model(training.tokens.shape[1], len(json.loads(vocabulary.read_text())), args.embedding_size)
    rate = args.learning_rate * hvd.size()
    # A batch holds nearly as many tokens as the vocabulary has words, so sparse gradients would save little.
    optimizer = hvd.DistributedOptimizer(keras.optimizers.Adam(rate), sparse_as_dense=True)
    model.compile(optimizer, loss=loss, metrics=[accuracy])
    fit(hvd.elastic.KerasState(model, epoch=0), training, rate, args)
    classifier = make_classifier(model)
    correct, scored = count_correct(classifier, test)
    if hvd.rank() == 0:
        print(f"test_accuracy={correct / scored:.4f} test_reviews={scored} steps={int(optimizer.iterations)}")
        classifier.export(str(args.model_dir / "1"), verbose=False)
        shutil.copyfile(vocabulary, args.model_dir / vocabulary.name)


if __name__ == "__main__":
    main()
