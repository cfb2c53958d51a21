"""Wide & Deep as the reference script has it, on a sharded table. Arguments: the framework, and the table's rows."""

import json
import os
import resource
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

from trainshed_job.collectives.world import connect
from trainshed_job.embeddings import SGD

BATCH, WIDTH, HIDDEN, RATE, EPOCHS = 128, 128, 256, 0.01 / 8, 5
DATA = Path(os.environ["SM_CHANNEL_DATA"])
IDS = sum(json.loads((DATA / "about.json").read_text())["column_sizes"])
ROWS = int(sys.argv[2]) or IDS

Step = Callable[[np.ndarray, np.ndarray, np.ndarray], float]


def in_pytorch(*, apart: bool = False) -> Step:
    """`apart` is the floor: each rank has a whole table of PyTorch's own, and exchanges nothing."""
    import torch
    from torch import nn

    import horovod.torch as hvd
    from trainshed_job.embeddings.torch import ShardedEmbedding

    hvd.init()
    embedding = nn.Embedding(ROWS, WIDTH, sparse=True) if apart else ShardedEmbedding(ROWS, WIDTH, SGD(RATE))
    output = nn.Linear(26 * WIDTH, 1, bias=False)
    deep_output = nn.Linear(HIDDEN, 1, bias=False)  # the output layer in two parts, which saves joining its inputs
    first, second, third = (nn.Linear(inputs, HIDDEN, bias=False) for inputs in (13, HIDDEN, HIDDEN))
    model = nn.ModuleList([embedding, first, second, third, output, deep_output])
    hvd.broadcast_parameters(model.state_dict(), root_rank=0)
    optimizer = torch.optim.SGD(model.parameters(), RATE)
    if not apart:
        optimizer = hvd.DistributedOptimizer(optimizer, model.named_parameters())

    def step(*batch: np.ndarray) -> float:
        numbers, ids, labels = map(torch.from_numpy, batch)
        optimizer.zero_grad()
        deep = third(second(first(numbers).relu()).relu())
        logits = (embedding(ids).flatten(1) @ output.weight[0])[:, None] + deep_output(deep)
        loss = nn.functional.binary_cross_entropy_with_logits(logits, labels)
        loss.backward()
        optimizer.step()
        return loss.item()

    return step


def in_keras() -> Step:
    import tensorflow as tf
    from tensorflow import keras

    import horovod.tensorflow.keras as hvd
    from trainshed_job.embeddings.keras import ShardedEmbedding

    hvd.init()
    keras.utils.set_random_seed(0)
    deep, ids = inputs = keras.Input([13]), keras.Input([26], dtype="int32")
    for activation in ("relu", "relu", None):
        deep = keras.layers.Dense(HIDDEN, activation, use_bias=False)(deep)
    joined = keras.layers.concatenate([keras.layers.Flatten()(ShardedEmbedding(ROWS, WIDTH, SGD(RATE))(ids)), deep])
    model = keras.Model(inputs, keras.layers.Dense(1, use_bias=False)(joined))
    optimizer = hvd.DistributedOptimizer(keras.optimizers.SGD(RATE))

    @tf.function
    def step(numbers: tf.Tensor, ids: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.nn.sigmoid_cross_entropy_with_logits(labels, model((numbers, ids))))
        optimizer.apply_gradients(zip(tape.gradient(loss, model.trainable_weights), model.trainable_weights))
        return loss

    return lambda *batch: float(step(*batch))


def main() -> None:
    world = connect()
    arrays = [np.load(DATA / f"train_{name}.npy") for name in ("dense_feats", "sparse_feats", "labels")]
    if ROWS != IDS:  # the same ids, scattered over the whole of the larger table
        arrays[1] = np.random.default_rng(0).choice(ROWS, IDS, replace=False).astype(np.int32)[arrays[1]]
    steps = len(arrays[0]) // world.size // BATCH
    batches = [[array[(world.rank * steps + n) * BATCH :][:BATCH] for array in arrays] for n in range(steps)]
    step = {"pytorch": in_pytorch, "keras": in_keras, "apart": lambda: in_pytorch(apart=True)}[sys.argv[1]]()
    first_loss = np.mean([step(*batch) for batch in batches])
    began = time.perf_counter()
    losses = [np.mean([step(*batch) for batch in batches]) for _ in range(EPOCHS)]
    seconds = time.perf_counter() - began
    if not losses[-1] < first_loss:
        raise SystemExit(f"It did not learn: {first_loss} became {losses[-1]}")
    print(f"RESULT {seconds / EPOCHS / steps * 1000} step")
    print(f"RESULT {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6} memory")


main()
