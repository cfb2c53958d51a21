"""ResNet50 on CIFAR-10, streamed through Pipe mode: an ordinary SageMaker script."""

from __future__ import annotations

import argparse
import os
import sys
from pathlib import Path

import inputs
import tensorflow as tf
from tensorflow import keras

import horovod.tensorflow.keras as hvd


def parse_args() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=6)
    parser.add_argument("--batch-size", type=int, default=64, help="for each GPU")
    parser.add_argument("--learning-rate", type=float, default=0.001, help="the highest, after the warm-up")
    parser.add_argument("--slow-input", type=lambda text: text.lower() in ("true", "yes", "1"), default=False)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--model-dir", type=Path, default=os.environ["SM_MODEL_DIR"])
    return parser.parse_args()


def make_model() -> keras.Model:
    """Takes pixels from 0 to 255, so that whoever uses the export need not know the scaling."""
    pixels = keras.Input(inputs.SHAPE, name="pixels")
    scaled = keras.layers.Rescaling(1 / 64, offset=-2)(pixels)
    model = keras.applications.ResNet50(weights=None, input_tensor=scaled, classes=10)
    for layer in model.layers:
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.momentum = 0.9  # with 0.99, a short run's statistics lag far behind its weights
            if layer.name.endswith("_3_bn"):  # each block starts as its shortcut, so the net starts shallow
                layer.gamma.assign(tf.zeros(layer.gamma.shape))
    return model


def print_scores(epoch: int, scores: dict[str, float]) -> None:
    if hvd.rank() == 0:
        print(f"epoch={epoch + 1}", *(f"{name}={value:.4f}" for name, value in scores.items()))


def train(args: argparse.Namespace, strategy: tf.distribute.Strategy) -> None:
    keras.utils.set_random_seed(args.seed)
    batch_size = args.batch_size * strategy.num_replicas_in_sync
    training = inputs.for_training("train", batch_size, slow=args.slow_input, share=(hvd.size(), hvd.rank()))
    if not (steps := len(training) * args.epochs):
        raise ValueError(f"The train channel has fewer images than one batch of {batch_size}.")
    with strategy.scope():
        model = make_model()
        rate = keras.optimizers.schedules.CosineDecay(
            args.learning_rate / 10,
            steps - steps // 10,
            warmup_target=args.learning_rate,
            warmup_steps=steps // 10 or 1,
        )
        optimizer = keras.optimizers.Adam(rate)
        if hvd.size() > 1:  # the seed has given all hosts the same first weights
            optimizer = hvd.DistributedOptimizer(optimizer)
        model.compile(optimizer, "sparse_categorical_crossentropy", metrics=["accuracy"])
        model.optimizer.build(model.trainable_variables)  # or a backup of its state would be passed over
    checkpoints = Path(os.environ["SM_INPUT_DIR"]).with_name("checkpoints")
    saving = "epoch" if hvd.rank() == 0 else sys.maxsize  # every host restores, and one saves
    backup = keras.callbacks.BackupAndRestore(str(checkpoints / "backup"), saving, delete_checkpoint=False)
    model.fit(
        training,
        validation_data=inputs.for_scoring("validation", batch_size),
        epochs=args.epochs,
        shuffle=False,
        callbacks=[backup, keras.callbacks.LambdaCallback(on_epoch_end=print_scores)],
        verbose=0,
    )
    if hvd.rank() > 0:
        return
    scores = model.evaluate(inputs.for_scoring("test", batch_size), verbose=0, return_dict=True)
    print(f"test_accuracy={scores['accuracy']:.4f} steps={model.optimizer.iterations.numpy()}")
    model.export(str(args.model_dir / "1"), verbose=False)


if __name__ == "__main__":
    hvd.init()
    has_several_gpus = int(os.environ["SM_NUM_GPUS"]) > 1 and hvd.size() == 1
    train(parse_args(), tf.distribute.MirroredStrategy() if has_several_gpus else tf.distribute.get_strategy())
