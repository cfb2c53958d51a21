"""Checks of Horovod and smdistributed for TensorFlow, on Keras 2 or 3.

N ranks with batch B must end with the weights of one process with batch N x B.
"""

import functools
import json
import os
import sys
import zipfile

import keras
import numpy as np
import tensorflow as tf

import horovod.keras as hvk
import horovod.tensorflow as hvd
import smdistributed.dataparallel.tensorflow as sdp
import smdistributed.dataparallel.tensorflow.keras as sdk

from checking import close, raises, run_checks

LOADED_BEFORE_INIT = keras.optimizers.SGD(1.0, name="SGD.horovod_op-Sum")
OTHERS = hvd.ProcessSet(range(1, int(os.environ["OMPI_COMM_WORLD_SIZE"])))
hvd.init(process_sets=[OTHERS])
rank, size = hvd.rank(), hvd.size()
IS_KERAS_3 = hasattr(keras, "ops")
assert keras.Model is tf.keras.Model
assert (os.environ["TRAINSHED_COMPAT"] == "keras2") != IS_KERAS_3
random = np.random.default_rng(0)
IDS = random.integers(20, size=(4, size, 6, 3))  # step, rank, example
TARGETS = random.normal(size=(4, size, 6, 1)).astype("float32")
MINE, ALL = slice(rank, rank + 1), slice(0, size)
SGD = functools.partial(keras.optimizers.SGD, 0.1, momentum=0.9)


def batches(ranks):
    """The ids and the targets of all steps, for this slice of the ranks."""
    return IDS[:, ranks].reshape(4, -1, 3), TARGETS[:, ranks].reshape(4, -1, 1)


def network(seed, norm=keras.layers.Identity):
    keras.utils.set_random_seed(seed)
    layers = [keras.layers.Embedding(50, 4), keras.layers.Flatten(), norm(), keras.layers.Dense(1)]
    return keras.Sequential([keras.Input((3,), dtype="int64"), *layers])


def fit(model, ranks, optimizer=None, callbacks=(), **options):
    """Fit on these ranks' data. With no optimizer, the model keeps the one that it has."""
    if optimizer:
        model.compile(optimizer, "mse", **options)
    model.fit(tf.data.Dataset.from_tensor_slices(batches(ranks)), callbacks=list(callbacks), shuffle=False, verbose=0)
    return model


def same_weights(ours, whole, tolerance=1e-5):
    for mine, expected in zip(ours.get_weights(), whole.get_weights(), strict=True):
        close(mine, expected, tolerance)


@functools.cache
def reference():
    """The model that one process trains on all ranks' data."""
    return fit(network(0), ALL, SGD())


def fit_distributed(optimizer, api=hvk, model=None, **options):
    """Fit on this rank's data, from weights that differ by rank until the callback has broadcast them."""
    return fit(model or network(rank), MINE, optimizer, [api.callbacks.BroadcastGlobalVariablesCallback(0)], **options)


def check_keras_parity():
    same_weights(fit_distributed(hvk.DistributedOptimizer(SGD())), reference())
    same_weights(fit_distributed(sdk.DistributedOptimizer(SGD(), sparse_as_dense=True), sdk), reference())


def check_keras_options():
    halved = sdp.DistributedOptimizer(SGD(), compression=hvd.Compression.fp16)
    same_weights(fit_distributed(halved, run_eagerly=True), reference(), 2e-3)
    if not IS_KERAS_3:
        legacy = hvk.DistributedOptimizer(keras.optimizers.legacy.SGD(0.1, momentum=0.9), gradient_predivide_factor=2.0)
        same_weights(fit_distributed(legacy), fit(network(0), ALL, keras.optimizers.legacy.SGD(0.1, momentum=0.9)))
    whole = network(0)
    whole.compile(SGD(), "mse")
    whole.fit(IDS.reshape(-1, 3), TARGETS.reshape(-1, 1), batch_size=12 * size, shuffle=False, verbose=0)
    accumulating = hvk.DistributedOptimizer(SGD(), backward_passes_per_step=2, average_aggregated_gradients=True)
    same_weights(fit_distributed(accumulating), whole)


