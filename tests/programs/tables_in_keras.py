"""Checks of sharded embeddings in Keras, against one process with `Embedding`."""

import tempfile
from unittest import mock

import numpy as np
import tensorflow as tf
from tensorflow import keras

import horovod.tensorflow.keras as hvd
from horovod.tensorflow import DistributedGradientTape
from trainshed_job.embeddings import SGD, Adagrad, kernels
from trainshed_job.embeddings.keras import ShardedEmbedding, load_tables, plain_model, save_tables

from checking import close, raises, run_checks
from embedded import ROWS, WIDTH, batches, share

hvd.init()
IS_KERAS_3 = hasattr(keras, "ops")


def model_of(embedding):
    """A model that uses this embedding twice."""
    ids = keras.Input([3], dtype="int64")
    products = keras.layers.Flatten()(embedding(ids) * embedding(ids[:, :1]))
    return keras.Model(ids, keras.layers.Dense(1, kernel_initializer=keras.initializers.Constant(0.3))(products))


def fit(model, optimizer, rank, size, **options):
    """Compile the model, and fit it on one rank's part of each batch."""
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
        if plain:
            for mine, expected in zip(plain.get_weights(), whole.get_weights()):
                close(mine, expected)


def check_the_compiled_loops_give_what_tensorflows_own_do():
    tables = []
    for in_kernels in (kernels.library is not None, False):
        layer = ShardedEmbedding(ROWS, WIDTH, SGD(0.05), initializer=0.5, seed=0)
        with mock.patch.object(kernels, "outrun_framework", return_value=in_kernels):
            for ids in (share(batches()[0][0], hvd.rank(), hvd.size()), 3, np.empty((0, 2), np.int32)):
                with tf.GradientTape() as tape:
                    embeddings = layer(tf.constant(ids))
                    loss = tf.reduce_sum(tf.square(embeddings))
                assert embeddings.shape == (*np.shape(ids), WIDTH)
                keras.optimizers.SGD().apply_gradients(zip(tape.gradient(loss, layer.weights), layer.weights))
            tables.append(layer(tf.range(ROWS)))
    close(*tables, 1e-7)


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
        plain = plain_model(model)
        if plain:
            plain.save(f"{folder}/plain.keras")
            close(keras.models.load_model(f"{folder}/plain.keras")(ids), before)
    with raises("The id 9", "from 0 to 8"):
        tf.function(model)(tf.constant([[9.0]]))


def pair(table_optimizer):
    """A sharded model, and a plain one that has taken its weights and whose table has a dense gradient."""
    sharded = model_of(ShardedEmbedding(ROWS, WIDTH, table_optimizer, initializer=0.5))
    plain = model_of(keras.layers.Embedding(ROWS, WIDTH, embeddings_regularizer=keras.regularizers.L2(1e-20)))
    plain.set_weights(sharded.get_weights())
    return sharded, plain


def same_weights(model, expected, tolerance=1e-5):
    for mine, theirs in zip(model.get_weights(), expected.get_weights(), strict=True):
        close(mine, theirs, tolerance)


def check_the_optimizers_clipping_and_accumulation():
    cases = [({"global_clipnorm": 0.1}, {"backward_passes_per_step": 2, "average_aggregated_gradients": True})]
    if IS_KERAS_3:
        cases += [({"clipnorm": 0.05, "gradient_accumulation_steps": 2, "loss_scale_factor": 8.0}, {})]
        cases += [({"clipvalue": 0.02, "gradient_accumulation_steps": 2}, {})]
    else:
        cases += [({"clipvalue": 0.02}, {}), ({"clipnorm": 0.05}, {})]
    for number, (options, passes) in enumerate(cases):
        kind = keras.optimizers.SGD if IS_KERAS_3 or number < 2 else keras.optimizers.legacy.SGD
        sharded, plain = pair(SGD(0.5))
        # Every rank gives the plain model the whole batch, so averaging changes nothing.
        fit(plain, hvd.DistributedOptimizer(kind(0.5, **options), **passes), 0, 1, run_eagerly=not passes)
        fit(sharded, hvd.DistributedOptimizer(kind(0.5, **options), **passes), hvd.rank(), hvd.size())
        same_weights(sharded, plain)


def check_loss_scaling_with_a_step_that_overflows():
    def scaling():
        inner = hvd.DistributedOptimizer(keras.optimizers.SGD(0.1))
        return keras.mixed_precision.LossScaleOptimizer(inner, initial_scale=2.0**17, dynamic_growth_steps=2)

    keras.mixed_precision.set_global_policy("mixed_float16")
    try:
        sharded, plain = pair(SGD(0.1))
        start = plain.get_weights()[0]
        for model in (sharded, plain):  # in float16, whether a step overflows depends on the rank's batch
            fit(model, scaling(), hvd.rank(), hvd.size())
    finally:
        keras.mixed_precision.set_global_policy("float32")
    assert float(sharded.optimizer.dynamic_scale if IS_KERAS_3 else sharded.optimizer.loss_scale) < 2.0**17
    assert abs(plain.get_weights()[0] - start).max() > 0.01
    same_weights(sharded, plain, 1e-3)


