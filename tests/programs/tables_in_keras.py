"""Checks of sharded embeddings in Keras, against one process with `Embedding`."""

import tempfile

import numpy as np
import tensorflow as tf
from tensorflow import keras

import horovod.tensorflow.keras as hvd
from trainshed_job.embeddings import SGD, Adagrad
from trainshed_job.embeddings.keras import ShardedEmbedding, load_tables, plain_model, save_tables

from checking import close, raises, run_checks
from embedded import ROWS, WIDTH, batches, share

hvd.init()


def model_of(embedding):
    """Uses its table twice."""
    ids = keras.Input([3], dtype="int64")
    products = keras.layers.Flatten()(embedding(ids) * embedding(ids[:, :1]))
    return keras.Model(ids, keras.layers.Dense(1, kernel_initializer=keras.initializers.Constant(0.3))(products))


def fit(model, optimizer, rank, size, **options):
    ids, targets = (np.concatenate([share(a, rank, size) for a in arrays]) for arrays in zip(*batches()))
    model.compile(optimizer, "mse", **options)
    model.fit(ids, targets, batch_size=len(ids) // len(batches()), shuffle=False, verbose=0)


def check_parity():
    for ours, theirs, options in (
        (SGD(0.05), lambda: keras.optimizers.SGD(0.05), {}),
        (SGD(0.05), lambda: keras.optimizers.SGD(0.05), {"run_eagerly": True}),
        (Adagrad(0.05, 0.1), lambda: keras.optimizers.Adagrad(0.05, 0.1, 1e-12), {}),
    ):
        layer = ShardedEmbedding(ROWS, WIDTH, ours, initializer=0.5)
        start = hvd.broadcast_object(layer.table.gather(), 0)
        # This makes the gradient dense. Keras 3's Adagrad squares a sparse one before it adds repeated rows up.
        plain_layer = keras.layers.Embedding(ROWS, WIDTH, embeddings_regularizer=keras.regularizers.L2(1e-20))
        sharded, whole = model_of(layer), model_of(plain_layer)
        whole.set_weights([start, *whole.get_weights()[1:]])
        fit(whole, theirs(), 0, 1, **options)
        fit(sharded, hvd.DistributedOptimizer(theirs()), hvd.rank(), hvd.size(), **options)
        assert abs(whole.get_weights()[0] - start).max() > 0.01
        plain = plain_model(sharded)
        assert (plain is None) == (hvd.rank() > 0)
        for mine, expected in zip(plain.get_weights(), whole.get_weights()) if plain else ():
            close(mine, expected)


def check_a_loop_of_ones_own_checkpoints_and_the_plain_file():
    model = keras.Sequential([keras.Input([1]), keras.Sequential([ShardedEmbedding(9, 2, SGD(1))])])
    optimizer, ids = keras.optimizers.Adam(), tf.constant([[3.0]])

    @tf.function
    def step():
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(model(ids))
        optimizer.apply_gradients(zip(tape.gradient(loss, model.trainable_weights), model.trainable_weights))

    before = model(ids)
    with tempfile.TemporaryDirectory() as folder:
        save_tables(model, folder)
        model.save_weights(f"{folder}/dense.weights.h5")
        step()
        close(model(ids), before - 1)
        load_tables(model, folder)
        with raises("spread over the ranks"):
            model.save(f"{folder}/sharded.keras")
        if plain := plain_model(model):
            plain.save(f"{folder}/plain.keras")
            close(keras.models.load_model(f"{folder}/plain.keras")(ids), before)
    with raises("The id 9", "from 0 to 8"):
        tf.function(model)(tf.constant([[9.0]]))


run_checks(globals())