def check_xla_forced_on():
    same_weights(fit_distributed(hvk.DistributedOptimizer(SGD()), jit_compile=True), reference())
    inner = tf.function(lambda x: x * 2, jit_compile=True)
    outer = tf.function(lambda x: hvd.allreduce(inner(x), op=hvd.Sum), jit_compile=True)
    for shape in ([1], [2]):
        close(outer(tf.ones(shape)), [2 * size] * shape[0])
    assert "HloModule" in inner.experimental_get_compiler_ir(tf.ones(1))()


def check_an_overflow_on_one_rank_is_skipped_by_all():
    optimizer = keras.mixed_precision.LossScaleOptimizer(hvk.DistributedOptimizer(keras.optimizers.SGD(1.0)))
    weight = (keras.Variable if IS_KERAS_3 else tf.Variable)(0.0)
    for gradient in (np.inf if rank else 1.0, rank * 2.0**14):
        optimizer.apply_gradients([(tf.constant(gradient), weight)])
    close(weight.numpy(), -(size - 1) / 2 * (1 if IS_KERAS_3 else 2.0**14))  # Keras 3 unscales by itself


def check_tape_parity_with_sparse_and_unused_variables():
    def trained(ranks, wrap, compiled):
        model, extra, optimizer = network(0), tf.Variable(1.0), keras.optimizers.SGD(0.1)
        variables = [*model.trainable_variables, extra]

        def step(ids, targets):
            with wrap(tf.GradientTape()) as tape:
                loss = tf.reduce_mean(tf.square(model(ids) - targets))
                if ranks.start == 0:
                    loss += extra**2 * (1 if ranks is MINE else 1 / size)
            gradients = tape.gradient(loss, variables)
            assert isinstance(gradients[0], tf.IndexedSlices)
            optimizer.apply_gradients(zip(gradients, variables, strict=True))

        step = tf.function(step) if compiled else step
        for ids, targets in zip(*batches(ranks), strict=True):
            step(ids, targets)
        return [variable.numpy() for variable in variables]

    whole = trained(ALL, lambda tape: tape, False)
    for wrap, compiled in ((hvd.DistributedGradientTape, False), (sdp.DistributedGradientTape, True)):
        for mine, expected in zip(trained(MINE, wrap, compiled), whole, strict=True):
            close(mine, expected)


def check_sync_batch_norm_parity():
    ours = fit_distributed(hvk.DistributedOptimizer(SGD()), model=network(rank, hvd.SyncBatchNormalization))
    same_weights(ours, fit(network(0, keras.layers.BatchNormalization), ALL, SGD()), 1e-3)


def check_a_saved_model_reloads_and_goes_on_averaging():
    model = fit_distributed(hvk.DistributedOptimizer(SGD()))
    for name in ("model.keras", "model.h5", *([] if IS_KERAS_3 else ["saved_model"])):
        model.save(name)  # all ranks of a host, to one path
        hvd.barrier()
        whole = fit(network(0), ALL, SGD())
        if name == "saved_model":  # Keras 2 itself drops the momentum in this format
            whole.save(f"whole-{rank}")
            whole = keras.models.load_model(f"whole-{rank}")
        fit(whole, ALL)
        for load in (hvk.load_model, keras.models.load_model):
            same_weights(fit(load(name), MINE), whole)
    with zipfile.ZipFile("model.keras") as archive:
        saved = json.loads(archive.read("config.json"))["compile_config"]["optimizer"]
    plain = keras.optimizers.serialize(SGD())  # so a Keras without Horovod can load it
    assert (saved["class_name"], saved["config"].keys()) == ("SGD", plain["config"].keys())
    assert "horovod" not in saved["module"]