def check_a_loop_that_clips_by_value():
    def train(model, wrap, rank, size):
        optimizer, weights = keras.optimizers.SGD(0.5), model.trainable_weights

        def step(ids, targets, scale):
            with wrap(tf.GradientTape()) as tape:
                loss = tf.reduce_mean(tf.square(model(ids) - targets))
            gradients = [tf.convert_to_tensor(gradient) * scale for gradient in tape.gradient(loss, weights)]
            optimizer.apply_gradients(zip([tf.clip_by_value(each, -0.01, 0.02) for each in gradients], weights))

        runs = [(step, 1.0), (step, 0.5), (tf.function(step), 1.0), (tf.function(step), 0.5)]
        for (run, scale), (ids, targets) in zip(runs, batches()):
            run(share(ids, rank, size), share(targets, rank, size), scale)

    sharded, plain = pair(SGD(0.5))
    train(sharded, DistributedGradientTape, hvd.rank(), hvd.size())
    train(plain, lambda tape: tape, 0, 1)
    same_weights(sharded, plain)
    exported = tf.function(lambda value: tf.clip_by_value(value, 0, 1)).get_concrete_function(tf.TensorSpec(()))
    assert "PyFunc" not in {operation.type for operation in exported.graph.get_operations()}


def check_a_loop_that_accumulates_clips_and_discards_gradients():
    def train(model, wrap, rank, size):
        optimizer, weights = keras.optimizers.SGD(0.5), model.trainable_weights

        def gradients(ids, targets):
            with wrap(tf.GradientTape()) as tape:
                loss = tf.reduce_mean(tf.square(model(share(ids, rank, size)) - share(targets, rank, size)))
            return [tf.convert_to_tensor(gradient) for gradient in tape.gradient(loss, weights)]

        first, second, unused, last, _ = batches()
        means = [(a + b) / 2 for a, b in zip(gradients(*first), gradients(*second))]
        clipped, norm = tf.clip_by_global_norm(means, 0.1)
        optimizer.apply_gradients(zip(clipped, weights))
        gradients(*unused)
        optimizer.apply_gradients(zip(gradients(*last), weights))
        return norm

    sharded, plain = pair(SGD(0.5))
    close(train(sharded, DistributedGradientTape, hvd.rank(), hvd.size()), train(plain, lambda tape: tape, 0, 1))
    same_weights(sharded, plain)
    sharded.trainable_weights[0].assign_sub(0.1)
    with raises("does not train the table"):
        sharded(batches()[0][0])


def check_rank_0_alone_saves_and_loads_the_weights():
    ways = {
        "model.weights.h5": (keras.Model.save_weights, keras.Model.load_weights),
        "checkpoint": (
            lambda model, path: tf.train.Checkpoint(model=model).write(path),
            lambda model, path: tf.train.Checkpoint(model=model).read(path).expect_partial(),
        ),
    }
    if not IS_KERAS_3:
        ways["model.h5"] = ways["model"] = ways["model.weights.h5"]

    def take_step(model):
        found = table_of(model).lookup([1, 1025])
        table_of(model).add_gradient(found.keys, found.rows + 1)
        table_of(model).step()

    def table_of(model):
        return next(layer.table for layer in model.layers if isinstance(layer, ShardedEmbedding))

    for name, (save, load) in ways.items():
        saved, loaded = (model_of(ShardedEmbedding(ROWS, WIDTH, Adagrad(0.5))) for _ in range(2))
        take_step(saved)
        with tempfile.TemporaryDirectory() as folder:
            if hvd.rank() == 0:
                save(saved, f"{folder}/{name}")
                load(loaded, f"{folder}/{name}")
        take_step(saved)
        take_step(loaded)
        same_weights(loaded, saved)

    state = hvd.elastic.KerasState(loaded, keras.optimizers.SGD())
    take_step(loaded)
    state.restore()
    take_step(saved)
    take_step(loaded)
    same_weights(loaded, saved)

    apart = model_of(ShardedEmbedding(ROWS, WIDTH, Adagrad(0.5), save_whole=False))  # as earlier releases saved it
    with tempfile.TemporaryDirectory() as folder:
        apart.save_weights(f"{folder}/dense.weights.h5")
        save_tables(apart, folder)
        loaded.load_weights(f"{folder}/dense.weights.h5")
        with raises("do not hold table", "load_tables"):
            loaded(np.ones((1, 3), "int64"))
        load_tables(loaded, folder)
    close(loaded(np.ones((1, 3), "int64")), apart(np.ones((1, 3), "int64")))


run_checks(globals())
