"""TensorFlow's CheckpointManager, which keeps its two newest checkpoints."""

import itertools

import tensorflow as tf

import trial

weights, counter = tf.Variable(tf.zeros(2 * trial.WEIGHTS)), tf.Variable(0)
checkpoint = tf.train.Checkpoint(weights=weights, step=counter)
manager = tf.train.CheckpointManager(checkpoint, str(trial.CHECKPOINTS), max_to_keep=2)
checkpoint.restore(manager.latest_checkpoint)
newest = int(manager.latest_checkpoint.rpartition("-")[2]) if manager.latest_checkpoint else 0
trial.loaded(newest, weights=weights.numpy(), counter=int(counter))

for step in itertools.count(newest + 1):
    weights.assign_add(tf.ones_like(weights))
    counter.assign_add(1)
    trial.saving(step)
    manager.save(checkpoint_number=step)
    trial.saved(step)
    if trial.is_last(step):
        break