def check_a_saved_optimizer_keeps_how_it_was_distributed():
    def moves(optimizer):
        """How far two passes move a shared and a local variable, when each rank's gradient is its number plus 1."""
        variables = [(keras.Variable if IS_KERAS_3 else tf.Variable)(0.0) for _ in range(2)]
        if optimizer is partial:
            optimizer.register_local_var(variables[1])
        for _ in range(2):
            optimizer.apply_gradients([(tf.constant(rank + 1.0), variable) for variable in variables])
        return [-variable.numpy() for variable in variables]

    def reloaded(optimizer):
        return keras.optimizers.deserialize(json.loads(json.dumps(keras.optimizers.serialize(optimizer))))

    total = sum(range(size + 1))
    options = {"op": hvd.Sum, "backward_passes_per_step": 2, "average_aggregated_gradients": True}
    partial = hvk.DistributedOptimizer(keras.optimizers.SGD(1.0), **options)
    close(moves(partial), [total, (rank + 1) / size])
    close(moves(reloaded(reloaded(partial))), [total, (rank + 1) / size])
    close(moves(reloaded(sdp.DistributedOptimizer(keras.optimizers.SGD(1.0)))), [size + 1] * 2)
    close(moves(reloaded(keras.optimizers.SGD(1.0))), [2 * (rank + 1)] * 2)
    close(moves(LOADED_BEFORE_INIT), [2 * total] * 2)
    if not IS_KERAS_3:
        close(moves(reloaded(hvk.DistributedOptimizer(keras.optimizers.legacy.SGD(1.0)))), [size + 1] * 2)


def check_a_variable_that_no_rank_used_stays_as_it_is():
    """In each step, `users` are the ranks whose loss has the second variable. A rank traces anew when that changes."""
    everyone = range(size)

    def trained(optimizer, wrap_tape, ranks, passes=1):
        used, other = ((keras.Variable if IS_KERAS_3 else tf.Variable)(1.0) for _ in range(2))
        getattr(optimizer, "_create_all_weights", getattr(optimizer, "build", None))([used, other])

        def step(share):
            with wrap_tape(tf.GradientTape()) as tape:
                loss = used * used + (share * other * other if share else 0)
            gradients, _ = tf.clip_by_global_norm(tape.gradient(loss, [used, other]), 100.0)
            optimizer.apply_gradients(zip(gradients, [used, other], strict=True))

        step = step if ranks is everyone else tf.function(step, autograph=False)
        for users in ([], everyone, [], [0], []):
            for _ in range(passes):
                step(sum(user in users for user in ranks) / len(ranks))
        return [used.numpy(), other.numpy()]

    kinds = [functools.partial(SGD, weight_decay=0.5)]
    kinds += [] if IS_KERAS_3 else [functools.partial(keras.optimizers.legacy.SGD, 0.1, momentum=0.9)]
    for make in kinds:
        expected = trained(make(), lambda tape: tape, everyone)
        close(trained(make(), hvd.DistributedGradientTape, [rank]), expected)
        close(trained(hvk.DistributedOptimizer(make()), lambda tape: tape, [rank]), expected)
        accumulating = hvk.DistributedOptimizer(make(), backward_passes_per_step=2, average_aggregated_gradients=True)
        close(trained(accumulating, lambda tape: tape, [rank], passes=2), expected)

    v1 = tf.compat.v1
    with tf.Graph().as_default(), v1.Session() as session:
        used, other = v1.get_variable("used", initializer=1.0), v1.get_variable("other", initializer=1.0)
        optimizer = hvd.DistributedOptimizer(v1.train.MomentumOptimizer(0.1, 0.9))
        without, both = optimizer.minimize(used * used), optimizer.minimize(used * other if rank == 0 else used * used)
        session.run(v1.global_variables_initializer())
        for step in (both, without, without):
            session.run(step)
            close(session.run(other), 1 - 0.1 / size)


def check_ranks_export_to_one_folder_at_once():
    model = tf.Module()
    model.weights = [tf.Variable(tf.ones(200_000)) for _ in range(5)]
    for _ in range(5):
        hvd.barrier()
        tf.saved_model.save(model, "exported")
    hvd.barrier()
    assert len(tf.saved_model.load("exported").weights) == 5


