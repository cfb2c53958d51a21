"""The TensorFlow 1 graphs that Hetu's script trains. Tables have as many rows as the prepared data has ids."""

from __future__ import annotations

from typing import Any, Sequence

import prepared
import tensorflow.compat.v1 as tf
from models.load_data import ADULT_PLAIN_COLUMNS

WIDTH, HIDDEN = 128, 256


class _Parts:
    """What the Criteo models are built of."""

    def __init__(self, partitioner: Any, part_all: bool, param_on_gpu: bool) -> None:
        self._partitioner, self._part_all = partitioner, part_all
        self._device = "/gpu:0" if param_on_gpu else "/cpu:0"

    def weight(self, name: str, shape: Sequence[int], *, is_table: bool = False) -> Any:
        partitioner = self._partitioner if is_table or self._part_all else None
        with tf.device("/cpu:0" if is_table else self._device):
            return tf.get_variable(
                name, shape, initializer=tf.random_normal_initializer(0, 0.01), partitioner=partitioner
            )

    def embedded(self, name: str, ids: Any, width: int) -> Any:
        table = self.weight(name, [sum(prepared.about()["column_sizes"]), width], is_table=True)
        return tf.nn.embedding_lookup(table, ids)

    def dense(self, name: str, inputs: Any, units: int) -> Any:
        return tf.matmul(inputs, self.weight(name, [int(inputs.shape[1]), units]))

    def stack(self, inputs: Any, outputs: int) -> Any:
        hidden = tf.nn.relu(self.dense("second", tf.nn.relu(self.dense("first", inputs, HIDDEN)), HIDDEN))
        return self.dense("third", hidden, outputs)


def _flat(embeddings: Any) -> Any:
    return tf.reshape(embeddings, [-1, int(embeddings.shape[1]) * int(embeddings.shape[2])])


def _finished(logits: Any, labels: Any, rate: float) -> tuple[Any, Any, Any]:
    loss = tf.reduce_mean(tf.nn.sigmoid_cross_entropy_with_logits(labels=labels, logits=logits))
    return loss, logits, tf.train.GradientDescentOptimizer(rate)


def wdl_criteo(
    dense_input: Any,
    sparse_input: Any,
    y_: Any,
    partitioner: Any = None,
    part_all: bool = True,
    param_on_gpu: bool = True,
) -> tuple[Any, Any, Any]:
    parts = _Parts(partitioner, part_all, param_on_gpu)
    embeddings = parts.embedded("table", sparse_input, WIDTH)
    joined = tf.concat([_flat(embeddings), parts.stack(dense_input, HIDDEN)], 1)
    return _finished(parts.dense("output", joined, 1), y_, 0.01 / 8)


def dfm_criteo(
    dense_input: Any,
    sparse_input: Any,
    y_: Any,
    partitioner: Any = None,
    part_all: bool = True,
    param_on_gpu: bool = True,
) -> tuple[Any, Any, Any]:
    parts = _Parts(partitioner, part_all, param_on_gpu)
    weights, factors = parts.embedded("weights", sparse_input, 1), parts.embedded("table", sparse_input, WIDTH)
    linear = parts.dense("linear", dense_input, 1) + tf.reduce_sum(weights, 1)
    pairs = tf.square(tf.reduce_sum(factors, 1)) - tf.reduce_sum(tf.square(factors), 1)
    return _finished(linear + tf.reduce_sum(pairs, 1, keepdims=True) / 2 + parts.stack(_flat(factors), 1), y_, 0.01 / 8)


def dcn_criteo(
    dense_input: Any,
    sparse_input: Any,
    y_: Any,
    partitioner: Any = None,
    part_all: bool = True,
    param_on_gpu: bool = True,
) -> tuple[Any, Any, Any]:
    parts = _Parts(partitioner, part_all, param_on_gpu)
    crossed = inputs = tf.concat([_flat(parts.embedded("table", sparse_input, WIDTH)), dense_input], 1)
    for layer in range(3):
        bias = parts.weight(f"cross_bias_{layer}", [int(inputs.shape[1])])
        crossed = inputs * parts.dense(f"cross_{layer}", crossed, 1) + crossed + bias
    return _finished(parts.dense("output", tf.concat([crossed, parts.stack(inputs, HIDDEN)], 1), 1), y_, 0.003 / 8)


def wdl_adult(
    deep: Sequence[Any], wide: Any, y_: Any, cluster: Any = None, task_id: int | None = None
) -> tuple[Any, ...]:
    """The script feeds one column to every table, so each has room for the largest column."""

    def weight(name: str, *shape: int) -> Any:
        return tf.get_variable(name, shape, initializer=tf.random_normal_initializer(0, 0.1, seed=123))

    def layer(name: str, inputs: Any, units: int) -> Any:
        return tf.nn.relu(tf.matmul(inputs, weight(name, int(inputs.shape[1]), units)) + weight(f"{name}_bias", units))

    rows = max(prepared.about()["column_sizes"][:ADULT_PLAIN_COLUMNS])
    placer = tf.train.replica_device_setter(cluster=cluster, worker_device=f"/job:worker/task:{task_id}/gpu:0")
    with tf.device(placer):
        ids, numbers = deep[:ADULT_PLAIN_COLUMNS], deep[ADULT_PLAIN_COLUMNS:]
        embeddings = [tf.gather(weight(f"table_{n}", rows, 8), column[:, 0]) for n, column in enumerate(ids)]
        joined = tf.concat([layer("second", layer("first", tf.concat([*embeddings, *numbers], 1), 50), 20), wide], 1)
        logits = tf.matmul(joined, weight("output", int(joined.shape[1]), 2))
        loss = tf.reduce_mean(tf.nn.softmax_cross_entropy_with_logits_v2(labels=y_, logits=logits))
        step = tf.train.get_or_create_global_step()
        train_op = tf.train.GradientDescentOptimizer(5 / 128).minimize(loss, step)
    return (loss, logits, train_op, step) if cluster else (loss, logits, train_op)
