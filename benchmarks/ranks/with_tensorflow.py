"""An ordinary Horovod script. It runs unchanged on the real Horovod and on Trainshed's.

Given `apart`, the ranks exchange nothing: that is the time which no library can go below.
"""

import sys
from typing import Any

import tensorflow as tf

import horovod.tensorflow as hvd

from timing import measure

layers = tf.keras.layers
APART = "apart" in sys.argv


def time_allreduce(name: str, size: int, repeats: int) -> None:
    tensor = tf.random.normal([size // 4])
    function = tf.function(lambda x: x if APART else hvd.allreduce(x))
    measure(name, lambda: function(tensor), repeats, reports=hvd.rank() == 0)


def time_training(name: str, model: Any, inputs: Any, repeats: int) -> None:
    optimizer, labels = tf.keras.optimizers.Adam(), tf.ones([len(inputs), 1])

    @tf.function
    def step() -> None:
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.square(model(inputs, training=True) - labels))
        gradients = (tape if APART else hvd.DistributedGradientTape(tape)).gradient(loss, model.trainable_variables)
        optimizer.apply_gradients(zip(gradients, model.trainable_variables))

    measure(name, step, repeats, reports=hvd.rank() == 0)


def sentiment_network() -> Any:
    return tf.keras.Sequential(
        [
            layers.Embedding(20_000, 300),
            layers.Dropout(0.2),
            layers.Conv1D(250, 3, activation="relu"),
            layers.MaxPooling1D(),
            layers.GlobalMaxPooling1D(),
            layers.Dense(250, activation="relu"),
            layers.Dropout(0.2),
            layers.Dense(1, activation="sigmoid"),
        ]
    )


def words(count: int) -> Any:
    """Reviews of 400 words whose frequencies follow Zipf's law, as those of real text do."""
    return tf.cast(tf.exp(tf.random.uniform([count, 400], 0, tf.math.log(20_000.0))), tf.int32) - 1


hvd.init()
time_allreduce("allreduce, 1 KB", 1_000, 2000)
time_allreduce("allreduce, 1 MB", 1_000_000, 500)
time_allreduce("allreduce, 25 MB", 25_000_000, 50)
dense = tf.keras.Sequential([*(layers.Dense(256, activation="relu") for _ in range(6)), layers.Dense(1)])
time_training("step: six dense layers of 256, batch 64", dense, tf.random.normal([64, 256]), 300)
time_training("step: the sentiment CNN, batch 16", sentiment_network(), words(16), 25)