def check_callbacks_with_old_and_new_signatures():
    def rates(callback):
        model, seen = network(0), []
        note = keras.callbacks.LambdaCallback(on_epoch_end=lambda _, logs: seen.append((logs["lr"], logs["loss"])))
        model.compile(hvk.DistributedOptimizer(keras.optimizers.SGD(0.06)), "mse")
        ids, targets = batches(MINE)
        model.fit(
            ids[0], targets[0], epochs=3, callbacks=[hvk.callbacks.MetricAverageCallback(), callback, note], verbose=0
        )
        assert hvd.allgather_object(seen) == [seen] * size
        return [rate for rate, _ in seen]

    warming = [0.06 * (1 + (size - 1) / 2) / size, 0.06, 0.06]
    close(rates(hvk.callbacks.LearningRateWarmupCallback(warmup_epochs=2)), warming)
    close(rates(hvk.callbacks.LearningRateWarmupCallback(0.12, 2)), np.multiply(warming, 2))
    close(rates(hvk.callbacks.LearningRateScheduleCallback(start_epoch=1, multiplier=0.5)), [0.06, 0.03, 0.03])


def check_operations_and_their_gradients():
    functions = {
        lambda x: hvd.allreduce(x, average=False): (sum(range(size + 1)), size),
        lambda x: hvd.allreduce(x, op=hvd.Min): (1, size * (rank == 0)),
        lambda x: hvd.grouped_allreduce([x, x])[1]: ((size + 1) / 2, 1),
        lambda x: hvd.broadcast(x, size - 1): (size, rank == size - 1),
        lambda x: hvd.alltoall(x, [1] * size)[0]: (1, 1),
        hvd.allgather: (1, 1),
        hvd.reducescatter: ((size + 1) / 2, 1),
        sdp.oob_allreduce: ((size + 1) / 2, 1),
    }

    def evaluate(function):
        x = tf.fill([size], rank + 1.0)
        with tf.GradientTape() as tape:
            tape.watch(x)
            result = function(x)
        return result[0], tape.gradient(result, x)[0]

    for function, expected in functions.items():
        close(evaluate(function), expected)
        close(tf.function(functools.partial(evaluate, function))(), expected)
    for dtype in (tf.float32, tf.bfloat16, tf.int32):
        large = tf.function(lambda x: hvd.allreduce(x, op=hvd.Sum))(tf.ones(3_000_000, dtype))
        assert (large.dtype, int(tf.reduce_min(large))) == (dtype, size)
    for _ in range(rank):
        tf.function(hvd.allreduce)(1.0)
    assert hvd.join() == size - 1
    x = tf.ones(size)
    close(tf.function(lambda: tf.gradients(3 * hvd.alltoall(x), x)[0])(), [3] * size)


def check_the_kernel_for_floats_takes_any_shape_and_spares_what_is_still_needed():
    kept = tf.Variable([rank + 1.0])

    @tf.function(input_signature=[tf.TensorSpec(None)])
    def sums(x):
        doubled = 2 * x
        return *hvd.grouped_allreduce([x, doubled, doubled, 3 * x, kept], op=hvd.Sum), doubled

    for shape in ([], [2, 3], [3, 2], [0, 4]):
        x = tf.ones(shape)
        results = sums(x)
        for result, value in zip(
            (x, *results[:4], results[5]), (1, size, 2 * size, 2 * size, 3 * size, 2), strict=True
        ):
            assert result.shape == shape
            close(result, np.full(shape, value))
        close([results[4], kept], [[sum(range(size + 1))], [rank + 1]])
    if sys.platform == "linux" and "TRAINSHED_NCCL" not in os.environ:
        (call,) = [node for node in sums.get_concrete_function().graph.as_graph_def().node if node.op == "PyFunc"]
        assert "_kernel" in call.attr


def check_errors_have_the_types_that_scripts_catch():
    def in_session(function):
        with tf.Graph().as_default(), tf.compat.v1.Session() as session:
            session.run(function())

    for run in (lambda function: function(), lambda function: tf.function(function)(), in_session):
        with raises('allreduce "loss"', "(1,) on rank 0", kind=tf.errors.FailedPreconditionError):
            run(lambda: hvd.allreduce(tf.ones(rank + 1), name="loss"))
        with raises("cannot split", kind=tf.errors.InvalidArgumentError):
            run(lambda: hvd.alltoall(tf.ones(size + 1)))
    with raises("(1,) on rank 0", kind=hvd.HorovodInternalError):
        hvd.allreduce(tf.ones(rank + 1))
    with raises("the script's own", kind=tf.errors.UnknownError):
        raise tf.errors.UnknownError(None, None, "the script's own")


def check_sparse_tensors_are_only_summed_or_averaged():
    rows = tf.IndexedSlices(tf.constant([[size + 1]]), tf.constant([rank]))
    close(hvd.allreduce(rows).values, [[1 + 1 / size]] * size)
    assert hvd.allreduce(rows, op=hvd.Sum).values.dtype == tf.int32
    for options in ({"op": hvd.Min}, {"op": hvd.Adasum}, {"prescale_factor": 2}):
        with raises("can only be summed or averaged", kind=NotImplementedError):
            hvd.grouped_allreduce([tf.ones(1), rows], **options)


def check_operations_and_their_gradients_in_a_process_set():
    """Rank 0 stays outside, so a collective that went to all ranks would never end."""
    count, total = size - 1, sum(range(size))
    only = {"process_set": OTHERS}
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        is_member = hvd.process_set_included_op(OTHERS.process_set_id) > 0
        branch = tf.cond(is_member, lambda: hvd.allreduce(1, op=hvd.Sum, **only), lambda: 0)
        some = hvd.allreduce(1, op=hvd.Sum, **only) if rank else branch
        everyone = hvd.allreduce(some, op=hvd.Sum)
        assert session.run([everyone, hvd.size_op(OTHERS.process_set_id)]) == [count * count, count]
    if rank == 0:
        with raises("rank 0 is not in the process set", kind=tf.errors.InvalidArgumentError):
            hvd.allreduce(1.0, **only)
        return
    functions = {
        lambda x: hvd.allreduce(x, op=hvd.Sum, **only): (total, count),
        lambda x: hvd.allreduce(x, op=hvd.Min, **only): (1, count * (rank == 1)),
        lambda x: hvd.broadcast(x, size - 1, **only): (size - 1, rank == size - 1),
        lambda x: hvk.allgather(x, **only): (1, 1),
        lambda x: hvd.alltoall(x, **only): (1, 1),
        lambda x: hvk.reducescatter(x, op=hvd.Sum, **only): (total, count),
    }
    for function, expected in functions.items():
        x = tf.fill([count], float(rank))
        with tf.GradientTape() as tape:
            tape.watch(x)
            result = function(x)
        close([result[0], tape.gradient(result, x)[0]], expected)


def check_training_averages_only_within_a_process_set():
    """Each rank's gradient is its number plus 1. Rank 0 stays outside, and keeps its own."""
    mean = size / 2 + 1 if rank else 1
    weight = tf.Variable(0.0)
    with hvd.DistributedGradientTape(tf.GradientTape(), process_set=OTHERS) as tape:
        loss = weight * (rank + 1)
    close(tape.gradient(loss, weight), mean)
    optimizer = hvk.DistributedOptimizer(keras.optimizers.SGD(1.0), process_set=OTHERS, backward_passes_per_step=2)
    for each in (optimizer, keras.optimizers.deserialize(keras.optimizers.serialize(optimizer))):
        variable = (keras.Variable if IS_KERAS_3 else tf.Variable)(0.0)
        for _ in range(2):
            each.apply_gradients([(tf.constant(rank + 1.0), variable)])
        close(variable.numpy(), -2 * mean)
    with raises("No process set of rank 0 is registered"):
        keras.optimizers.SGD(name="SGD.horovod_ranks-0").apply_gradients([(tf.constant(1.0), variable)])
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        weight = tf.compat.v1.get_variable("weight", initializer=0.0)
        optimizer = hvd.DistributedOptimizer(tf.compat.v1.train.GradientDescentOptimizer(1), process_set=OTHERS)
        ((gradient, _),) = optimizer.compute_gradients(weight * (rank + 1))
        session.run(weight.initializer)
        close(session.run(gradient), mean)


def check_a_partial_tape_keeps_local_gradients_apart():
    own, common = (keras.layers.Dense(1, use_bias=False) for _ in range(2))
    with tf.GradientTape() as plain:
        loss = own(tf.fill((1, 1), rank + 1.0)) + common(tf.fill((1, 1), rank + 1.0))
    tape = hvd.PartialDistributedGradientTape(plain, local_layers=own)
    (local,), (averaged,) = tape.get_local_and_global_gradients(loss, [common.kernel, own.kernel])
    assert local[0] is own.kernel
    assert averaged[0] is common.kernel
    close([local[1], averaged[1]], [[[(rank + 1) / size]], [[(size + 1) / 2]]])
    with raises("local_layers must be Keras layers"):
        hvd.PartialDistributedGradientTape(plain, local_layers=[own.kernel])
    model = network(rank)
    callback = hvk.callbacks.BroadcastGlobalVariablesCallback(0, local_variables=model.weights[0])
    callback.set_model(model)
    callback.on_train_begin()
    assert [len({str(each) for each in hvd.allgather_object(w)}) for w in model.get_weights()[:2]] == [size, 1]


def check_the_best_model_is_kept():
    model = network(0)
    callback = hvk.callbacks.BestModelCheckpoint(monitor="loss")
    callback.set_model(model)
    with raises("Set its filepath"):
        callback.on_train_begin()
    ending = "keras" if IS_KERAS_3 else "h5"  # Keras 2.14's own callback cannot write .keras
    callback.filepath = f"best-{rank}.{ending}"
    callback.on_train_begin()
    for epoch, loss in enumerate([3.0, 1.0, 2.0]):
        model.weights[-1].assign([loss])
        callback.on_epoch_end(epoch, {"loss": loss})
    close(keras.models.load_model(callback.filepath).get_weights()[-1], [1])


def check_tensorflow_1_graphs():
    v1 = tf.compat.v1
    config = v1.ConfigProto(inter_op_parallelism_threads=1, use_per_session_threads=True)

    def trained(ranks, wrap, hooks):
        with tf.Graph().as_default():
            table = v1.get_variable("table", initializer=tf.ones((50, 1)) * (1 + ranks.start))
            bias = v1.get_variable("bias", initializer=float(ranks.start))
            ids, targets = v1.placeholder(tf.int64, (None, 3)), v1.placeholder(tf.float32, (None, 1))
            loss = tf.reduce_mean(tf.square(tf.reduce_sum(tf.gather(table, ids), 1) + bias - targets))
            step = wrap(v1.train.MomentumOptimizer(0.1, 0.9)).minimize(loss)
            with v1.train.MonitoredTrainingSession(hooks=hooks, config=config) as session:
                for batch in zip(*batches(ranks), strict=True):
                    session.run(step, dict(zip((ids, targets), batch, strict=True)))
                return np.append(*session.run([table, bias]))

    hooks = [hvd.BroadcastGlobalVariablesHook(0)]
    close(trained(MINE, hvd.DistributedOptimizer, hooks), trained(ALL, lambda optimizer: optimizer, []))
    for options in ({"backward_passes_per_step": 2}, {"op": hvd.Adasum}):
        weights = trained(MINE, functools.partial(hvd.DistributedOptimizer, **options), hooks)
        assert weights[-1] != 0
        close(weights, hvd.broadcast_object(weights))
    # Each rank reaches these in another order, and has one thread to run them on.
    with tf.Graph().as_default(), v1.Session(config=config) as session:
        inputs = [tf.random.uniform([], n, n) for n in range(20)]
        for n in sorted(range(20), reverse=bool(rank))[1:]:
            with tf.control_dependencies([inputs[n + 1 if rank else n - 1]]):
                inputs[n] = inputs[n] + tf.random.uniform([], 0, 0)
        close(session.run([hvd.allreduce(tensor) for tensor in inputs]), range(20))


run_checks(globals())
